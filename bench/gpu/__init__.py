"""Vector workloads, first calls and whole models on a CUDA device, beside eager and Inductor."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from bench.gpu import models, vector
from bench.runners import start_torch
from bench.vector import row_count

PARTS: dict[str, Callable[[argparse.Namespace], Sequence[Any]]] = {
    "vector": vector.run_steady,
    "first-call": vector.run_first_calls,
    "models": models.run,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names, dtypes = [*vector.NAMES, *models.MODELS], [*vector.TOLERANCES]
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    parser.add_argument("--rows", type=row_count, default=8192, metavar="R")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help="of %(choices)s"
    )
    parser.add_argument("--dtypes", nargs="+", choices=dtypes, default=dtypes)


def run(options: argparse.Namespace) -> dict[str, Any]:
    torch = start_torch(options.threads)
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device")
    print(f"{torch.cuda.get_device_name()}\n")
    return {part: [*map(asdict, PARTS[part](options))] for part in options.parts}
