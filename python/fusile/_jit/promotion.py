"""NumPy's rules for the dtype in which it computes."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusile._graph.pairs import converted
from fusile._graph.value import DType
from fusile._jit.obstacles import Lacking
from fusile._jit.program import supported
from fusile._jit.reorder import elementwise
from fusile._jit.tracer import Tracer, data, traced


def is_weak(x: object) -> bool:
    """A Python number takes on the dtype of the arrays beside it."""
    return type(x) in (int, float, complex)


def is_float(x: Tracer) -> bool:
    return x.symbolic.is_float


def is_complex(x: Tracer) -> bool:
    return x.dtype.kind == "c"


def real(x: Any) -> Tracer:
    """For a rule that would be wrong for complex numbers."""
    made = traced(x)
    if is_complex(made):
        raise Lacking
    return made


def inexact(x: Any) -> Tracer:
    """Integers and bools become float64."""
    made = traced(x)
    return made if is_float(made) else cast(made, np.float64)


def common_dtype(*operands: Any) -> DType:
    return np.result_type(*(x if is_weak(x) else traced(x).dtype for x in operands))


def cast(x: Any, dtype: DTypeLike) -> Tracer:
    """May return x itself. A Python integer that the dtype cannot hold is NumPy's OverflowError."""
    dtype = supported(dtype)
    made = data(x, dtype) if is_weak(x) else traced(x)
    if made.dtype == dtype:
        return made
    return Tracer(elementwise(partial(converted, dtype=dtype), [made.symbolic]), made)


def widened(x: Tracer) -> Tracer:
    """NumPy computes with 16-bit floats in float32."""
    return cast(x, np.float32) if x.itemsize == 2 and is_float(x) else x


def numeric(x: Tracer) -> Tracer:
    """Bools are added and ordered as integers."""
    return cast(x, np.int32) if x.dtype == bool else x


def as_mask(where: Any) -> Tracer:
    mask = traced(where)
    if mask.dtype != bool:
        raise TypeError(f"where= must be of bools, but is {mask.dtype}")
    return mask
