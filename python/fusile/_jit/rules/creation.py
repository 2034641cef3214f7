"""Making arrays: filled ones, copies and grids."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._jit.dispatch import adopt, rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import cast, common_dtype, is_weak, real
from fusile._jit.rules.movement import doubtful_view, reshape_view
from fusile._jit.tracer import Tracer, arange, as_array, copy, expanded, traced, viewable

_DType = DTypeLike | None


@rule("full")
def full(shape: Any, fill_value: Any, dtype: _DType = None, order: Any = "C") -> Tracer:
    np.empty(0, order=order)
    fill = traced(fill_value) if dtype is None else cast(fill_value, dtype)
    made = as_array(expanded(fill, np.broadcast_shapes(shape)))
    made.is_in_c_order = order == "C" or made.ndim < 2
    if np.isscalar(fill_value) and not isinstance(fill_value, Tracer):
        made.content = np.broadcast_to(np.array(fill_value, made.dtype), made.shape)
    return made


@rule("full_like")
def full_like(a: Tracer, fill_value: Any, dtype: _DType = None, *, shape: Any = None) -> Tracer:
    a = traced(a)
    made = full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    made.is_in_c_order = a.is_in_c_order
    return made


def _filling(name: str, fill: int) -> None:
    rule(name)(lambda shape, dtype=None, order="C": full(shape, fill, np.dtype(dtype), order))
    rule(f"{name}_like")(
        lambda a, dtype=None, *, shape=None: full_like(a, fill, dtype, shape=shape)
    )


_filling("zeros", 0)
_filling("empty", 0)
_filling("ones", 1)


@rule("asarray asanyarray")
def asarray(a: Any, dtype: _DType = None) -> Tracer:
    if dtype is not None and type(a) in (list, tuple):  # Each item is converted on its own.
        return np.stack([asarray(item, dtype) for item in a]) if a else traced(np.array(a, dtype))  # type: ignore[return-value]
    a = a if is_weak(a) else viewable(a)
    return as_array(traced(a) if dtype is None else cast(a, dtype))


@rule("array")
def array(object: Any, dtype: _DType = None, *, copy: Any = True, ndmin: int = 0) -> Tracer:
    made = asarray(object, dtype)
    made = made.copy("K") if copy else made
    return (
        reshape_view(made, (1,) * (ndmin - made.ndim) + made.shape) if ndmin > made.ndim else made
    )


@rule("ascontiguousarray")
def ascontiguousarray(a: Any, dtype: _DType = None) -> Any:
    made = asarray(a, dtype)
    if made.is_in_c_order:
        return made if made.ndim else reshape_view(made, (1,))
    view = doubtful_view(made, copy, np.ascontiguousarray)
    view.is_in_c_order = True
    return view


@rule("fromfunction")
def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float) -> Any:
    return function(*adopt(np.indices(shape, dtype)))


@rule("linspace")
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    """Between ends that data decides."""
    dtype, count = common_dtype(start, stop, 1.0), int(num)
    first, last = real(cast(start, dtype)), cast(stop, dtype)
    if first.ndim or last.ndim or count < 2 or not (first.varies or last.varies):
        raise Lacking
    points = cast(arange(count), dtype) * ((last - first) / (count - bool(endpoint))) + first
    if endpoint:
        points[-1] = last
    return points


@rule("meshgrid")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    axes[:2] = {"xy": axes[:2][::-1], "ij": axes[:2]}[indexing]
    shapes = [[-1 if a == axis else 1 for a in range(len(xi))] for axis in axes]
    vectors = map(traced if copy else viewable, xi)
    grids: Any = [x.reshape(shape) for x, shape in zip(vectors, shapes, strict=True)]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(x.copy() if copy else x for x in grids)


@rule("broadcast_arrays")
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = [as_array(viewable(x)) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


@rule("vander")
def vander(x: Tracer, N: int | None = None, increasing: bool = False) -> Any:
    (count,) = x.shape
    columns = [full(count, 1, np.promote_types(x.dtype, int))]
    if N == 0 or not count:
        raise Lacking
    for _ in range((count if N is None else N) - 1):
        columns.append(columns[-1] * x)
    return np.stack(columns if increasing else columns[::-1], 1)
