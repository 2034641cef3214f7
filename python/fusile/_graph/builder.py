"""A list of calls with the constants that they name, and how it becomes the nodes of a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fusile._graph.value import DType, Number, Shape, Value, dtype_number
from fusile._node import Attributes, Node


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

    def sizes(self, content: int | Shape) -> Value:
        """Integers that may depend on the shapes of the inputs, as an axis never does."""
        return self.constant(content)

    def scalar(self, number: Number, dtype: DTypeLike) -> Value:
        if isinstance(number, float):
            return self.constant(number, np.float64).to(dtype)
        return (self.constant(number) if number in (0, 1) else self.sizes(number)).to(dtype)

    def arange(self, *bounds: int) -> Value:
        """Takes what `range` takes."""
        numbers = range(*bounds)
        bounds = numbers.start, numbers.stop, numbers.step
        start, *rest = (self.scalar(n, np.int64) for n in bounds)
        return start.apply("Range", *rest, shape=[len(numbers)])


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
