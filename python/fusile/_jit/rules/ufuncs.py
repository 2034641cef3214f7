"""Ufuncs, and `where`. NumPy itself says which dtypes a ufunc works in."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._jit.dispatch import accepts, rule, store_exactly, take_step, write_by_step
from fusile._jit.obstacles import Lacking
from fusile._jit.program import unsupported
from fusile._jit.promotion import (
    as_mask,
    cast,
    common_dtype,
    is_complex,
    is_float,
    is_weak,
    numeric,
    widened,
)
from fusile._jit.rules import complexes, indexing, products, reductions, special
from fusile._jit.selection import is_pending, on_selections
from fusile._jit.tracer import (
    PROTOCOL,
    Tracer,
    apply,
    constant,
    expanded,
    is_beyond,
    refuse_if,
    reshaped,
    traced,
)

_Formula = Callable[..., Any]

_SIMPLE_EXPONENTS = (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4)


@rule("where")
def where(condition: Any, x: Any, y: Any) -> Tracer:
    dtype = common_dtype(x, y)
    # Whether an integer that the dtype cannot hold wraps or is refused depends on NumPy's version.
    given = (np.where(True, z, np.zeros((), dtype))[()] if is_weak(z) else z for z in (x, y))
    choices = (cast(z, dtype) for z in given)
    mask, (yes, no) = cast(condition, bool), choices
    chosen = Tracer(yes.symbolic.where(mask.symbolic, no.symbolic), mask, yes, no)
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
    refuse_if((exponent < 0) & np.ones_like(base, bool), "a negative power of an integer")


def _log_add_exp(a: Tracer, b: Tracer) -> Tracer:
    return where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


def _log_add_exp2(a: Tracer, b: Tracer) -> Tracer:
    rest = np.log1p(np.exp2(-abs(a - b))) / math.log(2)
    return where(a == b, a + 1, np.maximum(a, b) + rest)


def _fraction_and_whole(x: Tracer) -> tuple[Any, Any]:
    return np.copysign(where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)


def _refuse_integer_reciprocal(x: Tracer) -> Tracer:
    raise Lacking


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
    **special.FORMULAS,
    "logaddexp2": _log_add_exp2,
    "bitwise_count": lambda x: apply("hfusion.ctpop", abs(x)),
    "modf": _fraction_and_whole,
    "vecdot": products.vecdot,
    "matvec": lambda a, x: (a @ x[..., None])[..., 0].copy(),
    "vecmat": lambda x, a: (x[..., None, :] @ a)[..., 0, :].copy(),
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


def _call(ufunc: np.ufunc, *inputs: Any, dtype: DTypeLike | None = None) -> Any:
    name = ufunc.__name__
    operands = [x if is_weak(x) else traced(x) for x in inputs]
    pairs = permutations(operands) if name in _COMPARISONS else ()
    if any(not is_weak(x) and is_beyond(number, x.dtype) for number, x in pairs):
        truth = ufunc(*(x if is_weak(x) else 0 for x in operands), dtype=object)
        return expanded(constant(truth, bool), next(x.shape for x in operands if not is_weak(x)))

    given = (*(type(x) if is_weak(x) else x.dtype for x in operands), *[None] * ufunc.nout)
    wanted = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    loop = ufunc.resolve_dtypes(given, signature=wanted)
    values = [widened(cast(x, to)) for x, to in zip(operands, loop, strict=False)]
    if any(map(is_complex, values)):
        return cast(complexes.compute(name, values, inputs), loop[-1])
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


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    """Each update must round as a step of NumPy's does."""
    reduction = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}.get(
        "add" if ufunc is np.subtract else ufunc.__name__
    )
    items = indices if type(indices) is tuple else (indices,)
    is_plain = isinstance(a, Tracer) and a.dtype.kind in "iuf" and widened(a) is a
    has_mask = any(type(x) is not slice and traced(x).dtype == bool for x in items)
    if not (reduction and is_plain) or has_mask:
        raise Lacking
    if not (type(b) is int and abs(b) < 128) and common_dtype(a, traced(b)) != a.dtype:
        raise Lacking
    indexing.scatter(a, indices, -cast(b, a.dtype) if ufunc is np.subtract else b, reduction)


def _store(what: str, result: Tracer, out: Any, mask: Any) -> Tracer:
    if out is None:
        return result
    if not isinstance(out, Tracer):
        raise unsupported(f"{what} into an array that is not traced")
    if out.is_scalar:  # Then s += 1 is s = s + 1.
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the output of {what} from {result.dtype} to {out.dtype}")
    if is_pending(out) and mask is True and out.take_over(result):
        return out
    new = cast(result, out.dtype)
    out.write(expanded(new if mask is True else where(as_mask(mask), new, out), out.shape))
    return out


_WAYS: dict[str, _Formula] = {"__call__": _call, "outer": _outer, "at": _at}
_WAYS |= reductions.UFUNC_METHODS


def _is_known(ufunc: np.ufunc) -> bool:
    """Another library may have one of the same name."""
    name, homes = ufunc.__name__, (np, sys.modules.get("scipy.special"))
    return name in _FORMULAS and any(getattr(home, name, None) is ufunc for home in homes)


def _compute(what: str, ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    way = _WAYS.get(method)
    with suppress(Lacking):
        if method == "__call__" and ufunc.signature is None and any(map(is_pending, inputs)):
            return on_selections(ufunc, *inputs, **kwargs)
    with suppress(Lacking):
        if way and _is_known(ufunc) and accepts(way, 1 + len(inputs), *kwargs):
            return way(ufunc, *inputs, **kwargs)
    return (write_by_step if method == "at" else take_step)(
        what, getattr(ufunc, method), inputs, kwargs
    )


def _dispatch(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    what = f"the ufunc {ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    outs = kwargs.pop("out", None)
    mask = kwargs.pop("where", True) if method in ("__call__", "outer") else True
    result = _compute(what, ufunc, method, inputs, kwargs)
    if outs is None:
        return result if mask is True else where(as_mask(mask), result, result)
    if method not in ("__call__", "outer"):
        return store_exactly(what, result, outs[0])
    if ufunc.nout == 1:
        return _store(what, result, outs[0], mask)
    return tuple(_store(what, x, out, mask) for x, out in zip(result, outs, strict=True))


PROTOCOL["ufunc"] = _dispatch
