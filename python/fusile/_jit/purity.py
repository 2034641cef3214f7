"""What a function may use unwatched: values that cannot change, and functions of their arguments.

These lists only admit. What they lack costs time, because the function is left to NumPy.
"""

import builtins
import re
from dis import opmap
from operator import attrgetter
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

_BUILTINS = """abs all any bool complex dict divmod enumerate filter float int isinstance iter
len list map max min next pow range reversed round slice sorted str sum tuple zip"""

# Those of NumPy's functions that do not dispatch to __array_function__, and its classes.
_NUMPY = """arange array asanyarray asarray ascontiguousarray bartlett blackman broadcast_shapes c_
diag_indices dtype empty errstate eye fft.fftfreq fft.rfftfreq finfo fromfunction full hamming
hanning identity iinfo indices isscalar issubdtype kaiser mgrid ndarray ndindex ogrid ones
promote_types r_ s_ tri tril_indices triu_indices zeros"""

_LISTED = {
    *(id(getattr(builtins, name)) for name in _BUILTINS.split()),
    *(id(attrgetter(name)(np)) for name in _NUMPY.split()),
}
_SCIPY = re.compile(
    r"scipy\.(fft|linalg(?!.interpolative)|ndimage|signal|special|spatial\.distance)\b"
)
_PURE_MODULES = ("math", "cmath", "_operator", "_functools", "itertools")
_SCIPY_STATE = ("clarkson", "geterr", "get_workers", "register", "set", "skip")
_NUMPY_OUTPUT = ("save", "array2string", "array_repr", "array_str")
_ARRAY_OUTPUT = ("ctypes", "dump", "tofile")


class _Record(NamedTuple):
    """Has what every named tuple has."""


def is_record(kind: type[Any]) -> bool:
    """A named tuple that adds no code of its own."""
    if kind.__bases__ != (tuple,) or not hasattr(kind, "_fields"):
        return False
    return set(vars(kind)) <= {*kind._fields, *vars(_Record)}


def is_pure(x: Any) -> bool:
    """Whether it is a function or class that reads and changes nothing but its arguments."""
    kind = type(x)
    if id(x) in _LISTED:
        return True
    if kind is np.ufunc:  # One made by frompyfunc calls Python, on objects alone.
        return any("O" not in types for types in x.types)
    if kind is type(np.sum):
        return x.__module__.startswith("numpy") and not x.__name__.startswith(_NUMPY_OUTPUT)
    if kind is type and issubclass(x, np.generic):
        return x.__module__ in ("numpy", "ml_dtypes") and x is not np.datetime64  # It has "now".
    if kind is type or kind is BuiltinFunctionType:
        return x.__module__ in _PURE_MODULES or (kind is type and is_record(x))
    return False


def is_scipy_s(x: Any) -> bool:
    """Whether it is one of SciPy's functions of arrays. A wrapper may have copied the module."""
    is_function = type(x) is FunctionType and _SCIPY.match(x.__module__ or "") is not None
    is_stateless = is_function and not x.__name__.startswith(_SCIPY_STATE)
    return is_stateless and x.__globals__.get("__name__", "").startswith("scipy.")


def find_opening(code: CodeType) -> str | None:
    """What in the code could reach past the stand-ins, or catch a failure that they cause."""
    for name in code.co_names:
        if name.startswith("__") or name in _ARRAY_OUTPUT:
            return f"the name {name}"
    opcodes = code.co_code[::2]
    if opcodes.count(opmap["PUSH_EXC_INFO"]) > opcodes.count(opmap["WITH_EXCEPT_START"]):
        return "the try statement"
    inner = (find_opening(x) for x in code.co_consts if isinstance(x, CodeType))
    return next(filter(None, inner), None)
