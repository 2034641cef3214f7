"""Reductions, scans and sorts. NumPy checks each call, and gives its dtype, on a tiny array."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._jit.program import current_program, unsupported
from fusile._jit.tracer import (
    Tracer,
    apply,
    axes_of,
    axis_of,
    cast,
    counted,
    data,
    int64s,
    is_float,
    reshaped,
    resized,
    rule,
    widened,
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
}


def _tiny(x: Tracer) -> Any:
    return np.ones([min(size, 1) for size in x.shape], x.dtype)


def _fold(op: str, x: Tracer, axis: Any, keepdims: bool) -> Tracer:
    axes = axes_of(x, axis) if x.ndim else []
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    return apply(op, x, int64s(*axes), shape=shape, keepdims=bool(keepdims), noop_with_empty_axes=1)


def _row(ufunc: np.ufunc, method: str) -> str:
    if (name := f"{ufunc.__name__}.{method}") not in _ROWS:
        raise unsupported(f"the ufunc {name}")
    return _ROWS[name]


def _reduce(
    ufunc: np.ufunc,
    x: Tracer,
    axis: Any = 0,
    dtype: _DType = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    start = {} if initial is None else {"initial": initial}
    result = ufunc.reduce(_tiny(x), axis, dtype, **start).dtype
    if result.kind == "b":
        ufunc = {"add": np.logical_or, "multiply": np.logical_and}.get(ufunc.__name__, ufunc)
    total = _fold(_row(ufunc, "reduce"), cast(x, result), axis, keepdims)
    return total if initial is None else ufunc(total, data(initial, result))


def _accumulate(ufunc: np.ufunc, x: Tracer, axis: int = 0, dtype: _DType = None) -> Tracer:
    result = ufunc.accumulate(_tiny(x), axis, dtype).dtype
    operands = counted(cast(x, result)), int64s(axis_of(x, axis))
    return cast(apply(_row(ufunc, "accumulate"), *operands, shape=x.shape), result)


UFUNC_METHODS: dict[str, Callable[..., Any]] = {"reduce": _reduce, "accumulate": _accumulate}


def _reduction(ufunc: np.ufunc, functions: str, method: str) -> None:
    @rule(functions, method)
    def reduce(
        a: Tracer,
        axis: Any = None,
        dtype: _DType = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
    ) -> Any:
        return _reduce(ufunc, a, axis, dtype, keepdims=keepdims, initial=initial)


_reduction(np.add, "sum", "sum")
_reduction(np.multiply, "prod", "prod")
_reduction(np.maximum, "max amax", "max")
_reduction(np.minimum, "min amin", "min")
_reduction(np.logical_or, "any", "any")
_reduction(np.logical_and, "all", "all")


def _along(a: Tracer, axis: int | None) -> tuple[Tracer, int]:
    """No axis stands for the flattened array."""
    x = reshaped(a, [a.size]) if axis is None or not a.ndim else a
    return x, axis_of(x, axis or 0)


@rule("cumsum", "cumsum")
def cumsum(a: Tracer, axis: int | None = None, dtype: _DType = None) -> Tracer:
    return _accumulate(np.add, *_along(a, axis), dtype)


@rule("cumprod", "cumprod")
def cumprod(a: Tracer, axis: int | None = None, dtype: _DType = None) -> Tracer:
    return _accumulate(np.multiply, *_along(a, axis), dtype)


def _mean_dtype(x: Tracer, axis: Any, dtype: _DType) -> np.dtype[Any]:
    result: np.dtype[Any] = np.ones((1,) * x.ndim, x.dtype).mean(axis, dtype).dtype
    return result


@rule("mean", "mean")
def mean(a: Tracer, axis: Any = None, dtype: _DType = None, *, keepdims: bool = False) -> Tracer:
    result = _mean_dtype(a, axis, dtype)
    return _fold("ReduceMean", cast(a, result), axis, keepdims)


def _variance(x: Tracer, axis: Any, ddof: float, keepdims: bool) -> Any:
    x = widened(x)
    freedom = math.prod(x.shape[a] for a in axes_of(x, axis)) - ddof
    squares = _fold("ReduceSumSquare", x - mean(x, axis, keepdims=True), axis, keepdims)
    return squares / float(max(freedom, 0))


def _spread(name: str, finish: Callable[[Any], Any]) -> None:
    @rule(name, name)
    def spread(
        a: Tracer,
        axis: Any = None,
        dtype: _DType = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tracer:
        result = _mean_dtype(a, axis, dtype)
        return cast(finish(_variance(cast(a, result), axis, ddof, keepdims)), result)


_spread("var", np.positive)
_spread("std", np.sqrt)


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
        return _fold("ReduceL2", x, axis, keepdims)
    if is_vector and ord in (1, np.inf):
        return _reduce(np.add if ord == 1 else np.maximum, abs(x), axis, keepdims=keepdims)
    raise unsupported(f"numpy.linalg.norm with ord={ord!r} here")


def _position(name: str, op: str) -> None:
    @rule(name, name)
    def locate(a: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
        _tiny(a).argmax(axis)
        x, along = _along(a, axis)
        found = apply(op, counted(x), shape=resized(x.shape, along, 1), dtype=np.intp, axis=along)
        if keepdims:
            return reshaped(found, found.shape if x is a else (1,) * a.ndim)
        return reshaped(found, x.shape[:along] + x.shape[along + 1 :])


_position("argmax", "ArgMax")
_position("argmin", "ArgMin")


def _sorted(a: Tracer, axis: int | None) -> tuple[Tracer, Tracer]:
    """The values and their positions. It is stable, which suits every kind."""
    x, along = _along(counted(a), axis)
    program = current_program()
    values, positions = (Tracer(program.new_name(), to, x.shape) for to in (x.dtype, np.intp))
    inputs = [x.name, int64s(x.shape[along]).name]
    program.add("TopK", inputs, [values.name, positions.name], {"axis": along, "largest": 0})
    values.is_in_c_order = x.is_in_c_order
    return cast(values, a.dtype), positions


@rule("sort")
def sort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    return _sorted(a, axis)[0]


@rule("argsort", "argsort")
def argsort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    return _sorted(a, axis)[1]
