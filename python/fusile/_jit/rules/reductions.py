"""Reductions and scans. NumPy checks each call, and gives its dtype, on a tiny array."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._graph.order import running_extreme
from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import as_mask, cast, inexact, is_complex, is_float, numeric, widened
from fusile._jit.reorder import reduction
from fusile._jit.tracer import (
    Tracer,
    axes_of,
    axis_of,
    data,
    expanded,
    plain,
    reshaped,
    traced,
    with_axis,
)

_DType = DTypeLike | None

_ROWS = {
    "add.reduce": "ReduceSum",
    "multiply.reduce": "ReduceProd",
    "maximum.reduce": "ReduceMax",
    "minimum.reduce": "ReduceMin",
    "logical_or.reduce": "ReduceMax",
    "logical_and.reduce": "ReduceMin",
    "add.accumulate": "CumSum",
    "multiply.accumulate": "CumProd",
    "maximum.accumulate": "cummax",
    "minimum.accumulate": "cummin",
    "logical_or.accumulate": "cummax",
    "logical_and.accumulate": "cummin",
}


def _tiny(x: Tracer) -> Any:
    return np.ones([min(size, 1) for size in x.symbolic.shape], x.dtype)


def _reduced(op: str, x: Tracer, axis: Any, keepdims: bool) -> Tracer:
    axes = axes_of(x, axis) if x.ndim else []
    return Tracer(reduction(op, x.symbolic, axes, bool(keepdims)), x)


def _row(ufunc: np.ufunc, method: str) -> str:
    if (name := f"{ufunc.__name__}.{method}") not in _ROWS:
        raise Lacking
    return _ROWS[name]


def _mask_for(a: Tracer, where: Any) -> Any:
    return expanded(as_mask(where), a.shape)


def _reduce(
    ufunc: np.ufunc,
    a: Tracer,
    axis: Any = None,
    dtype: _DType = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a, start = traced(a), {} if initial is None else {"initial": plain(initial)}
    result = ufunc.reduce(_tiny(a), axis, dtype, **start).dtype
    if result.kind == "b":
        ufunc = {"add": np.logical_or, "multiply": np.logical_and}.get(ufunc.__name__, ufunc)
    op, terms = _row(ufunc, "reduce"), cast(a, result)
    if where is not True:
        idle = initial if ufunc.identity is None else ufunc.identity
        if idle is None:
            raise ValueError(f"{ufunc.__name__} has no identity, so where= needs initial=")
        terms = np.where(_mask_for(a, where), terms, data(idle, result))  # type: ignore[assignment]
    total = _reduced(op, terms, axis, keepdims)
    return total if initial is None else ufunc(total, data(initial, result))


def _accumulate(ufunc: np.ufunc, x: Tracer, axis: int = 0, dtype: _DType = None) -> Tracer:
    x = traced(x)
    result = ufunc.accumulate(_tiny(x), axis, dtype).dtype
    op, terms, along = (
        _row(ufunc, "accumulate"),
        numeric(cast(x, result)).symbolic,
        axis_of(x, axis),
    )
    scanned = running_extreme(op, terms, along) if op.islower() else terms.scan(op, along)
    return cast(Tracer(scanned, x), result)


# NumPy passes every argument after the array by keyword.
UFUNC_METHODS: dict[str, Any] = {"reduce": partial(_reduce, axis=0), "accumulate": _accumulate}


rule("sum", "sum")(partial(_reduce, np.add))
rule("prod", "prod")(partial(_reduce, np.multiply))
rule("max amax", "max")(partial(_reduce, np.maximum))
rule("min amin", "min")(partial(_reduce, np.minimum))
rule("any", "any")(partial(_reduce, np.logical_or))
rule("all", "all")(partial(_reduce, np.logical_and))


@rule("cumsum", "cumsum")
def cumsum(a: Tracer, axis: int | None = None, dtype: _DType = None) -> Tracer:
    return _accumulate(np.add, *with_axis(a, axis), dtype)


@rule("cumprod", "cumprod")
def cumprod(a: Tracer, axis: int | None = None, dtype: _DType = None) -> Tracer:
    return _accumulate(np.multiply, *with_axis(a, axis), dtype)


def _cumulative(name: str, ufunc: np.ufunc) -> None:
    @rule(name)
    def scan(
        x: Tracer, *, axis: int | None = None, dtype: _DType = None, include_initial: bool = False
    ) -> Any:
        if axis is None and x.ndim > 1:
            raise ValueError("an array of more than one dimension needs an axis")
        x, along = with_axis(x, axis)
        scanned: Any = _accumulate(ufunc, x, along, dtype)
        widths = [(int(a == along), 0) for a in range(x.ndim)]
        return (
            np.pad(scanned, widths, constant_values=ufunc.identity) if include_initial else scanned
        )


_cumulative("cumulative_sum", np.add)
_cumulative("cumulative_prod", np.multiply)


def _mean_dtype(x: Tracer, axis: Any, dtype: _DType) -> np.dtype[Any]:
    result: np.dtype[Any] = np.ones((1,) * x.ndim, x.dtype).mean(axis, dtype).dtype
    return result


def _count(x: Tracer, axis: Any, keepdims: bool, where: Any) -> Any:
    """Of the terms of each result, as a float that has x's precision."""
    if where is True:
        return float(math.prod(x.shape[a] for a in axes_of(x, axis)))
    mask = as_mask(where)
    mask = reshaped(mask, (1,) * (x.ndim - mask.ndim) + mask.shape)
    repeats = math.prod(x.shape[a] for a in axes_of(x, axis) if mask.shape[a] == 1)
    return cast(mask.sum(axis, keepdims=keepdims) * repeats, np.finfo(x.dtype).dtype)


