"""Arguments and results: arrays and other values, in any nest of tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

import numpy as np

ARRAY_TYPES = (np.ndarray, np.memmap)
"""Other subclasses, such as masked arrays, change what the operators mean."""

_NESTS = {tuple, list, dict}


def is_nest(x: object) -> bool:
    kind = type(x)
    return kind in _NESTS or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def map_items(change: Callable[[Any, Any], Any], nest: Any) -> Any:
    """A nest of the same type, with change(item, its index or key) for each item."""
    if type(nest) is dict:
        return {key: change(item, key) for key, item in nest.items()}
    return getattr(nest, "_make", type(nest))([change(item, i) for i, item in enumerate(nest)])


def map_leaves(change: Callable[[Any], Any], x: Any) -> Any:
    return map_items(lambda item, _: map_leaves(change, item), x) if is_nest(x) else change(x)


def leaves(x: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, x)
    return found


def contents(nest: Any) -> list[Any]:
    """The items, after a dict's keys."""
    return [*nest, *nest.values()] if type(nest) is dict else list(nest)
