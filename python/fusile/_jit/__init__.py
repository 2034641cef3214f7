"""`@fusile.jit`: a function of NumPy arrays is run on tracers, which write a model.

A call that no rule takes is a step for NumPy, between two models (trace.py). A trace has no effect
on anything, so wherever one cannot stand for the call, the function itself is called instead.
"""

import functools
import logging
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from fusile import _stats
from fusile._errors import UnsupportedError
from fusile._jit import rules  # noqa: F401
from fusile._jit.inventory import Inventory
from fusile._jit.models import MOST_KEPT, Models
from fusile._jit.obstacles import Untraceable
from fusile._jit.recorder import Recorder
from fusile._jit.rehearsal import Transparent
from fusile._jit.trace import Course, Stage, finish
from fusile._model import encode_options

_P = ParamSpec("_P")
_R = TypeVar("_R")

_MOST_TRACES = 8  # For one kind of arguments, such as the layers of a network.


def _lists_by_description() -> Callable[..., list[Any]]:
    """This cache needs no lock, which a fork might find taken."""
    return functools.lru_cache(MOST_KEPT)(lambda *description: [])


def _keep(traces: list[Stage], newest: Stage) -> None:
    traces[:] = [newest, *traces[: _MOST_TRACES - 1]]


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
        settings = dict(options)
        self._falls_back = settings.pop("fallback", True)
        self._models = Models(encode_options(settings))
        self._has_warned = False
        self._traces, self._shared = _lists_by_description(), _lists_by_description()

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        course = Course()
        try:
            stage, objects = self._reach_end(args, kwargs, course, self._falls_back)
            obstacle = stage.obstacle
            if obstacle is None:
                result: _R = finish(stage, objects, course.values)
                for passage in course.passages:
                    self._report(self._excuse("leaves a step to", passage.stage.cause))
                return result
        except Untraceable as mishap:
            obstacle = str(mishap)
        del course
        if not self._falls_back:
            raise UnsupportedError(self._excuse("needs", obstacle))
        result = self._function(*args, **kwargs)
        self._report(self._excuse("runs in", obstacle))
        return result

    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """The kernels for such arguments, and the reason for each boundary.

        Raises UnsupportedError if any of the call would be left to NumPy.
        """
        try:
            stage, objects = self._reach_end(args, kwargs, Course(), takes_steps=False)
        except Untraceable as mishap:
            raise UnsupportedError(self._excuse("needs", str(mishap))) from None
        if stage.obstacle:
            raise UnsupportedError(self._excuse("needs", stage.obstacle))
        return stage.excerpt.explain(objects) if stage.excerpt else "0 kernels\n"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle finds a function by its name, which a decorator has taken for this object."""
        with suppress(AttributeError, ValueError):
            name: str = self._function.__qualname__
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return Jitted, (self._function, self._options)

    def _excuse(self, verb: str, obstacle: str) -> str:
        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        return f"{name} {verb} NumPy: fusile.jit does not compile {obstacle}"

    def _report(self, excuse: str) -> None:
        _stats.count_fallback()
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("fusile").warning("fusile: %s", excuse)

    def _reach_end(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], course: Course, takes_steps: bool
    ) -> tuple[Stage, list[Any]]:
        """Takes the course up to its last stage. Gives that, and the objects that it runs on."""
        inventory = Inventory(self._function)
        traces = self._traces(*inventory.describe_arguments(args, kwargs))
        for root in traces:
            if inventory.repeats(root.reads):
                break
        else:
            root = self._borrow(args, kwargs, inventory, traces)
        if root and root.step and not takes_steps:
            raise Untraceable(root.cause)
        if root and (stage := course.follow(root, inventory) if root.step else root):
            return stage, inventory.objects
        if root:
            root.make_room()

        inventory = Inventory(self._function)
        inventory.describe_arguments(args, kwargs)
        recorder = Recorder(inventory, course, self._models, takes_steps)
        stage = recorder.record(self._function, args, kwargs)
        if recorder.root:
            _keep(traces, recorder.root)
        if stage.pattern is not None:
            _keep(self._shared_with(args, kwargs), stage)
        return stage, inventory.objects

    def _borrow(self, args: Any, kwargs: Any, inventory: Inventory, own: list[Stage]) -> Any:
        """A trace that looked at no size serves arguments of other shapes too."""
        for root in self._shared_with(args, kwargs):
            if inventory.repeats(root.reads, root.pattern):
                _keep(own, root)
                return root
        return None

    def _shared_with(self, args: Any, kwargs: Any) -> list[Stage]:
        inventory = Inventory(self._function, has_shapes=False)
        return self._shared(*inventory.describe_arguments(args, kwargs))


@overload
def jit(function: Callable[_P, _R], /, **options: Any) -> Jitted[_P, _R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[_P, _R]], Jitted[_P, _R]]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Compiles a function of NumPy arrays into fused kernels.

    The options are those of `load`, and `fallback`. If that is false, a call that would leave
    anything to NumPy raises UnsupportedError.
    """
    return functools.partial(jit, **options) if function is None else Jitted(function, options)