@rule("mean", "mean")
def mean(
    a: Tracer, axis: Any = None, dtype: _DType = None, *, keepdims: bool = False, where: Any = True
) -> Tracer:
    x = cast(a, _mean_dtype(a, axis, dtype))
    if not is_float(x):  # NumPy's sum would wrap.
        raise Lacking
    if where is True:
        return _reduced("ReduceMean", x, axis, keepdims)
    terms = widened(x)
    total = terms.sum(axis, keepdims=keepdims, where=where)
    return cast(total / _count(terms, axis, keepdims, where), x.dtype)


def _variance(x: Tracer, axis: Any, ddof: float, keepdims: bool, where: Any) -> Any:
    x = widened(inexact(x))
    deviations = x - mean(x, axis, keepdims=True, where=where)
    if where is not True:
        deviations = np.where(where, deviations, 0)
    squares = _reduced("ReduceSumSquare", _magnitudes(deviations), axis, keepdims)
    freedom = _count(x, axis, keepdims, where) - ddof
    return squares / (float(max(freedom, 0)) if where is True else np.maximum(freedom, 0))


def _magnitudes(x: Any) -> Any:
    """Up to their signs."""
    return abs(x) if is_complex(x) else x


def _dispersion(name: str, finish: Callable[[Any], Any]) -> None:
    @rule(name, name)
    def dispersion(
        a: Tracer,
        axis: Any = None,
        dtype: _DType = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        correction: float | None = None,
    ) -> Tracer:
        x = cast(a, _mean_dtype(a, axis, dtype))
        if not is_float(x) or (is_complex(a) and dtype is not None):
            raise Lacking
        spread = finish(_variance(x, axis, correction or ddof, keepdims, where))
        return spread if is_complex(x) else cast(spread, x.dtype)


_dispersion("var", np.positive)
_dispersion("std", np.sqrt)


@rule("count_nonzero")
def count_nonzero(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    return cast(a, bool).sum(axis, keepdims=keepdims)


@rule("ptp")
def ptp(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@rule("linalg.norm")
def norm(x: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, axes = _magnitudes(inexact(x)), axes_of(x, axis)
    if (ord is None and axis is None) or (len(axes), ord) in _EUCLIDEAN:
        return _reduced("ReduceL2", x, axis, keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(abs(x), ord, axis, keepdims)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise Lacking
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = abs(x).sum(summed, keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, (summed, compared), keepdims=keepdims)


_EUCLIDEAN = ((1, None), (1, 2), (2, None), (2, "fro"))


def _vector_norm(x: Any, ord: float, axis: Any, keepdims: bool) -> Any:
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(x, axis, keepdims=keepdims)
    if ord in (0, 1):
        return (x if ord else cast(x != 0, x.dtype)).sum(axis, keepdims=keepdims)
    return (x ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


@rule("linalg.vector_norm")
def vector_norm(x: Tracer, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    return _vector_norm(abs(inexact(x)), ord, axis, keepdims)


rule("linalg.matrix_norm")(lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))


def _arg_reduction(name: str, op: str) -> None:
    @rule(name, name)
    def locate(a: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
        _tiny(a).argmax(axis)
        x, along = with_axis(a, axis)
        found = Tracer(numeric(x).symbolic.arg_reduce(op, along), x)
        if keepdims:
            return reshaped(found, found.shape if x is a else (1,) * a.ndim)
        return reshaped(found, x.shape[:along] + x.shape[along + 1 :])


_arg_reduction("argmax", "ArgMax")
_arg_reduction("argmin", "ArgMin")
