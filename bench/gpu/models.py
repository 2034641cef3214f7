"""Whole models with random weights, beside Inductor's `reduce-overhead` mode, which replays CUDA
graphs. A call is timed on the host until its result is ready, so Python counts."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import median
from typing import Any

from bench.gpu.turns import (
    Measurement,
    arrays_of,
    compile_with,
    in_turns,
    start_beside_others,
)
from bench.models.zoo import called_as
from bench.report import Table, duration
from bench.runners import Tolerance

CALLS_IN_A_TURN = 20
PROMPT_TOKENS, CACHE_TOKENS = 256, 512
TOLERANCES = {
    "float32": Tolerance(relative=0, absolute=0, of_largest=1e-4),
    "bfloat16": Tolerance(relative=0, absolute=0, of_largest=2**-4),
}


@dataclass(frozen=True)
class Case:
    module: Any
    inputs: list[Any]
    reset: Callable[[], object] = lambda: None
    """Brings the module's state back to where a turn starts."""


def minilm(batch: int, dtype: Any) -> Case:
    import torch
    import transformers

    sizes = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    network = transformers.BertModel(sizes, add_pooling_layer=False).to(dtype)
    ids = torch.randint(sizes.vocab_size, (batch, 128))
    module = called_as(network, lambda bert, ids, mask: bert(ids, mask).last_hidden_state)
    return Case(module, [ids, torch.ones_like(ids)])


def decoding_step(dtype: Any) -> Case:
    """SmolLM2-135M's sizes, with a static cache."""
    import torch
    import transformers

    sizes = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    network = transformers.LlamaForCausalLM(sizes).to(dtype)
    cache = transformers.StaticCache(sizes, max_cache_len=CACHE_TOKENS)
    ids = torch.randint(sizes.vocab_size, (1, PROMPT_TOKENS + 1))
    module = called_as(network, lambda llama, ids: llama(ids, past_key_values=cache).logits)

    def read_prompt() -> None:
        cache.reset()
        module(ids[:, :-1])

    return Case(module, [ids[:, -1:].clone()], read_prompt)


MODELS: dict[str, Callable[[Any], Case]] = {
    "minilm": partial(minilm, 1),
    "minilm_batch_32": partial(minilm, 32),
    "decoding_step": decoding_step,
}


@dataclass(frozen=True)
class Result:
    model: str
    dtype: str
    seconds: dict[str, float]
    first_call_seconds: dict[str, float]
    """While other cases compile too, and Inductor on one core: a rough figure."""
    left_to_eager: bool


def seconds_of(work: Callable[[], object]) -> float:
    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def prepare(rounds: int, name: str, dtype: str) -> Measurement[Result]:
    import fusile

    torch = start_beside_others()
    torch.manual_seed(0)
    with torch.device("cuda"):
        case = MODELS[name](getattr(torch, dtype))
    module = case.module.eval().requires_grad_(False)
    runners = {"eager": partial(module, *case.inputs)}
    case.reset()
    expected, first_calls = arrays_of(runners["eager"]()), {}
    for compiler in ("fusile", "inductor"):
        runners[compiler] = partial(compile_with(compiler, module, "reduce-overhead"), *case.inputs)
        first_calls[compiler] = seconds_of(runners[compiler])
        for _ in range(3):  # Both replay from the third call on.
            case.reset()
            who = f"{compiler}, on {name} in {dtype},"
            TOLERANCES[dtype].check(who, arrays_of(runners[compiler]()), expected)
    left_to_eager = fusile.stats()["fallback_ops"] > 0

    def take_turn(runner: Callable[[], object]) -> float:
        case.reset()
        return median(seconds_of(runner) for _ in range(CALLS_IN_A_TURN))

    def measure() -> Result:
        turns = [{who: take_turn(run) for who, run in runners.items()} for _ in range(rounds)]
        seconds = {who: median(turn[who] for turn in turns) for who in runners}
        return Result(name, dtype, seconds, first_calls, left_to_eager)

    return measure


def run(options: argparse.Namespace) -> list[Result]:
    cases = product([name for name in MODELS if name in options.only], options.dtypes)
    runners = ("fusile", "eager", "inductor")
    table = Table(
        "model", "dtype", *runners, "over inductor", "first call", "inductor's", label_width=30
    )
    results = []
    for result in in_turns([partial(prepare, options.effort.rounds, *case) for case in cases]):
        results.append(result)
        table.row(
            result.model + ", partly eager" * result.left_to_eager,
            result.dtype,
            *(duration(result.seconds[name]) for name in runners),
            f"{result.seconds['inductor'] / result.seconds['fusile']:.2f}x",
            *map(duration, result.first_call_seconds.values()),
        )
    return results
