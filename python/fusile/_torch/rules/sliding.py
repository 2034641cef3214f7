"""Convolution and pooling, and their gradients."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from fusile._torch.rules.table import rule
from fusile._torch.value import Declined, Shape, Value

Ints = Sequence[int]


def _per_axis(numbers: Ints | int, rank: int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * rank if len(listed) == 1 else listed


class _Window(NamedTuple):
    strides: list[int]
    padding: list[int]
    dilations: list[int]
    groups: int


def _window(x: Value, strides: Ints, padding: Ints, dilations: Ints, groups: int) -> _Window:
    if not x.dtype.is_floating_point or x.count == 0:
        raise Declined("a convolution of integers, or of an empty tensor")
    strides, padding, dilations = (_per_axis(n, x.rank - 2) for n in (strides, padding, dilations))
    return _Window(strides, padding, dilations, groups)


def _convolve(x: Value, filters: Value, window: _Window, wanted: Shape) -> Value:
    """The first `wanted` positions on each spatial axis."""
    strides, padding, dilations, groups = window
    spans = zip(x.shape[2:], filters.shape[2:], strides, padding, dilations, strict=True)
    sizes = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in spans]
    result = x.widened().apply(
        "Conv",
        filters.widened(),
        shape=(x.shape[0], filters.shape[0], *sizes),
        strides=strides,
        pads=padding * 2,
        dilations=dilations,
        group=groups,
    )
    for axis, size in enumerate(wanted, 2):
        result = result.slice(axis, range(size))
    return result


def _spread(x: Value, axis: int, stride: int) -> Value:
    """Follows each element with stride - 1 zeros."""
    if stride == 1:
        return x
    column = x.reshape(*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])
    after = [stride - 1 if a == axis + 1 else 0 for a in range(column.rank)]
    return column.pad([0] * column.rank, after).reshape(*x.resized(axis, x.shape[axis] * stride))


def _convolve_transposed(x: Value, filters: Value, window: _Window, wanted: Shape) -> Value:
    inputs, outputs, *sizes = filters.shape
    before, after = [0, 0], [0, 0]
    for a, size in enumerate(sizes):
        x = _spread(x, a + 2, window.strides[a])
        before.append(window.dilations[a] * (size - 1) - window.padding[a])
        after.append(wanted[a] + window.padding[a] - x.shape[a + 2])
    groups = window.groups
    filters = filters.reshape(groups, inputs // groups, outputs, *sizes).swap(1, 2)
    filters = filters.reshape(groups * outputs, inputs // groups, *sizes)
    plain = window._replace(strides=[1] * len(sizes), padding=[0] * len(sizes))
    return _convolve(x.pad(before, after), filters.flip(range(2, x.rank)), plain, wanted)


def _filter_gradient(x: Value, gradient: Value, window: _Window, wanted: Shape) -> Value:
    """A convolution that sums over the batch, with the gradient for its filters."""
    batch, channels, *sizes = x.shape
    groups = window.groups
    x = x.reshape(batch, groups, channels // groups, *sizes).swap(0, 2)
    x = x.reshape(channels // groups, groups * batch, *sizes)
    exchanged = window._replace(strides=window.dilations, dilations=window.strides)
    return _convolve(x, gradient.swap(0, 1), exchanged, wanted).swap(0, 1)


@rule("convolution")
def convolution(out: Value, x: Value, filters: Value, bias: Value | None, *geometry: Any) -> Value:
    strides, padding, dilations, is_transposed, _, groups = geometry
    window = _window(x, strides, padding, dilations, groups)
    result = (_convolve_transposed if is_transposed else _convolve)(
        x, filters, window, out.shape[2:]
    )
    return result + bias.widened().reshape(bias.count, *[1] * (x.rank - 2)) if bias else result


@rule("convolution_backward")
def convolution_backward(
    out: Value, gradient: Value, x: Value, filters: Value, *geometry: Any
) -> tuple[Value, Value, Value]:
    _, strides, padding, dilations, is_transposed, _, groups, _ = geometry
    window = _window(x, strides, padding, dilations, groups)
    undo = _convolve if is_transposed else _convolve_transposed
    larger, smaller = (gradient, x) if is_transposed else (x, gradient)
    return (
        undo(gradient, filters, window, x.shape[2:]),
        _filter_gradient(larger, smaller, window, filters.shape[2:]),
        gradient.widened().reduce("ReduceSum", [0, *range(2, x.rank)]),
    )


def _pool(
    x: Value, rank: int, sizes: Ints, strides: Ints, padding: Ints
) -> tuple[Value, dict[str, Any]]:
    """The image with a batch axis, and the attributes that all pools have."""
    if not x.dtype.is_floating_point:
        raise Declined("a pool of integers")
    return x.reshape(*[1] * (rank + 2 - x.rank), *x.shape), {
        "kernel_shape": _per_axis(sizes, rank),
        "strides": _per_axis(strides or sizes, rank),
        "pads": _per_axis(padding, rank) * 2,
    }


def _pools(rank: int) -> None:
    @rule(f"max_pool{rank}d_with_indices")
    def max_pool(
        out: Value,
        x: Value,
        sizes: Ints,
        strides: Ints = (),
        padding: Ints = (0,),
        dilations: Ints = (1,),
        ceil_mode: bool = False,
    ) -> tuple[Value, Value]:
        x, attributes = _pool(x, rank, sizes, strides, padding)
        name = x.program.new_name()
        names = [name, f"{name}:positions"]
        attributes.update(dilations=_per_axis(dilations, rank), ceil_mode=ceil_mode)
        x.program.add("MaxPool", [x], names, **attributes)
        maxima = replace(x, name=name, shape=(*x.shape[:2], *out.shape[-rank:]))
        in_batch = replace(maxima, name=names[1], dtype=torch.int64)
        return maxima, in_batch.map("Mod", math.prod(x.shape[2:]))

    @rule(f"max_pool{rank}d_with_indices_backward")
    def max_pool_backward(out: Value, gradient: Value, *rest: Any) -> Value:
        planes = math.prod(out.shape[:-rank])
        winners, gradient = (
            x.reshape(planes, x.count // planes) for x in (rest[-1], gradient.widened())
        )
        zeros = gradient.like(0).expand(planes, out.count // planes)
        return zeros.apply(
            "ScatterElements", winners, gradient, shape=zeros.shape, axis=1, reduction="add"
        )

    @rule(f"avg_pool{rank}d")
    def average_pool(
        out: Value,
        x: Value,
        sizes: Ints,
        strides: Ints = (),
        padding: Ints = (0,),
        ceil_mode: bool = False,
        counts_padding: bool = True,
        divisor: int | None = None,
    ) -> Value:
        if divisor is not None:
            raise Declined("divisor_override")
        x, attributes = _pool(x, rank, sizes, strides, padding)
        attributes.update(ceil_mode=ceil_mode, count_include_pad=counts_padding)
        return x.apply("AveragePool", shape=(*x.shape[:2], *out.shape[-rank:]), **attributes)


_pools(2)
_pools(3)
