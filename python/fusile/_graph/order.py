"""Searching, counting and ranking: the parts of histograms and medians. NaN ranks highest."""

import numpy as np

from fusile._graph.value import Value


def search_sorted(rows: Value, values: Value, *, right: bool = False) -> Value:
    """For each value, how many entries of its rising row are below it, or with `right` not above.

    One row serves values of any shape. Several rows have the values' leading axes.
    """
    listed = values.reshape(values.count) if rows.rank == 1 else values
    places = rows.widened().apply(
        "aten.searchsorted", listed.widened(), shape=listed.shape, dtype=np.int64, right=right
    )
    return places.reshape(*values.shape)


def sum_in_bins(bins: Value, weights: Value, count: int) -> Value:
    """For each of `count` bins, the weights that name it. Other int64s name none."""
    weights = weights.expand(*bins.shape).reshape(bins.count)
    bins = bins.where((bins > -1) & (bins < bins.builder.sizes((count,)).reshape()), count)
    totals = weights.like(0).expand(count + 1)
    return totals.scatter(0, bins.reshape(bins.count), weights, "add").slice(0, 0, count)


def ranked(x: Value, axis: int, ranks: Value, reach: int) -> tuple[Value, Value]:
    """The elements that a stable sort would bring to these places of the axis, and where they are.

    `ranks` has the shape of x except along the axis. All are below `reach`.
    """
    values, positions = x.widened().top_k(axis, reach, largest=False)
    return values.gather(axis, ranks), positions.gather(axis, ranks)


def running_extreme(op: str, x: Value, axis: int) -> Value:
    """By "cummax" or "cummin". From a NaN on, all is NaN."""
    return x.widened().apply(f"aten.{op}", axis=axis)
