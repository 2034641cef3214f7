"""What a trace has written so far, and the arrays that it reads."""

import itertools
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fusile._graph.builder import Builder, Call
from fusile._graph.value import DType, Shape, Value, resized
from fusile._jit.obstacles import Lacking, TooFine, Untraceable

MOST_CALLS = 500_000

_LONGEST_NUMBER = 64  # In elements. Up to here, a plain array is built into a model.
_CAPTURES_COMPARED = 8
_TAKE_INDICES = {"Gather", "GatherElements", "GatherND", "ScatterElements"}

Type = tuple[DType, Shape]


class Ledger(Builder):
    """A builder whose numbers and sizes are no part of its calls. So a model can be found again
    when they have changed, and so can a stretch of calls that repeats."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self.types: MutableMapping[str, Type] = {}
        """Of each value that a call reads."""
        self.numbers: MutableMapping[str, NDArray[Any]] = {}
        self.size_lists: MutableMapping[str, Shape] = {}
        self.known: MutableMapping[str, NDArray[Any]] = {}
        """The arrays that are the same in each call, and are too large for numbers."""
        self.row_indices: set[str] = set()
        self._serial = itertools.count()

    def annex(self) -> "Ledger":
        """One that may read this one's values, and leaves it as it is."""
        made = Ledger("&")
        made.types, made.size_lists = ChainMap({}, self.types), ChainMap({}, self.size_lists)
        made.numbers, made.known = ChainMap({}, self.numbers), ChainMap({}, self.known)
        made.constants = self.constants
        return made

    def new_name(self) -> str:
        return f"{self._prefix}{next(self._serial)}"

    def value(self, name: str) -> Value:
        return Value(self, name, *self.types[name])

    def add(self, op: str, inputs: Iterable[Value], outputs: Sequence[str], **given: Any) -> None:
        inputs = list(inputs)
        for x in inputs:
            if not x.name:
                raise Lacking(f"{op} of complex numbers")
            self.types[x.name] = x.dtype, x.shape
        super().add(op, inputs, outputs, **given)

    def add_number(self, array: NDArray[Any]) -> Value:
        """Unlike a constant, it may be another in the next trace at no cost."""
        value = Value(self, self.new_name(), supported(array.dtype), array.shape)
        self.numbers[value.name] = array
        return value

    def add_known(self, array: NDArray[Any]) -> Value:
        value = Value(self, self.new_name(), supported(array.dtype), array.shape)
        self.known[value.name] = array
        return value

    def sizes(self, content: Shape) -> Value:
        if not content:
            return self.constant(content)
        name = self.new_name()
        self.size_lists[name] = content
        return Value(self, name, np.dtype(np.int64), (len(content),))

    def new_shape(self, old: Shape, new: Shape) -> Value:
        """The size most likely to be a product is left to the model, whose plans can follow it."""
        made = [size for size in new if size > 1 and size not in old]
        return self.sizes(resized(new, new.index(max(made)), -1) if made and all(new) else new)


class Program(Ledger):
    take_step: Callable[..., Any]
    evaluate: Callable[[Value], NDArray[Any]]
    """The `Recorder` gives these two."""

    def __init__(self) -> None:
        super().__init__("%")
        self.varying: set[str] = set()
        """The values that depend on the arrays of a call."""
        self.producers: dict[str, int] = {}
        """The position of the call that gives each."""
        self.checks: list[str] = []
        """Results that must be computed even if nothing reads them, since they may fail."""
        self.refusals: dict[str, str] = {}
        """Bools that are true where NumPy would raise, and the causes."""
        self.coordinates: dict[tuple[str, int], str] = {}
        """The values that reorder.py has split along their last axis."""
        self.stage_start = 0
        self.tracers: list[weakref.ref[Any]] = []
        self.obstacle: Untraceable | None = None
        self.depends_on_sizes = False
        """On more of them than `Inventory.pattern` tells."""
        self._captures: dict[Type, list[str]] = {}
        self._ports: set[str] = set()

    def add(self, op: str, inputs: Iterable[Value], outputs: Sequence[str], **given: Any) -> None:
        position = len(self.calls)
        if position == MOST_CALLS:
            raise self.stop(TooFine(f"more than {MOST_CALLS} operations"))
        super().add(op, inputs, outputs, **given)
        names = self.calls[-1].inputs
        self.producers.update(dict.fromkeys(outputs, position))
        if not self.varying.isdisjoint(names):
            self.varying.update(outputs)
        if self.checks_indices(self.calls[-1]):
            self.checks.append(outputs[0])

    def checks_indices(self, call: Call) -> bool:
        """A row's index has been checked while tracing."""
        if call.op not in _TAKE_INDICES:
            return False
        index = call.inputs[1]
        return bool(self.types[index][1]) or not (
            index in self.constants or index in self.row_indices
        )

    def begin_stage(self) -> None:
        self.stage_start = len(self.calls)
        self.checks, self.refusals, self.coordinates = [], {}, {}

    def stop(self, obstacle: Untraceable) -> Untraceable:
        """It is noted as well as raised, since NumPy's own code may catch it."""
        self.obstacle = obstacle
        return obstacle

    def new_port(self, name: str) -> str:
        while name in self._ports:
            name += "'"
        self._ports.add(name)
        return name

    def add_varying(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        self.varying.add(name)
        return Value(self, name, supported(dtype), shape)

    def add_number(self, array: NDArray[Any]) -> Value:
        self.depends_on_sizes |= array.size != 1
        return super().add_number(array)

    def sizes(self, content: Shape) -> Value:
        self.depends_on_sizes |= bool(content)
        return super().sizes(content)

    def capture(self, array: NDArray[Any]) -> tuple[Value, NDArray[Any]]:
        """A plain array is copied, since the function may yet write to it. Gives that copy too."""
        if array.size <= _LONGEST_NUMBER:
            return self.add_number(array := array.copy("K")), array
        self.depends_on_sizes = True
        earlier = self._captures.setdefault((array.dtype, array.shape), [])
        for name in earlier[-_CAPTURES_COMPARED:]:
            if array.tobytes() == self.known[name].tobytes():
                return Value(self, name, supported(array.dtype), array.shape), self.known[name]
        value = self.add_known(array := array.copy("K"))
        earlier.append(value.name)
        return value, array


CURRENT: ContextVar[Program] = ContextVar("program")
current_program = CURRENT.get


def unsupported(what: str, advice: str = "") -> Untraceable:
    return current_program().stop(Untraceable(f"{what} ({advice})" if advice else what))


def is_supported(dtype: DType) -> bool:
    is_number = dtype.kind in "biufc" and dtype.itemsize <= (16 if dtype.kind == "c" else 8)
    return is_number or dtype.name == "bfloat16"


def supported(given: DTypeLike) -> DType:
    """The dtype, in this machine's byte order."""
    dtype = np.dtype(given)
    if not is_supported(dtype):
        raise unsupported(f"dtype {dtype}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")
