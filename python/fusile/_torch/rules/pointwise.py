"""Elementwise operators, with eager's type promotion."""

import math
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
import torch
import torch._inductor.inductor_prims  # It defines prims::fma.

from fusile._graph.value import DType, Number, Value
from fusile._torch.program import Declined, numpy_dtype
from fusile._torch.rules.table import rule
from fusile._torch.sizes import example_of

Operand = Value | Number


def promoted(out: Value, x: Operand) -> Value:
    """On its way to the working dtype, even a number is rounded to the result's."""
    return out.like(x).widened()


def extremes(dtype: DType) -> tuple[Number, Number]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -math.inf, math.inf


def _formula(formula: Callable[..., Value], *operators: str) -> None:
    rule(*operators)(lambda out, *operands: formula(*(promoted(out, x) for x in operands)))


def _row(op: str, *operators: str) -> None:
    _formula(lambda x, *others: x.apply(op, *others), *operators)


def _with_scalar(name: str) -> tuple[str, str]:
    return f"{name}.Tensor", f"{name}.Scalar"


_NAMED_AS_IN_ONNX = """abs acos acosh asin asinh atan atanh cos cosh erf exp log reciprocal relu
sigmoid sin sinh sqrt tan tanh"""
_NAMED_AS_IN_HFUSION = "atan2 erfc erfinv exp2 expm1 hypot lgamma log10 log1p log2 neg rsqrt"

for _name in _NAMED_AS_IN_ONNX.split():
    _row(_name.capitalize(), _name)
for _name in _NAMED_AS_IN_HFUSION.split():
    _row(f"hfusion.{_name}", _name)

_row("Max", "maximum")
_row("Min", "minimum")
_row("hfusion.copysign", *_with_scalar("copysign"))
_row("aten.remainder", *_with_scalar("remainder"), "remainder.Scalar_Tensor")
_row("BitwiseAnd", *_with_scalar("bitwise_and"))
_row("BitwiseOr", *_with_scalar("bitwise_or"))
_row("BitwiseXor", *_with_scalar("bitwise_xor"))
_row("hfusion.shli", "bitwise_left_shift.Tensor", *_with_scalar("__lshift__"))
_formula(
    lambda a, b: a.apply("hfusion.shrsi" if a.dtype.kind == "i" else "hfusion.shrui", b),
    "bitwise_right_shift.Tensor",
    *_with_scalar("__rshift__"),
)
_formula(lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype), "sign")
_formula(lambda a, b: a.apply("Mod", b, fmod=1), *_with_scalar("fmod"))
_formula(lambda x: x / (x.apply("Neg").apply("Exp") + 1), "silu")
_formula(lambda a, b, c: a * b + c, "prims::fma")  # As eager has it.


def _rounding(op: str, operator: str) -> None:
    _formula(lambda x: x.apply(op) if x.is_float else x, operator)


_rounding("Ceil", "ceil")
_rounding("Floor", "floor")
_rounding("Round", "round")
_rounding("hfusion.trunc", "trunc")


@rule("round.decimals")
def round_to_decimals(out: Value, x: Value, *, decimals: int) -> Value:
    x, power = x.widened(), promoted(out, 10.0 ** abs(decimals))
    return (
        (x / power).apply("Round") * power if decimals < 0 else (x * power).apply("Round") / power
    )


def _extreme_of_numbers(op: str, operator: str) -> None:
    def formula(a: Value, b: Value) -> Value:
        return a.where(a.equals(a), b).apply(op, b.where(b.equals(b), a))

    _formula(formula, operator)


_extreme_of_numbers("Max", "fmax")
_extreme_of_numbers("Min", "fmin")

# Arithmetic


def _scaled(out: Value, x: Operand, alpha: Number) -> Value:
    return promoted(out, x) if alpha == 1 else promoted(out, x) * promoted(out, alpha)


