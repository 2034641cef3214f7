"""The elementwise functions that are not ufuncs."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import (
    as_mask,
    cast,
    common_dtype,
    is_float,
    is_weak,
    real,
    widened,
)
from fusile._jit.rules.ufuncs import where
from fusile._jit.tracer import Tracer, is_beyond, refuse_if, traced


@rule("clip", "clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    x: Any = traced(a)
    low = None if is_beyond(low, x.dtype) and low < 0 else low
    high = None if is_beyond(high, x.dtype) and high > 0 else high
    x = astype(x, common_dtype(x, *(bound for bound in (low, high) if bound is not None)))
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@rule("round around", "round")
def round_(a: Tracer, decimals: int = 0) -> Any:
    if real(a).dtype.kind in "iu" and decimals >= 0:
        return a.copy("K")
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return cast(np.rint(a / scale) * scale, a.dtype)
    return np.rint(a * scale) / scale if decimals else np.rint(a)


@rule("nan_to_num")
def nan_to_num(x: Tracer, *, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_float(real(x)):
        return x.copy("K")[()]
    limits = np.finfo(x.dtype)
    high = cast(limits.max if posinf is None else posinf, x.dtype)
    low = cast(limits.min if neginf is None else neginf, x.dtype)
    finite = where(x == np.inf, high, where(x == -np.inf, low, x))
    return where(x != x, cast(nan, x.dtype), finite)[()]


@rule("astype", "astype")
def astype(x: Tracer, dtype: DTypeLike, *, copy: bool = True) -> Tracer:
    if x.dtype == dtype and not copy:
        return x
    made = Tracer(cast(x, dtype).symbolic, x)
    made.is_scalar = x.is_scalar
    return made


@rule("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = a if is_weak(a) else traced(a), b if is_weak(b) else cast(b, common_dtype(b, 1.0))
    is_near = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return is_near | (np.isnan(x) & np.isnan(y)) if equal_nan else is_near


@rule("allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@rule("array_equal")
def array_equal(a1: Any, a2: Any) -> bool:
    return np.shape(a1) == np.shape(a2) and bool((traced(a1) == a2).all())


@rule("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tracer:
    if not len(condlist):
        raise Lacking
    chosen = cast(default, common_dtype(*choicelist, default))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = where(as_mask(condition), choice, chosen)
    return chosen


@rule("choose", "choose")
def choose(a: Any, choices: Any) -> Any:
    index, choices = traced(a), list(choices)
    if index.dtype.kind not in "biu":
        raise Lacking
    refuse_if((index < 0) | (index >= len(choices)), "a choice out of range")
    return select([index == i for i in range(len(choices))], choices, choices[0])[()]


@rule("sinc")
def sinc(x: Tracer) -> Any:
    if not is_float(x) or widened(x) is not x:
        raise Lacking
    angle = np.pi * x
    return where(angle == 0, 1, np.sin(angle) / angle)[()]


rule("fix")(lambda x: np.trunc(x))
rule("isposinf")(lambda x: real(x) == np.inf)
rule("isneginf")(lambda x: real(x) == -np.inf)
