"""The objects that one call has in hand, and what a trace may assume about each."""

from collections.abc import Callable, Iterable
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from fusile._jit.arguments import ARRAY_TYPES, contents, is_nest
from fusile._jit.purity import is_pure

_COMPARED = {NoneType, bool, int, str, bytes, EllipsisType, CodeType}
_NEVER_CONSTANT = {*ARRAY_TYPES, FunctionType, ModuleType, tuple, list, dict}


Read = tuple[int, Callable[[Any, Any], Any], Any, object, object]
"""A position, a getter and a name; the description of what get(object, name) gave; and that value
itself if it is a constant, since to find it again saves describing it."""


class Inventory:
    """Numbers objects as it meets them. A trace knows them by position, so it keeps none alive."""

    __slots__ = ("_has_shapes", "objects", "positions")

    def __init__(self, function: Callable[..., Any], *, has_shapes: bool = True) -> None:
        self._has_shapes = has_shapes
        self.objects: list[Any] = [function]
        """Later constants are left out."""
        self.positions = {id(function): 0}
        """By id."""

    def describe(self, x: Any) -> object:
        """A constant's value, an array's form, a nest's items, and the type of anything else.

        An object that was met before is its position, so equal descriptions agree on `is` too.
        """
        kind = type(x)
        if kind not in _NEVER_CONSTANT and (constant := describe_constant(x)):
            return constant
        identity, positions = id(x), self.positions
        if identity in positions:
            return positions[identity]
        positions[identity] = len(positions)
        self.objects.append(x)
        if kind in ARRAY_TYPES:
            return x.shape if self._has_shapes else x.ndim, x.dtype, x.flags.c_contiguous
        if kind is ModuleType or kind is FunctionType or not is_nest(x):
            return kind
        return kind, *map(self.describe, contents(x))

    def describe_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[object]:
        return [self.describe(kwargs) if kwargs else None, *map(self.describe, args)]

    def pattern(self) -> list[int]:
        """Which dimensions of the arrays are 0, 1 or equal. Broadcasting asks no more."""
        seen = {0: 0, 1: 1}
        arrays = [x for x in self.objects if type(x) in ARRAY_TYPES]
        return [seen.setdefault(size, len(seen)) for x in arrays for size in x.shape]

    def repeats(self, reads: Iterable[Read], pattern: list[int] | None = None) -> bool:
        """Makes the reads again. If all find what they did, and any pattern is kept, the objects
        that they met stay."""
        objects, count = self.objects, len(self.objects)
        for position, get, name, description, constant in reads:
            try:
                value = get(objects[position], name)
            except (AttributeError, LookupError, ValueError):  # It has been deleted.
                break
            if value is not constant and self.describe(value) != description:
                break
        else:
            if pattern is None or pattern == self.pattern():
                return True
        while len(objects) > count:
            del self.positions[id(objects.pop())]
        return False


def describe_constant(x: Any) -> object:
    kind = type(x)
    if kind in _COMPARED:
        return kind, x
    if kind in (float, complex, range):  # Equality would confuse the zeros, and never find a NaN.
        return kind, repr(x)
    if kind is slice and {type(x.start), type(x.stop), type(x.step)} <= _COMPARED:
        return kind, repr(x)
    if issubclass(kind, np.generic) and kind is not np.void and is_pure(kind):
        return x.dtype, x.tobytes()
    return (kind, x) if issubclass(kind, np.dtype) or is_pure(x) else None
