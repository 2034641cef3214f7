"""What becomes of a tracer that its function stored away, as in `self.mean = x.mean(0)`."""

from collections.abc import Callable
from types import WrapperDescriptorType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fusile._jit.arguments import map_leaves

OPERATORS = {
    name
    for kind in (float, np.ndarray)
    for name, member in vars(kind).items()
    if isinstance(member, WrapperDescriptorType) and name not in ("__getattribute__", "__init__")
} | {"__format__", "__round__", "__setattr__", "__delattr__"}
"""The special methods of arrays and numbers. Python looks for them in the class alone."""


class Kept(NDArrayOperatorsMixin):
    """Passes everything on to the array or scalar that the tracer stood for.

    It has the base class of a tracer, or Python would not turn one into the other.
    """

    value: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value, name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return _call(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _call(function, args, kwargs)


def plain(x: Any) -> Any:
    return x.value if type(x) is Kept else x


def _call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*map_leaves(plain, args), **map_leaves(plain, kwargs))


def _forwarded(name: str) -> Callable[..., Any]:
    def forward(self: Kept, *args: Any) -> Any:
        method = getattr(self.value, name, None)  # A scalar has no +=, so Python goes on to +.
        return _call(method, args, {}) if method else NotImplemented

    return forward


for _name in (*OPERATORS, "__reduce_ex__"):
    setattr(Kept, _name, _forwarded(_name))


def keep(tracer: object, value: Any) -> None:
    """The object changes its class, because nothing can find all the references to it."""
    vars(tracer).clear()
    vars(tracer)["value"] = value
    vars(object)["__class__"].__set__(tracer, Kept)
