"""Convolution, and its gradients."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from fusile._graph.value import Ints, Shape, Value
from fusile._torch.program import Declined
from fusile._torch.rules.table import rule
from fusile._torch.rules.window import dilate, per_axis, slides, windows


class _Window(NamedTuple):
    strides: list[int]
    padding: list[int]
    dilations: list[int]
    groups: int


def _window(x: Value, strides: Ints, padding: Ints, dilations: Ints, groups: int) -> _Window:
    if x.count == 0:
        raise Declined("a convolution of an empty tensor")
    strides, padding, dilations = (per_axis(n, x.rank - 2) for n in (strides, padding, dilations))
    return _Window(strides, padding, dilations, groups)


def _convolve_integers(x: Value, filters: Value, window: _Window, wanted: Shape) -> Value:
    batch, groups, stops = x.shape[0], window.groups, math.prod(wanted)
    outputs, channels, *sizes = filters.shape
    seen = windows(x, slides(len(sizes), sizes, *window[:3]), wanted, 0)
    seen = seen.reshape(batch, groups, channels, stops, math.prod(sizes)).swap(3, 4)
    seen = seen.reshape(batch, groups, channels * math.prod(sizes), stops)
    filters = filters.reshape(groups, outputs // groups, seen.shape[2])
    return (filters.expand(batch, *filters.shape) @ seen).reshape(batch, outputs, *wanted)


def _convolve(
    x: Value, filters: Value, window: _Window, wanted: Shape, bias: Value | None = None
) -> Value:
    """The first `wanted` positions on each spatial axis."""
    if not x.is_float:
        sums = _convolve_integers(x, filters, window, wanted)
        return sums + bias.reshape(bias.count, *[1] * len(wanted)) if bias else sums
    strides, padding, dilations, groups = window
    spans = zip(x.shape[2:], filters.shape[2:], strides, padding, dilations, strict=True)
    sizes = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in spans]
    result = x.widened().apply(
        "Conv",
        filters.widened(),
        *([bias.widened()] if bias else []),
        shape=(x.shape[0], filters.shape[0], *sizes),
        strides=strides,
        pads=padding * 2,
        dilations=dilations,
        group=groups,
    )
    for axis, size in enumerate(wanted, 2):
        result = result.slice(axis, 0, size)
    return result


def _convolve_transposed(
    x: Value, filters: Value, window: _Window, wanted: Shape, bias: Value | None = None
) -> Value:
    inputs, outputs, *sizes = filters.shape
    before, after = [0, 0], [0, 0]
    for a, size in enumerate(sizes):
        x = dilate(x, a + 2, window.strides[a])
        before.append(window.dilations[a] * (size - 1) - window.padding[a])
        after.append(wanted[a] + window.padding[a] - x.shape[a + 2])
    groups = window.groups
    filters = filters.reshape(groups, inputs // groups, outputs, *sizes).swap(1, 2)
    filters = filters.reshape(groups * outputs, inputs // groups, *sizes)
    plain = window._replace(strides=[1] * len(sizes), padding=[0] * len(sizes))
    return _convolve(x.pad(before, after), filters.flip(range(2, x.rank)), plain, wanted, bias)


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
    convolve = _convolve_transposed if is_transposed else _convolve
    return convolve(x, filters, window, out.shape[2:], bias)


@rule("convolution_backward")
def convolution_backward(
    out: Value, gradient: Value, x: Value, filters: Value, *geometry: Any
) -> Iterator[Value]:
    _, strides, padding, dilations, is_transposed, _, groups, _ = geometry
    window = _window(x, strides, padding, dilations, groups)
    undo = _convolve if is_transposed else _convolve_transposed
    larger, smaller = (gradient, x) if is_transposed else (x, gradient)
    yield undo(gradient, filters, window, x.shape[2:])
    yield _filter_gradient(larger, smaller, window, filters.shape[2:])
    yield gradient.widened().reduce("ReduceSum", [0, *range(2, x.rank)])
