"""What a function is given while it is traced, in place of the objects of its call."""

import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from fusile._graph.pairs import entering
from fusile._jit.arguments import ARRAY_TYPES, contents, is_nest, map_items
from fusile._jit.inventory import Inventory
from fusile._jit.program import current_program, unsupported
from fusile._jit.purity import is_record
from fusile._jit.substitutes import substitute
from fusile._jit.tracer import Tracer


class StandIns(ABC):
    """An array is a tracer, a nest is a copy that holds stand-ins, and a constant is itself, but
    for a function of NumPy's."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.made: dict[int, Any] = {}
        """By position in the inventory."""
        self.inputs: dict[str, int] = {}
        """The position of each array, by its name in the program."""
        self._copies: dict[int, tuple[str, list[Any]]] = {}
        """The path of each nest, and what its copy had in it at first."""

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        args = list(map(self.of, args, _positional_names(function, len(args))))
        result = self.of(function, getattr(function, "__name__", "the function"))(
            *args, **map_items(self.of, kwargs)
        )
        for position, (path, items) in self._copies.items():
            if not _holds(self.made[position], items):
                raise unsupported(f"a change to {path}")
        return result

    def of(self, x: Any, path: str) -> Any:
        position = self.inventory.positions.get(id(x))
        if position is None:
            return substitute(x)
        if position not in self.made:
            if type(x) in ARRAY_TYPES:
                self.made[position] = self._of_array(x, position, path)
            elif is_nest(x):
                self.made[position] = self._of_nest(x, position, path)
            else:
                self.made[position] = self._of_object(x, position, path)
        return self.made[position]

    def _of_array(self, x: Any, position: int, path: str) -> Tracer:
        program = current_program()
        value = program.add_varying(program.new_port(path), x.dtype, x.shape)
        self.inputs[value.name] = position
        made = Tracer(entering(value))
        made.is_scalar, made.is_in_c_order = False, x.flags.c_contiguous
        return made

    def _of_nest(self, x: Any, position: int, path: str) -> Any:
        if type(x) not in (tuple, list, dict) and not is_record(type(x)):
            raise unsupported(f"{path}, a named tuple with methods")
        if type(x) is dict and any(self.of(key, path) is not key for key in x):
            raise unsupported(f"{path}, a dict whose keys are not plain values")
        copy = map_items(lambda item, key: self.of(item, f"{path}[{key!r}]"), x)
        self._copies[position] = path, contents(copy)
        return copy

    @abstractmethod
    def _of_object(self, x: Any, position: int, path: str) -> Any: ...


def _holds(nest: Any, items: list[Any]) -> bool:
    now = contents(nest)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    names = []
    with suppress(TypeError, ValueError):  # A builtin may have no signature.
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in takewhile(lambda p: p.kind < p.VAR_POSITIONAL, parameters)]
    return [*names, *(f"args[{i}]" for i in range(count))][:count]
