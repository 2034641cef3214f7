"""Where eager keeps the elements of a tensor, and which tensors share them."""

import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch._C import DispatchKeySet, _dispatch_key_parse, _dispatch_keys
from torch.fx import Node

from fusile._graph.value import Shape
from fusile._torch.sizes import Family

# By these dispatch keys PyTorch steps in between a tensor's memory and its value.
_INDIRECT = sum(
    DispatchKeySet(_dispatch_key_parse(name)).raw_repr()
    for name in (
        "Conjugate",
        "Negative",
        "ZeroTensor",
        "Batched",
        "FuncTorchBatched",
        "FuncTorchGradWrapper",
        "Functionalize",
        "Python",
    )
)


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int
    dtype: torch.dtype
    order: Shape
    """The axes, outermost first."""
    is_dense: bool
    """Whether the elements fill their storage from its start, without gaps."""


def layout_of(example: torch.Tensor, family: Family) -> Layout:
    shape, strides = (tuple(map(family.number, x)) for x in (example.shape, example.stride()))
    offset = family.number(example.storage_offset())
    order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    is_dense, count = offset == 0, 1
    for axis in reversed(order):
        is_dense &= shape[axis] == 1 or strides[axis] == count
        count *= shape[axis]
    moved = [axis for axis in order if shape[axis] > 1]
    if moved == sorted(moved):
        order.sort()
    return Layout(shape, strides, offset, example.dtype, tuple(order), is_dense or count == 0)


def is_row_major(layout: Layout) -> bool:
    """Wherever in its storage it starts."""
    sizes, strides = layout.shape, layout.strides
    return all(n == 1 or strides[a] == math.prod(sizes[a + 1 :]) for a, n in enumerate(sizes))


def span(shape: Shape, strides: Shape) -> int:
    """From the first element to the last, of a tensor that has some."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False) and isinstance(node.args[0], Node))


def storage_owner(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def are_in_memory(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether the memory of each holds its value."""
    keys = 0
    for tensor in tensors:
        keys |= _dispatch_keys(tensor).raw_repr()
    return not keys & _INDIRECT


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether the stretches of memory that they span do."""
    if not (a.numel() and b.numel()):
        return False
    ends = (x.data_ptr() + span(x.shape, x.stride()) * x.itemsize for x in (a, b))
    return bool(max(a.data_ptr(), b.data_ptr()) < min(ends))
