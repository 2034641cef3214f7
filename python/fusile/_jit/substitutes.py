"""What a traced function is given in place of NumPy's own functions.

`np.zeros(n)` has no argument that could tell NumPy of a trace. But a rehearsal hands the function
all that it reads, so it can hand it a `zeros` that makes a tracer. NumPy itself is left as it is,
for other threads and for all other code.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from fusile._jit.arguments import ARRAY_TYPES, leaves, map_leaves
from fusile._jit.dispatch import Substitute, adopt, follow, name_of, take_step
from fusile._jit.purity import is_pure
from fusile._jit.tracer import Tracer

# These write calls even of plain values: a large array of zeros then takes no memory.
_ALWAYS_TRACED = (np.empty, np.full, np.fromfunction, np.ones, np.zeros)
_GRIDS = (np.c_, np.mgrid, np.ogrid, np.r_)


def substitute(x: Any) -> Any:
    """Any other value is itself."""
    if any(x is grid for grid in _GRIDS):
        return _Grid(x)
    is_function = callable(x) and not isinstance(x, type | np.ufunc) and is_pure(x)
    return _function_for(x) if is_function and x.__module__.startswith("numpy") else x


class _Function(Substitute):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, given = self.original, leaves((args, kwargs))
        if function in _ALWAYS_TRACED or any(isinstance(x, Tracer) for x in given):
            return follow(name_of(function), function, args, kwargs)
        return _adopted(function(*args, **kwargs), given)


_function_for = cache(_Function)  # So that `f is np.sum` holds where it should.


class _Grid(Substitute):
    def __getitem__(self, index: Any) -> Any:
        given = leaves(index)
        if not any(isinstance(x, Tracer) for x in given):
            return _adopted(self.original[index], given)
        if self.original is np.c_ and all(isinstance(x, Tracer) and x.ndim < 3 for x in given):
            return np.column_stack(index if type(index) is tuple else [index])
        return take_step("numpy.r_ or its kin", self.original.__getitem__, [index], {})


def _adopted(result: Any, given: list[Any]) -> Any:
    """A result of plain arrays may be a view of them, so it stays plain."""
    return result if any(type(x) in ARRAY_TYPES for x in given) else map_leaves(adopt, result)


def as_step(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of SciPy's, which may have a rule."""
    what = ".".join([*function.__module__.split(".")[:2], function.__name__])
    return lambda *args, **kwargs: follow(what, partial(_on_copies, function), args, kwargs)


def _on_copies(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Its compiled code may ignore that an array is read-only, and a write must not go unseen."""
    given = leaves((args, kwargs))
    args, kwargs = map_leaves(lambda x: x.copy("K") if type(x) is np.ndarray else x, (args, kwargs))
    result = function(*args, **kwargs)
    for old, new in zip(given, leaves((args, kwargs)), strict=True):
        if type(old) is np.ndarray and (
            old.tobytes() != new.tobytes() or any(x is new for x in leaves(result))
        ):
            raise ValueError("it writes to an argument, or gives it back")
    return result
