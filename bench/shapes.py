"""What a stream of new input shapes costs. Kernels and memory belong to a process, so call these
functions in a fresh one."""

import itertools
import math
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench import graphs
from bench.machine import resident_bytes
from bench.runners import Array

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
    """The total after each shape, from an empty cache."""
    import fusile

    totals = []
    with tempfile.TemporaryDirectory() as cache:
        loaded = fusile.load(model, cache_dir=cache)
        for shape in shapes:
            loaded.run(make_inputs(*shape))
            totals.append(fusile.stats()["kernels_compiled"])
    return totals


def memory_used(shapes: list[Shape]) -> list[int]:
    """Resident bytes after each tenth of the shapes, on a one-layer encoder."""
    import fusile

    model = fusile.load(graphs.encoder(layers=1).SerializeToString())
    sizes = []
    for tenth in np.array_split(shapes, 10):
        for shape in tenth:
            model.run(synthetic_inputs(*shape))
        sizes.append(resident_bytes())
    return sizes
