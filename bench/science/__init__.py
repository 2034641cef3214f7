"""NumPy as people write it, under fusile.jit, beside NumPy, JAX and Numba."""

import argparse
import copy
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from statistics import geometric_mean
from typing import Any
from unittest import mock

import numpy as np

import fusile
from bench.report import Table, duration
from bench.runners import Array, Runner, Tolerance, outputs_of
from bench.science import data
from bench.timing import measure, wall_clock

PEERS = ("jax", "numba")
BY_BLAS = ("gemm", "atax", "conjugate_gradient", "logistic_regression")
"""For these, threads of Numba's own would only compete with those of BLAS."""

Maker = Callable[[str, tuple[Any, ...], int], Runner | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only",
        nargs="+",
        choices=data.NAMES,
        default=data.NAMES,
        metavar="NAME",
        help="of %(choices)s",
    )
    parser.add_argument("--peers", nargs="+", choices=[*PEERS, "none"], default=list(PEERS))


def tolerance_for(expected: list[Array]) -> Tolerance:
    return Tolerance(1e-8, 0, of_largest=1e-10) if expected[0].itemsize == 8 else Tolerance()


def program(name: str) -> Callable[..., Any]:
    from bench.science import programs

    function: Callable[..., Any] = getattr(programs, name)
    return function


def jax_runner(name: str, arguments: tuple[Any, ...], threads: int) -> Runner:
    import jax

    from bench.science import in_jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    plain = [i for i, x in enumerate(arguments) if not isinstance(x, np.ndarray)]
    function = jax.jit(in_jax.translation(name), static_argnums=plain)
    given = [x if i in plain else jax.device_put(x) for i, x in enumerate(arguments)]
    return lambda: jax.block_until_ready(function(*given))


def numba_runner(name: str, arguments: tuple[Any, ...], threads: int) -> Runner | None:
    import numba

    from bench.science import in_numba

    numba.set_num_threads(threads)
    function = in_numba.translation(name)
    # It may reorder sums, as Fusile does, but not assume that no value is NaN.
    options = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
    is_parallel = name not in BY_BLAS
    compiled = function and numba.njit(function, parallel=is_parallel, cache=True, **options)
    return compiled and partial(compiled, *arguments)


MAKERS: dict[str, Maker] = {
    "fusile": lambda name, given, threads: partial(
        fusile.jit(program(name), threads=threads), *given
    ),
    "numpy": lambda name, given, _: partial(program(name), *given),
    "jax": jax_runner,
    "numba": numba_runner,
}


def run_program(name: str, options: argparse.Namespace) -> dict[str, Any]:
    arguments = data.arguments(name)
    expected = outputs_of(partial(program(name), *copy.deepcopy(arguments)))
    runners = {}
    for who in "fusile", "numpy", *(peer for peer in PEERS if peer in options.peers):
        if runner := MAKERS[who](name, copy.deepcopy(arguments), options.threads):
            before = fusile.stats()["fallback_ops"]
            found = outputs_of(runner)
            if who == "fusile":
                fallbacks = fusile.stats()["fallback_ops"] - before
            tolerance_for(expected).check(f"{who}, on {name},", found, expected)
            runners[who] = runner
    timings = measure({who: wall_clock(run) for who, run in runners.items()}, options.effort)
    times = {who: asdict(timing) for who, timing in timings.items()}
    return {"program": name, "fallback_ops": fallbacks, "runners": times}


def first_call(name: str, threads: int) -> dict[str, float]:
    """With no wait for the compiler, as by default. Tracing ends where the calls are rolled."""
    from fusile._jit.rehearsal import Rehearsal

    function = fusile.jit(program(name), threads=threads, compile="background")
    arguments, rehearse, seconds = data.arguments(name), Rehearsal.call, {}

    def timed(*given: Any) -> Any:
        start = time.perf_counter()
        result = rehearse(*given)
        seconds["tracing"] = time.perf_counter() - start
        return result

    with mock.patch.object(Rehearsal, "call", timed):
        seconds["first"] = wall_clock(partial(function, *arguments))()
    return seconds | {"run": wall_clock(partial(function, *arguments))()}


def summarize(label: str, speedups: dict[str, float]) -> None:
    if speedups:
        mean, worst = geometric_mean(speedups.values()), min(speedups, key=speedups.__getitem__)
        print(f"Over {label}: {mean:.2f}x; worst {speedups[worst]:.2f}x ({worst}).")


def run(options: argparse.Namespace) -> list[dict[str, Any]]:
    results: list[dict[str, Any]] = []
    if "heat_1d" in options.only:
        seconds = first_call("heat_1d", options.threads)
        results.append({"program": "heat_1d", "first_call": seconds})
        print(
            "1,000 steps:", ", ".join(f"{what} {duration(s)}" for what, s in seconds.items()), "\n"
        )
    table = Table("", *MAKERS, "over NumPy", "over peers", "fallbacks")
    over_numpy, over_peers = {}, {}
    for name in options.only:
        results.append(result := run_program(name, options))
        seconds = {who: timing["seconds"] for who, timing in result["runners"].items()}
        over_numpy[name] = seconds["numpy"] / seconds["fusile"]
        if peers := [seconds[peer] for peer in PEERS if peer in seconds]:
            over_peers[name] = min(peers) / seconds["fusile"]
        times = [duration(seconds[who]) if who in seconds else "" for who in MAKERS]
        ratios = [f"{over[name]:.2f}x" if name in over else "" for over in (over_numpy, over_peers)]
        table.row(name, *times, *ratios, str(result["fallback_ops"] or ""))
    print()
    summarize("NumPy", over_numpy)
    summarize("the faster of JAX and Numba", over_peers)
    return results
