"""A list of calls with the constants that they name, and how it becomes the nodes of a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fusile._graph.value import DType, Number, Shape, Value, dtype_number
from fusile._node import Attributes, Node

CARRIER = np.dtype(np.uint8)


class Call(NamedTuple):
    """It holds no data, so that calls can be the key under which a model is cached."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Attributes = ()


class Builder:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.calls: list[Call] = []
        self.constants: dict[str, NDArray[Any]] = {}

    def new_name(self) -> str:
        """For the result of the next call."""
        return f"{self._prefix}{len(self.calls)}"

    def add(self, op: str, inputs: Iterable[Value], outputs: Sequence[str], **given: Any) -> None:
        attributes = tuple((name, _attribute(value)) for name, value in given.items())
        self.calls.append(Call(op, tuple(x.name for x in inputs), tuple(outputs), attributes))

    def constant(self, content: Any, dtype: DTypeLike = np.int64) -> Value:
        """Its name spells out its content, so that equal calls mean equal constants."""
        array = np.array(content, dtype)
        name = f"{array.shape}{array.dtype.char}:{array.tobytes().hex()}"
        self.constants[name] = array
        return Value(self, name, array.dtype, array.shape)

    def sizes(self, content: Shape) -> Value:
        """Integers that may depend on the shapes of the inputs, as an axis never does."""
        return self.constant(content)

    def new_shape(self, old: Shape, new: Shape) -> Value:
        """The operand of a Reshape."""
        return self.sizes(new)

    def scalar(self, number: Number, dtype: DTypeLike) -> Value:
        return self.constant(number, np.float64 if isinstance(number, float) else np.int64).to(
            dtype
        )

    def arange(self, count: int) -> Value:
        return self.constant(0).apply("Range", self.sizes((count,)), 1, shape=[count])


def carrier(size: int) -> NDArray[Any]:
    """An empty array that brings a size into a model. A plan stays open in the dimensions of its
    inputs, where it would be made again for each value of an integer."""
    return np.empty((size, 0), CARRIER)


def join_sizes(parts: Iterable[str], result: str) -> Call:
    return Call("Concat", tuple(parts), (result,), (("axis", (0,)),))


def read_carrier(name: str, result: str) -> Call:
    """Gives a list of that one size."""
    return Call("Shape", (name,), (result,), (("end", (1,)),))


def _attribute(value: Any) -> str | float | tuple[int, ...]:
    if isinstance(value, str | float):
        return value
    return tuple(map(int, value)) if isinstance(value, Iterable) else (int(value),)


def free_names(calls: Sequence[Call]) -> set[str]:
    """Those that some call reads and none writes: the inputs and the constants."""
    return {x for call in calls for x in call.inputs} - {x for call in calls for x in call.outputs}


def declare(
    calls: Iterable[Call], inputs: Mapping[str, DType], constants: Mapping[str, object]
) -> tuple[Node, ...]:
    """The first node to read an input has its dtype, and the first to read a constant its data."""
    pending: dict[str, tuple[int, object]] = {x: (dtype_number(inputs[x]), None) for x in inputs}
    pending |= {name: (0, array) for name, array in constants.items()}
    return tuple(
        Node(op, tuple((name, *pending.pop(name, (0, None))) for name in names), outputs, given)
        for op, names, outputs, given in calls
    )
