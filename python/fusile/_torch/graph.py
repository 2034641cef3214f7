"""A graph from AOTAutograd as a callable, specialised to each set of sizes that it meets."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.fx import GraphModule, Node

from fusile._model import Model, encode_options
from fusile._torch import weights
from fusile._torch.schedule import Schedule
from fusile._torch.sizes import Sizes, find_symbols
from fusile._torch.translate import Translation

_MOST_SCHEDULES = 256
# Packing pays only if it lasts. After this many changes in a row, each within so few calls of the
# last, parameters are read in place like any other input.
_MOST_QUICK_CHANGES = 3
_FEW_CALLS = 8


class CompiledGraph:
    def __init__(
        self, module: GraphModule, options: Mapping[str, Any], parameters: Iterable[int]
    ) -> None:
        self._boxed_call = True  # The arguments come as one list, which the callee empties.
        self._graph, self._options = module.graph, options
        self._placeholders = self._graph.find_nodes(op="placeholder")
        self._results = self._graph.output_node().args[0]
        self._attributes = {
            node: attrgetter(node.target)(module) for node in self._graph.find_nodes(op="get_attr")
        }
        self._symbols = find_symbols(self._placeholders)
        self._packed = [i for i in parameters if self._is_worth_packing(self._placeholders[i])]
        self._stamps: list[Any] = []
        self._calls_since_packing = self._quick_changes = 0
        self._schedules: dict[tuple[int, ...], Schedule] = {}
        self._models: WeakValueDictionary[Any, Model] = WeakValueDictionary()
        self._lock = Lock()

    @staticmethod
    def _is_worth_packing(node: Node) -> bool:
        example = node.meta.get("val")
        is_plain = isinstance(example, torch.Tensor) and example.layout == torch.strided
        return is_plain and not find_symbols([node]) and weights.feeds_product(node)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        key = (torch.get_num_threads(), *[read(arguments) for read in self._symbols.values()])
        with self._lock:
            if self._packed:
                self._notice_changes([arguments[i] for i in self._packed])
            schedule = self._schedules.get(key) or self._specialize(key, arguments)
        values = dict(zip(self._placeholders, arguments, strict=True))
        values.update(self._attributes)
        arguments.clear()
        schedule.run(values)
        return [values[x] if type(x) is Node else x for x in self._results]

    def _notice_changes(self, parameters: list[torch.Tensor]) -> None:
        self._calls_since_packing += 1
        if weights.stamps(parameters) == self._stamps:
            return
        is_quick = self._stamps and self._calls_since_packing <= _FEW_CALLS
        self._quick_changes = self._quick_changes + 1 if is_quick else 0
        self._calls_since_packing = 0
        self._schedules.clear()
        self._models.clear()
        if self._quick_changes == _MOST_QUICK_CHANGES:
            self._packed, parameters = [], []
        for parameter in parameters:
            weights.watch(parameter)
        self._stamps = weights.stamps(parameters)

    def _specialize(self, key: tuple[int, ...], arguments: list[Any]) -> Schedule:
        threads, *sizes = key
        settings = encode_options({"threads": threads, **self._options})

        def find_model(calls: Any, build: Callable[[dict[bytes, bytes]], Model]) -> Model:
            model = self._models.get((threads, calls)) or build(settings)
            self._models[threads, calls] = model
            return model

        translation = Translation(self._graph, Sizes(dict(zip(self._symbols, sizes, strict=True))))
        packed = {self._placeholders[i]: arguments[i] for i in self._packed}
        if len(self._schedules) == _MOST_SCHEDULES:
            del self._schedules[next(iter(self._schedules))]
        self._schedules[key] = Schedule(self._graph, translation, packed, find_model)
        return self._schedules[key]
