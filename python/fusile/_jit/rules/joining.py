"""Joining, splitting, repeating and padding."""

import operator
from typing import Any

import numpy as np

from fusile._graph import value
from fusile._graph.value import resized
from fusile._jit import rows
from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import cast, common_dtype
from fusile._jit.rules.movement import part
from fusile._jit.tracer import (
    Tracer,
    as_array,
    axes_of,
    axis_of,
    copy,
    expanded,
    plain,
    reshaped,
    traced,
    with_axis,
)


@rule("concatenate")
def concatenate(arrays: Any, axis: int | None = 0) -> Tracer:
    parts = [traced(x) if axis is not None else traced(x).ravel() for x in arrays]
    along, dtype = axis_of(parts[0], axis or 0), common_dtype(*parts)
    if len({(x.ndim, *resized(x.shape, along, 0)) for x in parts}) > 1:
        raise ValueError(f"cannot join the shapes {[x.shape for x in parts]} along axis {along}")
    return Tracer(value.concatenate([cast(x, dtype).symbolic for x in parts], along), *parts)


@rule("stack")
def stack(arrays: Any, axis: int = 0) -> Tracer:
    parts = [traced(x) for x in arrays]
    if len({x.shape for x in parts}) != 1:
        raise ValueError("all input arrays must have the same shape")
    np.expand_dims(parts[0].stand_in(), axis)
    dtype, along = np.result_type(*{x.dtype for x in parts}), axis % (parts[0].ndim + 1)
    return Tracer(rows.stack([cast(x, dtype).symbolic for x in parts], along), *parts)


@rule("hstack")
def hstack(tup: Any) -> Tracer:
    parts: list[Any] = [np.atleast_1d(traced(x)) for x in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1))


@rule("column_stack")
def column_stack(tup: Any) -> Tracer:
    return concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(traced, tup)], 1)


@rule("block")
def block(arrays: Any) -> Tracer:
    is_grid = type(arrays) is list and all(type(row) is list for row in arrays)
    if not is_grid or any(type(x) in (list, tuple) or np.ndim(x) > 2 for r in arrays for x in r):
        raise Lacking
    return concatenate([concatenate([np.atleast_2d(traced(x)) for x in r], 1) for r in arrays])


rule("vstack")(lambda tup: concatenate([np.atleast_2d(traced(x)) for x in tup]))
rule("dstack")(lambda tup: concatenate([np.atleast_3d(traced(x)) for x in tup], 2))
rule("append")(lambda arr, values, axis=None: concatenate([arr, values], axis))
rule("unstack")(lambda x, *, axis=0: tuple(x.transpose(_with_first(x, axis))))


def _with_first(x: Tracer, axis: int) -> list[int]:
    return sorted(range(x.ndim), key=axis_of(x, axis).__ne__)


def _splitting(name: str) -> None:
    @rule(name)
    def split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
        along = axis_of(ary, axis)
        pieces = getattr(np, name)(np.arange(ary.shape[along]), indices_or_sections)
        return [part(ary, along, *((x[0], x[-1] + 1) if x.size else (0, 0))) for x in pieces]


_splitting("split")
_splitting("array_split")
rule("hsplit")(lambda ary, sections: np.split(ary, sections, min(ary.ndim - 1, 1)))
rule("vsplit")(lambda ary, sections: np.split(ary[:, :], sections, 0))
rule("dsplit")(lambda ary, sections: np.split(ary, sections, 2))


@rule("roll")
def roll(a: Tracer, shift: Any, axis: Any = None) -> Tracer:
    if axis is None:
        return as_array(reshaped(roll(a.ravel(), shift, 0), a.shape))
    for amount, along in np.broadcast(shift, axes_of(a, axis)):
        cut = -amount % max(a.shape[along], 1)
        a = concatenate([part(a, along, cut), part(a, along, 0, cut)], along)
    return as_array(copy(a))


@rule("tile")
def tile(A: Any, reps: Any) -> Tracer:
    x, counts = traced(A), np.atleast_1d(plain(reps)).tolist()
    rank = max(x.ndim, len(counts))
    sizes, counts = (1,) * (rank - x.ndim) + x.shape, [1] * (rank - len(counts)) + counts
    x = reshaped(x, sizes)
    for axis, count in enumerate(counts):
        x = _repeated(x, axis, count, 0)
    return as_array(copy(x))


@rule("repeat", "repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tracer:
    (x, along), counts = with_axis(a, axis), plain(repeats)
    if np.ndim(counts):
        return x.take(np.repeat(np.arange(x.shape[along]), counts), along)  # type: ignore[no-any-return]
    return _repeated(x, along, operator.index(counts), 1)


def _repeated(x: Tracer, axis: int, count: int, place: int) -> Tracer:
    """The copies lie along a new axis, before that one or after it, which then joins it."""
    before, after = x.shape[: axis + place], x.shape[axis + place :]
    copies = expanded(reshaped(x, (*before, 1, *after)), (*before, count, *after))
    return reshaped(copies, resized(x.shape, axis, x.shape[axis] * count))


@rule("delete")
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    x, along = with_axis(arr, axis)
    return x.take(np.delete(np.arange(x.shape[along]), plain(obj)), along)


@rule("pad")
def pad(array: Tracer, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Tracer:
    widths = np.broadcast_to(plain(pad_width), (array.ndim, 2))
    if widths.dtype.kind != "i" or (widths < 0).any() or np.ndim(constant_values):
        raise Lacking
    if mode == "symmetric":
        for axis, sides in enumerate(widths):
            array = array.take(np.pad(np.arange(array.shape[axis]), sides, mode), axis)
        return array
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Lacking
    (before, after), fill = widths.T.tolist(), cast(constant_values, array.dtype).symbolic
    return Tracer(array.symbolic.pad(before, after, fill, mode), array)
