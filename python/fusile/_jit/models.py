"""Finding the model for a trace by its structure, so that to trace again is not to plan again."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from fusile._model import Model
from fusile._node import Constant, Node, model_of

MOST_KEPT = 256


@dataclass
class _Entry:
    latest: tuple[Model | None, dict[str, Constant]] = field(default_factory=lambda: (None, {}))
    """A model and the numbers that are built into it, which threads must see change together."""


class Models:
    """A number is built into a model until it is seen to change. From then on it is an input."""

    def __init__(self, settings: dict[bytes, bytes]) -> None:
        self._settings = settings
        self._entries = lru_cache(MOST_KEPT)(lambda *structure: _Entry())

    def find(
        self,
        nodes: tuple[Node, ...],
        outputs: tuple[str, ...],
        shapes: Hashable,
        numbers: Mapping[str, Constant],
    ) -> tuple[Model, dict[str, NDArray[Any]]]:
        """The model, and those of the numbers that it takes. The nodes declare all as inputs."""
        entry = self._entries(nodes, outputs, shapes)
        model, fixed = entry.latest
        steady = dict(fixed.items() & numbers.items() if model else numbers)
        if model is None or len(steady) < len(fixed):
            model = model_of((_with(steady, node) for node in nodes), outputs, self._settings)
            entry.latest = model, steady
        return model, {name: x.array() for name, x in numbers.items() if name not in steady}


def _with(numbers: Mapping[str, Constant], node: Node) -> Node:
    inputs = (
        (name, dtype, numbers.get(name, fixed) if dtype else None)
        for name, dtype, fixed in node.inputs
    )
    return node._replace(inputs=tuple(inputs))
