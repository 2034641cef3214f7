"""Reading a prompt and decoding after it, and the memory that this takes."""

import argparse
import importlib
import time
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from bench import machine
from bench.bandwidth import limit_timer
from bench.language.engines import ENGINES, Engine, Fusile
from bench.language.files import pruned_folder, text_tokens
from bench.report import Table
from bench.runners import Mismatch
from bench.timing import FULL, Effort, measure

DECODED = 128
ROUNDS = {256: 5, 2048: 2}
"""By the length of the prompt."""


def weight_bytes() -> int:
    return (pruned_folder() / "model.onnx.data").stat().st_size


def converse(engine: Engine, prompt: list[int], prompt_seconds: list[float]) -> float:
    """Returns the seconds for each decoded token."""
    start = time.perf_counter()
    engine.start(prompt, len(prompt) + DECODED)
    middle = time.perf_counter()
    engine.generate(DECODED)
    prompt_seconds.append(middle - start)
    return (time.perf_counter() - middle) / DECODED


def check_agreement(engines: dict[str, Engine], prompt: list[int]) -> None:
    """Each rounds its own way, so only the pattern of the logits can be the same."""
    for engine in engines.values():
        engine.start(prompt, len(prompt) + DECODED)
    for name, engine in engines.items():
        likeness = np.corrcoef(engine.logits(), engines["genai"].logits())[0, 1]
        if not likeness > 0.97:
            raise Mismatch(
                f"the logits of {name} have a correlation of {likeness:.3f} with GenAI's"
            )


def measure_speed(options: argparse.Namespace) -> dict[int, Any]:
    engines = {name: make(options.threads) for name, make in ENGINES.items()}
    ours = engines["fusile"]
    assert isinstance(ours, Fusile)
    check_agreement(engines, text_tokens(min(ROUNDS)))
    table, results = Table("Tokens a second", *engines, "over best", "of limit"), {}
    for length, rounds in ROUNDS.items():
        prompts: dict[str, list[float]] = {name: [] for name in engines}
        tokens = text_tokens(length)
        timers = {name: partial(converse, x, tokens, prompts[name]) for name, x in engines.items()}
        moved = weight_bytes() + ours.cache_bytes_per_token * (length + DECODED // 2)
        timings = measure(
            {**timers, "limit": limit_timer(moved, 0, options.threads)},
            Effort(rounds if options.effort is FULL else 1, 0, 0),
        )
        reading = {name: length / median(seconds[1::2]) for name, seconds in prompts.items()}
        decoding = {name: 1 / timings[name].seconds for name in engines}
        share = timings["limit"].seconds * decoding["fusile"]
        for label, rates, last in [
            (f"Prompt of {length}", reading, ""),
            (f"Decoding after {length}", decoding, f"{share:.0%}"),
        ]:
            lead = rates["fusile"] / max(x for name, x in rates.items() if name != "fusile")
            table.row(label, *(f"{rate:.0f}" for rate in rates.values()), f"{lead:.2f}x", last)
        results[length] = {
            "prompt": reading,
            "decoding": decoding,
            "share_of_bandwidth": share,
            "bytes_per_second": moved / timings["limit"].seconds,
        }
    return results


def peak_and_need(prompt: list[int], threads: int) -> tuple[int, int]:
    importlib.import_module("fusile")
    before = machine.resident_bytes()
    machine.forget_peak()
    converse(engine := Fusile(threads), prompt, [])
    need = weight_bytes() + engine.cache_bytes_per_token * (len(prompt) + DECODED)
    return machine.peak_resident_bytes() - before, need


def measure_memory(options: argparse.Namespace) -> dict[int, Any]:
    table, results = Table("Memory", "peak", "weights and cache", "ratio"), {}
    for length in ROUNDS:
        peak, need = machine.in_fresh_process(peak_and_need, text_tokens(length), options.threads)
        label = f"{length} and {DECODED} tokens"
        table.row(label, f"{peak / 1e6:.0f} MB", f"{need / 1e6:.0f} MB", f"{peak / need:.2f}")
        results[length] = {"peak_bytes": peak, "needed_bytes": need}
    return results
