"""What a mask picks, as in `x[m]`, without a size that data decides.

A selection stands for the picked elements, but holds all of them, and the mask. Elementwise work is
done on all; a reduction leaves the others out; and `y[m] = selection` is a `where`. Only if
something else is asked, such as its length, does a step pick them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import chain
from typing import Any, TypeGuard

import numpy as np

from fusile._graph.value import DType, Shape, Value
from fusile._jit.arguments import map_leaves
from fusile._jit.dispatch import SHORTCUTS, take_step
from fusile._jit.obstacles import Lacking
from fusile._jit.program import current_program
from fusile._jit.promotion import cast
from fusile._jit.tracer import Tracer, axes_of, copy, plain, refuse_if, reshaped

BY_A_MASK = "this use of a mask, whose data decides a size"

_MAY_FAIL = (np.floor_divide, np.remainder, np.fmod, np.divmod, np.power)


class Selection(Tracer):
    __slots__ = ("is_picked", "mask")

    is_picked: bool
    mask: Tracer
    """Of the leading axes of the value."""

    @staticmethod
    def of(whole: Tracer, mask: Tracer) -> Selection:
        made = Selection(whole.symbolic)
        made.mask, made.is_picked, made.is_scalar = copy(mask), False, False
        return made

    @property
    def whole(self) -> Tracer:
        return Tracer(self._value)

    @property
    def ndim(self) -> int:
        return self._value.rank + (0 if self.is_picked else 1 - self.mask.ndim)

    @property
    def shape(self) -> Shape:
        return self.symbolic.shape

    @property
    def symbolic(self) -> Value:
        if not self.is_picked:
            self._value, self.is_picked = pick(self.whole, [self.mask]).symbolic, True
            del self.mask
        return super().symbolic

    def write(self, value: Tracer) -> None:
        self.symbolic  # noqa: B018
        super().write(value)

    def take_over(self, result: Tracer) -> bool:
        """For `x[m] += 1`."""
        new = aligned_with(result, self.mask, self.ndim - 1)
        if new is None or new.shape != self._value.shape:
            return False
        self._value = cast(new, self.dtype).symbolic
        return True


def is_mask(item: Any) -> bool:
    return isinstance(item, Tracer) and item.dtype == bool


def as_integers(x: Tracer, items: list[Any]) -> tuple[Any, ...] | None:
    """The same index with no mask, if its masks are the same in each call."""
    masks = list(filter(is_mask, items))
    if any(mask.varies or not mask.ndim for mask in masks):
        return None
    if any(isinstance(item, Tracer) and not is_mask(item) for item in items):
        return None
    x.stand_in()[tuple(plain(items))]  # NumPy checks the masks' shapes.
    return tuple(chain(*(plain(item).nonzero() if is_mask(item) else [item] for item in items)))


def pick(x: Tracer, items: list[Any]) -> Any:
    if (index := as_integers(x, items)) is not None:
        return x[index]
    return take_step(BY_A_MASK, operator.getitem, (x, tuple(items)), {}, sizes_change=True)


def is_pending(x: object) -> TypeGuard[Selection]:
    return type(x) is Selection and not x.is_picked


def aligned_with(x: object, mask: Tracer, trailing_axes: int) -> Tracer | None:
    """All elements of a selection by an equal mask, with that many axes after the mask's."""
    if is_pending(x) and x.ndim - 1 == trailing_axes and _are_equal(x.mask.symbolic, mask.symbolic):
        return x.whole
    return None


def _are_equal(a: Value, b: Value) -> bool:
    """Whether they are computed alike, as the two masks in `x[x > 0] = f(x[x > 0])` are."""
    program = current_program()
    pending, seen = [(a.name, b.name)], set()
    while pending:
        first, second = names = pending.pop()
        if first == second or names in seen:
            continue
        seen.add(names)
        if first in program.producers and second in program.producers:
            one, other = (program.calls[program.producers[name]] for name in names)
            forms = [
                (call.op, call.attributes, len(call.inputs), call.outputs.index(name))
                for call, name in ((one, first), (other, second))
            ]
            if forms[0] != forms[1]:
                return False
            pending += zip(one.inputs, other.inputs, strict=True)
        elif (literal := _literal(first)) is None or literal != _literal(second):
            return False
    return True


def _literal(name: str) -> object:
    program = current_program()
    if (number := program.numbers.get(name)) is not None:
        return number.dtype, number.shape, number.tobytes()
    return program.size_lists.get(name)


def on_selections(callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For an elementwise function whose other operands do not reach the axis of the picks."""
    first = next(filter(is_pending, args), None)
    if first is None or any(map(is_pending, kwargs.values())) or "copy" in kwargs:
        raise Lacking
    mask, trailing_axes = first.mask, first.ndim - 1
    operands: list[Any] = []
    for x in args:
        operands.append(aligned_with(x, mask, trailing_axes) if is_pending(x) else x)
        if operands[-1] is None if is_pending(x) else _rank(x) > trailing_axes:
            raise Lacking
    if any(_rank(x) > trailing_axes for x in kwargs.values()):
        raise Lacking
    if callee in _MAY_FAIL and is_pending(args[1]) and args[1].dtype.kind in "iu":
        operands[1] = np.where(_spread(first), operands[1], 1)
    return map_leaves(lambda x: Selection.of(x, mask), callee(*operands, **kwargs))


def _rank(x: Any) -> int:
    return np.ndim(x) if isinstance(x, np.ndarray | list | tuple) else 0


def _spread(x: Selection) -> Any:
    return reshaped(x.mask, x.mask.shape + (1,) * (x.ndim - 1))


def _reduction(idle: Callable[[DType], Any] | None) -> Callable[..., Any]:
    """`idle` gives a start that changes no result, to a reduction that has no identity."""

    def reduce(callee: Any, x: Any = None, axis: Any = None, *rest: Any, **kwargs: Any) -> Any:
        if not is_pending(x) or rest or kwargs.keys() - {"dtype", "ddof"}:
            raise Lacking
        axes, first = axes_of(x, axis), x.mask.ndim
        trailing = tuple(first + a - 1 for a in axes if a)
        if 0 not in axes:
            return Selection.of(callee(x.whole, trailing, **kwargs), x.mask)
        if idle:
            refuse_if(~x.mask.any(), "an extreme of no elements")
            kwargs["initial"] = idle(x.dtype)
        return callee(x.whole, (*range(first), *trailing), where=_spread(x), **kwargs)

    return reduce


def _limit(sign: int) -> Callable[[DType], Any]:
    def limit(dtype: DType) -> Any:
        if dtype.kind in "iu":
            return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
        if dtype.kind == "c":
            raise Lacking
        return sign > 0 if dtype.kind == "b" else sign * np.inf

    return limit


SHORTCUTS.update(dict.fromkeys(["around", "astype", "clip", "copy", "round"], on_selections))
SHORTCUTS.update(
    dict.fromkeys(["all", "any", "mean", "prod", "std", "sum", "var"], _reduction(None))
)
SHORTCUTS.update(dict.fromkeys(["amax", "max"], _reduction(_limit(-1))))
SHORTCUTS.update(dict.fromkeys(["amin", "min"], _reduction(_limit(1))))
SHORTCUTS["where"] = lambda callee, *args: on_selections(callee, *args[: 3 * (len(args) == 3)])
