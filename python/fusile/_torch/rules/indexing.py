"""Reading and writing at positions that a tensor gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fusile._torch.rules.table import rule
from fusile._torch.value import Declined, Number, Shape, Value, concatenate, positions

_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _from_start(index: Value, size: int) -> Value:
    """For operators in which a negative index is an error: moves it out of range."""
    index = index.to(torch.int64)
    return index.where(~(index < 0), size)


def _take(x: Value, axis: int, index: Value) -> Value:
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    return x.apply("Gather", index, shape=shape, axis=axis)


@rule("embedding")
def embedding(out: Value, table: Value, index: Value, *_: Any) -> Value:
    return _take(table, 0, _from_start(index, table.shape[0]))


@rule("index_select")
def index_select(out: Value, x: Value, dim: int, index: Value) -> Value:
    x = x.at_least_1d()
    return _take(x, x.axis(dim), _from_start(index, x.shape[dim]))


@rule("unfold")
def unfold(out: Value, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x
    axis = x.axis(dim)
    starts = positions(x.program, out.shape[axis]).reshape(out.shape[axis], 1) * step
    windows = _take(x, axis, starts + positions(x.program, size))
    return windows.permute(*(a for a in range(out.rank) if a != axis + 1), axis + 1)


@rule("gather")
def gather(out: Value, x: Value, dim: int, index: Value, **_: Any) -> Value:
    x = x.at_least_1d()
    index = _from_start(index.at_least_1d(), x.shape[dim])
    return x.apply("GatherElements", index, shape=index.shape, axis=x.axis(dim))


@rule("scatter.src", "scatter.value")
def scatter(
    out: Value, x: Value, dim: int, index: Value, source: Value | Number, reduction: str = "none"
) -> Value:
    if index.count == 0:
        return x
    x = x.at_least_1d()
    index = _from_start(index.at_least_1d(), x.shape[dim])
    if isinstance(source, Value):
        updates = source.at_least_1d()
        for axis, size in enumerate(index.shape):
            updates = updates.slice(axis, range(size))
    else:
        updates = x.like(source).expand(*index.shape)
    return x.widened().apply(
        "ScatterElements",
        index,
        updates.widened(),
        shape=x.shape,
        axis=x.axis(dim),
        reduction=reduction,
    )


@rule("scatter_add")
def scatter_add(out: Value, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(out, x, dim, index, source, "add")


@rule("scatter_reduce.two")
def scatter_reduce(
    out: Value, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool = True
) -> Value:
    if how not in _REDUCTIONS or not include_self:
        raise Declined(f"reduce={how!r} with include_self={include_self}")
    return scatter(out, x, dim, index, source, _REDUCTIONS[how])


class _Tuples(NamedTuple):
    """Indexing by several tensors, restated with the indexed axes in front."""

    front: list[int]
    """The order of x's axes that brings them there."""
    indices: Value
    picked: Shape
    """The axes of the indices, then the rest of x's."""
    order: list[int]
    """The order in which eager has the axes of `picked`."""


def _tuples(x: Value, indices: Sequence[Value | None]) -> _Tuples:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise Declined("a mask as an index")
    axes, rest = list(given), [axis for axis in range(x.rank) if axis not in given]
    shape = np.broadcast_shapes(*(index.shape for index in given.values()))
    columns = [index.to(torch.int64).expand(*shape).reshape(*shape, 1) for index in given.values()]
    picked = (*shape, *(x.shape[axis] for axis in rest))

    # Adjacent indices leave their axes in place; any others put them first.
    leading = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    split = len(shape) + leading
    order = [*range(len(shape), split), *range(len(shape)), *range(split, len(picked))]
    return _Tuples(axes + rest, concatenate(columns, len(shape)), picked, order)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@rule("index.Tensor")
def index_by_tensors(out: Value, x: Value, indices: Sequence[Value | None]) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype in (torch.int32, torch.int64):
        return _take(x, *given[0])
    tuples = _tuples(x, indices)
    picked = x.permute(*tuples.front).apply("GatherND", tuples.indices, shape=tuples.picked)
    return picked.permute(*tuples.order)


@rule("index_put")
def index_put(
    out: Value, x: Value, indices: Sequence[Value | None], source: Value, accumulate: bool = False
) -> Value:
    x, source = x.widened(), x.like(source).widened()
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and source.count == 1:
        mask, source = mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank)), source.reshape()
        return (x + source if accumulate else source).where(mask, x)

    tuples = _tuples(x, indices)
    source = source.reshape(*source.shape[max(source.rank - len(tuples.picked), 0) :])
    source = source.expand(*(tuples.picked[axis] for axis in tuples.order))
    x = x.permute(*tuples.front)
    written = x.apply(
        "ScatterND",
        tuples.indices,
        source.permute(*_inverse(tuples.order)),
        shape=x.shape,
        reduction="add" if accumulate else "none",
    )
    return written.permute(*_inverse(tuples.front))
