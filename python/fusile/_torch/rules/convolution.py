"""Convolution, and its gradients. Each of a convolution and its transpose undoes the other."""

from collections.abc import Iterator
from typing import Any

from fusile._graph.value import Ints, Shape, Value
from fusile._torch.program import Declined
from fusile._torch.rules.reductions import sum_over
from fusile._torch.rules.table import rule
from fusile._torch.rules.window import per_axis

FEWEST_LANES = 8
"""From so many channels on, images that are trained on have them last in memory."""

_Window = dict[str, Any]
"""The attributes that all of these operators share."""


def _window(x: Value, strides: Ints, padding: Ints, dilations: Ints, groups: int) -> _Window:
    if x.count == 0:
        raise Declined("a convolution of an empty tensor")
    strides, padding, dilations = (per_axis(n, x.rank - 2) for n in (strides, padding, dilations))
    return {"strides": strides, "pads": padding * 2, "dilations": dilations, "group": groups}


def _remainders(larger: Shape, smaller: Shape, filters: Value, window: _Window) -> list[int]:
    """On each spatial axis, what the larger image has beyond its last window."""
    axes = window["strides"], window["pads"][: filters.rank - 2], window["dilations"]
    return [
        n + 2 * padding - (stops - 1) * stride - (size - 1) * dilation - 1
        for n, stops, size, stride, padding, dilation in zip(
            larger[2:], smaller[2:], filters.shape[2:], *axes, strict=True
        )
    ]


def _convolve(operands: list[Value], window: _Window, wanted: Shape, training: bool) -> Value:
    x, *others = (operand.widened() for operand in operands)
    extras = _remainders(x.shape, wanted, others[0], window)
    spare = [extra // stride for extra, stride in zip(extras, window["strides"], strict=True)]
    shape = (*wanted[:2], *map(sum, zip(wanted[2:], spare, strict=True)))
    if x.is_float and not training:
        result = x.apply("Conv", *others, shape=shape, **window)
    else:
        result = x.apply("aten.convolution", *others, shape=shape, training=training, **window)
    for axis in range(2, x.rank):
        result = result.slice(axis, 0, wanted[axis])
    return result


def _transpose(operands: list[Value], window: _Window, wanted: Shape, training: bool) -> Value:
    x, *others = (operand.widened() for operand in operands)
    window = window | {"output_padding": _remainders(wanted, x.shape, others[0], window)}
    return x.apply("aten.conv_transpose", *others, shape=wanted, training=training, **window)


@rule("convolution")
def convolution(
    out: Value, x: Value, filters: Value, bias: Value | None, *geometry: Any, training: bool = False
) -> Value:
    strides, padding, dilations, is_transposed, _, groups = geometry
    window = _window(x, strides, padding, dilations, groups)
    operands = [x, filters, bias] if bias else [x, filters]
    return (_transpose if is_transposed else _convolve)(operands, window, out.shape, training)


@rule("convolution_backward")
def convolution_backward(
    out: Value, gradient: Value, x: Value, filters: Value, *geometry: Any
) -> Iterator[Value]:
    _, strides, padding, dilations, is_transposed, _, groups, _ = geometry
    window = _window(x, strides, padding, dilations, groups)
    yield (_convolve if is_transposed else _transpose)([gradient, filters], window, x.shape, True)
    larger, smaller = (gradient, x) if is_transposed else (x, gradient)
    window["kernel_shape"] = filters.shape[2:]
    yield larger.apply("aten.filter_gradient", smaller, shape=filters.shape, **window)
    yield sum_over(gradient.widened(), [0, *range(2, x.rank)], gradient.shape[1] >= FEWEST_LANES)
