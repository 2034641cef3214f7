"""Finding out all that a function reads, so that its trace can serve later calls.

A rehearsal runs a copy of the function in a closed world. Its globals, closure, defaults and
imports hold stand-ins: tracers for arrays, copies for lists and dicts, and for any other object a
proxy that records each attribute read through it. A Python function that it calls is copied in the
same way. Only constants and pure functions pass. For example,

    def forward(self, x):
        return np.tanh(x @ self.w.T) * self.gain

records the global `np`, its `tanh`, the form of `self.w` and the value of `self.gain`. While these
reads give the same, the function would do the same.

Whatever else is asked of the outside world ends the rehearsal before it has had any effect: a
draw, a clock, a print, a store. So does any exception. The function itself is then called, on
the real objects, as if no rehearsal had been.
"""

import builtins
import inspect
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import (
    CellType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    WrapperDescriptorType,
)
from typing import Any, NoReturn

import numpy as np

from fusile._errors import Error
from fusile._jit.arguments import is_nest
from fusile._jit.inventory import Inventory, Read
from fusile._jit.obstacles import Untraceable
from fusile._jit.program import current_program, unsupported
from fusile._jit.purity import find_opening, is_pure, is_scipy_s
from fusile._jit.stand_ins import StandIns
from fusile._jit.substitutes import as_step, substitute

_LONGEST_NEST = 1000  # To compare a longer one on each call costs more than a trace saves.
_NOTHING = object()


class Transparent:
    """A function's wrapper that, during a trace, binds and calls as the function does."""

    _function: Callable[..., Any]


_BINDERS = (FunctionType, MethodType, MemberDescriptorType, classmethod, staticmethod)


class Rehearsal(StandIns):
    def __init__(self, inventory: Inventory) -> None:
        super().__init__(inventory)
        self.reads: list[Read] = []
        self._answers: dict[tuple[int, Any, Any], Any] = {}
        self._callables: dict[int, Callable[..., Any]] = {}
        self._scopes: list[_Globals] = []
        self._cells: dict[int, tuple[CellType, Any]] = {}
        """A copy and its first content, by the id of the cell, which closures may share."""

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            result = super().call(function, args, kwargs)
            if any(cell.cell_contents is not was for cell, was in self._cells.values()):
                raise unsupported("a store to a nonlocal variable")
            for scope in self._scopes:
                scope.check_stores()
            return result
        except Error:
            raise
        except Exception as failure:  # The stand-ins may be its cause, and not the function.
            raise _as_obstacle(failure) from None
        finally:  # These cycles would keep the call's objects until the next collection.
            self._callables.clear()
            self._scopes.clear()
            self._cells.clear()
            self._answers.clear()

    def read(self, position: int, get: Callable[[Any, Any], Any], name: Any, path: str = "") -> Any:
        """A stand-in for get(object, name)."""
        if (position, get, name) not in self._answers:
            value = get(self.inventory.objects[position], name)
            if is_nest(value) and len(value) > _LONGEST_NEST:
                raise unsupported(f"reading {path or name}, which has over {_LONGEST_NEST} items")
            description = self.inventory.describe(value)
            constant = _NOTHING if id(value) in self.inventory.positions else value
            self.reads.append((position, get, name, description, constant))
            self._answers[position, get, name] = self.of(value, path or str(name))
        return self._answers[position, get, name]

    def store(self, position: int, get: Callable[[Any, Any], Any], name: str, value: Any) -> None:
        """Only what was read may be stored back, as `w += 1` does with an array."""
        if self._answers.get((position, get, name), _NOTHING) is not value:
            raise unsupported(f"a store to {name}")

    def get_attribute(self, position: int, name: str) -> Any:
        owner = self.inventory.objects[position]
        if _is_stored(owner, name):
            return self.read(position, getattr, name)
        member = inspect.getattr_static(type(owner), name, None)
        if type(member) is property and _has_plain(owner, "__getattribute__"):
            return self.read(position, _getter, name)(self.made[position])
        self.read(position, _is_stored, name)  # It may be by the next call, as a cached one is.
        raise unsupported(f"reading the attribute {name}")

    def set_attribute(self, position: int, name: str, value: Any) -> None:
        if not _has_plain(self.inventory.objects[position], "__setattr__"):
            raise unsupported(f"a store to {name}")
        self.store(position, getattr, name, value)

    def as_callable(self, position: int) -> Callable[..., Any]:
        if position not in self._callables:
            self._callables[position] = self._make_callable(position)
        return self._callables[position]

    def _make_callable(self, position: int) -> Any:
        function, part = self.inventory.objects[position], partial(self.read, position, getattr)
        kind = type(function)
        if is_pure(function) or is_scipy_s(function):
            self.read(position, operator.is_, function)
            return substitute(function) if is_pure(function) else as_step(function)
        if kind is FunctionType:
            return self._copy_function(position)
        if kind is MethodType:
            return _bind(part("__func__"), [part("__self__")], {})
        if issubclass(kind, Transparent):
            return part("_function")
        method = inspect.getattr_static(kind, "__call__", None)
        if method is partial.__call__:
            return _bind(part("func"), part("args"), part("keywords"))
        if type(method) is not FunctionType:
            raise unsupported(f"a call of {getattr(function, '__name__', kind.__name__)}")
        return _bind(self.read(position, _of_class, "__call__"), [self.made[position]], {})

    def _copy_function(self, position: int) -> FunctionType:
        function = self.inventory.objects[position]
        code = self.read(position, getattr, "__code__")
        if opening := find_opening(code):
            raise unsupported(f"{opening} in {code.co_name}")
        cells = tuple(self._copy_cell(position, i) for i in range(len(code.co_freevars)))
        self._scopes.append(_Globals(self, position))
        copy = FunctionType(code, self._scopes[-1], closure=cells)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                setattr(copy, name, self.read(position, getattr, name))
        return copy

    def _copy_cell(self, position: int, index: int) -> CellType:
        function = self.inventory.objects[position]
        content = self.read(position, _in_cell, index, function.__code__.co_freevars[index])
        fresh = CellType(content), content
        return self._cells.setdefault(id(function.__closure__[index]), fresh)[0]

    def _of_object(self, x: Any, position: int, path: str) -> Any:
        if issubclass(type(x), Mapping | Sequence):  # A match statement asks only the type.
            raise unsupported(f"{path}, of type {type(x).__name__}")
        return _proxy(self, position)


