"""Searching, histograms, medians and running extremes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile._graph.order import ranked, running_extreme, search_sorted, sum_in_bins
from fusile._graph.value import Number, Value, resized
from fusile._torch.program import Declined
from fusile._torch.rules.indexing import gather
from fusile._torch.rules.pointwise import Operand, common_dtype
from fusile._torch.rules.table import rule


@rule("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    out: Value,
    rows: Value,
    values: Operand,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
    **_: Any,
) -> Value:
    rows = rows.to(common_dtype(rows, values))
    rows = gather(rows, rows, -1, sorter) if sorter and rows.count else rows
    return search_sorted(rows, rows.like(values), right=right or side == "right", passes_nans=True)


rule("bucketize.Tensor", "bucketize.Scalar")(
    lambda out, values, edges, **options: searchsorted(out, edges, values, **options)
)


@rule("histc")
def histogram(out: Value, x: Value, count: int = 100, low: Number = 0, high: Number = 0) -> Value:
    if x.dtype.itemsize < 4 or not x.is_float:
        raise Declined(f"a histogram of {x.dtype}")
    x = x.reshape(x.count)
    first, last = x.like(low), x.like(high)
    if low == high and x.count:
        first, last = (x.reduce(op, [0], keepdims=False) for op in ("ReduceMin", "ReduceMax"))
    margin = first.equals(last).to(x.dtype)
    first, last = first - margin, last + margin
    bins = ((x - first) * count / (last - first)).to(np.int64).apply("Min", count - 1)
    is_inside = x.equals(x) & ~(x < first) & ~(x > last)
    is_valid = ~(first > last) & (first - first).equals(last - last)  # Both are finite.
    return sum_in_bins(bins.where(is_inside, -1), bins.like(1), count).required(is_valid)


@rule("kthvalue")
def kth_value(out: Value, x: Value, k: int, dim: int = -1, *_: Any) -> tuple[Value, Value]:
    x = x.at_least_1d()
    rank = x.builder.scalar(k - 1, np.int64).expand(*resized(x.shape, x.axis(dim), 1))
    return ranked(x, x.axis(dim), rank)


def _count_numbers(x: Value, axis: int) -> Value:
    return x.equals(x).to(np.int64).reduce("ReduceSum", [axis])


@rule("nanmedian.dim")
def nan_median(out: Value, x: Value, dim: int, *_: Any) -> tuple[Value, Value]:
    """Of the two in the middle it is the lower."""
    x = x.at_least_1d().widened()
    numbers = _count_numbers(x, x.axis(dim))
    return ranked(x, x.axis(dim), (numbers - 1).apply("Max", 0) / 2)


@rule("median.dim")
def median(out: Value, x: Value, dim: int, *_: Any) -> tuple[Value, Value]:
    """Or the first NaN, which ranks right after all numbers."""
    x = x.at_least_1d().widened()
    numbers, length = _count_numbers(x, x.axis(dim)), x.shape[dim]
    return ranked(x, x.axis(dim), numbers.where(numbers < length, (length - 1) // 2))


def _over_all(name: str, along_axis: Any) -> None:
    @rule(name)
    def over_all(out: Value, x: Value) -> Value:
        if not x.count:
            return out.like(np.nan)
        middle: Value = along_axis(out, x.reshape(x.count), 0)[0]
        return middle


_over_all("median", median)
_over_all("nanmedian", nan_median)


def _running(name: str) -> None:
    @rule(name)
    def running(out: Value, x: Value, dim: int) -> Iterator[Value]:
        """Of equal elements, and of NaNs, eager takes the last."""
        x = x.at_least_1d().widened()
        axis = x.axis(dim)
        extremes = running_extreme(name, x, axis)
        yield extremes
        positions = x.builder.arange(x.shape[axis]).along(axis, x.rank)
        is_outdone = ~x.equals(extremes) & x.equals(x)
        yield running_extreme("cummax", positions.where(~is_outdone, 0), axis)


_running("cummax")
_running("cummin")

rule("logcumsumexp")(lambda out, x, dim: x.at_least_1d().apply("LogCumSumExp", axis=dim))
