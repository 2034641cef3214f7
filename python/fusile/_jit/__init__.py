"""`@fusile.jit`: a function of NumPy arrays is run on tracers, which write a model."""

import functools
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from fusile._jit import indexing, movement, products, reductions, ufuncs  # noqa: F401  (the rules)
from fusile._jit.inventory import Inventory, Read
from fusile._jit.models import MOST_KEPT, Models
from fusile._jit.program import is_tracing
from fusile._jit.rehearsal import Doubt, Rehearsal, Transparent
from fusile._jit.stand_ins import StandIns
from fusile._jit.trace import Trace
from fusile._model import encode_options

_P = ParamSpec("_P")
_R = TypeVar("_R")

_MOST_VERDICTS = 8  # For one kind of arguments, such as the layers of a network.

_Verdict = tuple[list[Read], Trace | None]
"""What a rehearsal read, and its trace unless it ended in doubt."""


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
        # This cache needs no lock, which a fork might find taken.
        self._verdicts: Callable[..., list[_Verdict]] = functools.lru_cache(MOST_KEPT)(
            lambda *description: []
        )

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if is_tracing():
            return cast(_R, self._function(*args, **kwargs))
        trace, objects = self._find(args, kwargs)
        result: _R = trace.run(objects)
        return result

    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """The kernels for such arguments, and the reason for each boundary."""
        trace, objects = self._find(args, kwargs)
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

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Trace, list[Any]]:
        """A trace that is right for this call, and the objects that it runs on."""
        inventory = Inventory(self._function)
        key = [inventory.describe(kwargs) if kwargs else None]
        for x in args:
            key.append(inventory.describe(x))
        verdicts = self._verdicts(*key)
        for reads, trace in verdicts:  # noqa: B007
            if inventory.repeats(reads):
                break
        else:
            reads, trace = self._rehearse(args, kwargs, inventory)
            verdicts[:] = [(reads, trace), *verdicts[: _MOST_VERDICTS - 1]]
        if trace is None:
            trace = Trace(self._function, args, kwargs, StandIns(inventory), self._models)
        return trace, inventory.objects

    def _rehearse(self, args: Any, kwargs: dict[str, Any], inventory: Inventory) -> _Verdict:
        rehearsal = Rehearsal(inventory)
        try:
            return rehearsal.reads, Trace(self._function, args, kwargs, rehearsal, self._models)
        except (Doubt, Exception):  # If the function is at fault, tracing it will raise it again.
            return rehearsal.reads, None
        finally:
            rehearsal.made.clear()


@overload
def jit(function: Callable[_P, _R], /, **options: Any) -> Jitted[_P, _R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[_P, _R]], Jitted[_P, _R]]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Compiles a function of NumPy arrays into fused kernels. The options are those of `load`."""
    return functools.partial(jit, **options) if function is None else Jitted(function, options)
