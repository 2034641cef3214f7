"""Whole models by both routes, beside every peer; matmul, bf16, int8, attention's memory."""

import argparse
import json
from collections.abc import Callable, Iterator
from typing import Any

from bench import machine
from bench.models import attention, latency, matmul, precision, quantized, start
from bench.models.zoo import MODELS
from bench.runners import MODEL_RUNNERS

Rows = dict[str, dict[str, Any]]
"""Figures, by case and then by runner."""

Measure = Callable[[argparse.Namespace, Rows], Iterator[None]]
"""Updates the rows, and yields whenever they are worth saving."""

PARTS: dict[str, tuple[Measure, Callable[[argparse.Namespace, Rows], None]]] = {
    "time": (latency.measure_all, latency.report),
    "start": (start.measure_all, start.report),
    "matmul": (matmul.measure_all, matmul.report),
    "bf16": (precision.measure_all, precision.report),
    "int8": (quantized.measure_all, quantized.report),
    "attention": (attention.measure_all, attention.report),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    lists = {"--only": list(MODELS), "--runners": list(MODEL_RUNNERS), "--measures": list(PARTS)}
    for flag, names in lists.items():
        parser.add_argument(
            flag, nargs="*", choices=names, default=names, metavar="NAME", help="of %(choices)s"
        )


def earlier_results(options: argparse.Namespace) -> dict[str, Rows]:
    """Those in the output folder, if they are from the same CPU, threads and peers."""
    path = machine.results_path(options)
    record = json.loads(path.read_text()) if path.exists() else {}
    return record["results"] if machine.describe().items() <= record.items() else {}


def run(options: argparse.Namespace) -> dict[str, Rows]:
    results = earlier_results(options)
    for name in options.measures:
        measure_all, _ = PARTS[name]
        for _ in measure_all(options, results.setdefault(name, {})):
            machine.save_results(options, results)
    for name, (_, report) in PARTS.items():
        if results.get(name):
            report(options, results[name])
            print()
    return results
