"""Differences, integrals, interpolation, convolution and polynomials."""

from typing import Any

import numpy as np

from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import cast, common_dtype, inexact, real
from fusile._jit.rules.joining import concatenate
from fusile._jit.rules.movement import part, sliding_window_view
from fusile._jit.tracer import Tracer, axes_of, axis_of, expanded, refuse_if, traced

_MOST_TERMS_SPELLED_OUT = 32


@rule("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"the order of a difference must not be negative, but is {n}")
    a = traced(a)
    along = axis_of(a, axis)
    if n and not (prepend is None and append is None):
        rim = (*a.shape[:along], 1, *a.shape[along + 1 :])
        pieces = [traced(x) for x in (prepend, a, append) if x is not None]
        a = concatenate([x if x.ndim else expanded(x, rim) for x in pieces], along)
    for _ in range(n):
        after, before = part(a, along, 1), part(a, along, 0, -1)
        a = after != before if a.dtype == bool else after - before
    return a


rule("ediff1d")(lambda ary: ary.ravel()[1:] - ary.ravel()[:-1])


@rule("gradient")
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """For even spacings."""
    f = traced(f)
    axes = axes_of(f, axis)
    steps = spacings * len(axes) if len(spacings) == 1 else spacings or (1.0,) * len(axes)
    is_long_enough = all(f.shape[along] > edge_order for along in axes)
    if (
        any(map(np.ndim, steps))
        or edge_order not in (1, 2)
        or f.dtype == bool
        or not is_long_enough
    ):
        raise Lacking
    slopes = [_slope(inexact(f), *x, edge_order) for x in zip(axes, steps, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Tracer, axis: int, step: Any, edge_order: int) -> Tracer:
    def at(position: int) -> Any:
        return part(f, axis, position, position + 1 or None)

    middle = (part(f, axis, 2) - part(f, axis, 0, -2)) / (2.0 * step)
    if edge_order == 1:
        first, last = (at(1) - at(0)) / step, (at(-1) - at(-2)) / step
    else:
        first = -1.5 / step * at(0) + 2.0 / step * at(1) + -0.5 / step * at(2)
        last = 0.5 / step * at(-3) + -2.0 / step * at(-2) + 1.5 / step * at(-1)
    return concatenate([cast(x, f.dtype) for x in (first, middle, last)], axis)


@rule("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = traced(y)
    along = axis_of(y, axis)
    if x is not None:
        dx = diff(x, axis=axis) if np.ndim(x) > 1 else diff(x)[:, *[None] * (y.ndim - along - 1)]
    return (dx * (part(y, along, 1) + part(y, along, 0, -1)) / 2.0).sum(axis)


@rule("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (cast(real(v), np.float64) for v in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size < 2:
        raise Lacking
    slopes = diff(fp) / diff(xp)
    cell = np.searchsorted(xp[1:-1], x, "right")
    slope, start, low, high = slopes[cell], xp[cell], fp[cell], fp[1:][cell]
    y = slope * (x - start) + low

    # An infinite value spoils the line from its own side.
    y = np.where(y == y, y, slope * (x - xp[1:][cell]) + high)
    y = np.where((x == start) | ((y != y) & (low == high) & (x == x)), low, y)
    y = np.where(x >= xp[-1], fp[-1], y)
    y = y if right is None else np.where(x > xp[-1], cast(right, np.float64), y)
    return np.where(x < xp[0], fp[0] if left is None else cast(left, np.float64), y)[()]


def _slid(long: Any, short: Any, mode: str, lead: int) -> Any:
    """The product of `short` with each window of `long`. In "same", `lead` terms overhang."""
    if long.ndim != 1 or short.ndim != 1 or not short.size:
        raise Lacking
    reach = short.size - 1
    widths = {"valid": (0, 0), "same": (lead, reach - lead), "full": (reach, reach)}[mode]
    padded: Any = np.pad(long, widths)
    windows: Any = sliding_window_view(padded, short.size)
    if mode != "valid" and short.dtype.kind in "fc":  # A zero of the padding times infinity is NaN.
        refuse_if(~np.isfinite(short), "a convolution with a weight that is not finite")
    if short.size > _MOST_TERMS_SPELLED_OUT or short.itemsize < 4:
        return windows @ short
    return sum((windows[:, i] * short[i] for i in range(1, short.size)), windows[:, 0] * short[0])


def _vectors(a: Any, v: Any) -> list[Any]:
    dtype = common_dtype(traced(a), traced(v))
    return [cast(x, dtype) for x in (a, v)]


@rule("convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    short, long = sorted(_vectors(v, a), key=np.size)
    return _slid(long, np.flip(short), mode, short.size // 2)


@rule("correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _vectors(a, v)
    if a.size < v.size:
        return _slid(v.conj(), a, mode, a.size // 2)[::-1].copy()
    return _slid(a, v.conj(), mode, v.size // 2)


@rule("polyval")
def polyval(p: Any, x: Any) -> Any:
    x = traced(x)
    y: Any = np.zeros_like(x)
    for coefficient in traced(p):
        y = y * x + coefficient
    return y
