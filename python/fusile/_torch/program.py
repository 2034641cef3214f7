"""What the rules write into, and the dtypes that they can use."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

from fusile._graph.builder import CARRIER, Builder, Call, carrier, join_sizes, read_carrier
from fusile._graph.pairs import dtype_of_parts, pair, parts
from fusile._graph.value import DType, Lacking, Number, Shape, Value
from fusile._torch.sizes import Open, example_of

_DTYPE_NAMES = """bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64
complex128"""
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _DTYPE_NAMES.split()}


class Declined(Lacking):
    """Leaves a node to eager. The message says why."""


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise Declined(f"dtype {dtype}")
    return _DTYPES[dtype]


def names_of_parts(name: str) -> tuple[str, str]:
    """Within a model, a complex tensor is two real ones."""
    return f"{name}.real", f"{name}.imag"


class NumberInput(NamedTuple):
    """An input of a model, which each call makes from an open number."""

    number: Open
    dtype: DType
    to_array: Callable[[Any], NDArray[Any]]


def _row_for(size: Open) -> tuple[str, list[Any]] | None:
    """The row of the operator table that computes it, and the expressions that the row takes."""
    term = size.expression
    if term.is_Add or term.is_Mul or isinstance(term, Max | Min):
        first, *rest = term.args
        return type(term).__name__, [first, term.func(*rest)]
    if term.is_Pow and term.exp.is_Integer and term.exp > 1:
        return "Mul", [term.base, term / term.base]
    if isinstance(term, FloorDiv | Mod | PythonMod):
        dividend, divisor = map(size.family.open, term.args)
        if dividend >= 0 and divisor > 0:  # Div rounds towards zero.
            return "Div" if isinstance(term, FloorDiv) else "Mod", [*term.args]
    return None


class Program(Builder):
    """The calls that compute one node.

    Open sizes are computed by the model, from the graph's symbols, so that its plans can follow
    them. Each is named by its expression, and so programs agree on the calls that they share.
    """

    def __init__(self, name: str) -> None:
        super().__init__(f"{name}:")
        self.inputs: dict[str, NumberInput] = {}

    def named(self, name: str, dtype: DType, shape: Shape) -> Value:
        """What `define` gives a value to, in this program or another."""
        if dtype.kind != "c":
            return Value(self, name, dtype, shape)
        return pair(*(Value(self, x, dtype_of_parts(dtype), shape) for x in names_of_parts(name)))

    def define(self, named: Value, value: Value) -> None:
        for name, part in zip(parts(named), parts(value), strict=True):
            self.add("Identity", [part], [name.name])

    def include(self, others: Sequence["Program"], prefix: str) -> None:
        """Their calls, with the prefix on each name but those of constants and numbers."""
        for other in others:
            self.constants |= other.constants
            self.inputs |= other.inputs
        kept = {"", *self.constants, *self.inputs}
        for call in calls_of(others):
            read, made = (
                tuple(x if x in kept else prefix + x for x in names) for names in call[1:3]
            )
            self.calls.append(call._replace(inputs=read, outputs=made))

    def sizes(self, content: Shape) -> Value:
        if not any(isinstance(size, Open) for size in content):
            return self.constant(content)
        name = f"sizes {content}"
        self.calls.append(join_sizes(map(self._size, content), name))
        return Value(self, name, np.dtype(np.int64), (len(content),))

    def _size(self, size: Any) -> str:
        """The name of a list of this one size."""
        if not isinstance(size, Open) or size.expression.is_number:
            return self.constant([example_of(size)]).name
        name, term = f"size {size}", size.expression
        if term.is_Symbol or (-term).is_Symbol:
            # A symbol may be any integer argument, but a dimension is never negative.
            if size >= 0 if term.is_Symbol else size > 0:
                self.inputs[f"carrier of {size}"] = NumberInput(size, CARRIER, carrier)
                self.calls.append(read_carrier(f"carrier of {size}", name))
            else:
                self.calls.append(Call("Neg", (self._size(-size),), (name,)))
            return name
        row = _row_for(size)
        if not row or not all(x.is_integer for x in row[1]):
            return self.constant([size.fixed()]).name
        op, terms = row
        self.calls.append(Call(op, (*(self._size(size.family.open(x)) for x in terms),), (name,)))
        return name

    def scalar(self, number: Number | Open, dtype: DTypeLike) -> Value:
        """An open one is data, whose value no plan depends on."""
        is_float = isinstance(example_of(number), float)
        is_integer = isinstance(example_of(number), int)
        if not (is_float or (is_integer and -(2**63) <= number < 2**63)):
            raise Declined(f"the scalar {example_of(number)!r}")
        if not isinstance(number, Open):
            return super().scalar(number, dtype)
        name, exact = f"scalar {number}", np.dtype(np.float64 if is_float else np.int64)
        self.inputs[name] = NumberInput(number, exact, partial(np.array, dtype=exact))
        return Value(self, name, exact, ()).to(dtype)


def calls_of(programs: Iterable[Program]) -> list[Call]:
    """Those that several of them share come once."""
    return [*dict.fromkeys(call for program in programs for call in program.calls)]
