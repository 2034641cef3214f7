"""Operators that address a tensor's storage, and not its axes.

In place of their first argument, these rules take the result's layout and that storage, flat.
"""

from collections.abc import Sequence
from typing import Any

from fusile._graph.value import Value
from fusile._torch.layout import Layout, span
from fusile._torch.program import Declined
from fusile._torch.rules.table import aten, rule

ON_STORAGE = (aten.as_strided.default, aten.as_strided_scatter.default)


def _strided(storage: Value, shape: Sequence[int], strides: Sequence[int], offset: int) -> Value:
    count = span(tuple(shape), tuple(strides))
    if offset + count > storage.count:
        raise Declined("a view that reaches beyond its tensor")
    view = storage.slice(0, offset, count)
    for size, stride in zip(shape, strides, strict=True):
        view = view.unfold(0, size, 1, stride)
    return view.reshape(*shape)


@rule("as_strided")
def as_strided(out: Value, layout: Layout, storage: Value, *_: Any) -> Value:
    return _strided(storage, layout.shape, layout.strides, layout.offset)


@rule("as_strided_scatter")
def as_strided_scatter(
    out: Value,
    layout: Layout,
    storage: Value,
    part: Value,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int | None = None,
) -> Value:
    if part.count:
        start = layout.offset if offset is None else offset
        index = _strided(out.builder.arange(storage.count), shape, strides, start)
        index, part = index.reshape(part.count), out.like(part).reshape(part.count)
        storage = storage.scatter(0, index, part)
    return as_strided(out, layout, storage)
