"""A graph from AOTAutograd as a callable, translated once for each family of sizes it meets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.fx import GraphModule, Node

from fusile._model import Model, encode_options
from fusile._torch.devices import device_of, options_on
from fusile._torch.schedule import Schedule, Scheduler
from fusile._torch.sizes import Family, Symbols, find_symbols
from fusile._torch.translate import Translation
from fusile._torch.weights import (
    Identity,
    identity_of,
    versions_of,
    when_any_is_freed,
    worth_holding,
)

_MOST_SCHEDULES = 256


@dataclass
class _Instance:
    """What is built on one set of constants. Dynamo gives all modules of one form one graph."""

    watch: list[object]
    versions: list[int]
    schedules: list[tuple[int, Schedule]] = field(default_factory=list)
    """Each with its number of threads, the newest first."""
    models: WeakValueDictionary[Any, Model] = field(default_factory=WeakValueDictionary)


class CompiledGraph:
    """`frozen` has the positions of the arguments whose elements are promised to stay."""

    def __init__(
        self, module: GraphModule, options: Mapping[str, Any], frozen: Sequence[int]
    ) -> None:
        self._boxed_call = True  # The arguments come as one list, which the callee empties.
        device = device_of(module.graph)
        self._graph, self._options = module.graph, options_on(device, options)
        self._placeholders = self._graph.find_nodes(op="placeholder")
        self._results = self._graph.output_node().args[0]
        self._attributes = {
            node: attrgetter(node.target)(module) for node in self._graph.find_nodes(op="get_attr")
        }
        self._symbols = find_symbols(self._placeholders)
        self._held = worth_holding(self._graph, frozen) if device.type == "cpu" else []
        self._translation: Translation | None = None
        self._instances: dict[Identity, _Instance] = {}
        self._lock = Lock()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        symbols = tuple([read(arguments) for read in self._symbols.values()])
        with self._lock:
            schedule = self._schedule_for(arguments, symbols)
        values = dict(zip(self._placeholders, arguments, strict=True))
        values.update(self._attributes)
        arguments.clear()
        schedule.run(values, symbols)
        return [values[x] if type(x) is Node else x for x in self._results]

    def _schedule_for(self, arguments: list[Any], symbols: Symbols) -> Schedule:
        constants = {self._placeholders[i]: arguments[i] for i in self._held}
        identity, versions = identity_of(constants.values()), versions_of(constants.values())
        if identity not in self._instances or self._instances[identity].versions != versions:
            forget = partial(self._instances.pop, identity, None)
            self._instances[identity] = _Instance(
                when_any_is_freed(constants.values(), forget), versions
            )
        instance = self._instances[identity]
        threads = torch.get_num_threads()
        for its_threads, schedule in instance.schedules:
            if its_threads == threads and schedule.serves(*symbols):
                return schedule
        schedule = self._specialize(threads, symbols, constants, instance.models)
        instance.schedules = [(threads, schedule), *instance.schedules[: _MOST_SCHEDULES - 1]]
        return schedule

    def _specialize(
        self,
        threads: int,
        symbols: Symbols,
        constants: Mapping[Node, torch.Tensor],
        models: WeakValueDictionary[Any, Model],
    ) -> Schedule:
        settings = encode_options({"threads": threads, **self._options})

        def find_model(calls: Any, build: Callable[[dict[bytes, bytes]], Model]) -> Model:
            model = models.get((threads, calls)) or build(settings)
            models[threads, calls] = model
            return model

        if not (self._translation and self._translation.family.membership()(*symbols)):
            family = Family(dict(zip(self._symbols, symbols, strict=True)))
            self._translation = Translation(self._graph, family)
        return Scheduler(self._graph, self._translation, constants, find_model).schedule()
