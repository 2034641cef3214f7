"""Ufuncs, and the other elementwise functions. NumPy itself says which dtypes a ufunc works in."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._jit import products, reductions
from fusile._jit.program import current_program, unsupported
from fusile._jit.promotion import cast, common_dtype, is_float, is_weak, numeric, widened
from fusile._jit.tracer import (
    Tracer,
    apply,
    constant,
    expanded,
    follow_rule,
    reshaped,
    rule,
    traced,
)

_Formula = Callable[..., Any]

_SIMPLE_EXPONENTS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4)


@rule("where")
def where(condition: Any, x: Any, y: Any) -> Tracer:
    dtype = common_dtype(x, y)
    # Whether an integer that the dtype cannot hold wraps or is refused depends on NumPy's version.
    given = (np.where(True, z, np.zeros((), dtype))[()] if is_weak(z) else z for z in (x, y))
    choices = (cast(z, dtype) for z in given)
    chosen = apply("Where", cast(condition, bool), *choices, dtype=dtype)
    chosen.is_scalar = False
    return chosen


def _row(op: str, on_bools: str = "") -> _Formula:
    return lambda x, *rest: apply(on_bools if on_bools and x.dtype == bool else op, x, *rest)


def _on_floats(op: str, otherwise: _Formula, **attributes: Any) -> _Formula:
    return lambda x, *rest: (
        apply(op, x, *rest, **attributes) if is_float(x) else otherwise(x, *rest)
    )


def _logic(op: str) -> _Formula:
    return lambda *operands: apply(op, *(cast(x, bool) for x in operands))


def _comparison(op: str) -> _Formula:
    def compare(a: Tracer, b: Tracer) -> Tracer:
        if a.dtype == b.dtype:
            return apply(op, numeric(a), numeric(b), dtype=bool)
        # One is int64 and the other uint64. Where one is negative, floats are exact enough.
        rough, exact = (compare(cast(a, to), cast(b, to)) for to in (np.float64, np.uint64))
        return where((a < 0) | (b < 0), rough, exact)

    return compare


def _remainder(a: Tracer, b: Tracer) -> Tracer:
    """In NumPy even a zero has the divisor's sign."""
    rest = apply("aten.remainder", a, b)
    return apply("hfusion.copysign", rest, b) if is_float(a) else rest


def _power(base: Tracer, exponent: Tracer) -> Tracer:
    return apply("Pow", base if is_float(base) else cast(base, np.int64), exponent)


def _is_simple_exponent(x: Any) -> bool:
    """Pow has a formula for it, with other bits, so it must be a constant in every model."""
    return (is_weak(x) or issubclass(type(x), np.number)) and x in _SIMPLE_EXPONENTS


def _refuse_negative_exponents(base: Tracer, exponent: Tracer) -> None:
    is_refused = ((exponent < 0) & np.ones_like(base, bool)).any()
    current_program().refusals[is_refused.symbolic.name] = "a negative power of an integer"


def _log_add_exp(a: Tracer, b: Tracer) -> Tracer:
    return where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


def _refuse_integer_reciprocal(x: Tracer) -> Tracer:
    raise unsupported(f"numpy.reciprocal of {x.dtype}")


_SAME_IN_HFUSION = """cbrt copysign cos cosh erf erfc exp exp2 expm1 hypot log log10 log1p log2
nextafter sin sinh sqrt tan tanh"""
_INVERSES = "cos cosh sin sinh tan tan2 tanh"

_COMPARISONS: dict[str, _Formula] = {
    "equal": _comparison("Equal"),
    "not_equal": lambda a, b: ~_comparison("Equal")(a, b),
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
}

