"""Windows that slide along the last axes of a tensor, for convolution and pooling."""

from collections.abc import Sequence
from typing import NamedTuple

from fusile._graph.value import Ints, Number, Shape, Value, resized


class Slide(NamedTuple):
    size: int
    stride: int
    padding: int
    dilation: int


def per_axis(numbers: Ints | int, rank: int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * rank if len(listed) == 1 else listed


def slides(
    rank: int, sizes: Ints, strides: Ints, padding: Ints, dilations: Ints | int
) -> list[Slide]:
    fields = (per_axis(numbers, rank) for numbers in (sizes, strides or sizes, padding, dilations))
    return [Slide(*numbers) for numbers in zip(*fields, strict=True)]


def windows(x: Value, axes: Sequence[Slide], stops: Shape, fill: Number) -> Value:
    """[..., extents...] as [..., stops..., sizes...]."""
    leading = x.rank - len(axes)
    before, after = [0] * leading, [0] * leading
    for slide, count, extent in zip(axes, stops, x.shape[leading:], strict=True):
        reach = (count - 1) * slide.stride + (slide.size - 1) * slide.dilation + 1
        before.append(slide.padding)
        after.append(reach - slide.padding - extent)
    x = x.pad(before, after, fill)
    for axis, slide in enumerate(axes, leading):
        x = x.unfold(axis, slide.size, slide.stride, slide.dilation)
    return x


def dilate(x: Value, axis: int, stride: int) -> Value:
    """Follows each element with stride - 1 zeros."""
    if stride == 1:
        return x
    column = x.reshape(*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])
    after = [stride - 1 if a == axis + 1 else 0 for a in range(column.rank)]
    shape = resized(x.shape, axis, x.shape[axis] * stride)
    return column.pad([0] * column.rank, after).reshape(*shape)
