"""Sorting, searching, quantiles and counting in bins."""

import operator
from typing import Any

import numpy as np

from fusile._graph.order import search_sorted, sum_in_bins
from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import cast, common_dtype, inexact, is_float, numeric, real
from fusile._jit.rules.indexing import scatter
from fusile._jit.tracer import (
    Tracer,
    as_array,
    axes_of,
    data,
    expanded,
    plain,
    refuse_if,
    reshaped,
    traced,
    with_axis,
)

_MOST_COMPARED = 16  # For isin, which sorts a longer list.


def _sorted(a: Tracer, axis: int | None) -> tuple[Tracer, Tracer]:
    """The values and their positions. It is stable, which suits every kind."""
    x, along = with_axis(numeric(real(a)), axis)
    values, positions = x.symbolic.top_k(along, x.shape[along], largest=False)
    return cast(Tracer(values, x), a.dtype), Tracer(positions)


@rule("sort")
def sort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    return _sorted(a, axis)[0]


@rule(methods="sort")
def sort_in_place(a: Tracer, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, int(axis))


@rule("argsort", "argsort")
def argsort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    return _sorted(a, axis)[1]


@rule("searchsorted", "searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left") -> Tracer:
    row, values = real(a), real(v)
    if row.ndim != 1 or side not in ("left", "right"):
        raise Lacking
    if not row.size:
        return expanded(data(0, np.int64), values.shape)
    row, values = (cast(x, common_dtype(row, values)) for x in (row, values))
    return Tracer(search_sorted(row.symbolic, values.symbolic, right=side == "right"))


