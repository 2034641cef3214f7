"""The time to a first result from empty caches, and peak memory: each in a process of its own."""

import argparse
import importlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from bench import machine, runners
from bench.models.zoo import MODELS, TOLERANCE
from bench.report import Table, duration
from bench.runners import MODEL_RUNNERS, MODULES, ROUTES, Array, Case, ort_runner, outputs_of

LATER_CALLS = 2  # ONNX Runtime plans its memory on the second.


@dataclass(frozen=True)
class Start:
    seconds: float
    cpu_seconds: float
    """With those of the compilers that were spawned."""
    peak_bytes: int
    """Resident in the whole process once the clock has started, but not in its children."""
    bytes_before: int
    """Resident as the clock started."""


def prepare(case: Any, runner: str, threads: int) -> None:
    """What is not timed: imports, making the inputs and a PyTorch module, and whatever a backend
    of torch.compile does once in a process."""
    _ = case.inputs
    if runner in MODULES:
        case.onnx_file()
        importlib.import_module(MODULES[runner])
        return
    torch = runners.start_torch(threads)
    case.torch_module()
    if runner != "eager":
        backend = "inductor" if runner == "inductor" else runners.fusile_backend()
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(64))
    if runner == "inductor":  # What this start leaves there spares later timing runs the wait.
        shutil.rmtree(runners.use_inductor_cache(case.name), ignore_errors=True)


def start_here(case: Any, runner: str, threads: int) -> tuple[Start, list[Array]]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(FUSILE_CACHE_DIR=cache, FUSILE_COMPILE="background")
        prepare(case, runner, threads)
        machine.forget_peak()
        before, cpu, wall = machine.resident_bytes(), sum(os.times()[:4]), time.perf_counter()
        run = MODEL_RUNNERS[runner](case, threads)
        run()
        wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
        for _ in range(LATER_CALLS - 1):
            run()
        outputs = outputs_of(run)
        return Start(wall, cpu, machine.peak_resident_bytes(), before), outputs


def checked_start(case: Case, runner: str, threads: int, expected: list[Array]) -> Start:
    figures, outputs = machine.in_fresh_process(start_here, case, runner, threads)
    TOLERANCE.check(f"{runner}, on {case.name},", outputs, expected)
    return figures


def measure_all(options: argparse.Namespace, rows: dict[str, Any]) -> Iterator[None]:
    for name in options.only:
        expected = outputs_of(ort_runner(MODELS[name].anew(), options.threads))
        for runner in options.runners:
            figures = checked_start(MODELS[name].anew(), runner, options.threads, expected)
            rows.setdefault(name, {})[runner] = asdict(figures)
            yield


def report(_options: argparse.Namespace, rows: dict[str, Any]) -> None:
    columns = list(dict.fromkeys([*ROUTES, *MODEL_RUNNERS]))
    cases = {model.title: rows[name] for name, model in MODELS.items() if name in rows}
    for heading, key in [("First result", "seconds"), ("Its CPU time", "cpu_seconds")]:
        table = Table(heading, *columns)
        for title, row in cases.items():
            table.row(title, *(duration(row[name][key]) if name in row else "" for name in columns))
        print()

    table = Table("Peak memory, MiB", *columns, "fusile / ort")
    for title, row in cases.items():
        peaks = {name: figures["peak_bytes"] / 2**20 for name, figures in row.items()}
        ratio = f"{peaks['fusile'] / peaks['ort']:.2f}" if {"fusile", "ort"} <= set(row) else ""
        table.row(title, *(f"{peaks[n]:.0f}" if n in row else "" for n in columns), ratio)
