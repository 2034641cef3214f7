"""One trace of a function, as a model, and how a call is made of a run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._errors import Error
from fusile._jit.models import Feed, Models
from fusile._jit.program import Untraceable, tracing
from fusile._jit.results import Results
from fusile._jit.stand_ins import StandIns
from fusile._model import Model


class Trace:
    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        stand_ins: StandIns,
        models: Models,
    ) -> None:
        with tracing(models) as program:
            result = stand_ins.call(function, args, kwargs)
            results = Results(program, stand_ins)
            self._result = results.of(result, "result")
            self._written = {
                position: results.add_output(stand_ins.made[position], f"{name} as written")
                for name, position in stand_ins.inputs.items()
                if stand_ins.made[position].writes
            }
        self._names = {position: name for name, position in stand_ins.inputs.items()}
        self._refusals = program.refusals
        self.pattern = None if program.depends_on_sizes else stand_ins.inventory.pattern()
        """If it has one, it serves arrays of any shapes that have it too."""
        outputs = [*results.outputs.values(), *self._refusals]
        self._model: Model | None
        self._model, feed = program.build(outputs) if outputs else (None, {})
        self._fed = [(name, p) for name, p in stand_ins.inputs.items() if name in feed]
        self._own_feed = {name: x for name, x in feed.items() if name not in stand_ins.inputs}

    def explain(self, objects: list[Any]) -> str:
        return self._model.explain(self._feed(objects)) if self._model else "0 kernels\n"

    def run(self, objects: list[Any]) -> Any:
        """If these arrays prove untraceable, it has changed nothing."""
        for position in self._written:
            self._check_writable(objects, position)
        try:
            outputs = self._model.run(self._feed(objects)) if self._model else {}
        except Error as failure:
            # NumPy has its own answer to an index out of range, but none to a missing device.
            if not str(failure).startswith("node "):
                raise
            raise Untraceable(f"a run that fails ({failure})") from None
        for name, cause in self._refusals.items():
            if outputs[name]:
                raise Untraceable(cause)
        for position, name in self._written.items():
            objects[position][...] = outputs[name]
        return self._result(objects, outputs)

    def _feed(self, objects: list[Any]) -> Feed:
        feed = self._own_feed.copy()
        for name, position in self._fed:
            feed[name] = objects[position]
        return feed

    def _check_writable(self, objects: list[Any], position: int) -> None:
        name, array = self._names[position], objects[position]
        if not array.flags.writeable:
            raise Untraceable(f"writing to {name}, which is read-only")
        for other, other_name in self._names.items():
            if other != position and np.shares_memory(array, objects[other]):
                raise Untraceable(f"writing to {name}, which shares memory with {other_name}")