@rule("digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Tracer:
    edges = real(bins)
    refuse_if(~(edges[1:] >= edges[:-1]), "numpy.digitize with bins that do not rise")
    return searchsorted(edges, x, "left" if right else "right")


@rule("isin")
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    x, listed = real(element), real(test_elements).ravel()
    if listed.size <= _MOST_COMPARED:
        found = (x[..., None] == listed).any(-1)
    elif common_dtype(x, listed).kind != x.dtype.kind:
        raise Lacking
    else:
        row = sort(listed)
        found = row[searchsorted(row, x).clip(0, row.size - 1)] == x
    return as_array(~found if invert else found)


# Quantiles


def _sorted_rows(a: Any, axis: Any) -> tuple[Any, list[int]]:
    """With those axes as one, and last. And the shape that keeps them."""
    x = real(a)
    axes = axes_of(x, axis)
    if not x.size or x.dtype.kind == "b" or x.dtype == np.float16 or len(set(axes)) < len(axes):
        raise Lacking
    others = [along for along in range(x.ndim) if along not in axes]
    rows = x.transpose(others + axes).reshape(*(x.shape[along] for along in others), -1)
    return sort(rows), [1 if along in axes else n for along, n in enumerate(x.shape)]


def _between(low: Any, high: Any, share: Any) -> Any:
    """From the nearer end, so that both ends are met exactly."""
    return np.where(share >= 0.5, high - (high - low) * (1 - share), low + (high - low) * share)


def _quantiles(rows: Any, shares: Any, skips_nan: bool) -> Any:
    """The rows are sorted, so any NaNs are last. Gives a first axis for the shares."""
    if skips_nan:
        last = np.maximum((rows == rows).sum(-1, keepdims=True) - 1, 0)
        places = last * shares
        below = np.floor(places).astype(np.int64)
        low, high = (np.take_along_axis(rows, i, -1) for i in (below, np.minimum(below + 1, last)))
    else:
        last = rows.shape[-1] - 1
        places = last * shares
        below = np.floor(places).astype(np.int64)
        low, high = rows[..., below], rows[..., np.minimum(below + 1, last)]
    found = _between(low, high, places - below)
    return np.moveaxis(found if skips_nan else _unless_nan(rows[..., -1:], found), -1, 0)


def _unless_nan(largest: Any, found: Any) -> Any:
    return np.where(largest == largest, found, largest) if is_float(largest) else found


def _quantile_family(prefix: str, skips_nan: bool) -> None:
    @rule(f"{prefix}median")
    def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        rows, kept = _sorted_rows(a, axis)
        if skips_nan:
            count = (rows == rows).sum(-1, keepdims=True)
            middle = [np.take_along_axis(rows, n // 2, -1)[..., 0] for n in (count - 1, count)]
            is_odd = count[..., 0] % 2 == 1
        else:
            middle = [rows[..., n // 2] for n in (rows.shape[-1] - 1, rows.shape[-1])]
            is_odd = rows.shape[-1] % 2 == 1
        low, high = map(inexact, middle)
        found: Any = np.where(is_odd, low, (low + high) / 2)
        found = found if skips_nan else _unless_nan(rows[..., -1], found)
        return reshaped(found, kept if keepdims else found.shape)

    def quantile(name: str, whole: int) -> None:
        @rule(prefix + name)
        def find(
            a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
        ) -> Any:
            given = plain(q)
            if method != "linear" or np.ndim(given) > 1:
                raise Lacking
            rows, kept = _sorted_rows(a, axis)
            # NumPy checks the shares, and its rule for the dtype differs between releases.
            dtype = getattr(np, prefix + name)(np.ones(2, rows.dtype), given).dtype
            shares = np.atleast_1d(np.true_divide(given, whole, dtype=np.float64))
            found = cast(_quantiles(rows, shares, skips_nan), dtype)
            return reshaped(found, np.shape(given) + tuple(kept if keepdims else found.shape[1:]))

    quantile("quantile", 1)
    quantile("percentile", 100)


_quantile_family("", skips_nan=False)
_quantile_family("nan", skips_nan=True)


# Bins


def _totals(bins: Any, weights: Any, count: int) -> Tracer:
    """An index that names no bin is passed over."""
    amounts = data(1, np.int64) if weights is None else weights
    return Tracer(sum_in_bins(cast(bins, np.int64).symbolic, amounts.symbolic, count))


@rule("bincount")
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tracer:
    """Without a minlength, data decides the size."""
    index, count = traced(x), int(minlength)
    weights = None if weights is None else cast(real(weights), np.float64)
    is_fit = index.ndim == 1 and index.size and index.dtype.kind in "iu"
    if count < 1 or not is_fit or (weights is not None and weights.shape != index.shape):
        raise Lacking
    if np.iinfo(index.dtype).min < 0 or np.iinfo(index.dtype).max >= count:
        refuse_if((index < 0) | (index >= count), "numpy.bincount beyond its minlength")
    amounts = data(1, np.int64) if weights is None else weights
    totals = expanded(data(0, amounts.dtype), (count,))
    scatter(totals, index, amounts, "add")
    return totals


def _even_bins(x: Any, count: int, limits: Any) -> tuple[Any, Any]:
    """Each element's bin, and the edges. A product finds a bin to within one; edges settle it."""
    if count < 1 or x.dtype == np.float16:
        raise Lacking
    if limits is None:
        first, last = inexact(x.min()), inexact(x.max())
        refuse_if(~np.isfinite(last - first) | (first == last), "a histogram of no finite range")
        edges: Any = np.linspace(first, last, count + 1)
    else:
        edges = traced(np.histogram_bin_edges(np.empty(0, x.dtype), count, plain(limits)))
        first, last = edges[0], edges[-1]
    refuse_if(edges[1:] <= edges[:-1], "a histogram with too many bins for its range")
    x = cast(x, edges.dtype)
    guess = ((x - first) / (last - first) * count).astype(np.int64).clip(0, count - 1)
    found = guess - (x < edges[guess]) + ((x >= edges[1:][guess]) & (guess < count - 1))
    return np.where((x >= first) & (x <= last), found, -1), edges


@rule("histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    x = real(a).ravel()
    if weights is not None:
        weights = real(weights)
        if weights.dtype != np.float64 or weights.shape != np.shape(a):
            raise Lacking
        weights = weights.ravel()
    if not x.size or x.dtype == bool or isinstance(bins, str):
        raise Lacking
    if np.ndim(bins):
        edges = real(bins).copy()
        refuse_if(~(edges[1:] >= edges[:-1]), "a histogram with bins that do not rise")
        places = np.where(x == edges[-1], edges.size - 1, searchsorted(edges, x, "right")) - 1
    else:
        places, edges = _even_bins(x, operator.index(bins), range)
    totals = _totals(places, weights, edges.size - 1)
    return totals / np.diff(edges).astype(float) / totals.sum() if density else totals, edges
