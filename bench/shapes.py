"""What a stream of new input shapes costs, in kernels and in memory."""

import argparse
import itertools
import math
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import graphs
from bench.machine import in_fresh_process, resident_bytes
from bench.models.zoo import tokens
from bench.report import Table
from bench.runners import Array
from bench.traffic.streams import minilm_file

Shape = tuple[int, int]
"""A batch size and a length."""


def different_shapes(count: int, max_batch: int, max_length: int) -> list[Shape]:
    """In a seeded random order. The smallest, where axes vanish, are always among them."""
    every = list(itertools.product(range(1, max_batch + 1), range(1, max_length + 1)))
    edges = [(1, 1), (max_batch, 1), (1, max_length), (max_batch, max_length)]
    others = [shape for shape in every if shape not in edges]
    return edges + random.Random(0).sample(others, count - len(edges))


def smallest_shapes(count: int, max_length: int) -> list[Shape]:
    """Those with the fewest tokens, in a seeded random order."""
    every = itertools.product(range(1, count + 1), range(1, max_length + 1))
    return random.Random(0).sample(sorted(every, key=math.prod)[:count], count)


def synthetic_inputs(batch: int, length: int) -> dict[str, Array]:
    return {"x": np.ones((batch, length, graphs.WIDTH), np.float32)}


def kernels_compiled(
    model: Path | bytes, make_inputs: Callable[..., dict[str, Array]], shapes: list[Shape]
) -> list[int]:
    """The total after each shape, from an empty cache. Call it in a fresh process."""
    import fusile

    totals = []
    with tempfile.TemporaryDirectory() as cache:
        loaded = fusile.load(model, cache_dir=cache, compile="wait")
        for shape in shapes:
            loaded.run(make_inputs(*shape))
            totals.append(fusile.stats()["kernels_compiled"])
    return totals


def memory_used(shapes: list[Shape]) -> list[int]:
    """Resident bytes after each tenth of the shapes, on a one-layer encoder. Likewise."""
    import fusile

    model = fusile.load(graphs.encoder(layers=1).SerializeToString())
    sizes = []
    for tenth in np.array_split(shapes, 10):
        for shape in tenth:
            model.run(synthetic_inputs(*shape))
        sizes.append(resident_bytes())
    return sizes


def kernels() -> list[int]:
    many = different_shapes(200, max_batch=4, max_length=128)
    many.sort(key=lambda shape: shape != (1, 128))
    totals = in_fresh_process(kernels_compiled, minilm_file(), tokens, many)
    table = Table("MiniLM's shapes", "kernels", "ratio")
    for label, total in [("1 x 128", totals[0]), (f"{len(many)} different", totals[-1])]:
        table.row(label, str(total), f"{total / totals[0]:.2f}x")
    print()
    return totals


def memory() -> list[int]:
    many = smallest_shapes(10_000, max_length=64)
    sizes = in_fresh_process(memory_used, many)
    table = Table("A small encoder's shapes", "resident MiB")
    for tenths in (1, 2, 5, 10):
        table.row(str(len(many) * tenths // 10), f"{sizes[tenths - 1] / 2**20:.1f}")
    print()
    return sizes


PARTS = {"kernels": kernels, "memory": memory}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))


def run(options: argparse.Namespace) -> dict[str, Any]:
    return {name: PARTS[name]() for name in options.only}
