"""Finding the model for a trace by its structure, so that to trace again is not to plan again."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusile._graph.builder import Call, carrier, declare, join_sizes, read_carrier
from fusile._graph.value import DType, Shape
from fusile._model import Model

Feed = dict[str, NDArray[Any]]

MOST_KEPT = 256


class Models:
    """A number or a size is built into a model until it is seen to change. From then on it is an
    input. The shapes of arrays are no part of a model."""

    def __init__(self, settings: dict[bytes, bytes]) -> None:
        self._settings = settings
        # Each entry holds one pair, which threads must see change as a whole: the latest model, and
        # the sizes and the bytes of the numbers that are built into it.
        self._entries: Callable[..., list[Any]] = lru_cache(MOST_KEPT)(lambda *key: [(None, {})])

    def find(
        self,
        calls: list[Call],
        constants: Feed,
        outputs: tuple[str, ...],
        arrays: dict[str, tuple[DType, int]],
        numbers: Feed,
        lists: dict[str, Shape],
    ) -> tuple[Model, Feed]:
        """The model, and the numbers and listed sizes that it takes beside the arrays, of which
        it needs the dtypes and ranks."""
        parts = {name: [f"{name}[{i}]" for i in range(len(x))] for name, x in lists.items()}
        sizes = {part: n for x in lists for part, n in zip(parts[x], lists[x], strict=True)}
        signature = (
            *arrays.items(),
            *[(name, x.dtype, x.ndim) for name, x in numbers.items()],
            *[(name, min(n, 0)) for name, n in sizes.items()],  # No carrier has a negative one.
        )
        entry = self._entries(tuple(calls), outputs, signature)
        model, fixed = entry[0]
        given = {name: (x.shape, x.tobytes()) for name, x in numbers.items()} | sizes
        steady = dict(fixed.items() & given.items()) if model else given
        feed = {name: x for name, x in numbers.items() if name not in steady}
        carried = [name for name in sizes if name not in steady]
        feed |= {f"carrier of {name}": carrier(sizes[name]) for name in carried}
        if model is None or len(steady) < len(fixed):
            start = [read_carrier(f"carrier of {name}", name) for name in carried]
            start += [join_sizes(parts[name], name) for name in lists]
            inputs = {name: x.dtype for name, x in feed.items()}
            inputs |= {name: dtype for name, (dtype, _) in arrays.items()}
            known = numbers | {name: np.array([n], np.int64) for name, n in sizes.items()}
            constants = constants | {name: known[name] for name in steady}
            model = Model(declare(start + calls, inputs, constants), outputs, self._settings)
            entry[0] = model, steady
        return model, feed
