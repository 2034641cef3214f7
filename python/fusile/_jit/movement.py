"""Reshaping, transposing, joining and filling. NumPy checks each call on a stand-in."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from fusile._graph import value
from fusile._graph.value import Shape, inverse, resized
from fusile._jit.program import unsupported
from fusile._jit.promotion import cast, common_dtype
from fusile._jit.tracer import (
    Tracer,
    apply,
    as_array,
    axes_of,
    axis_of,
    copy,
    expanded,
    reshaped,
    rule,
    traced,
)

rule("shape")(lambda a: a.shape)
rule("ndim")(lambda a: a.ndim)
rule("size")(lambda a, axis=None: np.size(a.stand_in(), axis))
rule("result_type")(
    lambda *parts: np.result_type(*(x.dtype if isinstance(x, Tracer) else x for x in parts))
)


def _copy_in_order(x: Tracer, order: Any) -> Tracer:
    np.empty(0).copy(order)
    made = copy(x)
    made.is_in_c_order = order == "C" or x.ndim < 2 or (order == "K" and x.is_in_c_order)
    return made


rule("copy")(lambda a, order="K": as_array(_copy_in_order(a, order)))
rule(methods="copy")(lambda a, order="C": _copy_in_order(a, order))


def doubtful_view(
    x: Tracer, take: Callable[[Tracer], Tracer], select: Callable[[Any], Any]
) -> Tracer:
    """What NumPy may give as a view or as a copy. Only a write would tell which."""

    def refuse(*_: Tracer) -> NoReturn:
        raise unsupported(
            "a write that would show whether the result of reshape, ravel or einsum is a copy",
            "copy that result",
        )

    def take_unless_written(base: Tracer) -> Tracer:
        return take(base) if base.symbolic is original else refuse()

    original = x.symbolic
    return x.viewed(take_unless_written, refuse, select, is_doubtful=True)


def reshape_view(x: Tracer, shape: Shape) -> Tracer:
    if x.is_scalar and not shape:
        return x
    take, select = partial(reshaped, shape=shape), methodcaller("reshape", shape)
    if not x.is_in_c_order and [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
        return doubtful_view(x, take, select)
    view = x.viewed(take, lambda base, new: reshaped(new, base.shape), select)
    view.is_in_c_order = x.is_in_c_order
    return view


def _expect_c_order(order: str) -> None:
    if order != "C":
        raise unsupported(f"reshaping in order={order!r}")


@rule(methods="reshape")
def reshape(x: Tracer, *shape: Any, order: str = "C") -> Tracer:
    _expect_c_order(order)
    return reshape_view(x, x.stand_in().reshape(*shape).shape)


@rule("ravel", "ravel")
def ravel(a: Tracer, order: str = "C") -> Tracer:
    _expect_c_order(order)
    if a.is_in_c_order:
        return reshape_view(a, (a.size,))
    return doubtful_view(a, partial(reshaped, shape=[a.size]), np.ravel)


rule("reshape")(lambda a, shape, order="C": reshape(a, shape, order=order))
rule(methods="flatten")(lambda a, order="C": copy(reshape(a, a.size, order=order)))
rule("squeeze", "squeeze")(lambda a, axis=None: reshape_view(a, a.stand_in().squeeze(axis).shape))
rule("expand_dims")(lambda a, axis: reshape_view(a, np.expand_dims(a.stand_in(), axis).shape))
rule("atleast_1d")(lambda a: reshape_view(a, np.atleast_1d(a.stand_in()).shape))
rule("atleast_2d")(lambda a: reshape_view(a, np.atleast_2d(a.stand_in()).shape))


def _permuted(x: Tracer, order: Sequence[int]) -> Tracer:
    return Tracer(x.symbolic.permute(*order), x)


def _reordering(name: str, method: str) -> None:
    """NumPy's own function shows the order, on an array in which axis i has size i."""

    @rule(name, method)
    def reorder(a: Tracer, *args: Any, **kwargs: Any) -> Tracer:
        probe = np.empty(range(a.ndim))
        moved = getattr(probe, method) if method else partial(getattr(np, name), probe)
        order = moved(*args, **kwargs).shape
        if a.is_scalar:
            return a
        take = partial(_permuted, order=order)
        return a.viewed(take, lambda _, new: _permuted(new, inverse(order)), np.transpose, order)


for _name in ("transpose", "swapaxes", "moveaxis"):
    _reordering(_name, "")
for _name in ("transpose", "swapaxes"):
    _reordering("", _name)


