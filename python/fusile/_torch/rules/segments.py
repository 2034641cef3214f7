"""Operators on runs of a list that differ in length: bags of embeddings, and pairs of rows."""

import math
from collections.abc import Iterator

import numpy as np

from fusile._graph.value import Value
from fusile._torch.program import Declined
from fusile._torch.rules.indexing import embedding, scatter
from fusile._torch.rules.table import rule


def _segment_numbers(starts: Value, count: int) -> Value:
    """For each of `count` positions, the last of the rising `starts` that is not beyond it."""
    marks = starts.builder.scalar(0, np.int64).expand(count + 1)
    marks = scatter(marks, marks, 0, starts, 1, "add")
    return marks.scan("CumSum", 0).slice(0, 0, count) - 1


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    out: Value,
    table: Value,
    index: Value,
    starts: Value,
    scales_gradient: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    factors: Value | None = None,
    has_end: bool = False,
    ignored: int = -1,
) -> Iterator[Value]:
    how, (bags, width) = ("sum", "mean", "max")[mode], out.shape
    rows = embedding(out, table, index).widened()
    rows = rows * rows.like(factors).reshape(index.count, 1) if factors else rows

    # One more bag takes the rows that belong to none.
    bag = _segment_numbers(starts, index.count).where(~index.equals(ignored), bags)
    bag = bag.reshape(index.count, 1)
    sizes = scatter(out, bag.like(0).expand(bags + 1, 1), 0, bag, 1, "add")
    start, combine = (-math.inf, "max") if how == "max" else (0, "add")
    totals = rows.like(start).expand(bags + 1, width)
    totals = scatter(out, totals, 0, bag.expand(*rows.shape), rows, combine)
    totals = totals / totals.like(sizes) if how == "mean" else totals
    yield totals.where(sizes > 0, 0).slice(0, 0, bags)
    raise Declined("the records that its gradient needs")


def _distance(a: Value, b: Value, order: float) -> Value:
    gaps = (a.widened() - b.widened()).apply("Abs")
    last = [gaps.rank - 1]
    if order == 0:
        return gaps.apply("Ceil").apply("Min", 1).reduce("ReduceSum", last)
    if order == math.inf:
        return gaps.reduce("ReduceMax", last).apply("Max", 0)
    if order == 2:
        return gaps.reduce("ReduceL2", last)
    return gaps.apply("Pow", float(order)).reduce("ReduceSum", last).apply("Pow", 1 / order)


@rule("_cdist_forward")
def all_distances(out: Value, a: Value, b: Value, order: float, _: int | None) -> Value:
    a, b = a.reshape(*a.shape[:-1], 1, a.shape[-1]), b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
    return _distance(a, b, order)


@rule("_pdist_forward")
def pair_distances(out: Value, x: Value, order: float = 2) -> Value:
    def first_pair_of(row: Value) -> Value:
        return row * x.shape[0] - row * (row + 1) / 2

    row = _segment_numbers(first_pair_of(x.builder.arange(x.shape[0])), out.count)
    other = x.builder.arange(out.count) - first_pair_of(row) + row + 1
    return _distance(x.take(0, row), x.take(0, other), order)
