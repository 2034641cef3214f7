"""`@fusile.jit`: a function of NumPy arrays is run on tracers, which write a model.

A trace has no effect on anything. So wherever one cannot stand for the call, the function itself is
called instead.
"""

import functools
import logging
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from fusile import _stats
from fusile._errors import UnsupportedError
from fusile._jit import indexing, movement, products, reductions, ufuncs  # noqa: F401  (the rules)
from fusile._jit.inventory import Inventory, Read
from fusile._jit.models import MOST_KEPT, Models
from fusile._jit.program import Untraceable
from fusile._jit.rehearsal import Rehearsal, Transparent
from fusile._jit.trace import Trace
from fusile._model import encode_options

_P = ParamSpec("_P")
_R = TypeVar("_R")

_MOST_VERDICTS = 8  # For one kind of arguments, such as the layers of a network.

_Verdict = tuple[list[Read], Trace | str]
"""What a rehearsal read, and its trace or else what stood in the way."""


def _lists_by_description() -> Callable[..., list[Any]]:
    """This cache needs no lock, which a fork might find taken."""
    return functools.lru_cache(MOST_KEPT)(lambda *description: [])


def _keep(verdicts: list[_Verdict], newest: _Verdict) -> None:
    verdicts[:] = [newest, *verdicts[: _MOST_VERDICTS - 1]]


class _Method(functools.partial[Any]):
    """A bound method of Python's would not give its object to `explain`."""

    __name__ = property(lambda self: self.func.__name__)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        return cast(Jitted[..., Any], self.func).explain(*self.args, *args, **kwargs)


class Jitted(Transparent, Generic[_P, _R]):
    """A function that is compiled for each kind of arguments that it meets."""

    def __init__(self, function: Callable[_P, _R], options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._models = Models(encode_options(options))
        self._has_warned = False
        self._verdicts, self._shared = _lists_by_description(), _lists_by_description()

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        trace, objects = self._find(args, kwargs)
        if isinstance(trace, Trace):
            try:
                result: _R = trace.run(objects)
                return result
            except Untraceable as obstacle:
                trace = str(obstacle)
        result = self._function(*args, **kwargs)
        _stats.count_fallback()
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("fusile").warning("fusile: %s", self._excuse(trace))
        return result

    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """The kernels for such arguments, and the reason for each boundary.

        Raises UnsupportedError if the call would be left to NumPy.
        """
        trace, objects = self._find(args, kwargs)
        if isinstance(trace, str):
            raise UnsupportedError(self._excuse(trace))
        return trace.explain(objects)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle finds a function by its name, which a decorator has taken for this object."""
        with suppress(AttributeError, ValueError):
            name: str = self._function.__qualname__
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return Jitted, (self._function, self._options)

    def _excuse(self, obstacle: str) -> str:
        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        return f"{name} runs in NumPy: fusile.jit does not compile {obstacle}"

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Trace | str, list[Any]]:
        """A trace that is right for this call, or why none is, and the objects that it runs on."""
        inventory = Inventory(self._function)
        verdicts = self._verdicts(*inventory.describe_arguments(args, kwargs))
        for reads, trace in verdicts:  # noqa: B007
            if inventory.repeats(reads):
                break
        else:
            reads, trace = self._borrow_or_rehearse(args, kwargs, inventory)
            _keep(verdicts, (reads, trace))
        return trace, inventory.objects

    def _borrow_or_rehearse(self, args: Any, kwargs: Any, inventory: Inventory) -> _Verdict:
        """A trace that looked at no size serves arguments of other shapes too."""
        kind = Inventory(self._function, has_shapes=False).describe_arguments(args, kwargs)
        shared = self._shared(*kind)
        for reads, trace in shared:
            if inventory.repeats(reads, trace.pattern):
                return reads, trace
        reads, trace = self._rehearse(args, kwargs, inventory)
        if isinstance(trace, Trace) and trace.pattern is not None:
            _keep(shared, (reads, trace))
        return reads, trace

    def _rehearse(self, args: Any, kwargs: dict[str, Any], inventory: Inventory) -> _Verdict:
        rehearsal = Rehearsal(inventory)
        try:
            return rehearsal.reads, Trace(self._function, args, kwargs, rehearsal, self._models)
        except Untraceable as obstacle:
            return rehearsal.reads, str(obstacle)
        finally:
            rehearsal.made.clear()


@overload
def jit(function: Callable[_P, _R], /, **options: Any) -> Jitted[_P, _R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[_P, _R]], Jitted[_P, _R]]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Compiles a function of NumPy arrays into fused kernels. The options are those of `load`."""
    return functools.partial(jit, **options) if function is None else Jitted(function, options)
