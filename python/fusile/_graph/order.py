"""Searching, counting and ranking: the parts of histograms and medians. NaN ranks highest."""

import numpy as np

from fusile._graph.value import Value


def search_sorted(
    rows: Value, values: Value, *, right: bool = False, passes_nans: bool = False
) -> Value:
    """For each value, how many entries of its rising row are below it, or with `right` not above.

    One row serves values of any shape. Several rows have the values' leading axes. With
    `passes_nans`, a value goes behind any NaN that the bisection meets.
    """
    listed = values.reshape(values.count) if rows.rank == 1 else values
    places = rows.widened().apply(
        "aten.searchsorted",
        listed.widened(),
        shape=listed.shape,
        dtype=np.int64,
        right=right,
        passes_nans=passes_nans,
    )
    return places.reshape(*values.shape)


def sum_in_bins(bins: Value, weights: Value, count: int) -> Value:
    """For each of `count` bins, the weights that name it. Other int64s name none."""
    weights = weights.expand(*bins.shape).reshape(bins.count)
    bins = bins.where((bins > -1) & (bins < bins.builder.sizes((count,)).reshape()), count)
    totals = weights.like(0).expand(count + 1)
    return totals.scatter(0, bins.reshape(bins.count), weights, "add").slice(0, 0, count)


def ranked(x: Value, axis: int, rank: Value) -> tuple[Value, Value]:
    """The element that a stable sort would bring to this place of the axis, and where it is.

    `rank` has the shape of x, but size 1 along the axis.
    """
    position = x.widened().apply(
        "aten.position_of_rank", rank, shape=rank.shape, dtype=np.int64, axis=axis
    )
    return x.gather(axis, position), position


def running_extreme(op: str, x: Value, axis: int) -> Value:
    """By "cummax" or "cummin". From a NaN on, all is NaN."""
    return x.widened().apply(f"aten.{op}", axis=axis)
