"""The symbolic sizes of a graph, as numbers that rules can compute with.

A graph is translated once for a family of calls, from an example, as a plan is (src/ir/size.h).
Arithmetic on an open number gives another. A comparison answers as the example does and leaves a
guard, and so does any use of the number itself, as in `range(n)`. The translation then serves every
call that passes the guards, and is the one that such a call would have made.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.functions import FloorDiv, PythonMod
from torch.utils._sympy.printers import PythonPrinter

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Reader = Callable[[Sequence[Any]], int]
Symbols = tuple[int, ...]
"""What the symbols of a graph come to in one call."""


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


@lru_cache(maxsize=4096)
def _in_python(expression: Any) -> str:
    return f"({PythonPrinter().doprint(expression)})"


def example_of(x: Any) -> Any:
    """It leaves no guard, so only its type may be relied on."""
    return x.example if isinstance(x, Open) else x


def _arithmetic(
    plain: Callable[[Any, Any], Any], symbolic: Callable[[Any, Any], Any] | None = None
) -> tuple[Callable[[Open, Any], Any], Callable[[Open, Any], Any]]:
    """An operator and its reflection. SymPy would reorder floats, so those are fixed."""

    def combine(family: Family, *operands: Any) -> Any:
        examples = [*map(example_of, operands)]
        if symbolic and all(type(x) is int for x in examples):
            terms = (x.expression if isinstance(x, Open) else x for x in operands)
            example, result = plain(*examples), symbolic(*terms)
            return example if result.is_number else Open(family, result, example)
        return plain(*(x.fixed() if isinstance(x, Open) else x for x in operands))

    return lambda a, b: combine(a.family, a, b), lambda b, a: combine(b.family, a, b)


def _comparison(holds: Callable[[Any, Any], bool], sign: str) -> Callable[[Open, Any], bool]:
    def compare(a: Open, b: Any) -> bool:
        if not isinstance(b, Open | int | float):
            return NotImplemented  # type: ignore[no-any-return]
        answer = holds(a.example, example_of(b))
        if repr(a) != repr(b):
            a.family.guards[f"{'' if answer else 'not '}{a!r} {sign} {b!r}"] = None
        return answer

    return compare


class Open:
    """A number that differs within a family. Its `repr` is Python that computes it."""

    def __init__(self, family: Family, expression: Any, example: Any) -> None:
        self.family, self.expression, self.example = family, expression, example

    def fixed(self) -> Any:
        """The example, under a guard that it is the number."""
        self.family.guards[f"{self!r} == {self.example!r}"] = None
        return self.example

    __add__, __radd__ = _arithmetic(operator.add, operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub, operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, FloorDiv)
    __mod__, __rmod__ = _arithmetic(operator.mod, PythonMod)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __eq__ = _comparison(operator.eq, "==")
    __lt__ = _comparison(operator.lt, "<")
    __le__ = _comparison(operator.le, "<=")
    __gt__ = _comparison(operator.gt, ">")
    __ge__ = _comparison(operator.ge, ">=")

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __repr__(self) -> str:
        return _in_python(self.expression)


def factors_of(size: Any) -> list[Any]:
    """Of a product of several open sizes, those and any constant. Else the size alone."""
    if not isinstance(size, Open) or not (size.expression.is_Mul or size.expression.is_Pow):
        return [size]
    powers = size.expression.as_powers_dict()
    if not all(
        base.is_integer and count.is_Integer and count > 0 for base, count in powers.items()
    ):
        return [size]
    terms = [base for base, count in powers.items() for _ in range(count)]
    factors = [int(x) if x.is_number else size.family.open(x) for x in terms]
    are_several = sum(isinstance(x, Open) for x in factors) > 1
    return factors if are_several and all(x > 0 for x in factors) else [size]


class Family:
    """The calls of a graph for which all that was asked about open numbers has the same answers."""

    def __init__(self, examples: dict[Any, int]) -> None:
        self.guards: dict[str, None] = {}
        """In order, since one may keep the next from dividing by zero."""
        self._examples = examples
        self._known: dict[Any, Open] = {}

    def knows(self, symbolic: Any) -> bool:
        """Else it depends on data."""
        if not isinstance(symbolic, SYMBOLIC):
            return True
        return bool(symbolic.node.expr.free_symbols <= self._examples.keys())

    def open(self, expression: Any) -> Open:
        if expression not in self._known:
            example = self._compile(_in_python(expression))(*self._examples.values())
            self._known[expression] = Open(self, expression, example)
        return self._known[expression]

    def number(self, symbolic: Any) -> Any:
        if not isinstance(symbolic, SYMBOLIC):
            return symbolic
        expression = symbolic.node.expr
        if not expression.free_symbols:
            return symbolic.node.pytype(expression)
        return self.open(expression)

    def function_for(self, numbers: object) -> Callable[..., Any]:
        """From the symbols of a call to these numbers, which may be in tuples and lists."""
        return self._compile(repr(numbers))

    def membership(self) -> Callable[..., bool]:
        """From the symbols of a call to whether it passes the guards so far."""
        return self._compile(" and ".join(self.guards) or "True")

    def _compile(self, source: str) -> Callable[..., Any]:
        """The source holds numbers and PyTorch's names for symbols, and no text of the user's."""
        names = SYMPY_INTERP | {"inf": float("inf"), "nan": float("nan")}
        parameters = ", ".join(map(str, self._examples))
        function: Callable[..., Any] = eval(f"lambda {parameters}: {source}", names)
        return function
