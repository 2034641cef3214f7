"""A graph from AOTAutograd as a callable, specialised to each set of sizes that it meets."""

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
from fusile._torch.sizes import Sizes, find_symbols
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
    schedules: dict[tuple[int, ...], Schedule] = field(default_factory=dict)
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
        with self._lock:
            schedule = self._schedule_for(arguments)
        values = dict(zip(self._placeholders, arguments, strict=True))
        values.update(self._attributes)
        arguments.clear()
        schedule.run(values)
        return [values[x] if type(x) is Node else x for x in self._results]

    def _schedule_for(self, arguments: list[Any]) -> Schedule:
        constants = {self._placeholders[i]: arguments[i] for i in self._held}
        identity, versions = identity_of(constants.values()), versions_of(constants.values())
        if identity not in self._instances or self._instances[identity].versions != versions:
            forget = partial(self._instances.pop, identity, None)
            self._instances[identity] = _Instance(
                when_any_is_freed(constants.values(), forget), versions
            )
        instance = self._instances[identity]
        key = (torch.get_num_threads(), *[read(arguments) for read in self._symbols.values()])
        if key not in instance.schedules:
            if len(instance.schedules) == _MOST_SCHEDULES:
                del instance.schedules[next(iter(instance.schedules))]
            instance.schedules[key] = self._specialize(key, constants, instance.models)
        return instance.schedules[key]

    def _specialize(
        self,
        key: tuple[int, ...],
        constants: Mapping[Node, torch.Tensor],
        models: WeakValueDictionary[Any, Model],
    ) -> Schedule:
        threads, *sizes = key
        settings = encode_options({"threads": threads, **self._options})

        def find_model(calls: Any, build: Callable[[dict[bytes, bytes]], Model]) -> Model:
            model = models.get((threads, calls)) or build(settings)
            models[threads, calls] = model
            return model

        known = Sizes(dict(zip(self._symbols, sizes, strict=True)))
        self._translation = Translation(self._graph, known, self._translation)
        return Scheduler(self._graph, self._translation, constants, find_model).schedule()
