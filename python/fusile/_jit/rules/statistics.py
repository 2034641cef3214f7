"""Weighted means, covariances, and the reductions that pass over NaN."""

from functools import partial
from typing import Any

import numpy as np

from fusile._jit.dispatch import RULES, accepts, rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import cast, common_dtype, is_float, real
from fusile._jit.tracer import axis_of, refuse_if, traced


def _as_usual(name: str, x: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    implementation = RULES[f"numpy.{name}"]
    if not accepts(implementation, 1 + len(args), *kwargs):
        raise Lacking
    return implementation(x, *args, **kwargs)


def _with_nan_as(name: str, fill: float, a: Any, *args: Any, **kwargs: Any) -> Any:
    x = traced(a)
    return _as_usual(name, np.where(x == x, x, fill) if is_float(x) else x, args, kwargs)


def _without_nan(name: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    x = traced(a)
    if not is_float(x):
        return _as_usual(name, x, args, kwargs)
    counted = (x == x) & kwargs["where"] if "where" in kwargs else x == x
    found = _as_usual(name, x, args, kwargs | {"where": counted})
    if name == "mean" or not (lost := kwargs.get("ddof") or kwargs.get("correction")):
        return found
    axis, keepdims = args[0] if args else kwargs.get("axis"), kwargs.get("keepdims", False)
    return np.where(counted.sum(axis, keepdims=keepdims) > lost, found, np.nan)[()]


def _extreme(name: str, fill: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = real(a)
    found = _with_nan_as(name, fill, x, axis, keepdims=keepdims)
    if not is_float(x):
        return found
    has_none = (x != x).all(axis, keepdims=keepdims)
    if not name.startswith("arg"):
        return np.where(has_none, np.nan, found)[()]
    refuse_if(has_none, f"numpy.nan{name} of NaNs alone")
    return found


for _name, _fill in ("sum", 0), ("prod", 1), ("cumsum", 0), ("cumprod", 1):
    rule(f"nan{_name}")(partial(_with_nan_as, _name, _fill))
for _name in "mean", "var", "std":
    rule(f"nan{_name}")(partial(_without_nan, _name))
for _name in "max", "argmax", "min", "argmin":
    rule(f"nan{_name}")(partial(_extreme, _name, -np.inf if _name.endswith("max") else np.inf))


@rule("average")
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = traced(a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    w = traced(weights)
    if w.shape != x.shape:
        if type(axis) is not int or w.shape != (x.shape[axis],):
            raise Lacking
        w = w.reshape([w.size if along == axis_of(x, axis) else 1 for along in range(x.ndim)])
    dtype = common_dtype(x, w) if is_float(x) else np.result_type(x.dtype, w.dtype, np.float64)
    total = cast(w, dtype).sum(axis, keepdims=keepdims)
    refuse_if(total == 0, "an average whose weights add up to zero")
    return (cast(x, dtype) * cast(w, dtype)).sum(axis, keepdims=keepdims) / total


@rule("cov")
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    given = [real(x) for x in (m, y) if x is not None]
    if any(x.ndim not in (1, 2) or 1 in x.shape or not x.size for x in given):
        raise Lacking
    rows = [cast(x if rowvar else x.T, np.float64) for x in given]
    x: Any = np.vstack(rows) if len(rows) > 1 else np.atleast_2d(rows[0])
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    if freedom <= 0 or type(freedom) is not int:
        raise Lacking
    deviations = x - x.mean(1, keepdims=True)
    return (deviations @ deviations.T * (1 / freedom)).squeeze().copy()


@rule("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariances = cov(x, y, rowvar)
    if not covariances.ndim:
        return covariances / covariances
    spreads = np.sqrt(covariances.diagonal())
    return (covariances / spreads[:, None] / spreads).clip(-1, 1)
