"""A language model, beside ONNX Runtime GenAI and llama.cpp."""

import argparse
from typing import Any

from bench.language import generate, quality, rows, speed

PARTS = {
    "speed": speed.measure_speed,
    "quality": quality.measure_quality,
    "memory": speed.measure_memory,
    "generate": generate.measure_generation,
    "rows": rows.measure_rows,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=PARTS, default=[*PARTS], metavar="PART")


def run(options: argparse.Namespace) -> dict[str, Any]:
    results = {}
    for name in options.only:
        results[name] = PARTS[name](options)
        print()
    return results
