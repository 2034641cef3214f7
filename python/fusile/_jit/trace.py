"""One trace of a function, as a model, and how a call is made of a run."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._jit.arguments import ARRAY_TYPES, leaves
from fusile._jit.kept import keep, plain
from fusile._jit.models import Feed, Models
from fusile._jit.program import tracing, unsupported
from fusile._jit.rehearsal import Rehearsal
from fusile._jit.results import Maker, Results, check_returned
from fusile._jit.stand_ins import StandIns
from fusile._model import Model


class Trace:
    """That of a rehearsal serves many calls. Any other serves the one that it was made for."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        stand_ins: StandIns,
        models: Models,
    ) -> None:
        is_rehearsal = isinstance(stand_ins, Rehearsal)
        # The model reads the arguments after the trace, so nothing may change them unseen.
        arguments = [] if is_rehearsal else list(map(plain, leaves([args, kwargs])))
        checksums = _checksums(arguments)
        with tracing(models, is_rehearsal) as program:
            result = stand_ins.call(function, args, kwargs)
            check_returned(result)
            results = Results(program, stand_ins)
            self._result = results.of(result, "result")
            self._written = {
                position: results.add_output(stand_ins.made[position], f"{name} as written")
                for name, position in stand_ins.inputs.items()
                if stand_ins.made[position].writes
            }
            self._changed_nests = {
                position: results.of_nest(stand_ins.made[position], f"argument {position}")
                for position in stand_ins.changed_copies()
            }
            del result
            self._kept: list[tuple[Any, Maker]] = []
            if not is_rehearsal:  # A tracer that is still alive has been stored somewhere.
                alive = [x for reference in program.tracers if (x := reference()) is not None]
                self._kept = [(x, results.of(x, f"kept[{i}]")) for i, x in enumerate(alive)]
        self._names = {position: name for name, position in stand_ins.inputs.items()}
        if checksums != _checksums(arguments):
            raise unsupported("writing to an argument's memory through an array from outside")

        self._refusals = program.refusals
        self._has_effects = any([self._refusals, self._written, self._changed_nests, self._kept])
        outputs = [*results.outputs.values(), *self._refusals]
        self._model: Model | None
        self._model, feed = program.build(outputs) if outputs else (None, {})
        self._fed = [(name, p) for name, p in stand_ins.inputs.items() if name in feed]
        self._own_feed = {name: x for name, x in feed.items() if name not in stand_ins.inputs}
        self._captures = [] if is_rehearsal else program.captures

    def explain(self, objects: list[Any]) -> str:
        feed = self._feed(objects)
        if self._kept:
            self._give_values_to_kept(objects, self._model.run(feed) if self._model else {})
        return self._model.explain(feed) if self._model else "0 kernels\n"

    def run(self, objects: list[Any]) -> Any:
        outputs = self._model.run(self._feed(objects)) if self._model else {}
        if self._has_effects:
            self._take_effect(objects, outputs)
        return self._result(objects, outputs)

    def _take_effect(self, objects: list[Any], outputs: Feed) -> None:
        for name, message in self._refusals.items():
            if outputs[name]:
                raise ValueError(message)
        for position in self._written:
            self._check_writable(objects, position)
        for position, name in self._written.items():
            objects[position][...] = outputs[name]
        for position, make in self._changed_nests.items():
            _refill(objects[position], make(objects, outputs))
        self._give_values_to_kept(objects, outputs)

    def _give_values_to_kept(self, objects: list[Any], outputs: Feed) -> None:
        for tracer, make in self._kept:
            keep(tracer, make(objects, outputs))

    def _feed(self, objects: list[Any]) -> Feed:
        feed = self._own_feed.copy()
        for name, position in self._fed:
            feed[name] = objects[position]
        return feed

    def _check_writable(self, objects: list[Any], position: int) -> None:
        name, array = self._names[position], objects[position]
        if not array.flags.writeable:
            raise ValueError(f"assignment destination {name} is read-only")
        for other_position, other in enumerate([*objects, *self._captures]):
            is_another = other_position != position and type(other) in ARRAY_TYPES
            if is_another and np.shares_memory(array, other):
                other_name = self._names.get(other_position, "an array from outside")
                raise unsupported(f"writing to {name}, which shares memory with {other_name}")


def _refill(nest: Any, items: Any) -> None:
    nest.clear()
    (nest.update if type(nest) is dict else nest.extend)(items)


def _checksums(objects: list[Any]) -> list[int]:
    arrays = (x for x in objects if type(x) in ARRAY_TYPES and not x.dtype.hasobject)
    return [zlib.crc32(x.ravel("K").view("u1")) for x in arrays]
