"""Reading and writing through an index."""

import operator
from typing import Any

import numpy as np

from fusile._jit.movement import concatenate, reshape_view, stack
from fusile._jit.program import unsupported
from fusile._jit.tracer import (
    Tracer,
    apply,
    as_array,
    axis_of,
    cast,
    constant,
    copy,
    expanded,
    int64s,
    reshaped,
    resized,
    rule,
    traced,
)


def _range(positions: range) -> Tracer:
    bounds = (constant(n, np.int64) for n in (positions.start, positions.stop, positions.step))
    return apply("Range", *bounds, shape=[len(positions)])


def _take_slice(x: Tracer, axis: int, positions: range) -> Tracer:
    positions = positions or range(0)
    stop = positions.stop if positions.stop >= 0 else -(2**63)  # -1 would mean the last.
    bounds = (int64s(n) for n in (positions.start, stop, axis, positions.step))
    return apply("Slice", x, *bounds, shape=resized(x.shape, axis, len(positions)))


def _put_slice(x: Tracer, new: Tracer, axis: int, positions: range) -> Tracer:
    if positions and positions.step == 1:
        before = _take_slice(x, axis, range(positions.start))
        after = _take_slice(x, axis, range(positions.stop, x.shape[axis]))
        return concatenate([before, new, after], axis)
    index = reshaped(_range(positions), resized((1,) * x.ndim, axis, len(positions)))
    return apply("ScatterElements", x, expanded(index, new.shape), new, shape=x.shape, axis=axis)


def _slice_view(x: Tracer, axis: int, item: slice) -> Tracer:
    positions = range(x.shape[axis])[item]
    if positions == range(x.shape[axis]):
        return x
    view = x.viewed(
        lambda base: _take_slice(base, axis, positions),
        lambda base, new: _put_slice(base, new, axis, positions),
        operator.itemgetter((*[slice(None)] * axis, item)),
    )
    view.is_in_c_order = x.is_in_c_order and axis == 0 and positions.step == 1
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
    indices = [cast(item, np.int64) for item, pick in zip(items, picks, strict=True) if pick]
    if len(axes) == 1:
        return take(x, indices[0], axes[0])

    common = np.broadcast_shapes(*(index.shape for index in indices))
    tuples = stack([expanded(index, common) for index in indices], -1)
    x = x.transpose(axes + [axis for axis, pick in enumerate(named) if not pick])
    found = apply("GatherND", x, tuples, shape=common + x.shape[len(axes) :])
    are_neighbours = all(picks[picks.index(True) :][: len(axes)])
    order = list(range(found.ndim))
    if are_neighbours:
        order[: len(common) + axes[0]] = np.roll(range(len(common) + axes[0]), -len(common))
    return copy(found.transpose(order))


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
    return apply("Identity", view) if is_element else view


def _fitted(value: Any, target: Tracer) -> Tracer:
    """An assignment drops leading axes of size 1."""
    x = cast(value, target.dtype)
    while x.ndim > target.ndim and x.shape[0] == 1:
        x = reshaped(x, x.shape[1:])
    return expanded(x, target.shape)


@rule(methods="__setitem__")
def set_item(x: Tracer, index: Any, value: Any) -> None:
    if x.is_scalar:
        raise TypeError(f"'numpy.{x.dtype}' object does not support item assignment")
    items = _items(index)
    if all(map(_is_basic, items)):
        view = _basic_view(x, items)
        view.write(_fitted(value, view))
    elif len(items) == 1 and (mask := traced(index)).dtype == bool and traced(value).size == 1:
        if mask.shape != x.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not match the shape {x.shape}")
        mask = reshaped(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        x.write(apply("Where", mask, _fitted(value, x), x, dtype=x.dtype))
    else:
        positions = _gather(reshaped(_range(range(x.size)), x.shape), items)
        updates = _fitted(value, expanded(constant(0, x.dtype), positions.shape))
        flat = (reshaped(part, [part.size]) for part in (x, positions, updates))
        x.write(reshaped(apply("ScatterElements", *flat, shape=[x.size]), x.shape))


rule(methods="fill")(lambda x, value: set_item(as_array(x), ..., value))


@rule("take", "take")
def take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    x = traced(a) if axis is not None else traced(a).ravel()
    along, index = axis_of(x, axis or 0), _positions(indices)
    shape = x.shape[:along] + index.shape + x.shape[along + 1 :]
    return apply("Gather", x, index, shape=shape, axis=along)


@rule("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    x = traced(arr) if axis is not None else traced(arr).ravel()
    along, index = axis_of(x, axis or 0), _positions(indices)
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    common = np.broadcast_shapes(*(resized(part.shape, along, 1) for part in (x, index)))
    x, index = (expanded(part, resized(common, along, part.shape[along])) for part in (x, index))
    return apply("GatherElements", x, index, shape=index.shape, axis=along)
