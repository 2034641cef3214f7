"""ONNX's sequences and optional values, as lists and None.

A `Model` takes and gives only arrays. For each such value it has two ports: one for all elements,
and one for the layout, which has the rank and then the dimensions of each tensor.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusile._errors import Error
from fusile._model import Port

_ELEMENTS = ":elements"
_KINDS = ("sequence", "optional", "optional_sequence")
_NOT_THERE = [-1]


class Declared(NamedTuple):
    """An input or output as the file has it."""

    name: str
    port: Port
    """Its own, or that of its elements."""
    kind: str = ""
    """Empty for a tensor."""

    @property
    def ports(self) -> list[str]:
        return [self.port.name, f"{self.name}:{self.kind}"] if self.kind else [self.name]

    def arrays_of(self, value: Any) -> dict[str, object]:
        """By port. A tensor may be a nested list."""
        if not self.kind:
            return {self.name: self._tensor(value)}
        if value is None and "optional" in self.kind:
            tensors, layout = [], _NOT_THERE
        elif "sequence" in self.kind and not isinstance(value, list | tuple):
            raise Error(f"input {self.name!r}: found {type(value).__name__}, expected a list")
        else:
            items = value if "sequence" in self.kind else [value]
            tensors = [np.asarray(self._tensor(item)) for item in items]
            layout = [number for x in tensors for number in (x.ndim, *x.shape)]
        for x in tensors:
            if x.dtype != self.port.dtype:
                raise Error(f"input {self.name!r}: found {x.dtype}, expected {self.port.dtype}")
        elements = np.concatenate([np.empty(0, self.port.dtype), *tensors], axis=None)
        return dict(zip(self.ports, (elements, np.array(layout, np.int64)), strict=True))

    def value_in(self, arrays: Mapping[str, NDArray[Any]]) -> Any:
        if not self.kind:
            return arrays[self.name]
        elements, layout = (arrays[port] for port in self.ports)
        if layout.tolist() == _NOT_THERE:
            return None
        tensors, numbers = [], iter(layout.tolist())
        for rank in numbers:
            shape = tuple(islice(numbers, rank))
            tensor, elements = np.split(elements, [math.prod(shape)])
            tensors.append(tensor.reshape(shape))
        return tensors if "sequence" in self.kind else tensors[0]

    def _tensor(self, value: object) -> object:
        try:
            return np.array(value, self.port.dtype) if isinstance(value, list) else value
        except (OverflowError, TypeError, ValueError) as error:
            raise Error(f"input {self.name!r}: {error}") from None


def declared_by(ports: Sequence[Port]) -> dict[str, Declared]:
    names = {port.name for port in ports}
    found: dict[str, Declared] = {}
    taken: set[str] = set()
    for port in ports:
        if port.name not in taken:
            name = port.name.removesuffix(_ELEMENTS)
            kinds = [kind for kind in _KINDS if name != port.name and f"{name}:{kind}" in names]
            it = Declared(name, port, kinds[0]) if kinds else Declared(port.name, port)
            found[it.name] = it
            taken.update(it.ports)
    return found


def arrays_for(inputs: Mapping[str, Declared], values: Mapping[str, object]) -> dict[str, object]:
    """An optional value may be left out. Other names are left for the model to refuse."""
    arrays = {name: value for name, value in values.items() if name not in inputs}
    for name, it in inputs.items():
        if name in values or "optional" in it.kind:
            arrays.update(it.arrays_of(values.get(name)))
    return arrays
