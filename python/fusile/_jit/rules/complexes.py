"""Elementwise functions of complex numbers, as formulas of their parts."""

from collections.abc import Callable
from functools import reduce
from operator import attrgetter, mul
from typing import Any

import numpy as np

from fusile._graph.pairs import pair, parts
from fusile._graph.value import broadcast
from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import is_complex, is_weak
from fusile._jit.rules.movement import read_only_view
from fusile._jit.rules.products import multiply_matrices, vecdot
from fusile._jit.tracer import Tracer, apply, copy, traced


def _split(z: Tracer) -> list[Any]:
    return [Tracer(part, z) for part in parts(z.symbolic)]


def joined(real: Any, imag: Any) -> Tracer:
    shape = broadcast(real.symbolic.shape, imag.symbolic.shape)
    return Tracer(pair(real.symbolic.expand(*shape), imag.symbolic.expand(*shape)), real, imag)


def _of_parts(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: formula(*(part for z in operands for part in _split(z)))


def _magnitude(a: Any, b: Any) -> Any:
    """Parts whose squares would leave the range are scaled by a power of two."""
    limits, largest = np.finfo(a.dtype), np.maximum(abs(a), abs(b))
    edge, far = (limits.dtype.type(2.0 ** (limits.maxexp * n // 16)) for n in (7, 11))
    is_huge, is_tiny = largest > edge, largest < 1 / edge
    scale = np.where(is_huge, 1 / far, np.where(is_tiny, far, 1))
    back = np.where(is_huge, far, np.where(is_tiny, 1 / far, 1))
    length = np.sqrt((a * scale) ** 2 + (b * scale) ** 2) * back
    return np.where(np.isinf(a) | np.isinf(b), np.inf, length)[()]


_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda z, w: apply("Add", z, w),
    "subtract": lambda z, w: apply("Sub", z, w),
    "multiply": lambda z, w: apply("Mul", z, w),
    "negative": lambda z: apply("hfusion.neg", z),
    "positive": lambda z: apply("Identity", z),
    "square": lambda z: z * z,
    "reciprocal": lambda z: 1 / z,
    "matmul": multiply_matrices,
    "vecdot": vecdot,
    "divide": lambda z, w: apply("Div", z, w),
    "exp": lambda z: apply("Exp", z),
    "absolute": _of_parts(_magnitude),
    "conjugate": _of_parts(lambda a, b: joined(a, -b)),
    "equal": _of_parts(lambda a, b, c, d: (a == c) & (b == d)),
    "not_equal": _of_parts(lambda a, b, c, d: (a != c) | (b != d)),
    "isnan": _of_parts(lambda a, b: np.isnan(a) | np.isnan(b)),
    "isinf": _of_parts(lambda a, b: np.isinf(a) | np.isinf(b)),
    "isfinite": _of_parts(lambda a, b: np.isfinite(a) & np.isfinite(b)),
}


def compute(name: str, operands: list[Tracer], as_given: Any) -> Any:
    if name == "power" and is_weak(as_given[1]) and as_given[1] in (2, 3, 4):
        return reduce(mul, [operands[0]] * int(as_given[1].real))
    if name not in _FORMULAS:
        raise Lacking
    return _FORMULAS[name](*operands)


def _part(z: Tracer, name: str, position: int) -> Tracer:
    def put(base: Tracer, new: Tracer) -> Tracer:
        both = _split(base)
        both[position] = new
        return joined(*both)

    if z.is_scalar:
        return _split(z)[position]  # type: ignore[no-any-return]
    return z.viewed(lambda base: _split(base)[position], put, attrgetter(name))


@rule("real")
def real(val: Tracer) -> Tracer:
    return _part(val, "real", 0) if is_complex(val) else val


@rule("imag")
def imag(val: Tracer) -> Any:
    if is_complex(val):
        return _part(val, "imag", 1)
    zeros: Any = np.zeros_like(val)
    return zeros[()] if val.is_scalar else read_only_view(zeros, copy, np.broadcast_to, val.shape)


@rule("angle")
def angle(z: Tracer, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real) if is_complex(z) else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


rule(methods="conj conjugate")(lambda z: np.conjugate(z) if is_complex(z) else z)
rule("iscomplexobj")(lambda x: is_complex(traced(x)))
rule("isrealobj")(lambda x: not is_complex(traced(x)))
rule("iscomplex")(lambda x: x.imag != 0)
rule("isreal")(lambda x: x.imag == 0)
