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


def _form_a_grid(given: Indices) -> bool:
    """Whether the indices are of adjacent axes, and each runs along just its own, as in np.ix_."""
    axes, rank = list(given), max(index.rank for index in given.values())
    return rank == len(axes) == axes[-1] - axes[0] + 1 and all(
        index.rank >= rank - place and index.shape[place - rank] == index.count > 0
        for place, index in enumerate(given.values())
    )


def _read_grid(x: Value, given: Indices) -> Value:
    """One axis at a time. Picks along the last cost the most, so are made on the fewest rows."""
    shrinking = [axis for axis, index in given.items() if index.count < x.shape[axis]]
    for axis in shrinking + [axis for axis in reversed(list(given)) if axis not in shrinking]:
        x = x.take(axis, given[axis].to(np.int64).reshape(given[axis].count))
    return x


def read_at(x: Value, given: Indices, *, are_apart: bool = False) -> Value:
    """In NumPy, an ellipsis that stands for no axis sets the indices of adjacent axes apart."""
    if len(given) == 1:
        return x.take(*next(iter(given.items())))
    if not are_apart and _form_a_grid(given):
        return _read_grid(x, given)
    front, indices, picked, order = _tuples(x, given, are_apart)
    return x.permute(*front).apply("GatherND", indices, shape=picked).permute(*order)


def write_at(x: Value, given: Indices, updates: Value, reduction: str) -> Value:
    front, indices, picked, order = _tuples(x, given)
    updates = updates.reshape(*updates.shape[max(updates.rank - len(picked), 0) :])
    updates = updates.expand(*(picked[axis] for axis in order))
    if len(given) == 1 and front[0] > 0:  # x stays as it lies, so it can be updated in place.
        axis, count = front[0], indices.count
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        index = indices.reshape(count, *[1] * (x.rank - axis - 1)).expand(*shape)
        return x.scatter(axis, index, updates.reshape(*shape), reduction)
    x, updates = x.permute(*front), updates.permute(*inverse(order))
    written = x.apply("ScatterND", indices, updates, shape=x.shape, reduction=reduction)
    return written.permute(*inverse(front))