class _Globals(dict[str, Any]):
    """Holds only what the function stores, so each read is a miss."""

    def __init__(self, rehearsal: Rehearsal, position: int) -> None:
        super().__init__(__builtins__={"__import__": partial(_import, rehearsal, position)})
        self._rehearsal, self._position = rehearsal, position

    def __missing__(self, name: str) -> Any:
        return self._rehearsal.read(self._position, _global, name)

    def check_stores(self) -> None:
        for name, value in self.items():
            if not name.startswith("__"):
                self._rehearsal.store(self._position, _global, name, value)


class _Proxy:
    __slots__ = ("place",)

    def __getattribute__(self, name: str) -> Any:
        rehearsal, position = _place(self)
        return rehearsal.get_attribute(position, name)

    def __setattr__(self, name: str, value: Any) -> None:
        rehearsal, position = _place(self)
        rehearsal.set_attribute(position, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        rehearsal, position = _place(self)
        return rehearsal.as_callable(position)(*args, **kwargs)


def _refuse_operator(proxy: _Proxy, *_: Any) -> NoReturn:
    rehearsal, position = _place(proxy)
    raise unsupported(f"an operator of {type(rehearsal.inventory.objects[position]).__name__}")


# Python looks for special methods in the class alone. These are those of numbers and arrays.
_OPERATORS = {
    name
    for kind in (float, np.ndarray)
    for name, member in vars(kind).items()
    if isinstance(member, WrapperDescriptorType) and name != "__init__"
}
for _name in {*_OPERATORS, "__delattr__"} - vars(_Proxy).keys():
    setattr(_Proxy, _name, _refuse_operator)


def _proxy(rehearsal: Rehearsal, position: int) -> _Proxy:
    made = _Proxy()
    object.__setattr__(made, "place", (rehearsal, position))
    return made


def _place(proxy: _Proxy) -> tuple[Rehearsal, int]:
    place: tuple[Rehearsal, int] = object.__getattribute__(proxy, "place")
    return place


def _as_obstacle(failure: Exception) -> Untraceable:
    cause = failure if isinstance(failure, Untraceable) else current_program().obstacle
    cause = cause or Untraceable(f"code that raises {type(failure).__name__} ({failure})")
    frames = reversed(list(traceback.walk_tb(failure.__traceback__)))
    return type(cause)(f"{cause}{_innermost_line(frames)}")


def current_place() -> str:
    return _innermost_line(traceback.walk_stack(inspect.currentframe()))


def _innermost_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Of the user's, for the end of a message."""
    for frame, line in frames:
        if isinstance(frame.f_globals, _Globals):
            return f", at {frame.f_code.co_filename}:{line}"
    return ""


def _bind(function: Any, first: Any, keywords: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*first, *args, **keywords | kwargs)


def _import(rehearsal: Rehearsal, position: int, name: str, *rest: Any) -> Any:
    scope = rehearsal.inventory.objects[position].__globals__
    module = builtins.__import__(name, scope, *rest[1:])
    return rehearsal.read(position, _module, module.__name__)


def _has_plain(owner: Any, method: str) -> bool:
    return type(inspect.getattr_static(type(owner), method)) is WrapperDescriptorType


def _is_stored(owner: Any, name: str) -> bool:
    """Whether the attribute is there, and reading it runs no code but what binds a method."""
    found = inspect.getattr_static(owner, name, _NOTHING)
    kind = type(found)
    binds = kind in _BINDERS or issubclass(kind, Transparent | partial) or is_pure(found)
    is_inert = binds or not hasattr(kind, "__get__")
    return found is not _NOTHING and is_inert and _has_plain(owner, "__getattribute__")


def _global(function: Any, name: str) -> Any:
    scope = function.__globals__
    return scope[name] if name in scope else function.__builtins__[name]


def _in_cell(function: Any, index: int) -> Any:
    return function.__closure__[index].cell_contents


def _module(_: Any, name: str) -> Any:
    return sys.modules[name]


def _of_class(owner: Any, name: str) -> Any:
    return getattr(type(owner), name)


def _getter(owner: Any, name: str) -> Any:
    return _of_class(owner, name).fget
