"""Reductions, scans and sorts. NumPy checks each call, and gives its dtype, on a tiny array."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._jit.program import unsupported
from fusile._jit.promotion import cast, is_float, numeric, widened
from fusile._jit.tracer import Tracer, axes_of, axis_of, data, reshaped, rule, with_axis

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
}


def _tiny(x: Tracer) -> Any:
    return np.ones([min(size, 1) for size in x.symbolic.shape], x.dtype)


def _reduced(op: str, x: Tracer, axis: Any, keepdims: bool) -> Tracer:
    axes = axes_of(x, axis) if x.ndim else []
    return Tracer(x.symbolic.reduce(op, axes, keepdims=bool(keepdims)), x)


def _row(ufunc: np.ufunc, method: str) -> str:
    if (name := f"{ufunc.__name__}.{method}") not in _ROWS:
        raise unsupported(f"the ufunc {name}")
    return _ROWS[name]


def _reduce(
    ufunc: np.ufunc,
    a: Tracer,
    axis: Any = None,
    dtype: _DType = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    start = {} if initial is None else {"initial": initial}
    result = ufunc.reduce(_tiny(a), axis, dtype, **start).dtype
    if result.kind == "b":
        ufunc = {"add": np.logical_or, "multiply": np.logical_and}.get(ufunc.__name__, ufunc)
    total = _reduced(_row(ufunc, "reduce"), cast(a, result), axis, keepdims)
    return total if initial is None else ufunc(total, data(initial, result))


def _accumulate(ufunc: np.ufunc, x: Tracer, axis: int = 0, dtype: _DType = None) -> Tracer:
    result = ufunc.accumulate(_tiny(x), axis, dtype).dtype
    scanned = numeric(cast(x, result)).symbolic.scan(_row(ufunc, "accumulate"), axis_of(x, axis))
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


def _mean_dtype(x: Tracer, axis: Any, dtype: _DType) -> np.dtype[Any]:
    result: np.dtype[Any] = np.ones((1,) * x.ndim, x.dtype).mean(axis, dtype).dtype
    return result


@rule("mean", "mean")
def mean(a: Tracer, axis: Any = None, dtype: _DType = None, *, keepdims: bool = False) -> Tracer:
    result = _mean_dtype(a, axis, dtype)
    return _reduced("ReduceMean", cast(a, result), axis, keepdims)


def _variance(x: Tracer, axis: Any, ddof: float, keepdims: bool) -> Any:
    x = widened(x)
    freedom = math.prod(x.shape[a] for a in axes_of(x, axis)) - ddof
    squares = _reduced("ReduceSumSquare", x - mean(x, axis, keepdims=True), axis, keepdims)
    return squares / float(max(freedom, 0))


def _dispersion(name: str, finish: Callable[[Any], Any]) -> None:
    @rule(name, name)
    def dispersion(
        a: Tracer,
        axis: Any = None,
        dtype: _DType = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tracer:
        result = _mean_dtype(a, axis, dtype)
        return cast(finish(_variance(cast(a, result), axis, ddof, keepdims)), result)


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
    x = x if is_float(x) else cast(x, np.float64)
    is_vector = len(axes_of(x, axis)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return _reduced("ReduceL2", x, axis, keepdims)
    if is_vector and ord in (1, np.inf):
        return _reduce(np.add if ord == 1 else np.maximum, abs(x), axis, keepdims=keepdims)
    raise unsupported(f"numpy.linalg.norm with ord={ord!r} here")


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


def _sorted(a: Tracer, axis: int | None) -> tuple[Tracer, Tracer]:
    """The values and their positions. It is stable, which suits every kind."""
    x, along = with_axis(numeric(a), axis)
    values, positions = x.symbolic.top_k(along, x.shape[along], largest=False)
    return cast(Tracer(values, x), a.dtype), Tracer(positions)


@rule("sort")
def sort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    return _sorted(a, axis)[0]


@rule("argsort", "argsort")
def argsort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    return _sorted(a, axis)[1]
