"""Transformers' `generate`, in eager and under `torch.compile`."""

import argparse
import copy
import time
from functools import partial
from typing import Any

from bench import machine
from bench.language.files import text_tokens
from bench.models.zoo import pretrained
from bench.report import Table, duration
from bench.runners import Mismatch
from bench.timing import Effort, measure

PROMPT, DECODED = 32, 64
LATER_PROMPTS = range(20, 140, 20)


def generate(network: Any, prompt: list[int], cache: str, count: int = DECODED) -> list[int]:
    import torch

    ids = torch.tensor([prompt])
    tokens = network.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        cache_implementation=cache,
        min_new_tokens=count,
        max_new_tokens=count,
        do_sample=False,
        disable_compile=True,  # Its own would use Inductor.
        pad_token_id=0,
    )
    return list(tokens[0].tolist())


def seconds_per_token(network: Any, prompt: list[int], cache: str) -> float:
    start = time.perf_counter()
    generate(network, prompt, cache)
    return (time.perf_counter() - start) / DECODED


def compare(cache: str, tokens: list[int], threads: int, rounds: int) -> dict[str, Any]:
    import torch

    from fusile._torch import compile_module

    torch.set_num_threads(threads)
    networks = {"eager": pretrained("GPT2LMHeadModel", "distilbert/distilgpt2")}
    networks["fusile"] = ours = copy.deepcopy(networks["eager"])
    ours.forward = torch.compile(ours.forward, backend=compile_module)
    for length in (PROMPT + 9, PROMPT):  # Dynamo makes a size dynamic once it has changed.
        if len({(*generate(x, tokens[:length], cache),) for x in networks.values()}) > 1:
            raise Mismatch(f"generate gives other tokens than in eager, with a {cache} cache")
    timers = {n: partial(seconds_per_token, x, tokens[:PROMPT], cache) for n, x in networks.items()}
    timings = measure(timers, Effort(rounds, 0, 0))
    resident = [machine.resident_bytes()]
    for length in LATER_PROMPTS:
        generate(ours, tokens[:length], cache)
        resident.append(machine.resident_bytes())
    return {name: x.seconds for name, x in timings.items()} | {"resident_bytes": resident}


def measure_generation(options: argparse.Namespace) -> dict[str, Any]:
    table = Table("distilgpt2, each token", "eager", "fusile", "speed", "memory", "and later")
    tokens, results = text_tokens(max(LATER_PROMPTS)), {}
    for cache in ("dynamic", "static"):
        arguments = cache, tokens, options.threads, min(options.effort.rounds, 5)
        found = results[cache] = machine.in_fresh_process(compare, *arguments)
        first, *later = found["resident_bytes"]
        table.row(
            f"{cache.capitalize()} cache",
            *(duration(found[name]) for name in ("eager", "fusile")),
            f"{found['eager'] / found['fusile']:.2f}x",
            *(f"{size / 1e6:.0f} MB" for size in (first, max(later))),
        )
    return results
