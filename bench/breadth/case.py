"""What the two routes have in common: a case, and how a tiny sample grows into one."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bench.runners import Array, Runner

ELEMENTS = {"small": 2_000, "large": 2_000_000}
"""About so many, in a case's largest tensor."""
DTYPES = {"f32": "float32", "f64": "float64", "bf16": "bfloat16", "i32": "int32"}


@dataclass(frozen=True)
class Contest:
    """The same call, by Fusile and by its peers. The first peer is the one to beat."""

    fusile: Runner
    peers: dict[str, Runner]
    outputs_of: Callable[[Runner], list[Array]]
    more_exact: Runner | None = None
    """Where the peer rounds each step to 16 bits, its result in float32 may count instead."""


Case = Callable[[str, int], Contest | None]
"""Sets itself up for a dtype and a number of elements, unless the peer has no such operator."""


def growth(shapes: Iterable[Sequence[int]], elements: int) -> int:
    """The factor on each axis that brings the largest of a sample's tensors to about that size."""
    factors = [
        math.pow(elements / math.prod(shape), 1 / axes)
        for shape in shapes
        if (axes := sum(extent > 1 for extent in shape)) and 0 not in shape
    ]
    return max(1, round(min(factors)))


def enlarged(sample: Array, factor: int, dice: np.random.Generator) -> Array:
    """Random values in the sample's range, so that they suit its operator. An int64 is taken for
    an index, whose range grows with the axes. An axis of 1 goes on broadcasting."""
    if sample.size <= 1:
        return sample
    shape = [extent * factor if extent > 1 else 1 for extent in sample.shape]
    if sample.dtype == bool:
        return dice.random(shape) < 0.5
    low, high = sample.min(), sample.max()
    if sample.dtype == np.int64:
        return dice.integers(0, (high + 1) * factor, shape)
    values: Array
    if sample.dtype.kind == "f":
        values = (low + (high - low) * dice.random(shape, np.float32)).astype(sample.dtype)
    else:
        values = dice.integers(low, high, shape, sample.dtype, endpoint=True)
    return values if (sample == 0).any() else np.where(values == 0, high, values)
