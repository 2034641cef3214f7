"""What the rules write into, and the dtypes that they can use."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from fusile._graph.builder import Builder
from fusile._graph.value import DType, Number, Shape, Value

_DTYPE_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _DTYPE_NAMES.split()}


class Declined(Exception):
    """Leaves a node to eager. The message says why."""


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise Declined(f"dtype {dtype}")
    return _DTYPES[dtype]


class Program(Builder):
    """The calls that compute one node.

    If sizes vary, they are inputs and not constants. The calls for two sizes are then the same,
    and so one model, with one copy of the packed weights, serves both.
    """

    def __init__(self, name: str, sizes_vary: bool = False) -> None:
        super().__init__(f"{name}:")
        self.sizes_vary = sizes_vary
        self.inputs: dict[str, NDArray[Any]] = {}

    def sizes(self, content: int | Shape) -> Value:
        if not self.sizes_vary:
            return self.constant(content)
        name = f"{self._prefix}size{len(self.inputs)}"
        self.inputs[name] = array = np.array(content, np.int64)
        return Value(self, name, array.dtype, array.shape)

    def scalar(self, number: Number, dtype: DTypeLike) -> Value:
        if isinstance(number, float) or (isinstance(number, int) and -(2**63) <= number < 2**63):
            return super().scalar(number, dtype)
        raise Declined(f"the scalar {number!r}")
