"""Describing one node of the domain "cann" to the native module, and running it."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusile import _native
from fusile._arrays import plain_value
from fusile._errors import Error
from fusile._model import Model

Attribute = int | str | Sequence[int] | None
"""None stands for the default."""

Attributes = tuple[tuple[str, str | float | tuple[int, ...]], ...]

MOST_INPUTS = 32  # Of one node; see native/node.c.


class Node(NamedTuple):
    """See native/node.h."""

    op: str
    inputs: tuple[tuple[str, int, Any], ...]
    outputs: tuple[str, ...]
    attributes: Attributes


def integers(what: str, value: Any) -> tuple[int, ...]:
    """One integer or several, each of which fits 64 bits."""
    try:
        items = value if np.ndim(value) else [value]
        numbers = tuple(int(n) if isinstance(n, np.bool_) else operator.index(n) for n in items)
    except (TypeError, ValueError):
        raise Error(f"{what}: found {value!r}, expected integers") from None
    if any(not -(2**63) <= n < 2**63 for n in numbers):
        raise Error(f"{what}: found {value!r}, expected integers that fit int64")
    return numbers


def describe(
    op: str, inputs: Iterable[tuple[str, int, Any]], attributes: Mapping[str, Attribute]
) -> Node:
    """A node with one output, or two if it has dual_output."""
    given = {
        name: value if isinstance(value, str) else integers(f'{op}: attribute "{name}"', value)
        for name, value in attributes.items()
        if value is not None
    }
    outputs = ("y0", "y1") if given.get("dual_output") == (1,) else ("y",)
    return Node(f"cann.{op}", tuple(inputs), outputs, tuple(given.items()))


@lru_cache(maxsize=256)
def _model(node: Node) -> Model:
    """So that the node can be a key, each constant comes as its shape, dtype and bytes."""
    inputs = tuple((name, dtype, held and np.ndarray(*held)) for name, dtype, held in node.inputs)
    return Model((node._replace(inputs=inputs),), node.outputs, {})


def run(
    op: str,
    slots: Mapping[str, object],
    attributes: Mapping[str, Attribute],
    constants: Sequence[str] = (),
) -> tuple[NDArray[Any], ...]:
    """Runs the operator. A slot that holds None is empty; `constants` become part of the model."""
    inputs: list[tuple[str, int, Any]] = []
    feed = {}
    for name, array in slots.items():
        if array is None:
            inputs.append(("", 0, None))
            continue
        try:
            dtype = _native.dtype_number(name, array)
        except Error as error:
            raise type(error)(f"{op}: {error}") from None
        if name in constants:
            held = np.asarray(plain_value(name, array))
            inputs.append((name, dtype, (held.shape, held.dtype, held.tobytes())))
        else:
            inputs.append((name, dtype, None))
            feed[name] = array
    return tuple(_model(describe(op, inputs, attributes)).run(feed).values())
