"""Views, copies, and tensors made from nothing."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._graph.value import Ints, Number, Value, concatenate, dtype_number, inverse, resized
from fusile._torch.program import Declined
from fusile._torch.rules.table import rule
from fusile._torch.rules.window import per_axis, slides, windows

# The result's own dtype and shape say all that there is to do.
rule(
    "_to_copy",
    "alias",
    "clone",
    "expand",
    "lift_fresh_copy",
    "prims::convert_element_type",
    "prims::copy_strided",
    "squeeze.dim",
    "squeeze.dims",
    "unsqueeze",
    "view",
)(lambda out, x, *_, **__: x)
rule("copy")(lambda out, x, source, *_: source)

rule("empty.memory_format", "empty_permuted", "empty_strided")(lambda out, *_, **__: out.like(0))
rule("full", "full_like", "fill.Scalar")(lambda out, _, number, **__: out.like(number))
rule("scalar_tensor")(lambda out, number, **_: out.like(number))


@rule("arange.start_step")
def arange(out: Value, start: Number, end: Number, step: Number = 1, **_: Any) -> Value:
    exact = np.float64 if out.is_float else np.int64
    return out.builder.arange(out.count).to(exact) * step + start


@rule("prims::iota")
def iota(out: Value, length: int, *, start: int, step: int, **_: Any) -> Value:
    return out.builder.arange(length) * step + start


def _bits_as(x: Value, dtype: DTypeLike) -> Value:
    return x.apply("BitCast", dtype=dtype, to=dtype_number(np.dtype(dtype)))


@rule("view.dtype")
def view_as_dtype(out: Value, x: Value, _: Any) -> Value:
    """The narrow parts of a wide element lie along the last axis, the lowest first."""
    old, new = x.dtype.itemsize, out.dtype.itemsize
    if out.dtype == bool:
        raise Declined("a view as bool, whose bytes might not be 0 or 1")
    if old == new:
        return _bits_as(x, out.dtype)
    wide, parts = np.dtype(f"u{max(old, new)}"), max(old, new) // min(old, new)
    shifts = x.builder.constant(np.arange(parts) * 8 * min(old, new), wide)
    bits = _bits_as(x, f"u{old}").to(wide)
    if old > new:
        bits = bits.reshape(*x.shape, 1).apply("BitShift", shifts, direction="RIGHT")
    else:
        bits = bits.reshape(*out.shape, parts).apply("BitShift", shifts, direction="LEFT")
        bits = bits.reduce("ReduceSum", [out.rank])
    return _bits_as(bits.to(f"u{new}"), out.dtype)


@rule("permute")
def permute(out: Value, x: Value, dims: Sequence[int]) -> Value:
    return x.permute(*map(x.axis, dims))


@rule("prims::broadcast_in_dim")
def broadcast_in_dim(out: Value, x: Value, _: Sequence[int], axes: Sequence[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape(*(sizes.get(axis, 1) for axis in range(out.rank)))


def _position(x: Value, dim: int, index: int | None) -> int:
    """Where a slice starts, unless it is empty."""
    if index is None:
        return 0
    return max(index + x.shape[dim], 0) if index < 0 else index


@rule("slice.Tensor")
def slice_(
    out: Value, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return x.slice(x.axis(dim), _position(x, dim, start), out.shape[dim], step)


@rule("select.int")
def select(out: Value, x: Value, dim: int, index: int) -> Value:
    return x.slice(x.axis(dim), _position(x, dim, index), 1)


@rule("split_with_sizes")
def split(out: Value, x: Value, sizes: Sequence[int], dim: int = 0) -> list[Value]:
    ends = zip(sizes, accumulate(sizes), strict=True)
    return [x.slice(x.axis(dim), end - size, size) for size, end in ends]


@rule("diagonal")
def diagonal(out: Value, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    pair = x.axis(dim1), x.axis(dim2)
    rows, columns = x.shape[dim1], x.shape[dim2]
    x = x.permute(*(axis for axis in range(x.rank) if axis not in pair), *pair)
    flat = x.reshape(*x.shape[:-2], rows * columns)
    first = offset if offset >= 0 else -offset * columns
    return flat.slice(flat.rank - 1, first, out.shape[-1], columns + 1)


@rule("unfold")
def unfold(out: Value, x: Value, dim: int, size: int, step: int) -> Value:
    return x.unfold(x.axis(dim), size, step) if x.rank else x


@rule("flip", "prims::rev")
def flip(out: Value, x: Value, dims: Sequence[int]) -> Value:
    return x.at_least_1d().flip(map(x.axis, dims))


@rule("repeat")
def repeat(out: Value, x: Value, repeats: Sequence[int]) -> Value:
    if not repeats:
        return x
    x = x.reshape(*[1] * (out.rank - x.rank), *x.shape)
    return x.apply("Tile", x.builder.sizes(tuple(repeats)), shape=out.shape)


@rule("cat")
def cat(out: Value, parts: Sequence[Value], dim: int = 0) -> Value:
    return concatenate([out.like(part) for part in parts if part.count], out.axis(dim))


def _pad(
    out: Value, x: Value, amounts: Sequence[int], fill: Number = 0, mode: str = "constant"
) -> Value:
    if not amounts:
        return x
    last_first = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    before, after = last_first[-2::-2], last_first[::-2]
    if mode == "constant":
        return x.pad(before, after, fill)
    # What is cropped from one end may be repeated at the other.
    x = x.pad([max(n, 0) for n in before], [max(n, 0) for n in after], mode=mode)
    return x.pad([min(n, 0) for n in before], [min(n, 0) for n in after])


rule("constant_pad_nd")(_pad)
rule(*(f"reflection_pad{rank}d" for rank in (1, 2, 3)))(partial(_pad, mode="reflect"))
rule(*(f"replication_pad{rank}d" for rank in (1, 2, 3)))(partial(_pad, mode="edge"))


def _rolled(x: Value, shifts: Sequence[tuple[int, int]]) -> Value:
    """Cuts before it joins, so that every part is a view of x."""
    if not shifts:
        return x
    (axis, shift), *rest = shifts
    kept = x.shape[axis] - shift % x.shape[axis]
    parts = x.slice(axis, kept, x.shape[axis] - kept), x.slice(axis, 0, kept)
    return concatenate([_rolled(part, rest) for part in parts if part.count], axis)


@rule("roll")
def roll(out: Value, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    x = x if dims else x.reshape(x.count)
    totals: dict[int, int] = {}
    for dim, shift in zip(dims or [0], shifts, strict=True):
        totals[x.axis(dim)] = totals.get(x.axis(dim), 0) + shift
    return _rolled(x.at_least_1d(), sorted(totals.items()))


@rule("im2col")
def image_to_columns(
    out: Value, x: Value, sizes: Ints, dilations: Ints, padding: Ints, strides: Ints
) -> Value:
    axes = slides(2, sizes, strides, padding, dilations)
    stops = [
        (extent + 2 * it.padding - (it.size - 1) * it.dilation - 1) // it.stride + 1
        for extent, it in zip(x.shape[-2:], axes, strict=True)
    ]
    planes = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
    return windows(planes, axes, tuple(stops), 0).permute(0, 3, 4, 1, 2)


@rule("col2im")
def columns_to_image(out: Value, x: Value, image: Ints, sizes: Ints, *geometry: Ints) -> Value:
    dilations, padding, strides = (per_axis(numbers, 2) for numbers in geometry)
    x = x.widened().reshape(*[1] * (3 - x.rank), *x.shape)
    extents = (x.builder.sizes(tuple(per_axis(numbers, 2))) for numbers in (image, sizes))
    shape = (x.shape[0], *out.shape[-3:])
    return x.apply(
        "Col2Im", *extents, shape=shape, dilations=dilations, pads=padding * 2, strides=strides
    )


@rule("slice_scatter")
def slice_scatter(
    out: Value,
    x: Value,
    part: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Value:
    return x.with_slice(x.axis(dim), _position(x, dim, start), x.like(part), step)


@rule("select_scatter")
def select_scatter(out: Value, x: Value, part: Value, dim: int, index: int) -> Value:
    return slice_scatter(out, x, part.reshape(*resized(x.shape, x.axis(dim), 1)), dim, index)


@rule("diagonal_scatter")
def diagonal_scatter(
    out: Value, x: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    if part.count == 0:
        return x
    pair = x.axis(dim1), x.axis(dim2)
    row, column = (x.builder.arange(x.shape[axis]).along(axis, x.rank) for axis in pair)
    # Each row gets its element of the diagonal, which one column keeps.
    above, none = max(-offset, 0), [0] * (part.rank - 1)
    rows = x.like(part).pad([*none, above], [*none, x.shape[dim1] - above - part.shape[-1]])
    order = [*(axis for axis in range(x.rank) if axis not in pair), *pair]
    rows = rows.reshape(*rows.shape, 1).permute(*inverse(order))
    return rows.where((column - row).equals(offset), x)
