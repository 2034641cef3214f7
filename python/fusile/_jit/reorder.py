"""Where NumPy's notation hides the order that work is best done in.

- A transposition stays outermost, so `(2 * x.T).sum(1)` runs through x as it is stored.
- So does a stack of a few rows, so `s + dt * np.array([dx, dy, dz])` has a formula for each.
- A slice goes before a cast that widens, so the windows of `image.astype(float)` read its bytes.
- A sum over all pairs of short vectors, as in `((p[:, None] - p) ** 2).sum(-1)`, is taken for each
  coordinate apart. Lanes then run along the points, and nothing with the short axis is stored.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import cycle, repeat
from operator import add
from typing import Any, cast

from fusile._graph.builder import Call
from fusile._graph.value import Value, broadcast, inverse
from fusile._jit.program import Program
from fusile._jit.rows import stack

_MOST_COORDINATES = 4
_SHORTEST_SHARED_ROW = 128
_LONGEST_FORMULA = 48  # In calls.
_ELEMENTWISE = """Abs Add Cast Div Equal Floor Greater GreaterOrEqual Less LessOrEqual Max Min Mul
Pow Round Sub Where hfusion.exp hfusion.neg hfusion.sqrt""".split()  # noqa: SIM905


def _producer(x: Value) -> Call | None:
    """Only within the stage, since the operands of an earlier call may be gone."""
    program = cast(Program, x.builder)
    position = program.producers.get(x.name, -1)
    return program.calls[position] if position >= program.stage_start else None


def _operands(x: Value, call: Call) -> list[Value]:
    return list(map(cast(Program, x.builder).value, call.inputs))


def with_axes(x: Value, axes: Sequence[int]) -> Value:
    """New ones of size 1, at these places. Unlike a reshape, it names no size."""
    shape = list(x.shape)
    for axis in axes:
        shape.insert(axis, 1)
    return x.apply("Unsqueeze", x.builder.constant(axes), shape=shape) if axes else x


# Transpositions


def _untransposed(x: Value) -> tuple[Value, tuple[int, ...]] | None:
    call = _producer(x)
    if call is None or call.op != "Transpose":
        return None
    return _operands(x, call)[0], cast(tuple[int, ...], dict(call.attributes)["perm"])


def is_computed(x: Value) -> bool:
    return _producer(x) is not None


def is_transposed(x: Value) -> bool:
    return _untransposed(x) is not None


def elementwise(compute: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """In the order that the whole operands had, if they are all transposed alike."""
    found = list(map(_untransposed, operands))
    if not any(found):
        return _row_by_row(compute, operands)
    shape = broadcast(*(x.shape for x in operands))
    orders = {y and y[1] for x, y in zip(operands, found, strict=True) if x.shape == shape}
    if len(orders) != 1 or not (order := orders.pop()):
        return compute(*operands)

    def as_before(x: Value, source: tuple[Value, tuple[int, ...]] | None) -> Value:
        if source and source[1] == order:
            return source[0]
        return with_axes(x, range(len(order) - x.rank)).permute(*inverse(order)) if x.rank else x

    return compute(*map(as_before, operands, found)).permute(*order)


def reduction(op: str, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    if source := _untransposed(x):
        stored, order = source
        result = reduction(op, stored, [order[axis] for axis in axes], keepdims)
        left = [order[axis] for axis in range(x.rank) if keepdims or axis not in axes]
        return result.permute(*map(sorted(left).index, left))
    is_of_all = 1 < len(axes) == x.rank and x.shape[-1] >= _SHORTEST_SHARED_ROW
    if is_of_all and op in ("ReduceMax", "ReduceMin"):  # Threads share rows, but not one row.
        x = x.reduce(op, [x.rank - 1])
    if op == "ReduceSum" and axes and x.dtype.itemsize >= 4 and _is_of_pairs(x):
        return _sum_by_coordinates(x, axes, keepdims)
    return x.reduce(op, axes, keepdims=keepdims)


# Stacks


def stacked_rows(x: Value) -> list[Value] | None:
    """If x is a stack of a few arrays along its first axis."""
    call = _producer(x)
    if not call or call.op != "Stack" or dict(call.attributes)["axis"] != (0,):
        return None
    return _operands(x, call) if x.rank > 1 and 1 < x.shape[0] <= _MOST_COORDINATES else None


def _row_by_row(compute: Callable[..., Value], operands: Sequence[Value]) -> Value:
    found = list(map(stacked_rows, operands))
    rank = max(x.rank for x in operands)
    counts = [len(rows) for x, rows in zip(operands, found, strict=True) if rows and x.rank == rank]
    if not counts:
        return compute(*operands)
    broadcast(*(x.shape for x in operands))

    def row(x: Value, rows: list[Value] | None, index: int) -> Value:
        if x.rank < rank:
            return x
        return rows[index] if rows else x.take(0, x.builder.constant(index % x.shape[0]))

    by_row = [map(row, operands, found, repeat(index)) for index in range(counts[0])]
    return stack([compute(*row_operands) for row_operands in by_row], 0)


# Casts


def sliced(x: Value, axis: int, start: int, count: int, step: int) -> Value:
    call = _producer(x)
    if call and call.op == "Cast":
        (narrow,) = _operands(x, call)
        if narrow.dtype.itemsize < x.dtype.itemsize:
            return sliced(narrow, axis, start, count, step).to(x.dtype)
    return x.slice(axis, start, count, step)


# Coordinates


def _is_of_pairs(x: Value) -> bool:
    """Whether x is a formula, with a short last axis, of operands that are all broadcast."""
    pending = [x]
    seen: set[str] = set()
    while pending and x.rank > 2:
        y = pending.pop()
        if y.shape == x.shape and y.name not in seen:
            call = _producer(y)
            if call is None or call.op not in _ELEMENTWISE or len(seen) == _LONGEST_FORMULA:
                return False
            seen.add(y.name)
            pending += _operands(y, call)
    cast(Program, x.builder).depends_on_sizes |= bool(seen)
    return bool(seen) and 1 < x.shape[-1] <= _MOST_COORDINATES


def _coordinate(x: Value, whole: Value, index: int) -> Value:
    """Of x as it is broadcast to the whole."""
    program, last = cast(Program, x.builder), x.rank - 1
    if x.rank == 0 or (x.name, index) in program.coordinates:
        return program.value(program.coordinates[x.name, index]) if x.rank else x
    if x.shape == whole.shape and (call := _producer(x)):
        first, *rest = (_coordinate(y, whole, index) for y in _operands(x, call))
        attributes: dict[str, Any] = dict(call.attributes)
        found = [first.apply(call.op, *rest, dtype=x.dtype, **attributes)]
    else:
        found = [x.take(last, program.constant(i)) for i in range(x.shape[-1])]
        if len(found) > 1:  # A copy with that axis first spares the lanes a stride.
            planes = stack(found, 0)
            found = [planes.take(0, program.constant(i)) for i in range(len(found))]
    places = [index] if x.shape == whole.shape else range(whole.shape[-1])
    for place, value in zip(places, cycle(found)):
        program.coordinates[x.name, place] = value.name
        program.types[value.name] = value.dtype, value.shape
    return program.value(program.coordinates[x.name, index])


def _sum_by_coordinates(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    last = x.rank - 1
    sums = [_coordinate(x, x, index).expand(*x.shape[:last]) for index in range(x.shape[last])]
    sums = [reduce(add, sums)] if last in axes else sums
    if others := [axis for axis in axes if axis != last]:
        sums = [part.reduce("ReduceSum", others, keepdims=keepdims) for part in sums]
    return sums[0] if last in axes and not keepdims else stack(sums, sums[0].rank)
