"""Streams a language model's reply to the question in the arguments.

With no --model, it first builds SmolLM2 with 4-bit weights, which needs onnxruntime-genai, onnx and
torch. That is done once.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

import fusile

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def built_model() -> Path:
    from huggingface_hub import cached_assets_path, constants

    folder = cached_assets_path("fusile", REPOSITORY, "int4")
    if not (folder / "tokenizer.json").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", REPOSITORY]
        result = ["-o", str(folder), "-p", "int4", "-e", "cpu", "-c", constants.HF_HUB_CACHE]
        options = ["--extra_options", "prune_lm_head=true", "hf_token=false"]
        subprocess.run([*builder, *result, *options], check=True, stdout=sys.stderr)
    return folder


def reply(model: fusile.Model, folder: Path, prompt: list[int], most: int) -> Iterator[int]:
    """The likeliest token, again and again."""
    settings = json.loads((folder / "genai_config.json").read_text())["model"]
    heads, width = (settings["decoder"][key] for key in ("num_key_value_heads", "head_size"))
    pasts = [port for port in model.inputs if port.name.startswith("past_key_values")]
    state = model.state({x.name: x.name.replace("past_key_values", "present") for x in pasts})

    empty = {x.name: np.zeros((1, heads, 0, width), x.dtype) for x in pasts}
    inputs = {"input_ids": np.array([prompt]), **empty}
    for length in range(len(prompt), len(prompt) + most):
        logits = state.run(inputs | {"attention_mask": np.ones((1, length), np.int64)})["logits"]
        token = int(logits[0, -1].argmax())
        if np.isin(token, settings["eos_token_id"]):
            return
        yield token
        inputs = {"input_ids": np.array([[token]])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="*", default=["What does a compiler do?"])
    parser.add_argument("--model", type=Path, help="a folder from onnxruntime-genai's builder")
    parser.add_argument("--tokens", type=int, default=256, help="the most in the reply")
    options = parser.parse_args()

    folder = options.model or built_model()
    model, tokenizer = fusile.load(folder / "model.onnx"), AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": " ".join(options.question)}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)

    tokens, moments, shown = [], [], 0
    for token in reply(model, folder, prompt, options.tokens):
        tokens.append(token)
        moments.append(time.perf_counter())
        text = tokenizer.decode(tokens).rstrip("\ufffd")  # A character may take several tokens.
        print(text[shown:], end="", flush=True)
        shown = len(text)
    if len(tokens) > 1:
        rate = (len(tokens) - 1) / (moments[-1] - moments[0])
        print(f"\n\n{len(tokens)} tokens, {rate:.0f} a second")


if __name__ == "__main__":
    main()
