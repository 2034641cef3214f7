"""The vector workloads. Each runner is captured in a CUDA graph and timed by events, so no Python
is timed. The limit is a copy on the device that moves as many bytes, by a kernel or by the
driver, whichever is quicker."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import geometric_mean, median
from typing import Any

from bench import machine
from bench.gpu.turns import (
    Measurement,
    arrays_of,
    compile_with,
    in_turns,
    start_beside_others,
)
from bench.report import Table, duration
from bench.runners import Tolerance, start_torch
from bench.vector.workloads import workloads

NAMES = [workload.name for workload in workloads(1)]
COMPILERS = ("fusile", "inductor")
CALLS_IN_A_GRAPH = 10
# In bfloat16, eager rounds between operators that Inductor computes in float32.
TOLERANCES = {"float32": Tolerance(), "bfloat16": Tolerance(2**-5, 2**-4, rounded_apart=0.5)}


@dataclass(frozen=True)
class Result:
    workload: str
    dtype: str
    seconds: dict[str, float]

    def speedup(self, over: str) -> float:
        return self.seconds[over] / self.seconds["fusile"]


def on_device(rows: int, name: str, dtype: str) -> tuple[Any, list[Any]]:
    """The workload's module and its inputs."""
    import torch

    workload = next(workload for workload in workloads(rows) if workload.name == name)
    inputs = [torch.from_numpy(array).cuda() for array in workload.inputs.values()]
    inputs = [x.to(getattr(torch, dtype)) if x.is_floating_point() else x for x in inputs]
    return workload.torch_module().to("cuda", getattr(torch, dtype)), inputs


def device_timer(work: Callable[[], Any]) -> Callable[[], float]:
    import torch

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_A_GRAPH):
            work()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def timer(_keeps_alive: object = work) -> float:
        graph.replay()  # Keeps the device busy while the timed one is launched.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / CALLS_IN_A_GRAPH

    return timer


def prepare_steady(rows: int, rounds: int, dtype: str, name: str) -> Measurement[Result]:
    import fusile

    torch = start_beside_others()
    module, inputs = on_device(rows, name, dtype)
    expected = module(*inputs)
    outputs = expected if isinstance(expected, tuple) else [expected]
    moved = sum(x.nbytes for x in (*inputs, *module.parameters(), *outputs))
    source = torch.rand(moved // 8, device="cuda")
    timers = {
        "eager": device_timer(partial(module, *inputs)),
        "memcpy": device_timer(partial(torch.empty_like(source).copy_, source)),
        "copy": device_timer(partial(torch.neg, source, out=torch.empty_like(source))),
    }
    for compiler in COMPILERS:
        runner = partial(compile_with(compiler, module), *inputs)
        who = f"{compiler}, on {name} in {dtype},"
        TOLERANCES[dtype].check(who, arrays_of(runner()), arrays_of(expected))
        timers[compiler] = device_timer(runner)
    if fusile.stats()["fallback_ops"]:
        raise RuntimeError(f"Fusile left part of {name} to eager")

    def measure() -> Result:
        samples = [{who: timer() for who, timer in timers.items()} for _ in range(rounds)]
        seconds = {who: median(sample[who] for sample in samples) for who in timers}
        seconds["copy"] = min(seconds["copy"], seconds.pop("memcpy"))
        return Result(name, dtype, seconds)

    return measure


def run_steady(options: argparse.Namespace) -> list[Result]:
    cases = product(options.dtypes, [name for name in NAMES if name in options.only])
    prepare = partial(prepare_steady, options.rows, options.effort.rounds)
    runners = ("fusile", "eager", "inductor", "copy")
    table = Table(f"R = {options.rows}", "dtype", *runners, "over inductor", "of copy")
    results = []
    for result in in_turns([partial(prepare, *case) for case in cases]):
        results.append(result)
        times = (duration(result.seconds[name]) for name in runners)
        ratios = f"{result.speedup('inductor'):.2f}x", f"{result.speedup('copy'):.0%}"
        table.row(result.workload, result.dtype, *times, *ratios)
    for dtype in options.dtypes if results else ():
        speedups = [result.speedup("inductor") for result in results if result.dtype == dtype]
        print(f"{dtype}: {geometric_mean(speedups):.2f}x Inductor; worst {min(speedups):.2f}x.")
    return results


def prepare_first_call(rows: int, name: str, compiler: str) -> Measurement[float]:
    """From empty caches, in a process that has imported PyTorch and started CUDA."""
    cache = tempfile.TemporaryDirectory()
    for variable in ("FUSILE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = f"{cache.name}/{variable}"
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    torch = start_torch(machine.usable_cores())
    module, inputs = on_device(rows, name, "float32")
    compiled = compile_with(compiler, module)
    torch.cuda.synchronize()

    def measure() -> float:
        with cache:
            start = time.perf_counter()
            compiled(*inputs)
            torch.cuda.synchronize()
            return time.perf_counter() - start

    return measure


def run_first_calls(options: argparse.Namespace) -> list[Result]:
    names = [name for name in NAMES if name in options.only]
    cases = product(names, COMPILERS)
    times = in_turns([partial(prepare_first_call, options.rows, *case) for case in cases])
    table = Table("first call", *COMPILERS, "sooner")
    results = []
    for name in names:
        results.append(result := Result(name, "float32", {who: next(times) for who in COMPILERS}))
        table.row(
            name, *map(duration, result.seconds.values()), f"{result.speedup('inductor'):.1f}x"
        )
    if results:
        print(f"{geometric_mean(result.speedup('inductor') for result in results):.1f}x sooner.")
    return results
