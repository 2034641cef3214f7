"""The nodes that a trace has written so far."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fusile import _native
from fusile._errors import UnsupportedError
from fusile._jit.models import Models
from fusile._model import Model
from fusile._node import Constant, Node, integers

Feed = dict[str, NDArray[Any]]
_Failure = TypeVar("_Failure", bound=BaseException)

_current: ContextVar["Program | None"] = ContextVar("program", default=None)


def unsupported(what: str, advice: str = "") -> UnsupportedError:
    refusal = UnsupportedError(f"fusile.jit does not support {what}{advice and '; '}{advice}")
    program = _current.get()
    return program.note_failure(refusal) if program else refusal


@lru_cache
def dtype_number(dtype: np.dtype[Any]) -> int:
    is_real = dtype.kind in "biuf" and dtype.itemsize <= 8
    if not is_real and dtype.name != "bfloat16":
        raise unsupported(f"dtype {dtype}")
    return _native.dtype_number(dtype.name, np.empty(0, dtype))


class Program:
    def __init__(self, models: Models, is_rehearsal: bool) -> None:
        self.is_rehearsal = is_rehearsal
        self.inputs: Feed = {}
        self.captures: list[NDArray[Any]] = []
        """The arrays that some inputs are copies of."""
        self.refusals: dict[str, str] = {}
        """Bools that make a call a ValueError, and its messages."""
        self.tracers: list[weakref.ref[Any]] = []
        self.failure: BaseException | None = None
        self._models = models
        self._nodes: list[Node] = []
        self._undeclared: dict[str, tuple[int, Constant | None]] = {}
        self._numbers: dict[str, Constant] = {}
        self._latest_captures: dict[int, str] = {}
        """By the array's id."""
        self._ports: set[str] = set()
        self._name_count = 0

    def note_failure(self, failure: _Failure) -> _Failure:
        """NumPy would not have raised it, so a function that catches it has gone astray."""
        self.failure = failure
        return failure

    def new_name(self) -> str:
        self._name_count += 1
        return f"%{self._name_count}"

    def new_port(self, name: str) -> str:
        while name in self._ports:
            name += "'"
        self._ports.add(name)
        return name

    def add_input(self, name: str, array: NDArray[Any]) -> str:
        name = self.new_port(name)
        self._undeclared[name], self.inputs[name] = (dtype_number(array.dtype), None), array
        return name

    def add_constant(self, array: NDArray[Any]) -> str:
        """One that is part of the program's structure, such as a shape or an axis."""
        name = self.new_name()
        self._undeclared[name] = dtype_number(array.dtype), Constant.of(array)
        return name

    def add_number(self, array: NDArray[Any]) -> str:
        """One that is data, and may be another in the next trace."""
        name = self.new_name()
        self._undeclared[name] = dtype_number(array.dtype), None
        self._numbers[name] = Constant.of(array)
        return name

    def capture(self, array: NDArray[Any]) -> str:
        """A plain array is an input too. It is copied, since the function may yet write to it."""
        name = self._latest_captures.get(id(array))
        if name is None or not _have_same_bits(array, self.inputs[name]):
            name = self.add_input(f"captured{self.new_name()}", array.copy("K"))
            self._latest_captures[id(array)] = name
            self.captures.append(array)
        return name

    def add(
        self, op: str, inputs: Sequence[str], outputs: Sequence[str], given: Mapping[str, Any]
    ) -> None:
        slots = tuple((name, *self._undeclared.pop(name, (0, None))) for name in inputs)
        attributes = tuple(
            (name, value if isinstance(value, str) else integers(name, value))
            for name, value in given.items()
        )
        self._nodes.append(Node(op, slots, tuple(outputs), attributes))

    def build(self, outputs: Sequence[str]) -> tuple[Model, Feed]:
        """A model, and what it takes in this call."""
        feed = {name: x for name, x in self.inputs.items() if name not in self._undeclared}
        numbers = {name: x for name, x in self._numbers.items() if name not in self._undeclared}
        shapes = *(x.shape for x in feed.values()), *(x.shape for x in numbers.values())
        model, varying = self._models.find(tuple(self._nodes), tuple(outputs), shapes, numbers)
        return model, feed | varying


def _have_same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    bits = f"u{b.itemsize}"
    return a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits))


@contextmanager
def tracing(models: Models, is_rehearsal: bool) -> Iterator[Program]:
    program = Program(models, is_rehearsal)
    token = _current.set(program)
    try:
        yield program
        if program.failure:
            raise program.failure
    finally:
        program.failure = None  # Its traceback leads back here.
        _current.reset(token)


def is_tracing() -> bool:
    return _current.get() is not None


def current_program() -> Program:
    program = _current.get()
    if program is None:
        raise unsupported("using a traced array outside its function, or on another thread")
    return program
