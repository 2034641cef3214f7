"""Perplexity beside the peers', and `strict` beside float64."""

import argparse
import json
from typing import Any

import numpy as np

from bench.language.engines import ENGINES, Engine, Fusile
from bench.language.files import pruned_folder, text_tokens
from bench.report import Table
from bench.runners import Array, Mismatch

PROMPT, SCORED, EXACT = 512, 512, 40


def perplexity(engine: Engine, tokens: list[int]) -> float:
    engine.start(tokens[:PROMPT], len(tokens))
    surprise = 0.0
    for token in tokens[PROMPT:]:
        logits = engine.logits().astype(np.float64)
        surprise += np.log(np.exp(logits - logits[token]).sum())
        engine.read(token)
    return float(np.exp(surprise / SCORED))


class Float64Decoder:
    """Llama's architecture, on the weights that the file stands for."""

    def __init__(self) -> None:
        import onnx

        graph = onnx.load(pruned_folder() / "model.onnx").graph
        self._stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
        settings = json.loads((pruned_folder() / "genai_config.json").read_text())
        self._shape = settings["model"]["decoder"]
        norm = next(node for node in graph.node if node.op_type.endswith("LayerNormalization"))
        self._epsilon = next(x.f for x in norm.attribute if x.name == "epsilon")

    def _matrix(self, name: str) -> Array:
        codes, scales = (self._stored[f"{name}.MatMul.weight_{part}"] for part in ("Q4", "scales"))
        steps = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:2], -1) - 8.0
        return np.reshape(steps * scales.reshape(*codes.shape[:2], 1), (len(codes), -1))

    def _norm(self, x: Array, name: str) -> Array:
        size = np.sqrt(np.square(x).mean(-1, keepdims=True) + self._epsilon)
        return np.asarray(x / size * self._stored[f"{name}_layernorm.weight"])

    def _rotate(self, x: Array) -> Array:
        cos, sin = (self._stored[f"{name}_cache"][: x.shape[1]] for name in ("cos", "sin"))
        low, high = np.split(x, 2, -1)
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    def _attend(self, projections: Array) -> Array:
        count, width = len(projections), self._shape["head_size"]
        heads, shared = self._shape["num_attention_heads"], self._shape["num_key_value_heads"]
        split = projections.reshape(count, -1, width).swapaxes(0, 1)
        query, key, value = np.split(split, [heads, heads + shared])
        key, value = (x.repeat(heads // shared, 0) for x in (self._rotate(key), value))
        scores = self._rotate(query) @ key.swapaxes(1, 2) / np.sqrt(width)
        weights = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
        mixed = weights @ value / weights.sum(-1, keepdims=True)
        return np.reshape(mixed.swapaxes(0, 1), (count, -1))

    def logits(self, tokens: list[int]) -> Array:
        table, layers = self._matrix("lm_head"), self._shape["num_hidden_layers"]
        x = table[tokens]
        for layer in (f"model.layers.{n}" for n in range(layers)):
            y = self._norm(x, f"{layer}.input") @ self._matrix(f"{layer}.attn.qkv_proj").T
            x = x + self._attend(y) @ self._matrix(f"{layer}.attn.o_proj").T
            y = self._norm(x, f"{layer}.post_attention")
            gate, up = (y @ self._matrix(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
            x = x + (gate / (1 + np.exp(-gate)) * up) @ self._matrix(f"{layer}.mlp.down_proj").T
        return self._norm(x, f"model.layers.{layers}.final_norm") @ table.T


def strict_error(threads: int) -> float:
    """The largest, after a prompt and after each later token, as a share of the largest logit."""
    tokens, engine = text_tokens(EXACT), Fusile(threads, strict=True)
    engine.start(tokens[: EXACT // 2], EXACT)
    found = [engine.logits()]
    for token in tokens[EXACT // 2 :]:
        engine.read(token)
        found.append(engine.logits())
    expected = Float64Decoder().logits(tokens)[EXACT // 2 - 1 :]
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def measure_quality(options: argparse.Namespace) -> dict[str, Any]:
    tokens, table = text_tokens(PROMPT + SCORED), Table("Engine", "perplexity", "from GenAI")
    found = {name: perplexity(make(options.threads), tokens) for name, make in ENGINES.items()}
    for name, value in found.items():
        table.row(name, f"{value:.3f}", f"{value / found['genai'] - 1:+.2%}")
    error = strict_error(options.threads)
    print(f"\nWith strict, logits are off from float64's by {error:.1e} of the largest.")
    if not error < 1e-4:
        raise Mismatch("strict does not give the logits of the dequantised weights")
    return {"perplexity": found, "strict_error": error}
