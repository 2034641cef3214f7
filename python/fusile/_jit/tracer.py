"""The stand-in for an array. What NumPy is asked to do with it becomes calls in a program.

A tracer holds a value, and a write makes it hold another. A view knows how to take its value from
its base and how to put it back, so reads and writes act in program order.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from fusile._graph.value import DType, Shape, Value
from fusile._jit.arguments import ARRAY_TYPES, leaves
from fusile._jit.program import Program, current_program, unsupported

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
_METHODS: dict[str, Callable[..., Any]] = {}
_signature = cache(inspect.signature)


def rule(functions: str = "", methods: str = "") -> Callable[[_Rule], _Rule]:
    """Registers what some functions of NumPy, and some methods of an array, do."""

    def register(implementation: _Rule) -> _Rule:
        _FUNCTIONS.update({f"numpy.{name}": implementation for name in functions.split()})
        _METHODS.update(dict.fromkeys(methods.split(), implementation))
        return implementation

    return register


def follow_rule(what: str, implementation: Any, /, *args: Any, **kwargs: Any) -> Any:
    if implementation is None:
        raise unsupported(what)
    kwargs = {name: value for name, value in kwargs.items() if name != "out" or value is not None}
    try:
        _signature(implementation).bind(*args, **kwargs)
    except TypeError as mismatch:
        raise unsupported(f"this call of {what}: {mismatch}") from None
    return implementation(*args, **kwargs)


class View(NamedTuple):
    base: Tracer
    take: Callable[[Tracer], Tracer]
    put: Callable[[Tracer, Tracer], Tracer]
    """Gives the base's value once the view has a new one."""
    select: Callable[..., Any]
    """Takes the same view of a plain array, with the operands after it."""
    operands: tuple[Any, ...]
    is_doubtful: bool
    """NumPy's might be a copy: the base's strides decide."""


