"""Advanced indexing, as in x[:, i, j], which NumPy and PyTorch define alike."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fusile._graph.value import Shape, Value, broadcast, concatenate, inverse

Indices = Mapping[int, Value]
"""Arrays of integers, by the rising axes that they index."""


class _Tuples(NamedTuple):
    """The indexing restated as GatherND has it, with the indexed axes in front."""

    front: list[int]
    """The order of x's axes that brings them there."""
    indices: Value
    picked: Shape
    """The axes of the indices, then the rest of x's."""
    order: list[int]
    """The order in which the user has the axes of `picked`."""


def _tuples(x: Value, given: Indices, are_apart: bool = False) -> _Tuples:
    axes, rest = list(given), [axis for axis in range(x.rank) if axis not in given]
    shape = broadcast(*(index.shape for index in given.values()))
    columns = [index.to(np.int64).expand(*shape).reshape(*shape, 1) for index in given.values()]
    picked = (*shape, *(x.shape[axis] for axis in rest))

    # Adjacent indices leave their axes in place; any others put them first.
    leading = 0 if are_apart or axes[-1] - axes[0] >= len(axes) else axes[0]
    split = len(shape) + leading
    order = [*range(len(shape), split), *range(len(shape)), *range(split, len(picked))]
    return _Tuples(axes + rest, concatenate(columns, len(shape)), picked, order)


def read_at(x: Value, given: Indices, *, are_apart: bool = False) -> Value:
    """In NumPy, an ellipsis that stands for no axis sets the indices of adjacent axes apart."""
    if len(given) == 1:
        return x.take(*next(iter(given.items())))
    front, indices, picked, order = _tuples(x, given, are_apart)
    return x.permute(*front).apply("GatherND", indices, shape=picked).permute(*order)


def write_at(x: Value, given: Indices, updates: Value, reduction: str) -> Value:
    front, indices, picked, order = _tuples(x, given)
    updates = updates.reshape(*updates.shape[max(updates.rank - len(picked), 0) :])
    updates = updates.expand(*(picked[axis] for axis in order)).permute(*inverse(order))
    x = x.permute(*front)
    written = x.apply("ScatterND", indices, updates, shape=x.shape, reduction=reduction)
    return written.permute(*inverse(front))
