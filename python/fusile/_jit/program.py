"""What a trace has written so far, and the arrays that it reads."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fusile._errors import UnsupportedError
from fusile._graph.builder import Builder, free_names
from fusile._graph.value import DType, Value
from fusile._jit.models import Feed, Models
from fusile._model import Model

_Failure = TypeVar("_Failure", bound=BaseException)

_current: ContextVar["Program | None"] = ContextVar("program", default=None)


def unsupported(what: str, advice: str = "") -> UnsupportedError:
    refusal = UnsupportedError(f"fusile.jit does not support {what}{advice and '; '}{advice}")
    program = _current.get()
    return program.note_failure(refusal) if program else refusal


def supported(given: DTypeLike) -> DType:
    """The dtype, in this machine's byte order."""
    dtype = np.dtype(given)
    is_real = dtype.kind in "biuf" and dtype.itemsize <= 8
    if not is_real and dtype.name != "bfloat16":
        raise unsupported(f"dtype {dtype}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class Program(Builder):
    def __init__(self, models: Models, is_rehearsal: bool) -> None:
        super().__init__("%")
        self.is_rehearsal = is_rehearsal
        self.inputs: Feed = {}
        self.captures: list[NDArray[Any]] = []
        """The arrays that some inputs are copies of."""
        self.refusals: dict[str, str] = {}
        """Bools that make a call a ValueError, and its messages."""
        self.tracers: list[weakref.ref[Any]] = []
        self.failure: BaseException | None = None
        self._models = models
        self._numbers: Feed = {}
        self._latest_captures: dict[int, str] = {}
        """By the array's id."""
        self._ports: set[str] = set()

    def note_failure(self, failure: _Failure) -> _Failure:
        """NumPy would not have raised it, so a function that catches it has gone astray."""
        self.failure = failure
        return failure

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
        return value

    def capture(self, array: NDArray[Any]) -> Value:
        """A plain array is an input too. It is copied, since the function may yet write to it."""
        name = self._latest_captures.get(id(array))
        if name is None or not _have_same_bits(array, self.inputs[name]):
            name = self.add_input(f"captured%{len(self.captures)}", array.copy("K")).name
            self._latest_captures[id(array)] = name
            self.captures.append(array)
        return Value(self, name, supported(array.dtype), array.shape)

    def build(self, outputs: Sequence[str]) -> tuple[Model, Feed]:
        """A model, and what it takes in this call."""
        read = free_names(self.calls)
        feed = {name: x for name, x in self.inputs.items() if name in read}
        numbers = {name: x for name, x in self._numbers.items() if name in read}
        return self._models.find(self, tuple(outputs), feed, numbers)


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
