"""The part of a program that gives some of its values, as a model."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fusile._errors import Error, UnsupportedError
from fusile._graph.builder import Call
from fusile._jit.loops import Roller, renamed
from fusile._jit.models import Feed, Models
from fusile._jit.obstacles import Mishap, TooFine, Untraceable
from fusile._jit.program import Program

MOST_PLANNED = 20_000  # Calls, once loops are rolled.
_DIVISIONS = ("Div", "Mod", "aten.floor_divide", "aten.remainder")


def calls_for(program: Program, names: Iterable[str], at_hand: Collection[str]) -> list[Call]:
    positions = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        position = program.producers.get(name)
        if position is None or position in positions or name in at_hand or name in program.known:
            continue
        positions.add(position)
        pending += program.calls[position].inputs
    return [program.calls[position] for position in sorted(positions)]


class Excerpt:
    """Values are named afresh in the order of their use, so equal work finds the same model."""

    def __init__(
        self,
        program: Program,
        calls: list[Call],
        outputs: Mapping[str, str],
        positions: Mapping[str, int],
        models: Models,
    ) -> None:
        """`outputs` has a value for each port, and `positions` the call's arrays by name."""
        ledger = program.annex()
        self._outputs = {port: program.types[name] for port, name in outputs.items()}
        self._may_fail = any(_may_fail(program, call) for call in calls)
        """On some data, and so perhaps after it has begun to write."""
        calls = calls + [Call("Identity", (name,), (port,)) for port, name in outputs.items()]
        calls = Roller(ledger).roll(calls, set(outputs))
        if len(calls) > MOST_PLANNED:
            raise TooFine(f"more than {MOST_PLANNED} operations that form no loop")

        names = {name: name for name in outputs}
        arrays: Feed = {}
        numbers: Feed = {}
        size_lists = {}
        self._fed: list[tuple[str, int]] = []
        self._taken: list[tuple[str, str]] = []
        forms = {}
        for call in calls:
            for name in call.inputs:
                if name in names or name in ledger.constants:
                    continue
                local = names[name] = name if name in positions else f"%{len(names)}"
                if name in ledger.size_lists:
                    size_lists[local] = ledger.size_lists[name]
                elif name in ledger.numbers:
                    numbers[local] = ledger.numbers[name]
                elif name in ledger.known:
                    arrays[local] = ledger.known[name]
                    forms[local] = arrays[local].dtype.newbyteorder("="), arrays[local].ndim
                else:
                    dtype, shape = ledger.types[name]
                    forms[local] = dtype, len(shape)
                    if name in positions:
                        self._fed.append((local, positions[name]))
                    else:
                        self._taken.append((local, name))
            for name in call.outputs:
                names.setdefault(name, f"%{len(names)}")
        calls = [renamed(call, names) for call in calls]
        try:
            self._model, self._own_feed = models.find(
                calls, ledger.constants, tuple(outputs), forms, numbers, size_lists
            )
        except Error as failure:
            raise _blame(failure, Untraceable) from None
        self._own_feed |= arrays

    @cached_property
    def _inputs(self) -> list[str]:
        return [port.name for port in self._model.inputs]

    def run(self, objects: list[Any], values: Feed) -> Feed:
        try:
            return self._model.run(self._feed(objects, values))
        except Error as failure:
            raise _blame(failure, Mishap) from None

    def run_into(self, objects: list[Any], values: Feed, homes: Feed) -> Feed:
        """Some outputs are given their memory, by port. An input's is updated in place.
        Where bad data could end the run after such a write, the outputs get new memory."""
        if self._may_fail:
            read = {id(objects[position]) for _, position in self._fed}
            homes = {port: x for port, x in homes.items() if id(x) in read}
        feed = self._feed(objects, values)
        outputs = {
            port: homes[port] if port in homes else np.empty(shape, dtype)
            for port, (dtype, shape) in self._outputs.items()
        }
        try:
            self._model._run_sparing((*map(feed.get, self._inputs), *outputs.values()))
        except UnsupportedError:
            return self.run(objects, values)
        except Error as failure:
            raise _blame(failure, Mishap) from None
        return outputs

    def explain(self, objects: list[Any]) -> str:
        return self._model.explain(self._feed(objects, {}))

    def _feed(self, objects: list[Any], values: Feed) -> Feed:
        feed = self._own_feed.copy()
        for port, position in self._fed:
            feed[port] = objects[position]
        for port, name in self._taken:
            feed[port] = values[name]
        return feed


def _may_fail(program: Program, call: Call) -> bool:
    is_division = call.op in _DIVISIONS and program.types[call.inputs[0]][0].kind in "iu"
    return is_division or program.checks_indices(call)


def _blame(failure: Error, kind: type[Untraceable]) -> Exception:
    """NumPy has its own answer to an index out of range, but none to a missing device."""
    return kind(f"a run that fails ({failure})") if str(failure).startswith("node ") else failure