@rule("broadcast_to")
def broadcast_to(array: Tracer, shape: Any) -> Tracer:
    def refuse(*_: Tracer) -> NoReturn:
        raise ValueError("assignment destination is read-only")

    shape = np.broadcast_to(array.stand_in(), shape).shape
    return array.viewed(partial(expanded, shape=shape), refuse, np.broadcast_to, shape)


def _part(x: Tracer, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tracer:
    return x[(slice(None),) * axis + (slice(start, stop, step),)]


@rule("flip")
def flip(m: Tracer, axis: Any = None) -> Tracer:
    for along in axes_of(m, axis):
        m = _part(m, along, step=-1)
    return m[()]


@rule("concatenate")
def concatenate(arrays: Any, axis: int | None = 0) -> Tracer:
    parts = [traced(x) if axis is not None else traced(x).ravel() for x in arrays]
    along, dtype = axis_of(parts[0], axis or 0), common_dtype(*parts)
    if len({(x.ndim, *resized(x.shape, along, 0)) for x in parts}) > 1:
        raise ValueError(f"cannot join the shapes {[x.shape for x in parts]} along axis {along}")
    return Tracer(value.concatenate([cast(x, dtype).symbolic for x in parts], along), *parts)


@rule("stack")
def stack(arrays: Any, axis: int = 0) -> Tracer:
    return concatenate([np.expand_dims(traced(x), axis) for x in arrays], axis)


@rule("vstack")
def vstack(tup: Any) -> Tracer:
    return concatenate([np.atleast_2d(traced(x)) for x in tup])


@rule("hstack")
def hstack(tup: Any) -> Tracer:
    parts: list[Any] = [np.atleast_1d(traced(x)) for x in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1))


def _splitting(name: str) -> None:
    @rule(name)
    def split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
        along = axis_of(ary, axis)
        pieces = getattr(np, name)(np.arange(ary.shape[along]), indices_or_sections)
        return [_part(ary, along, *((x[0], x[-1] + 1) if x.size else (0, 0))) for x in pieces]


_splitting("split")
_splitting("array_split")


@rule("roll")
def roll(a: Tracer, shift: Any, axis: Any = None) -> Tracer:
    if axis is None:
        return as_array(reshaped(roll(a.ravel(), shift, 0), a.shape))
    for amount, along in np.broadcast(shift, axes_of(a, axis)):
        cut = -amount % max(a.shape[along], 1)
        a = concatenate([_part(a, along, cut), _part(a, along, 0, cut)], along)
    return as_array(copy(a))


@rule("diff")
def diff(a: Tracer, n: int = 1, axis: int = -1) -> Tracer:
    if n < 0:
        raise ValueError(f"the order of a difference must not be negative, but is {n}")
    along = axis_of(a, axis)
    for _ in range(n):
        after, before = _part(a, along, 1), _part(a, along, 0, -1)
        a = after != before if a.dtype == bool else after - before
    return a


@rule("pad")
def pad(array: Tracer, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Tracer:
    if mode not in ("constant", "edge", "reflect", "wrap") or np.ndim(constant_values):
        raise unsupported(f"numpy.pad with mode={mode!r} and constant_values={constant_values!r}")
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind != "i" or (widths < 0).any():
        raise ValueError(f"pad_width must be integers that are not negative, but is {pad_width}")
    (before, after), fill = widths.T.tolist(), cast(constant_values, array.dtype).symbolic
    return Tracer(array.symbolic.pad(before, after, fill, mode), array)


def _triangle(name: str) -> None:
    @rule(name)
    def triangle(m: Tracer, k: int = 0) -> Tracer:
        x = m if m.ndim > 1 else expanded(m, m.shape * 2)
        return apply("Trilu", x, cast(int(k), np.int64), shape=x.shape, upper=name == "triu")


_triangle("tril")
_triangle("triu")


@rule("full_like")
def full_like(
    a: Tracer, fill_value: Any, dtype: DTypeLike | None = None, *, shape: Any = None
) -> Tracer:
    shape = a.shape if shape is None else np.broadcast_shapes(shape)
    made = expanded(cast(fill_value, a.dtype if dtype is None else dtype), shape)
    made.is_scalar, made.is_in_c_order = False, a.is_in_c_order
    return made


def _filling(names: str, fill: int) -> None:
    rule(names)(lambda a, dtype=None, *, shape=None: full_like(a, fill, dtype, shape=shape))


_filling("zeros_like empty_like", 0)
_filling("ones_like", 1)
