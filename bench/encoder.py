"""MiniLM: its latency, the time to its first result, and the cost of new shapes."""

import argparse
import os
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench import runners, shapes
from bench.machine import in_fresh_process
from bench.report import Table, duration
from bench.runners import Array, Tolerance, fusile_runner, ort_runner, outputs_of
from bench.timing import measure, wall_clock

TOLERANCE = Tolerance(relative=0, absolute=1e-4)
VOCABULARY_SIZE = 30522
STARTS = 3


def tokens(batch: int, length: int) -> dict[str, Array]:
    ids = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=(batch, length))
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


@dataclass(frozen=True)
class MiniLM:
    inputs: dict[str, Array]
    name: str = "MiniLM"

    def onnx_file(self) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def torch_module(self) -> Any:
        import transformers

        transformers.logging.disable_progress_bar()
        return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument(
        "--no-inductor", action="store_true", help="skip its start, which takes half a minute"
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    results = {}
    for name in options.only:
        results[name] = PARTS[name](options)
        print()
    return results


def latency(options: argparse.Namespace) -> dict[int, Any]:
    case = MiniLM(tokens(1, 128))
    table = Table("MiniLM, 1 x 128", "fusile", "ort", "speedup")
    results = {}
    for threads in sorted({1, options.threads}):
        ours, theirs = fusile_runner(case, threads), ort_runner(case, threads)
        TOLERANCE.check("fusile, on MiniLM,", outputs_of(ours), outputs_of(theirs))
        timings = measure({"fusile": wall_clock(ours), "ort": wall_clock(theirs)}, options.effort)
        fusile, ort = (timing.seconds for timing in timings.values())
        table.row(f"threads = {threads}", duration(fusile), duration(ort), f"{ort / fusile:.2f}x")
        results[threads] = {name: asdict(timing) for name, timing in timings.items()}
    return results


def start_fusile(case: MiniLM, threads: int, cache: str) -> tuple[float, Array]:
    """Times loading, planning, compiling and the first run."""
    import fusile

    path = case.onnx_file()
    start = time.perf_counter()
    (output,) = fusile.load(path, threads=threads, cache_dir=cache).run(case.inputs).values()
    return time.perf_counter() - start, output


def start_inductor(case: MiniLM, threads: int, cache: str) -> tuple[float, Array]:
    """Times compiling and the first run, but not loading, nor what Inductor does only once."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    torch = runners.start_torch(threads)
    runners.require_vectorized_inductor()
    torch.compile(lambda x: x + 1)(torch.ones(64))
    module = case.torch_module()
    inputs = {name: torch.from_numpy(array) for name, array in case.inputs.items()}
    start = time.perf_counter()
    output = torch.compile(module)(**inputs).last_hidden_state
    return time.perf_counter() - start, output.numpy()


def first_result(options: argparse.Namespace) -> dict[str, float]:
    case = MiniLM(tokens(1, 128))
    expected = outputs_of(ort_runner(case, options.threads))

    def time_start(start: Any, cache: str) -> float:
        seconds, output = in_fresh_process(start, case, options.threads, cache)
        TOLERANCE.check(start.__name__, [output], expected)
        return float(seconds)

    cold, warm = [], []
    for _ in range(STARTS):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(time_start(start_fusile, cache))
            warm.append(time_start(start_fusile, cache))
    results = {"fusile, empty cache": median(cold), "fusile, second process": median(warm)}
    if not options.no_inductor:
        with tempfile.TemporaryDirectory() as cache:
            results["inductor, empty cache"] = time_start(start_inductor, cache)

    table = Table("MiniLM's first result", "time", "ratio")
    for name, seconds in results.items():
        table.row(name, duration(seconds), f"{seconds / median(cold):.2f}x")
    return results


def kernels(_options: argparse.Namespace) -> list[int]:
    many = shapes.different_shapes(200, max_batch=4, max_length=128)
    many.sort(key=lambda shape: shape != (1, 128))
    path = MiniLM({}).onnx_file()
    totals = in_fresh_process(shapes.kernels_compiled, path, tokens, many)
    table = Table("MiniLM's shapes", "kernels", "ratio")
    for label, total in [("1 x 128", totals[0]), (f"{len(many)} different", totals[-1])]:
        table.row(label, str(total), f"{total / totals[0]:.2f}x")
    return totals


def memory(_options: argparse.Namespace) -> list[int]:
    many = shapes.smallest_shapes(10_000, max_length=64)
    sizes = in_fresh_process(shapes.memory_used, many)
    table = Table("A small encoder's shapes", "resident MiB")
    for tenths in (1, 2, 5, 10):
        table.row(str(len(many) * tenths // 10), f"{sizes[tenths - 1] / 2**20:.1f}")
    return sizes


PARTS = {"latency": latency, "start": first_result, "kernels": kernels, "memory": memory}
