"""Matrix products."""

from functools import partial
from typing import Any

import numpy as np

from fusile._jit.movement import doubtful_view
from fusile._jit.program import unsupported
from fusile._jit.promotion import cast, common_dtype, numeric
from fusile._jit.tracer import Tracer, apply, reshaped, rule, traced


def multiply_matrices(a: Tracer, b: Tracer) -> Tracer:
    if not a.ndim or not b.ndim or a.symbolic.shape[-1] != b.symbolic.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not fit")
    return Tracer(numeric(a).symbolic @ numeric(b).symbolic, a, b)


@rule("dot", "dot")
def dot(a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2:
        return a @ b
    rows = reshaped(a, a.shape[:-1] + (1,) * (b.ndim - 1) + a.shape[-1:])
    return (rows @ b)[..., 0, :]


@rule("outer")
def outer(a: Any, b: Any) -> Any:
    return traced(a).ravel()[:, None] * traced(b).ravel()


def _einsum_shape(equation: str, operands: list[Tracer]) -> list[int]:
    sizes: dict[str, int] = {}
    batch: tuple[int, ...] = ()
    terms, arrow, result = equation.partition("->")
    for term, x in zip(terms.split(","), operands, strict=True):
        before, _, after = term.partition("...")
        end = x.ndim - len(after)
        batch = np.broadcast_shapes(batch, x.shape[len(before) : end])
        for letter, size in zip(
            before + after, x.shape[: len(before)] + x.shape[end:], strict=True
        ):
            (sizes[letter],) = np.broadcast_shapes(sizes.get(letter, 1), size)
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in sizes if terms.count(letter) == 1))
    before, _, after = result.partition("...")
    return [*map(sizes.__getitem__, before), *batch, *map(sizes.__getitem__, after)]


@rule("einsum")
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Tracer:
    if not isinstance(subscripts, str):
        raise unsupported("numpy.einsum without a string of subscripts")
    values = [traced(x) for x in operands]
    probes = [np.ones((1,) * x.ndim) for x in values]
    is_view = np.shares_memory(np.einsum(subscripts, *probes), probes[0])
    equation, dtype = subscripts.replace(" ", ""), common_dtype(*values)
    factors = [numeric(cast(x, dtype)) for x in values]
    shape = _einsum_shape(equation, values)
    result = cast(apply("Einsum", *factors, shape=shape, equation=equation), dtype)
    result.is_in_c_order = result.ndim < 2
    if is_view:
        return doubtful_view(values[0], lambda _: result, partial(np.einsum, subscripts))
    return result
