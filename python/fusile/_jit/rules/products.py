"""Matrix products."""

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import cast, common_dtype, numeric
from fusile._jit.reorder import is_computed, is_transposed, with_axes
from fusile._jit.rules.movement import doubtful_view
from fusile._jit.tracer import Tracer, apply, axes_of, plain, reshaped, traced

_STREAMS = 4
_SHORTEST_STREAMED_SIDE = 1200  # A smaller matrix may well stay in cache.


def multiply_matrices(a: Tracer, b: Tracer) -> Any:
    if not a.ndim or not b.ndim or a.symbolic.shape[-1] != b.symbolic.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not fit")
    if a.dtype == np.float64 and min(a.ndim, b.ndim) == 1 and not _runs_along_rows(a, b):
        return _with_a_vector(a, b)
    product = Tracer(numeric(a).symbolic @ numeric(b).symbolic, a, b)
    product.is_in_c_order |= product.ndim <= 2
    return product


def _runs_along_rows(a: Tracer, b: Tracer) -> bool:
    return a.ndim > 1 and not is_transposed(a.symbolic)


def _with_a_vector(a: Any, b: Any) -> Any:
    """No factor is used twice, so a sum of products, which fuses, beats a contraction. But along
    the rows of a matrix, the contraction has a way of its own."""
    if b.ndim == 1:
        return (a * b).sum(-1)
    terms = Tracer(with_axes(a.symbolic, [1])) * b
    if b.ndim > 2 or is_computed(b.symbolic) or min(b.shape) < _SHORTEST_STREAMED_SIDE:
        return terms.sum(-2)
    share = len(terms) // _STREAMS  # Memory gives more to several streams than to one.
    bands = [terms[i * share : (i + 1) * share] for i in range(_STREAMS)]
    return reduce(operator.add, bands).sum(0) + terms[_STREAMS * share :].sum(0)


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


@rule("tensordot linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = traced(a), traced(b), plain(axes)
    if not np.iterable(axes):
        axes = list(range(-axes, 0)), list(range(axes))
    left, right = axes_of(a, axes[0]), axes_of(b, axes[1])
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ValueError("shape-mismatch for sum")
    depth = math.prod(a.shape[axis] for axis in left)
    a = a.transpose([axis for axis in range(a.ndim) if axis not in left] + left)
    b = b.transpose(right + [axis for axis in range(b.ndim) if axis not in right])
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    product = reshaped(a, (math.prod(rows), depth)) @ reshaped(b, (depth, math.prod(columns)))
    return product.reshape(rows + columns).copy()


@rule("inner")
def inner(a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    return tensordot(a, b, (-1, -1))[()] if a.ndim and b.ndim else a * b


def _with_last(x: Any, axis: int) -> Any:
    return np.moveaxis(x, axis, -1)


@rule("linalg.vecdot")
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = (_with_last(traced(x), axis) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the shapes {a.shape} and {b.shape} do not fit")
    products = a.conj() * b
    return products.sum(-1, products.dtype)


@rule("kron")
def kron(a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = reshaped(a, [n for size in outer for n in (size, 1)])
    b = reshaped(b, [n for size in inner for n in (1, size)])
    return reshaped(a * b, map(operator.mul, outer, inner))


@rule("cross linalg.cross")
def cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    dtype = common_dtype(traced(a), traced(b))
    u, v = (_with_last(cast(x, dtype), axis) for x in (a, b))
    if u.shape[-1] != 3 or v.shape[-1] != 3:
        raise Lacking
    parts = [u[..., i] * v[..., j] - u[..., j] * v[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axis)


@rule("linalg.matrix_power")
def matrix_power(a: Tracer, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or operator.index(plain(n)) < 2:
        raise Lacking
    squares = [a]
    while len(squares) < int(n).bit_length():
        squares.append(squares[-1] @ squares[-1])
    return reduce(operator.matmul, [x for bit, x in enumerate(squares) if int(n) >> bit & 1])


rule("vdot")(lambda a, b: traced(a).ravel().conj() @ traced(b).ravel())
rule("linalg.matmul")(lambda x1, x2: traced(x1) @ x2)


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
        raise Lacking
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
