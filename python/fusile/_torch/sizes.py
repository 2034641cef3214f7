"""The symbolic sizes of a graph, and what they come to in one call."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusile._torch.program import Declined

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Reader = Callable[[Sequence[Any]], int]


def _integers_of(index: int, example: Any) -> Iterator[tuple[Any, Reader]]:
    if isinstance(example, torch.Tensor) and example.layout == torch.strided:
        for axis in range(example.ndim):
            yield example.size(axis), lambda given, a=axis: given[index].size(a)  # type: ignore[misc]
    else:
        yield example, lambda given: given[index]


def find_symbols(placeholders: Sequence[Node]) -> dict[Any, Reader]:
    """For each symbol that the arguments of a call reveal, how to read it from them."""
    readers: dict[Any, Reader] = {}
    for index, node in enumerate(placeholders):
        for size, reader in _integers_of(index, node.meta.get("val")):
            # The ragged size of a jagged tensor is a symbol too, but stands for no one number.
            if (
                isinstance(size, torch.SymInt)
                and size.node.expr.is_Symbol
                and not size.node.is_nested_int()
            ):
                readers.setdefault(size.node.expr, reader)
    return readers


class Sizes:
    """Evaluates symbolic numbers, given the symbols."""

    def __init__(self, symbols: dict[Any, int]) -> None:
        self.symbols = symbols
        self.evaluations = 0
        self._known: dict[Any, Any] = {}

    def number(self, symbolic: Any) -> Any:
        if not isinstance(symbolic, SYMBOLIC):
            return symbolic
        self.evaluations += 1
        expression = symbolic.node.expr
        if expression not in self._known:
            if not expression.free_symbols <= self.symbols.keys():
                raise Declined("a size or scalar that depends on data")
            self._known[expression] = expression.xreplace(self.symbols)
        return symbolic.node.pytype(self._known[expression])

    def numbers(self, symbolic: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(self.number, symbolic))
