"""Finding the model for a trace by its structure, so that to trace again is not to plan again."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from fusile._graph.builder import Builder, declare
from fusile._model import Model

Feed = dict[str, NDArray[Any]]

MOST_KEPT = 256


class Models:
    """A number is built into a model until it is seen to change. From then on it is an input."""

    def __init__(self, settings: dict[bytes, bytes]) -> None:
        self._settings = settings
        # Each entry holds one pair, which threads must see change as a whole: the latest model, and
        # the bytes of the numbers that are built into it.
        self._entries: Callable[..., list[Any]] = lru_cache(MOST_KEPT)(lambda *key: [(None, {})])

    def find(
        self, builder: Builder, outputs: tuple[str, ...], arrays: Feed, numbers: Feed
    ) -> tuple[Model, Feed]:
        """The model, and what it takes: the arrays, and some of the numbers."""
        signature = tuple((name, x.dtype, x.shape) for name, x in (arrays | numbers).items())
        entry = self._entries(tuple(builder.calls), outputs, signature)
        model, fixed = entry[0]
        given = {name: x.tobytes() for name, x in numbers.items()}
        steady = dict(fixed.items() & given.items()) if model else given
        feed = arrays | {name: x for name, x in numbers.items() if name not in steady}
        if model is None or len(steady) < len(fixed):
            inputs = {name: x.dtype for name, x in feed.items()}
            constants = builder.constants | {name: numbers[name] for name in steady}
            model = Model(declare(builder.calls, inputs, constants), outputs, self._settings)
            entry[0] = model, steady
        return model, feed
