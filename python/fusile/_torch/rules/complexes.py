"""Operators that take or give complex numbers, which come to rules as pairs (`_graph/pairs.py`).

Fourier transforms have no rule, because PyTorch's own are several times as fast as the row DFT.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from fusile._graph.pairs import Pair, converted, join_in_last_axis, pair, split_last_axis
from fusile._graph.value import Value
from fusile._torch.program import Declined
from fusile._torch.rules import RULES, table
from fusile._torch.rules.pointwise import Operand, common_dtype

ON_COMPLEX: dict[Any, Callable[..., Any]] = {}
rule = partial(table.rule, rules=ON_COMPLEX)

# Their rules need nothing that a pair lacks.
_AS_ON_REALS = """_to_copy add.Scalar add.Tensor addmm alias bmm cat clone constant_pad_nd copy
cumsum diagonal empty.memory_format empty_strided exp expand fill.Scalar flip full full_like gather
index.Tensor index_select mean mean.dim mm mv neg permute prims::broadcast_in_dim
prims::convert_element_type prims::rev repeat roll scalar_tensor select.int select_scatter
slice.Tensor slice_scatter split_with_sizes squeeze.dim squeeze.dims sub.Scalar sub.Tensor
sum.dim_IntList unfold unsqueeze view where.self"""

ON_COMPLEX.update({x: RULES[x] for x in map(table.operator_named, _AS_ON_REALS.split())})

rule("view_as_real")(lambda out, z: join_in_last_axis(z))
rule("view_as_complex")(lambda out, x: split_last_axis(x))
rule("complex")(lambda out, a, b: pair(a.expand(*out.shape), b.expand(*out.shape)))
rule("polar")(lambda out, r, angle: pair(r * angle.apply("Cos"), r * angle.apply("Sin")))
rule("angle")(lambda out, z: z.imag.apply("hfusion.atan2", z.real))
rule("mul.Tensor", "mul.Scalar")(lambda out, a, b: out.like(a) * out.like(b))
rule("div.Tensor", "div.Scalar")(lambda out, a, b: out.like(a) / out.like(b))
rule("reciprocal")(lambda out, z: out.like(1) / z)


@rule("_conj", "_conj_physical")
def conjugate(out: Pair, z: Any) -> Value:
    z = out.like(z)  # A gradient's formula may give a number.
    return pair(z.real, z.imag.apply("hfusion.neg"))


@rule("abs")
def magnitude(out: Value, z: Pair) -> Value:
    return z.real.apply("hfusion.hypot", z.imag)


@rule("sgn")
def direction(out: Value, z: Pair) -> Value:
    length = magnitude(out, z)
    return z.map(lambda part: (part / length).where(~length.equals(0), 0))


@rule("pow.Tensor_Scalar")
def power(out: Value, z: Value, exponent: Any) -> Value:
    if exponent not in (2, 3):
        raise Declined("a complex power other than a square or a cube")
    return z * z if exponent == 2 else z * z * z


@rule("eq.Tensor", "eq.Scalar")
def equal(out: Value, a: Value, b: Operand) -> Value:
    z: Any = converted(a, common_dtype(a, b))
    w = z.like(b)
    holds: Value = z.real.equals(w.real) & z.imag.equals(w.imag)
    return holds


rule("ne.Tensor", "ne.Scalar")(lambda out, a, b: ~equal(out, a, b))
