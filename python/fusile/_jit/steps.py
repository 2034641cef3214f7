"""A step: one call that is left to NumPy, between two stages of a trace.

Its operands are computed first. Its arrays then go on as inputs of the next stage. All else that it
gives is its *answer*: the truth of a condition, a number, and the shapes of those arrays.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusile._graph.value import DType, Shape
from fusile._jit.arguments import leaves, map_leaves
from fusile._jit.models import Feed
from fusile._jit.obstacles import Mishap, Untraceable
from fusile._jit.program import is_supported

_PLAIN = (bool, int, float, complex, type(None))
_LONGEST_ANSWER = 4096


@dataclass(frozen=True)
class Operand:
    name: str
    is_scalar: bool


@dataclass(frozen=True)
class Form:
    """Stands for an array in an answer."""

    name: str
    dtype: DType
    shape: Shape
    is_scalar: bool
    is_in_c_order: bool


@dataclass(frozen=True)
class Step:
    what: str
    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    operands: list[Operand]
    prefix: str
    """Of the names of its arrays."""

    def take(self, values: Feed) -> tuple[tuple[Any, ...], Any]:
        """Adds its arrays to `values`. Gives a key that tells answers apart, and the answer."""
        key: list[Any] = []

        def lend(x: Any) -> Any:
            if type(x) is not Operand:
                return x
            return values[x.name][()] if x.is_scalar else read_only(values[x.name])

        def receive(x: Any) -> Any:
            if len(key) == _LONGEST_ANSWER:
                raise Untraceable(f"{self.what}, which gives over {_LONGEST_ANSWER} values")
            if type(x) in _PLAIN:
                key.append(repr(x))
                return x
            key.append(self._receive_array(x, f"{self.prefix}.{len(key)}", values))
            return key[-1]

        args, kwargs = map_leaves(lend, self.arguments)
        try:
            with np.errstate(all="ignore"):
                result = self.function(*args, **kwargs)
        except Exception as failure:
            raise Mishap(f"{self.what}, which raises {type(failure).__name__}: {failure}") from None
        answer = map_leaves(receive, result)
        return tuple(key), answer

    def _receive_array(self, x: Any, name: str, values: Feed) -> Form:
        is_scalar = isinstance(x, np.generic)
        if not ((is_scalar or type(x) is np.ndarray) and is_supported(x.dtype)):
            raise Untraceable(f"{self.what}, which gives {getattr(x, 'dtype', type(x).__name__)}")
        if any(np.may_share_memory(x, values[operand.name]) for operand in self.operands):
            raise Untraceable(f"{self.what}, which gives a view")
        values[name] = np.asarray(x)
        return Form(name, x.dtype, x.shape, is_scalar, x.flags.c_contiguous)


def read_only(array: Any) -> Any:
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def has_numbers(answer: Any) -> bool:
    return any(type(x) in (int, float, complex) for x in leaves(answer))


def has_truths(answer: Any) -> bool:
    return any(type(x) is bool for x in leaves(answer))
