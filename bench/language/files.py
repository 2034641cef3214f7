"""One language model, as each engine takes it."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np

from bench.machine import cached_file

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def built_folder(*options: str) -> Path:
    """From onnxruntime-genai's builder: 4-bit weights, and GroupQueryAttention."""

    def build(folder: Path) -> None:
        from huggingface_hub.constants import HF_HUB_CACHE

        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        source = ["-m", DECODER, "-c", HF_HUB_CACHE, "--extra_options", "hf_token=false", *options]
        result = ["-o", str(folder), "-p", "int4", "-e", "cpu"]
        subprocess.run([*builder, *result, *source], check=True, capture_output=True)

    return cached_file("decoder", (DECODER, options, metadata.version("onnxruntime-genai")), build)


def pruned_folder() -> Path:
    """Its model gives the logits of the last token alone."""
    return built_folder("prune_lm_head=true")


def gguf_file() -> Path:
    """Every matrix is Q4_0. llama.cpp's own tool would leave the largest at 8 bits, and slower."""

    def write(path: Path) -> None:
        import gguf
        from transformers import AutoModelForCausalLM

        network = AutoModelForCausalLM.from_pretrained(DECODER).float()
        config = network.config
        file = gguf.GGUFWriter(path, "llama")
        file.add_tokenizer_model("none")
        file.add_vocab_size(config.vocab_size)
        file.add_context_length(config.max_position_embeddings)
        file.add_block_count(config.num_hidden_layers)
        file.add_embedding_length(config.hidden_size)
        file.add_feed_forward_length(config.intermediate_size)
        file.add_head_count(config.num_attention_heads)
        file.add_head_count_kv(config.num_key_value_heads)
        file.add_layer_norm_rms_eps(config.rms_norm_eps)
        file.add_rope_freq_base(config.rope_parameters["rope_theta"])
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
        four_bits = gguf.GGMLQuantizationType.Q4_0
        for name, parameter in network.named_parameters():
            weight, its_name = (
                parameter.detach().numpy(),
                names[name.removesuffix(".weight")] + ".weight",
            )
            if name.endswith(("q_proj.weight", "k_proj.weight")):  # It rotates neighbours.
                halves = weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
                weight = halves.swapaxes(1, 2).reshape(weight.shape)
            if weight.ndim == 1:
                file.add_tensor(its_name, weight)
            else:
                file.add_tensor(its_name, gguf.quantize(weight, four_bits), raw_dtype=four_bits)
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()

    return cached_file("decoder-q4_0.gguf", DECODER, write)


def text_tokens(count: int) -> list[int]:
    """The start of the chapter on types in Python's own manual."""
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(pruned_folder() / "tokenizer.json"))
    tokens = tokenizer.encode(" ".join(topics["types"].split())).ids
    return [*map(int, np.resize(tokens, count))]