class Tracer(NDArrayOperatorsMixin):
    # So that a store to one of an array's attributes, such as `flat`, does not pass unnoticed.
    __slots__ = ("_value", "is_in_c_order", "is_scalar", "view", "writes")

    def __init__(self, value: Value, *sources: Tracer) -> None:
        """NumPy lays a result out in memory like the `sources` that it is computed from."""
        self._value = value
        self.is_scalar = not value.rank
        """NumPy would have a scalar here, which cannot change, and not an array of rank 0."""
        self.is_in_c_order: bool = value.rank < 2 or all(x.is_in_c_order for x in sources)
        """NumPy's array would surely be C-contiguous."""
        self.view: View | None = None
        self.writes = 0
        """To the owner's elements, as of this tracer's value."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a function which asks isinstance takes the branch that it would in NumPy."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> Shape:
        """Whoever asks may do anything with it, so the trace then serves no other."""
        cast(Program, self._value.builder).depends_on_sizes = True
        return self._value.shape

    @property
    def owner(self) -> Tracer:
        """The tracer whose elements these are."""
        return self.view.base.owner if self.view else self

    @property
    def symbolic(self) -> Value:
        """What the elements are at this point of the program."""
        if self.view and self.writes != self.owner.writes:
            self._value, self.writes = self.view.take(self.view.base).symbolic, self.owner.writes
        return self._value

    def write(self, value: Tracer) -> None:
        """The value has this tracer's dtype and shape."""
        target = self
        while view := target.view:
            target, value = view.base, view.put(view.base, value)
        target._value = value.symbolic
        target.writes += 1

    def viewed(
        self,
        take: Callable[[Tracer], Tracer],
        put: Callable[[Tracer, Tracer], Tracer],
        select: Callable[..., Any],
        *operands: Any,
        is_doubtful: bool = False,
    ) -> Tracer:
        """A scalar has no views: NumPy first makes an array of it."""
        base = as_array(self)
        made = take(base)
        made.view = View(base, take, put, select, operands, is_doubtful)
        made.writes, made.is_scalar, made.is_in_c_order = base.owner.writes, False, False
        return made

    def stand_in(self) -> NDArray[Any]:
        """An array that takes no memory, on which NumPy can check arguments and find shapes."""
        return np.broadcast_to(np.ones((), self.dtype), self.shape)

    ndim = property(lambda self: self._value.rank)
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    real = property(lambda self: self)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))

    def __repr__(self) -> NoReturn:
        raise unsupported("making text of data")

    def __len__(self) -> int:
        return len(self.stand_in())

    def __iter__(self) -> Iterator[Tracer]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Tracer:
        item: Tracer = _METHODS["__getitem__"](self, index)
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        _METHODS["__setitem__"](self, index, value)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(follow_rule, f"ndarray.{name}", _METHODS[name], self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise unsupported(f"ndarray.{name}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return _METHODS["__array_ufunc__"](ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        what = f"{function.__module__}.{function.__name__}"
        return follow_rule(what, _FUNCTIONS.get(what), *args, **kwargs)

    def __bool__(self) -> NoReturn:
        raise unsupported(
            "branching on data: bool(), if, while, and, or, not, min() and max() need its value",
            "use numpy.where, numpy.minimum or numpy.maximum",
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise unsupported(
            "making a plain array of a traced one, as numpy.asarray does, nor storing one in a "
            "plain array or indexing a plain array by one",
            "use astype, numpy.stack or numpy.zeros_like, or pass the plain array as an argument",
        )

    def _refuse_number(self, *_: Any) -> NoReturn:
        raise unsupported("making a Python number of data: int(), float(), round() or an index")

    __int__ = __float__ = __index__ = __round__ = _refuse_number


def constant(value: Any, dtype: DTypeLike) -> Tracer:
    return Tracer(current_program().constant(value, dtype))


def data(value: Any, dtype: DTypeLike | None = None) -> Tracer:
    return Tracer(current_program().add_number(np.array(value, dtype)))


def traced(x: Any) -> Tracer:
    if isinstance(x, Tracer):
        return x
    if type(x) in ARRAY_TYPES:
        made = Tracer(current_program().capture(x))
        made.is_in_c_order = x.flags.c_contiguous
        return made
    if isinstance(x, np.ndarray):
        raise unsupported(f"an array of type {type(x).__name__}")
    if any(isinstance(leaf, Tracer) for leaf in leaves(x)):
        stacked: Tracer = _FUNCTIONS["numpy.stack"](x)
        return stacked
    return data(x)


def apply(op: str, *operands: Tracer, **options: Any) -> Tracer:
    """`Value.apply`, on tracers."""
    first, *rest = [x.symbolic for x in operands]
    return Tracer(first.apply(op, *rest, **options), *operands)


def copy(x: Tracer) -> Tracer:
    """With the same order in memory."""
    made = Tracer(x.symbolic, x)
    made.is_scalar = x.is_scalar
    return made


def as_array(x: Tracer) -> Tracer:
    if not x.is_scalar:
        return x
    made = copy(x)
    made.is_scalar = False
    return made


def reshaped(x: Tracer, shape: Iterable[int]) -> Tracer:
    return Tracer(x.symbolic.reshape(*shape), x)


def expanded(x: Tracer, shape: Shape) -> Tracer:
    np.broadcast_to(x.stand_in(), shape)
    return Tracer(x.symbolic.expand(*shape), x)


def axis_of(x: Tracer, axis: int) -> int:
    """Counts a negative axis from the end."""
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    return int(axis % x.ndim)


def with_axis(a: Any, axis: int | None) -> tuple[Tracer, int]:
    """No axis stands for the flattened array."""
    x = traced(a)
    x = reshaped(x, [x.size]) if axis is None or not x.ndim else x
    return x, axis_of(x, axis or 0)


def axes_of(x: Tracer, axes: Any) -> list[int]:
    """One axis or several; None is all."""
    return list(range(x.ndim)) if axes is None else [axis_of(x, a) for a in np.atleast_1d(axes)]
