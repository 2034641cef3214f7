"""An array that is filled a row at a time, as in `path[t] = path[t - 1] + step`.

Rows are kept apart until the whole array is read, and then joined at once. So a write costs what
its row does, and each trip of such a loop makes the same calls.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import cast

import numpy as np

from fusile._graph.value import Value, concatenate
from fusile._jit.program import Ledger


def stack(values: Sequence[Value], axis: int) -> Value:
    """Along a new axis. The call is no row of the table: loops.py spells it out."""
    shape = (*values[0].shape[:axis], len(values), *values[0].shape[axis:])
    return values[0].apply("Stack", *values[1:], shape=shape, axis=axis)


def row_of(x: Value, axis: int, index: int) -> Value:
    """The index is a number, so it may change with the trips of a loop."""
    ledger = cast(Ledger, x.builder)
    number = ledger.add_number(np.array(index, np.int64))
    ledger.row_indices.add(number.name)
    return x.take(axis, number)


def with_rows(x: Value, axis: int, rows: dict[int, Value]) -> Value:
    pieces = []
    end = 0
    for _, run in groupby(enumerate(sorted(rows)), lambda ranked: ranked[1] - ranked[0]):
        indices = [index for _, index in run]
        if indices[0] > end:
            pieces.append(x.slice(axis, end, indices[0] - end))
        pieces.append(stack([rows[index] for index in indices], axis))
        end = indices[-1] + 1
    if end < x.shape[axis]:
        pieces.append(x.slice(axis, end, x.shape[axis] - end))
    return concatenate(pieces, axis)
