"""Reading and writing through an index."""

import operator
from itertools import compress
from typing import Any

import numpy as np

from fusile._graph.indexing import read_at
from fusile._graph.value import DType, Shape, resized
from fusile._jit.movement import reshape_view
from fusile._jit.program import unsupported
from fusile._jit.promotion import cast
from fusile._jit.tracer import (
    Tracer,
    apply,
    as_array,
    copy,
    expanded,
    reshaped,
    rule,
    traced,
    with_axis,
)


def _slice_view(x: Tracer, axis: int, item: slice) -> Tracer:
    positions = range(x.shape[axis])[item]
    if positions == range(x.shape[axis]):
        return x
    start, count, step = positions.start, len(positions), positions.step
    view = x.viewed(
        lambda base: Tracer(base.symbolic.slice(axis, start, count, step)),
        lambda base, new: Tracer(base.symbolic.with_slice(axis, start, new.symbolic, step)),
        operator.itemgetter((*[slice(None)] * axis, item)),
    )
    view.is_in_c_order = x.is_in_c_order and axis == 0 and step == 1
    return view


def _is_basic(item: Any) -> bool:
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool | Tracer)
    return is_integer or item is None or item is ... or isinstance(item, slice)


def _spelled_out(items: list[Any], rank: int) -> list[Any]:
    """With slices after the ellipsis, or after the end, so that it stands for no axis."""
    named = sum(item is not None and item is not ... for item in items)
    at = next((i + 1 for i, item in enumerate(items) if item is ...), len(items))
    return [*items[:at], *[slice(None)] * (rank - named), *items[at:]]


def _basic_view(x: Tracer, items: list[Any]) -> Tracer:
    shape = np.shape(x.stand_in()[tuple(items)])
    named = [item for item in _spelled_out(items, x.ndim) if item is not None and item is not ...]
    for axis, item in enumerate(named):
        if not isinstance(item, slice):
            item = slice(item, operator.index(item) + 1 or None)
        x = _slice_view(x, axis, item)
    return reshape_view(x, shape)


def _positions(indices: Any) -> Tracer:
    index = traced(indices)
    if index.dtype == bool:
        raise unsupported(
            "indexing by a mask, whose data would decide the result's size",
            "use numpy.where, or x[mask] = scalar",
        )
    if index.dtype.kind not in "iu" and index.size:
        raise IndexError(f"an array of indices must hold integers, but is {index.dtype}")
    return cast(index, np.int64)


def _gather(x: Tracer, items: list[Any]) -> Tracer:
    """Integers count as arrays. If those are neighbours, their shape goes where they stood."""
    items = [item if _is_basic(item) else _positions(item) for item in items]
    x.stand_in()[tuple(slice(0) if isinstance(item, Tracer) else item for item in items)]
    items = _spelled_out(items, x.ndim)
    picks = [isinstance(item, Tracer | int | np.integer) for item in items]
    x = _basic_view(x, [slice(None) if p else item for item, p in zip(items, picks, strict=True)])
    named = [pick for item, pick in zip(items, picks, strict=True) if item is not ...]
    axes = [axis for axis, pick in enumerate(named) if pick]
    indices = [cast(item, np.int64).symbolic for item in compress(items, picks)]
    are_apart = not all(picks[picks.index(True) :][: len(axes)])
    return Tracer(read_at(x.symbolic, dict(zip(axes, indices, strict=True)), are_apart=are_apart))


def _is_traced_integer(item: Any) -> bool:
    return isinstance(item, Tracer) and item.is_scalar and item.dtype.kind in "iu"


def _view_at(x: Tracer, items: list[Any]) -> Tracer:
    """An integer gives a view even if data decides it, as in x[y.argmax()]."""

    def put(base: Tracer, new: Tracer) -> Tracer:
        changed = copy(base)
        set_item(changed, tuple(items), new)
        return changed

    return x.viewed(lambda base: _gather(base, items), put, operator.getitem, tuple(items))


def _items(index: Any) -> list[Any]:
    return list(index) if isinstance(index, tuple) else [index]


@rule(methods="__getitem__")
def get_item(x: Tracer, index: Any) -> Tracer:
    x, items = as_array(x), _items(index)
    if not all(_is_basic(item) or _is_traced_integer(item) for item in items):
        found = _gather(x, items)
        found.is_in_c_order = found.ndim < 2
        return found
    view = _basic_view(x, items) if all(map(_is_basic, items)) else _view_at(x, items)
    is_element = not view.shape and not any(item is ... for item in items)
    return Tracer(view.symbolic) if is_element else view


def _fitted(value: Any, dtype: DType, shape: Shape) -> Tracer:
    """An assignment drops leading axes of size 1."""
    x = cast(value, dtype)
    while x.ndim > len(shape) and x.shape[0] == 1:
        x = reshaped(x, x.shape[1:])
    return expanded(x, shape)


@rule(methods="__setitem__")
def set_item(x: Tracer, index: Any, value: Any) -> None:
    if x.is_scalar:
        raise TypeError(f"'numpy.{x.dtype}' object does not support item assignment")
    items = _items(index)
    if all(map(_is_basic, items)):
        view = _basic_view(x, items)
        view.write(_fitted(value, x.dtype, view.shape))
    elif len(items) == 1 and (mask := traced(index)).dtype == bool and traced(value).size == 1:
        if mask.shape != x.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not match the shape {x.shape}")
        mask = reshaped(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        x.write(apply("Where", mask, _fitted(value, x.dtype, x.shape), x, dtype=x.dtype))
    else:
        flat = x.symbolic.reshape(x.size)
        positions = _gather(Tracer(flat.builder.arange(x.size).reshape(*x.shape)), items)
        updates = _fitted(value, x.dtype, positions.shape)
        index, new = (part.symbolic.reshape(part.size) for part in (positions, updates))
        x.write(Tracer(flat.scatter(0, index, new).reshape(*x.shape)))


rule(methods="fill")(lambda x, value: set_item(as_array(x), ..., value))


@rule("take", "take")
def take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    (x, along), index = with_axis(a, axis), _positions(indices)
    return Tracer(x.symbolic.take(along, index.symbolic), x, index)


@rule("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    (x, along), index = with_axis(arr, axis), _positions(indices)
    if index.ndim != (1 if axis is None else np.ndim(arr)) or not index.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    common = np.broadcast_shapes(*(resized(part.shape, along, 1) for part in (x, index)))
    x, index = (expanded(part, resized(common, along, part.shape[along])) for part in (x, index))
    return Tracer(x.symbolic.gather(along, index.symbolic), x, index)
