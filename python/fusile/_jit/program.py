"""What a trace has written so far, and the arrays that it reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fusile._graph.builder import Builder, free_names
from fusile._graph.value import DType, Shape, Value, resized
from fusile._jit.models import Feed, Models
from fusile._model import Model

_current: ContextVar["Program"] = ContextVar("program")
current_program = _current.get


class Untraceable(Exception):
    """No trace can stand for this call. The message is the cause, as a noun phrase."""


def unsupported(what: str, advice: str = "") -> Untraceable:
    """It is noted as well as raised, since NumPy's own code may catch it."""
    program = current_program()
    program.obstacle = f"{what} ({advice})" if advice else what
    return Untraceable(program.obstacle)


def supported(given: DTypeLike) -> DType:
    """The dtype, in this machine's byte order."""
    dtype = np.dtype(given)
    is_real = dtype.kind in "biuf" and dtype.itemsize <= 8
    if not is_real and dtype.name != "bfloat16":
        raise unsupported(f"dtype {dtype}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class Program(Builder):
    def __init__(self, models: Models) -> None:
        super().__init__("%")
        self.inputs: Feed = {}
        self.refusals: dict[str, str] = {}
        """Bools that are true where NumPy would raise, and the causes."""
        self.obstacle: str | None = None
        self.depends_on_sizes = False
        """On more of them than `Inventory.pattern` tells."""
        self._models = models
        self._size_lists: dict[str, Shape] = {}
        self._numbers: Feed = {}
        self._latest_captures: dict[int, str] = {}
        """By the array's id."""
        self._ports: set[str] = set()

    def new_port(self, name: str) -> str:
        while name in self._ports:
            name += "'"
        self._ports.add(name)
        return name

    def add_input(self, name: str, array: NDArray[Any]) -> Value:
        value = Value(self, self.new_port(name), supported(array.dtype), array.shape)
        self.inputs[value.name] = array
        return value

    def add_number(self, array: NDArray[Any]) -> Value:
        """Unlike a constant, it may be another in the next trace at no cost."""
        value = Value(self, f"%number{len(self._numbers)}", supported(array.dtype), array.shape)
        self._numbers[value.name] = array
        self.depends_on_sizes |= array.size != 1
        return value

    def sizes(self, content: Shape) -> Value:
        if not content:
            return self.constant(content)
        name = f"%sizes{len(self._size_lists)}"
        self._size_lists[name] = content
        self.depends_on_sizes = True
        return Value(self, name, np.dtype(np.int64), (len(content),))

    def new_shape(self, old: Shape, new: Shape) -> Value:
        """The size most likely to be a product is left to the model, whose plans can follow it."""
        made = [size for size in new if size > 1 and size not in old]
        return self.sizes(resized(new, new.index(max(made)), -1) if made and all(new) else new)

    def capture(self, array: NDArray[Any]) -> Value:
        """A plain array is an input too. It is copied, since the function may yet write to it."""
        self.depends_on_sizes |= array.size != 1
        name = self._latest_captures.get(id(array))
        if name is None or not _have_same_bits(array, self.inputs[name]):
            name = self.add_input(f"captured%{len(self.inputs)}", array.copy("K")).name
            self._latest_captures[id(array)] = name
        return Value(self, name, supported(array.dtype), array.shape)

    def build(self, outputs: Sequence[str]) -> tuple[Model, Feed]:
        """A model, and what it takes in this call."""
        read = free_names(self.calls)
        feed = {name: x for name, x in self.inputs.items() if name in read}
        numbers = {name: x for name, x in self._numbers.items() if name in read}
        return self._models.find(self, tuple(outputs), feed, numbers, self._size_lists)


def _have_same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    bits = f"u{b.itemsize}"
    return a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits))


@contextmanager
def tracing(models: Models) -> Iterator[Program]:
    program = Program(models)
    token = _current.set(program)
    try:
        yield program
        if program.obstacle:
            raise Untraceable(program.obstacle)
    finally:
        _current.reset(token)
