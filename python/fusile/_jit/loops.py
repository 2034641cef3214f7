"""Finding the loops that tracing has unrolled, and rolling them up again.

Each call gets a token that holds no name. For an operand it has the distance back to the last
mention of that value, after Baker's parameterised matching. Where tokens repeat with some period,
so does the flow of data, and the stretch is a loop:

    %1 = Mul(u, k)      what a trip reads but does not make is carried, like u, or invariant, like k
    %2 = Add(%1, 0.5)   a number that changes with the trips is scanned
    %3 = Mul(%2, k)     a result that is read after most trips is stacked
    %4 = Add(%3, 0.7)

The last trip stays unrolled, so all that later calls read of it is at hand.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fusile._graph.builder import Call
from fusile._graph.value import Value, concatenate
from fusile._jit.program import Ledger, Type
from fusile._jit.rows import row_of
from fusile._node import MOST_INPUTS

_SHORTEST_STRETCH = 400  # In calls. A shorter one is quick to plan, and its trips may fuse.
_SHORTEST_BODY = 64  # Shorter trips are taken several at a time, for the same reason.
_FEWEST_TRIPS = 3
_PERIODS_TRIED = 32
_DEEPEST_SEARCH = 64
_VIEWS = ("Expand", "Gather", "Reshape", "Slice", "Transpose")  # To carry one takes a copy.
_LARGEST_IDLE_STACK = 1 << 20  # In elements, of a stack whose rows are mostly unread.


class _Stretch(NamedTuple):
    start: int
    period: int
    trips: int
    """Without the last, which stays unrolled."""

    def trip(self, calls: Sequence[Call], number: int) -> Sequence[Call]:
        first = self.start + number * self.period
        return calls[first : first + self.period]

    @property
    def end(self) -> int:
        return self.start + self.trips * self.period


class _Row(NamedTuple):
    stack: Value
    trip: int


class Roller:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rows: dict[str, _Row] = {}
        """The values that have become rows of a loop's result."""

    def roll(self, calls: Sequence[Call], wanted: set[str], depth: int = 0) -> list[Call]:
        """The same work, with loops, and with each Stack spelled out."""
        is_sought = len(calls) >= _SHORTEST_STRETCH and depth < _DEEPEST_SEARCH
        for found in self._find_stretches(calls) if is_sought else ():
            stretch = self._end_before_stray_reads(calls, found, wanted)
            loop = stretch.trips >= _FEWEST_TRIPS and self._as_loop(calls, stretch, wanted, depth)
            if loop:
                after = self.roll(calls[stretch.end :], wanted, depth + 1)
                read = wanted | _names_read(after) | _names_read(loop)
                loop = [x for x in loop if x.outputs[0] in read or x.outputs[0] not in self._rows]
                return self.roll(calls[: stretch.start], read, depth + 1) + loop + after
        return [part for call in calls for part in self._spelled_out(call)]

    # Finding

    def _tokens(self, calls: Sequence[Call]) -> tuple[list[int], list[int]]:
        """And for each call, how far back its operands' last mentions are."""
        ledger = self._ledger
        types, numbers, sizes = dict(ledger.types), set(ledger.numbers), dict(ledger.size_lists)
        mentions: dict[str, tuple[int, int]] = {}
        seen: dict[object, int] = {}
        tokens, reaches = [], []
        for at, (op, inputs, outputs, attributes) in enumerate(calls):
            token: list[object] = [op, attributes]
            reach = 0
            for slot, name in enumerate(inputs):
                if name in sizes or name in ledger.constants:
                    token.append(sizes.get(name, name))
                    continue
                if name in mentions:
                    call, place = mentions[name]
                    token.append((at - call, place, types[name]))
                    reach = max(reach, at - call)
                else:
                    token.append(types[name] if name in numbers else name)
                mentions[name] = at, slot
            for slot, name in enumerate(outputs):
                mentions[name] = at, ~slot
            tokens.append(seen.setdefault(tuple(token), len(seen)))
            reaches.append(reach)
        return tokens, reaches

    def _find_stretches(self, calls: Sequence[Call]) -> Iterator[_Stretch]:
        """The longest first. The likely periods are the common gaps between equal tokens."""
        tokens, reaches = map(np.array, self._tokens(calls))
        order = np.argsort(tokens, kind="stable")
        gaps = np.diff(order)[np.diff(tokens[order]) == 0]
        runs = []
        for period, _ in Counter(gaps.tolist()).most_common(_PERIODS_TRIED):
            breaks = np.flatnonzero(np.r_[True, tokens[period:] != tokens[:-period], True])
            longest = np.diff(breaks).argmax()
            start, end = int(breaks[longest]), int(breaks[longest + 1]) - 1 + period
            runs.append((start - end, period, start, end))
        for _, period, start, end in sorted(runs):
            if end - start >= _SHORTEST_STRETCH:
                reach = int(reaches[start:end].max())
                for least in max(reach, _SHORTEST_BODY), max(reach, 1):
                    length = math.ceil(least / period) * period
                    first = start + self._narrowest_cut(calls[start : start + 3 * length], length)
                    yield _Stretch(first, length, (end - first) // length - 1)

    def _narrowest_cut(self, calls: Sequence[Call], period: int) -> int:
        """Where in a trip the fewest bytes are alive. The calls are of up to three trips."""
        last_reads = {name: at for at, call in enumerate(calls) for name in call.inputs}
        changes = np.zeros(3 * period + 1)
        for at, call in enumerate(calls):
            for name in last_reads.keys() & call.outputs:
                dtype, shape = self._ledger.types[name]
                width = 1.5 if dtype.kind == "b" else dtype.itemsize  # Each read tests it.
                size = math.prod(shape) * width * (3 if call.op in _VIEWS else 1)
                changes[at + 1] += size
                changes[last_reads[name] + 1] -= size
        return int(changes.cumsum()[period : 2 * period].argmin())

    def _end_before_stray_reads(
        self, calls: Sequence[Call], stretch: _Stretch, wanted: set[str]
    ) -> _Stretch:
        """One large result that is read later must not make the loop keep those of all trips."""
        trips = stretch.trips
        for names in self._results_read_later(calls, stretch, wanted).values():
            size = math.prod(self._ledger.types[next(iter(names.values()))][1]) * stretch.trips
            if 2 * len(names) < stretch.trips and size > _LARGEST_IDLE_STACK:
                trips = min(trips, *names)
        return stretch._replace(trips=trips)

    def _results_read_later(
        self, calls: Sequence[Call], stretch: _Stretch, wanted: set[str]
    ) -> dict[str, dict[int, str]]:
        """By their name in the first trip, and then by trip. Those that are carried don't count."""
        later = wanted | _names_read(calls[stretch.end :])
        later.difference_update(self._operands(stretch.trip(calls, stretch.trips)))
        found: dict[str, dict[int, str]] = {}
        for at in range(stretch.start, stretch.end):
            for slot, name in enumerate(calls[at].outputs):
                if name in later:
                    trip, place = divmod(at - stretch.start, stretch.period)
                    found.setdefault(calls[stretch.start + place].outputs[slot], {})[trip] = name
        return found

    def _operands(self, trip: Sequence[Call]) -> dict[str, tuple[int, int]]:
        """What the trip reads and does not make, with the call and slot that first read each."""
        ledger, made = self._ledger, _names_made(trip)
        found: dict[str, tuple[int, int]] = {}
        for at, call in enumerate(trip):
            for slot, name in enumerate(call.inputs):
                if not (name in made or name in ledger.constants or name in ledger.size_lists):
                    found.setdefault(name, (at, slot))
        return found

    # Rolling

    def _as_loop(
        self, calls: Sequence[Call], stretch: _Stretch, wanted: set[str], depth: int
    ) -> list[Call] | None:
        """Its results take the names that they had unrolled."""
        ledger, types, body = self._ledger, self._ledger.types, stretch.trip(calls, 0)
        operands = self._operands(body)
        mentioned = _names_made(body) | operands.keys()
        carried: dict[str, list[str]] = {}
        scanned: dict[Type, dict[str, NDArray[Any]]] = {}
        for name, (at, slot) in operands.items():
            each = calls[stretch.start + at : stretch.end + at + 1 : stretch.period]
            names = [call.inputs[slot] for call in each]
            if names[1] not in mentioned:
                numbers = [ledger.numbers[x] for x in names[:-1]]
                if len({x.tobytes() for x in numbers}) > 1:
                    scanned.setdefault(types[name], {})[name] = np.stack(numbers)
            elif names[1] != name:
                carried[name] = names
        stacked = self._results_read_later(calls, stretch, wanted)
        results = [*(names[1] for names in carried.values()), *stacked]
        if not results or max(len(results), len(carried) + len(scanned) + 1) > MOST_INPUTS:
            return None

        # Numbers of one type share a table. Without any, something else must count the trips.
        tables = [ledger.add_known(np.stack([*group.values()], 1)) for group in scanned.values()]
        tables = tables or [ledger.constant(False, bool).expand(stretch.trips)]
        inputs = [*carried, *(table.name for table in tables)]
        inner = {name: ledger.new_name() for name in chain(inputs, _in_order(body))}
        loop = self._take_new_calls() + [_copy(name, inner[name]) for name in inputs]
        for table, group in zip(tables, scanned.values(), strict=False):
            row = Value(ledger, inner[table.name], table.dtype, table.shape[1:])
            inner |= {x: row.take(0, ledger.constant(i)).name for i, x in enumerate(group)}
        types.update({first: types[min(names.values())] for first, names in stacked.items()})
        types.update({inner[name]: types[name] for name in inner if name in types})
        results = [inner.get(name, name) for name in results]
        steps = self._take_new_calls()
        steps += self.roll([renamed(call, inner) for call in body], set(results), depth + 1)
        steps += [_copy(name, ledger.new_name()) for name in results]

        made = _names_made(calls[stretch.start : stretch.end])
        lasts = [x[-1] if x[-1] in made else ledger.new_name() for x in carried.values()]
        stacks = [ledger.new_name() for _ in stacked]
        attributes = ("num_scan_inputs", (len(tables),)), ("body", len(steps))
        loop += [*steps, Call("Scan", tuple(inputs), (*lasts, *stacks), attributes)]
        for stack_name, (first, by_trip) in zip(stacks, stacked.items(), strict=True):
            dtype, shape = types[first]
            stack = Value(ledger, stack_name, dtype, (stretch.trips, *shape))
            for trip, name in by_trip.items():
                self._rows[name] = _Row(stack, trip)
                row_of(stack, 0, trip)
                loop.append(self._take_new_calls()[0]._replace(outputs=(name,)))
        return loop

    def _take_new_calls(self) -> list[Call]:
        calls, self._ledger.calls = self._ledger.calls, []
        return calls

    # Stacking

    def _spelled_out(self, call: Call) -> list[Call]:
        if call.op != "Stack":
            return [call]
        (axis,) = cast(tuple[int], dict(call.attributes)["axis"])
        names, pieces = call.inputs, []
        while names:
            piece = self._leading_rows(names)
            pieces.append(piece.permute(*range(1, axis + 1), 0, *range(axis + 1, piece.rank)))
            names = names[piece.shape[0] :]
        whole = concatenate(pieces, axis)
        return [*self._take_new_calls(), _copy(whole.name, call.outputs[0])]

    def _leading_rows(self, names: Sequence[str]) -> Value:
        """As many as follow each other in a loop's stacks, or else one, along a new first axis."""
        if names[0] not in self._rows:
            x = self._ledger.value(names[0])
            return x.reshape(1, *x.shape)
        rows = [self._rows[name] for name in takewhile(self._rows.__contains__, names)]
        first = rows[0].trip
        stacks = [row.stack for row in takewhile(lambda row: row.trip == first, rows)]
        width, trips = len(stacks), 1
        while rows[trips * width : (trips + 1) * width] == [_Row(x, first + trips) for x in stacks]:
            trips += 1
        shape = stacks[0].shape[1:]
        parts = [stack.slice(0, first, trips).reshape(trips, 1, *shape) for stack in stacks]
        return concatenate(parts, 1).reshape(trips * width, *shape)


def renamed(call: Call, names: dict[str, str]) -> Call:
    inputs, outputs = (tuple(names.get(x, x) for x in part) for part in (call.inputs, call.outputs))
    return Call(call.op, inputs, outputs, call.attributes)


def _copy(name: str, result: str) -> Call:
    return Call("Identity", (name,), (result,))


def _in_order(calls: Sequence[Call]) -> list[str]:
    return [name for call in calls for name in call.outputs]


def _names_made(calls: Sequence[Call]) -> set[str]:
    return set(_in_order(calls))


def _names_read(calls: Sequence[Call]) -> set[str]:
    return {name for call in calls for name in call.inputs}
