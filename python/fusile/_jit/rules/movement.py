"""Reshaping, transposing, windows and diagonals. NumPy checks each call on a stand-in."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NoReturn

import numpy as np

from fusile._graph.value import Shape, inverse
from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.program import unsupported
from fusile._jit.promotion import cast
from fusile._jit.tracer import (
    Tracer,
    apply,
    arange,
    as_array,
    axes_of,
    copy,
    doubt,
    expanded,
    plain,
    reshaped,
    viewable,
)

rule("shape")(lambda a: a.shape)
rule("isscalar")(lambda element: isinstance(element, Tracer) and element.is_scalar)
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

    def take_unless_written(base: Tracer) -> Tracer:
        if base.owner.writes != writes:
            raise doubt()
        return take(base)

    writes = x.owner.writes
    return x.viewed(take_unless_written, _refuse_write, select, is_doubtful=True)


def _refuse_write(*_: Tracer) -> NoReturn:
    raise ValueError("assignment destination is read-only")


def read_only_view(
    x: Tracer, take: Callable[[Tracer], Tracer], select: Callable[..., Any], *operands: Any
) -> Tracer:
    return x.viewed(take, _refuse_write, select, *operands)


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


def _with_least_rank(function: Callable[..., Any], *arrays: Any) -> Any:
    views = [reshape_view(x, function(x.stand_in()).shape) for x in map(viewable, arrays)]
    return views[0] if len(views) == 1 else tuple(views)


for _function in np.atleast_1d, np.atleast_2d, np.atleast_3d:
    rule(_function.__name__)(partial(_with_least_rank, _function))


def permuted(x: Tracer, order: Sequence[int]) -> Tracer:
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
        take = partial(permuted, order=order)
        return a.viewed(take, lambda _, new: permuted(new, inverse(order)), np.transpose, order)


for _name in ("transpose", "swapaxes", "moveaxis", "rollaxis"):
    _reordering(_name, "")
for _name in ("transpose", "swapaxes"):
    _reordering("", _name)


rule("matrix_transpose linalg.matrix_transpose")(lambda x: x.mT)


@rule("broadcast_to")
def broadcast_to(array: Tracer, shape: Any) -> Tracer:
    shape = np.broadcast_to(array.stand_in(), shape).shape
    return read_only_view(array, partial(expanded, shape=shape), np.broadcast_to, shape)


def part(x: Tracer, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tracer:
    return x[(slice(None),) * axis + (slice(start, stop, step),)]


@rule("flip")
def flip(m: Tracer, axis: Any = None) -> Tracer:
    for along in axes_of(m, axis):
        m = part(m, along, step=-1)
    return m[()]


rule("fliplr")(lambda m: m[:, ::-1])
rule("flipud")(lambda m: m[::-1, ...])


@rule("rot90")
def rot90(m: Tracer, k: int = 1, axes: Any = (0, 1)) -> Tracer:
    np.rot90(m.stand_in(), k, axes)
    turned = m[:]
    for _ in range(k % 4):
        turned = flip(turned, axes[1]).swapaxes(*axes)
    return turned


@rule("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Tracer, window_shape: Any, axis: Any = None) -> Tracer:
    def take(base: Tracer) -> Tracer:
        windows = base.symbolic
        for along, size in zip(axes, sizes, strict=True):
            windows = windows.unfold(along, size, 1)
        return Tracer(windows)

    select = np.lib.stride_tricks.sliding_window_view
    if not select(x.stand_in(), window_shape, axis).size:
        raise Lacking
    axes, sizes = axes_of(x, axis), np.atleast_1d(plain(window_shape)).tolist()
    return read_only_view(x, take, select, tuple(sizes), tuple(axes))


@rule("diagonal", "diagonal")
def diagonal(a: Tracer, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    def take(base: Any) -> Tracer:
        matrices = np.moveaxis(base, (axis1, axis2), (-2, -1))
        *batch, height, width = matrices.shape
        start = offset if offset > 0 else -offset * width
        flat = matrices.symbolic.reshape(*batch, height * width)
        return Tracer(flat.slice(len(batch), start, count, width + 1))

    offset = operator.index(offset)
    count = a.stand_in().diagonal(offset, axis1, axis2).shape[-1]
    return read_only_view(a, take, np.diagonal, offset, axis1, axis2)


@rule("diag")
def diag(v: Tracer, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(v, k)
    (count,), k = v.shape, operator.index(k)
    steps = arange(count)
    square = np.where(steps[:, None] == steps, v, np.zeros((), v.dtype))
    return np.pad(square, ((max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))))


@rule("fill_diagonal")
def fill_diagonal(a: Tracer, val: Any) -> None:
    if a.ndim != 2 or np.ndim(val):
        raise Lacking
    a[arange(a.shape[0])[:, None] == arange(a.shape[1])] = val


rule("diagflat")(lambda v, k=0: diag(v.ravel(), k))
rule("linalg.diagonal")(lambda x, *, offset=0: diagonal(x, offset, -2, -1))
rule("linalg.trace")(lambda x, *, offset=0: diagonal(x, offset, -2, -1).sum(-1))
rule("trace", "trace")(
    lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1)
)


def _triangle(name: str) -> None:
    @rule(name)
    def triangle(m: Tracer, k: int = 0) -> Tracer:
        x = m if m.ndim > 1 else expanded(m, m.shape * 2)
        return apply("Trilu", x, cast(int(k), np.int64), shape=x.shape, upper=name == "triu")


_triangle("tril")
_triangle("triu")
