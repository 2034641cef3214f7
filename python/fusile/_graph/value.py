"""A symbolic tensor, and the shape of what each operator makes of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from fusile import _native
from fusile._node import MOST_INPUTS

if TYPE_CHECKING:
    from fusile._graph.builder import Builder

DType = np.dtype[Any]
Shape = tuple[int, ...]
"""A front end may pass objects that only act as integers. To compare one may then cost a guard."""
Ints = Sequence[int]
Number = bool | int | float


class Lacking(Exception):
    """Fusile has no way to compute it, so the front end leaves it to NumPy or PyTorch."""


def _operator(op: str, **options: Any) -> Callable[[Value, Value | Number], Value]:
    return lambda x, other: x.apply(op, other, **options)


@dataclass(frozen=True, eq=False)
class Value:
    """Operands must have one dtype, which plain numbers take on."""

    builder: Builder
    name: str
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "biu"

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def like(self, other: Value | Number) -> Value:
        """`other` in this value's dtype."""
        if isinstance(other, Value):
            return other.to(self.dtype)
        return self.builder.scalar(other, self.dtype)

    def apply(
        self,
        op: str,
        *others: Value | Number,
        shape: Iterable[int] | None = None,
        dtype: DTypeLike | None = None,
        **attributes: Any,
    ) -> Value:
        """A row of the operator table. By default the operands broadcast, and the dtype stays."""
        operands = [self, *(x if isinstance(x, Value) else self.like(x) for x in others)]
        if shape is None:
            shape = broadcast(*[x.shape for x in operands])
        name, dtype = self.builder.new_name(), self.dtype if dtype is None else np.dtype(dtype)
        self.builder.add(op, operands, [name], **attributes)
        return Value(self.builder, name, dtype, tuple(shape))

    def apply_for_several(
        self, op: str, *others: Value, results: Iterable[tuple[DTypeLike, Shape]], **attributes: Any
    ) -> list[Value]:
        """A row with an output for each of the `results`."""
        name = self.builder.new_name()
        outputs = [
            Value(self.builder, f"{name}:{slot}" if slot else name, np.dtype(dtype), shape)
            for slot, (dtype, shape) in enumerate(results)
        ]
        self.builder.add(op, [self, *others], [y.name for y in outputs], **attributes)
        return outputs

    # Elementwise

    def to(self, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        return self.apply("Cast", dtype=dtype, to=dtype_number(dtype))

    def widened(self) -> Value:
        """In a dtype that is fit for arithmetic: bools as int32, and 16-bit floats as float32."""
        if self.dtype == bool:
            return self.to(np.int32)
        return self.to(np.float32) if self.is_float and self.dtype.itemsize == 2 else self

    def where(self, condition: Value, otherwise: Value | Number) -> Value:
        return condition.apply("Where", self, self.like(otherwise), dtype=self.dtype)

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __and__ = _operator("And")
    __lt__ = _operator("Less", dtype=bool)
    __gt__ = _operator("Greater", dtype=bool)
    equals = _operator("Equal", dtype=bool)

    def __invert__(self) -> Value:
        return self.apply("Not")

    def required(self, condition: Value) -> Value:
        """The same, but a run fails unless the condition holds, which is one bool."""
        only = (~condition).to(np.int64).reshape()
        return self.reshape(1, *self.shape).take(0, only)

    # Movement

    def reshape(self, *shape: int) -> Value:
        if _are_same(shape, self.shape):
            return self
        sizes = self.builder.new_shape(self.shape, shape)
        return self.apply("Reshape", sizes, shape=shape, allowzero=1)

    def at_least_1d(self) -> Value:
        return self if self.rank else self.reshape(1)

    def along(self, axis: int, rank: int) -> Value:
        """A vector, made to broadcast along that axis of a tensor of that rank."""
        return self.reshape(self.count, *[1] * (rank - axis - 1))

    def expand(self, *shape: int) -> Value:
        if _are_same(shape, self.shape):
            return self
        return self.apply("Expand", self.builder.sizes(shape), shape=shape)

    def permute(self, *order: int) -> Value:
        if list(order) == sorted(order):
            return self
        return self.apply("Transpose", shape=[self.shape[a] for a in order], perm=order)

    def swap(self, first: int, second: int) -> Value:
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(*order)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> Value:
        if _are_same((start, count, step), (0, self.shape[axis], 1)):
            return self
        if not count:
            start, step = 0, 1
        stop = start + (count - 1) * step + (1 if step > 0 else -1)
        stop = stop if stop >= 0 else -(2**63)  # -1 would mean the last.
        bounds = [self.builder.sizes((n,)) for n in (start, stop)]
        rest = [self.builder.constant([n]) for n in (axis, step)]
        return self.apply("Slice", *bounds, *rest, shape=resized(self.shape, axis, count))

    def with_slice(self, axis: int, start: int, part: Value, step: int = 1) -> Value:
        """With `part` in place of the slice that has its shape."""
        if not (count := part.shape[axis]):
            return self
        if step == 1:
            sides = (0, start), (start + count, self.shape[axis] - start - count)
            before, after = ([self.slice(axis, at, n)] if n else [] for at, n in sides)
            return concatenate([*before, part, *after], axis)
        index = self.builder.arange(count) * step + self.builder.sizes((start,))
        return self.scatter(axis, index.along(axis, self.rank).expand(*part.shape), part)

    def flip(self, axes: Iterable[int]) -> Value:
        flipped = self
        for axis in axes:
            flipped = flipped.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)
        return flipped

    def pad(
        self, before: Ints, after: Ints, fill: Value | Number = 0, mode: str = "constant"
    ) -> Value:
        """Negative amounts crop."""
        shape = map(sum, zip(before, self.shape, after, strict=True))
        amounts = self.builder.sizes((*before, *after))
        return self.apply("Pad", amounts, fill, shape=shape, mode=mode)

    def unfold(self, axis: int, size: int, step: int, dilation: int = 1) -> Value:
        """The axis comes to count windows, and a new last one runs through each."""
        count = (self.shape[axis] - (size - 1) * dilation - 1) // step + 1
        window = self.builder.sizes((size, step, dilation))
        shape = (*resized(self.shape, axis, count), size)
        return self.apply("aten.unfold", window, shape=shape, axis=axis)

    def take(self, axis: int, index: Value) -> Value:
        shape = (*self.shape[:axis], *index.shape, *self.shape[axis + 1 :])
        return self.apply("Gather", index, shape=shape, axis=axis)

    def gather(self, axis: int, index: Value) -> Value:
        """The index has this rank, and picks one element for each of its own."""
        return self.apply("GatherElements", index, shape=index.shape, axis=axis)

    def scatter(self, axis: int, index: Value, updates: Value, reduction: str = "none") -> Value:
        return self.apply(
            "ScatterElements", index, updates, shape=self.shape, axis=axis, reduction=reduction
        )

    # Reductions and products

    def scan(self, op: str, axis: int) -> Value:
        return self.apply(op, self.builder.constant([axis]), shape=self.shape)

    def reduce(self, op: str, axes: Iterable[int], *, keepdims: bool = True) -> Value:
        axes = sorted(axes)
        kept = [axis for axis in range(self.rank) if keepdims or axis not in axes]
        shape = [1 if axis in axes else self.shape[axis] for axis in kept]
        listed = self.builder.constant(axes)
        return self.apply(op, listed, shape=shape, keepdims=keepdims, noop_with_empty_axes=1)

    def arg_reduce(self, op: str, axis: int) -> Value:
        """Keeps the axis, with size 1."""
        return self.apply(op, shape=resized(self.shape, axis, 1), dtype=np.int64, axis=axis)

    def top_k(self, axis: int, count: int, *, largest: bool) -> tuple[Value, Value]:
        """The values and their indices. Ties keep their order."""
        shape, size = resized(self.shape, axis, count), self.builder.sizes((count,))
        results = (self.dtype, shape), (np.int64, shape)
        values, indices = self.apply_for_several(
            "TopK", size, results=results, axis=axis, largest=largest
        )
        return values, indices

    def __matmul__(self, other: Value) -> Value:
        batch = broadcast(self.shape[:-2], other.shape[:-2])
        columns = other.shape[-1:] if other.rank > 1 else ()
        return self.apply("MatMul", other, shape=batch + self.shape[-2:-1] + columns)


@cache
def dtype_number(dtype: DType) -> int:
    return _native.dtype_number(dtype.name, np.empty(0, dtype))


def _are_same(a: Shape, b: Shape) -> bool:
    """Whether they are written alike. Open sizes that are equal only by chance are not."""
    return repr(a) == repr(b)


def broadcast(*shapes: Shape) -> Shape:
    common = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if common[axis] == 1:
                common[axis] = size
            elif size != 1 and size != common[axis]:
                raise ValueError(f"the shapes {shapes} cannot be broadcast together")
    return tuple(common)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def inverse(order: Ints) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) > MOST_INPUTS:
        half = len(parts) // 2
        parts = [concatenate(parts[:half], axis), concatenate(parts[half:], axis)]
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return parts[0].apply("Concat", *parts[1:], shape=shape, axis=axis)