@rule(*_with_scalar("add"))
def add(out: Value, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    return promoted(out, a) + _scaled(out, b, alpha)


@rule(*_with_scalar("sub"))
def subtract(out: Value, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    return promoted(out, a) - _scaled(out, b, alpha)


def _factor(out: Value, x: Operand) -> Value:
    """A number that multiplies or divides is not rounded first, nor is a tensor of rank 0."""
    if out.is_float and not (isinstance(x, Value) and x.rank):
        working = np.float64 if out.dtype == np.float64 else np.float32
        return x.to(working) if isinstance(x, Value) else out.builder.scalar(x, working)
    return promoted(out, x)


@rule(*_with_scalar("mul"))
def multiply(out: Value, a: Operand, b: Operand) -> Value:
    return promoted(out, a) * _factor(out, b)


@rule(*_with_scalar("div"), "div.Tensor_mode", "div.Scalar_mode", "true_divide.Tensor")
def divide(out: Value, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    dividend, divisor = promoted(out, a), _factor(out, b)
    if rounding_mode and divisor.count > 1:  # Eager then rounds each step to the result's dtype.
        dividend, divisor = out.like(dividend), out.like(divisor)
    if rounding_mode == "floor":
        return dividend.apply("aten.floor_divide", divisor)
    quotient = dividend / divisor
    is_cut = rounding_mode == "trunc" and out.is_float
    return quotient.apply("hfusion.trunc") if is_cut else quotient


rule("floor_divide")(lambda out, a, b: divide(out, a, b, "floor"))


@rule("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def power(out: Value, base: Operand, exponent: Operand) -> Value:
    x = promoted(out, base)
    if not out.is_float:
        return x.to(np.int64).apply("Pow", promoted(out, exponent).to(np.int64))
    if isinstance(exponent, Value):
        return x.apply("Pow", promoted(out, exponent))
    if abs(exponent) == 0.5:  # Eager takes the root, which differs at -0 and -infinity.
        return x.apply("Sqrt" if exponent > 0 else "hfusion.rsqrt")
    return x.apply("Pow", promoted(out, float(exponent)))


def _is_integer(x: Operand) -> TypeGuard[int]:
    return isinstance(example_of(x), int)


@rule("clamp", "clamp.Tensor")
def clamp(out: Value, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = promoted(out, x)
    lowest, highest = extremes(x.dtype)
    for op, bound in (("Max", low), ("Min", high)):
        if bound is None:
            continue
        if _is_integer(bound) and not lowest <= bound <= highest:
            if (bound < lowest) != (op == "Max"):  # Eager raises an error.
                raise Declined(f"a bound that no {out.dtype} meets")
        else:
            x = x.apply(op, promoted(out, bound))
    return x


@rule("hardtanh")
def hardtanh(out: Value, x: Value, low: Number = -1, high: Number = 1) -> Value:
    return clamp(out, x, low, high)


@rule("gelu")
def gelu(out: Value, x: Value, approximate: str = "none") -> Value:
    return x.apply("Gelu", approximate=approximate)


# Comparison and logic


def _stand_in(x: Operand) -> Any:
    if isinstance(x, Value):
        return torch.empty([1] * min(x.rank, 1), dtype=getattr(torch, x.dtype.name), device="meta")
    return example_of(x)


def common_dtype(a: Operand, b: Operand) -> DType:
    return numpy_dtype(torch.result_type(_stand_in(a), _stand_in(b)))


def _comparison(op: str, name: str, *, negated: bool = False) -> None:
    @rule(*_with_scalar(name))
    def compare(out: Value, a: Value, b: Operand) -> Value:
        a = a.to(common_dtype(a, b))
        holds = a.widened().apply(op, a.like(b).widened(), dtype=bool)
        return ~holds if negated else holds


_comparison("Equal", "eq")
_comparison("Equal", "ne", negated=True)
_comparison("Less", "lt")
_comparison("LessOrEqual", "le")
_comparison("Greater", "gt")
_comparison("GreaterOrEqual", "ge")

rule("logical_and")(lambda out, a, b: out.like(a).apply("And", out.like(b)))
rule("logical_or")(lambda out, a, b: out.like(a).apply("Or", out.like(b)))
rule("logical_xor")(lambda out, a, b: out.like(a).apply("Xor", out.like(b)))
rule("logical_not")(lambda out, x: ~out.like(x))
rule("bitwise_not")(lambda out, x: ~x if x.dtype == bool else x.apply("BitwiseNot"))
rule("isnan")(lambda out, x: ~x.equals(x))
rule("isinf")(lambda out, x: x.apply("IsInf", dtype=bool) if x.is_float else out.like(False))
rule("signbit")(
    lambda out, x: x.apply("hfusion.signbit", dtype=bool) if x.is_float else x.widened() < 0
)
rule("where.self")(lambda out, condition, a, b: out.like(a).where(condition.to(bool), b))