# By the ufunc's name, which finds SciPy's too. The result is cast to the ufunc's dtype.
_FORMULAS: dict[str, _Formula] = {
    **{name: _row(f"hfusion.{name}") for name in _SAME_IN_HFUSION.split()},
    **{f"arc{name}": _row(f"hfusion.a{name}") for name in _INVERSES.split()},
    **_COMPARISONS,
    "add": _row("Add", "Or"),
    "subtract": _row("Sub"),
    "multiply": _row("Mul", "And"),
    "divide": _row("Div"),
    "maximum": _row("Max", "Or"),
    "minimum": _row("Min", "And"),
    "absolute": _row("Abs", "Identity"),
    "fabs": _row("Abs"),
    "negative": _row("hfusion.neg"),
    "positive": _row("Identity"),
    "conjugate": _row("Identity"),
    "expit": _row("Sigmoid"),
    "rint": _row("Round"),
    "bitwise_and": _row("BitwiseAnd", "And"),
    "bitwise_or": _row("BitwiseOr", "Or"),
    "bitwise_xor": _row("BitwiseXor", "Xor"),
    "invert": _row("BitwiseNot", "Not"),
    "left_shift": _row("hfusion.shli"),
    "right_shift": lambda a, b: apply(f"hfusion.shr{'ui' if a.dtype.kind == 'u' else 'si'}", a, b),
    "logical_and": _logic("And"),
    "logical_or": _logic("Or"),
    "logical_xor": _logic("Xor"),
    "logical_not": _logic("Not"),
    "floor": _on_floats("Floor", _row("Identity")),
    "ceil": _on_floats("Ceil", _row("Identity")),
    "trunc": _on_floats("hfusion.trunc", _row("Identity")),
    "fmax": _on_floats("hfusion.maxnumf", np.maximum),
    "fmin": _on_floats("hfusion.minnumf", np.minimum),
    "reciprocal": _on_floats("Reciprocal", _refuse_integer_reciprocal),
    "isinf": _on_floats("IsInf", lambda x: x != x, dtype=bool),
    "isfinite": _on_floats("hfusion.isfinite", lambda x: x == x, dtype=bool),
    "signbit": partial(apply, "hfusion.signbit", dtype=bool),
    "isnan": lambda x: x != x,
    "sign": lambda x: where(x == 0, 0, apply("Sign", x)),
    "square": lambda x: x * x,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    "logaddexp": _log_add_exp,
    "fmod": partial(apply, "Mod", fmod=1),
    "remainder": _remainder,
    "floor_divide": _row("aten.floor_divide"),
    "divmod": lambda a, b: (a // b, _remainder(a, b)),
    "power": _power,
    "float_power": _power,
    "matmul": products.multiply_matrices,
}
_FORMULAS |= {"radians": _FORMULAS["deg2rad"], "degrees": _FORMULAS["rad2deg"]}


def _is_beyond(number: object, x: Any) -> bool:
    """Whether it is a Python integer that the dtype of x cannot hold."""
    if type(number) is not int or not isinstance(x, Tracer) or x.dtype.kind not in "iu":
        return False
    return not np.iinfo(x.dtype).min <= number <= np.iinfo(x.dtype).max


def _call(ufunc: np.ufunc, *inputs: Any, dtype: DTypeLike | None = None) -> Any:
    name = ufunc.__name__
    operands = [x if is_weak(x) else traced(x) for x in inputs]
    if name in _COMPARISONS and (_is_beyond(*operands) or _is_beyond(*operands[::-1])):
        truth = ufunc(*(x if is_weak(x) else 0 for x in operands), dtype=object)
        return expanded(constant(truth, bool), next(x.shape for x in operands if not is_weak(x)))

    given = (*(type(x) if is_weak(x) else x.dtype for x in operands), *[None] * ufunc.nout)
    wanted = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    loop = ufunc.resolve_dtypes(given, signature=wanted)
    values = [widened(cast(x, to)) for x, to in zip(operands, loop, strict=False)]
    if name == "power" and type(inputs[1]) is float and inputs[1] == 0.5:
        name, values = "sqrt", values[:1]  # As NumPy does. They differ at -0 and -infinity.
    if name in ("power", "float_power") and _is_simple_exponent(inputs[1]):
        values[1] = constant(inputs[1], values[1].dtype)
    if name == "power" and not is_float(values[0]) and not (is_weak(inputs[1]) and inputs[1] >= 0):
        _refuse_negative_exponents(*values)
    if name == "nextafter":
        values = [cast(x, loop[-1]) for x in values]
    found = _FORMULAS[name](*values)
    results = tuple(cast(x, loop[-1]) for x in (found if ufunc.nout > 1 else [found]))
    for x in results:
        x.is_scalar = not x.ndim
    return results if ufunc.nout > 1 else results[0]


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    return ufunc(reshaped(a, a.shape + (1,) * b.ndim), b)


def _store(what: str, result: Tracer, out: Any) -> Tracer:
    if not isinstance(out, Tracer):
        raise unsupported(
            f"{what} into an array that is not traced, by out= or an operator such as +=",
            "make that array with numpy.zeros_like, or pass it as an argument",
        )
    if out.is_scalar:  # Then s += 1 is s = s + 1.
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the output of {what} from {result.dtype} to {out.dtype}")
    out.write(expanded(cast(result, out.dtype), out.shape))
    return out


@rule(methods="__array_ufunc__")
def _dispatch(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    what = f"the ufunc {ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    ways: dict[str, _Formula] = {"__call__": _call, "outer": _outer, **reductions.UFUNC_METHODS}
    way = ways.get(method) if ufunc.__name__ in _FORMULAS else None
    outs = kwargs.pop("out", None) if ufunc.nout == 1 else None
    result = follow_rule(what, way, ufunc, *inputs, **kwargs)
    return _store(what, result, *outs) if outs else result


@rule("clip", "clip")
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tracer:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    x = traced(a)
    low = None if _is_beyond(low, x) and low < 0 else low
    high = None if _is_beyond(high, x) and high > 0 else high
    x = astype(x, common_dtype(x, *(bound for bound in (low, high) if bound is not None)))
    x = x if low is None else _call(np.maximum, x, low)
    return x if high is None else _call(np.minimum, x, high)


@rule("round around", "round")
def round_(a: Tracer, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy("K")
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return cast(np.rint(a / scale) * scale, a.dtype)
    return np.rint(a * scale) / scale if decimals else np.rint(a)


@rule("nan_to_num")
def nan_to_num(x: Tracer, *, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_float(x):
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
