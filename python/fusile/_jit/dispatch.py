"""From a call of NumPy's to the rule that writes it down, or else to a step (steps.py)."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from fusile._graph.pairs import entering
from fusile._jit.arguments import ARRAY_TYPES, leaves, map_leaves
from fusile._jit.inventory import describe_constant
from fusile._jit.obstacles import Lacking
from fusile._jit.program import current_program, is_supported, unsupported
from fusile._jit.steps import Form, Operand, Step, read_only
from fusile._jit.tracer import PROTOCOL, Tracer, content_of, name_to_give, traced

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_Keywords = dict[str, Any]

RULES: dict[str, Callable[..., Any]] = {}
"""By names such as "numpy.sum" and "ndarray.sum"."""
SHORTCUTS: dict[str, Callable[..., Any]] = {}
"""By the last part of such a name. One is tried before the rule, and is given the callee first."""


def _names(text: str) -> set[str]:
    return set(text.split())


_TAKE_SEQUENCES = _names("""array asanyarray asarray ascontiguousarray block column_stack
concatenate dstack empty full hstack multi_dot ones ravel_multi_index select stack vstack zeros""")
_WRITE_TO_FIRST = _names("""at copyto fill_diagonal place put put_along_axis putmask
ndarray.partition ndarray.sort""")
_DATA_DECIDES_SIZES = _names("""argwhere bincount compress extract flatnonzero intersect1d nonzero
repeat setdiff1d setxor1d trim_zeros union1d unique unique_all unique_counts unique_inverse
unique_values where""")
_METHODS_FOR_STEPS = _names("argpartition choose compress item nonzero partition put tolist")
_SEE_MEMORY = _names("may_share_memory shares_memory")


def rule(functions: str = "", methods: str = "") -> Callable[[_Rule], _Rule]:
    """Registers what some functions of NumPy, and some methods of an array, do."""

    def register(implementation: _Rule) -> _Rule:
        RULES.update({f"numpy.{name}": implementation for name in functions.split()})
        RULES.update({f"ndarray.{name}": implementation for name in methods.split()})
        return implementation

    return register


@cache
def accepts(implementation: Callable[..., Any], count: int, *keywords: str) -> bool:
    try:
        inspect.signature(implementation).bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def follow(what: str, callee: Callable[..., Any], args: Any, kwargs: _Keywords) -> Any:
    name = what.rpartition(".")[2]
    if "out" in kwargs:
        kwargs = dict(kwargs)
        if (out := kwargs.pop("out")) is not None:
            if name == "clip" and "where" in kwargs:  # It would pass over a part of `out`.
                raise unsupported(f"{what} with out= and where=")
            return store_exactly(what, follow(what, callee, args, kwargs), out)
    with suppress(Lacking):
        if name in SHORTCUTS:
            return SHORTCUTS[name](callee, *args, **kwargs)
    with suppress(Lacking):
        if what in RULES and accepts(RULES[what], len(args), *kwargs):
            if args and name not in _TAKE_SEQUENCES and _holds_tracers(args[0]):
                return RULES[what](traced(args[0]), *args[1:], **kwargs)
            return RULES[what](*args, **kwargs)
    if name in _SEE_MEMORY or "order" in kwargs or "copy" in kwargs:
        raise unsupported(f"this call of {what}")
    if name in _WRITE_TO_FIRST or what in _WRITE_TO_FIRST:
        return write_by_step(what, callee, args, kwargs)
    return take_step(what, callee, args, kwargs, sizes_change=name in _DATA_DECIDES_SIZES)


def _holds_tracers(x: Any) -> bool:
    return type(x) in (list, tuple) and any(isinstance(leaf, Tracer) for leaf in leaves(x))


def store_exactly(what: str, result: Any, out: Any) -> Tracer:
    """With another dtype, NumPy might compute in that."""
    if not isinstance(out, Tracer) or (result.dtype, result.shape) != (out.dtype, out.shape):
        raise unsupported(f"{what} with this out=")
    out[...] = result
    return out


def take_step(
    what: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: _Keywords,
    *,
    sizes_change: bool = False,
) -> Any:
    """If no operand varies, NumPy does it here and now, and once."""

    def admit(x: Any) -> Any:
        if isinstance(x, Tracer) or type(x) in ARRAY_TYPES:
            return traced(x)
        x = x.original if isinstance(x, Substitute) else x
        if describe_constant(x) is None:
            raise unsupported(f"{what} with an argument of type {type(x).__name__}")
        return x

    def lend(x: Any) -> Any:
        if not isinstance(x, Tracer):
            return x
        return content_of(x)[()] if x.is_scalar else read_only(content_of(x))

    def refer(x: Any) -> Any:
        return Operand(name_to_give(x), x.is_scalar) if isinstance(x, Tracer) else x

    program, arguments = current_program(), map_leaves(admit, (tuple(args), kwargs))
    program.depends_on_sizes = True
    if not any(isinstance(x, Tracer) and x.varies for x in leaves(arguments)):
        args, kwargs = arguments = map_leaves(lend, arguments)
        result = function(*args, **kwargs)
        lent = [x for x in leaves(arguments) if type(x) is np.ndarray]
        for x in leaves(result):
            if isinstance(x, np.ndarray) and any(np.may_share_memory(x, y) for y in lent):
                raise unsupported(f"{what}, which gives a view")
        return map_leaves(adopt, result)
    arguments = map_leaves(refer, arguments)
    operands = [x for x in leaves(arguments) if type(x) is Operand]
    step = Step(what, function, arguments, operands, program.new_name())
    return map_leaves(_receive, program.take_step(step, sizes_change=sizes_change))


def write_by_step(what: str, function: Callable[..., Any], args: Any, kwargs: _Keywords) -> None:
    """For a function that changes its first argument."""
    if not args or not isinstance(args[0], Tracer) or args[0].is_scalar:
        raise unsupported(f"{what} on an array that is not traced")
    args[0].write(take_step(what, partial(_on_a_copy, function), args, kwargs))


def _on_a_copy(function: Callable[..., Any], first: Any, /, *args: Any, **kwargs: Any) -> Any:
    function(changed := first.copy(), *args, **kwargs)
    return changed


def _receive(x: Any) -> Any:
    if type(x) is not Form:
        return x
    made = Tracer(entering(current_program().add_varying(x.name, x.dtype, x.shape)))
    made.is_scalar, made.is_in_c_order = x.is_scalar, x.is_in_c_order
    return made


def adopt(x: Any) -> Any:
    """An array that NumPy has just made becomes a tracer, so that data may be stored in it."""
    return traced(x) if type(x) is np.ndarray and is_supported(x.dtype) else x


class Substitute:
    """What a traced function is given for one of NumPy's; see substitutes.py."""

    def __init__(self, original: Any) -> None:
        self.original = original


def name_of(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def _call_method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name)(*args, **kwargs)


def _method(x: Tracer, name: str) -> Callable[..., Any]:
    what = f"ndarray.{name}"
    if what not in RULES and name not in _METHODS_FOR_STEPS:
        raise unsupported(what)
    return lambda *args, **kwargs: follow(what, partial(_call_method, name), (x, *args), kwargs)


PROTOCOL["function"] = lambda function, *rest: follow(name_of(function), function, *rest)
PROTOCOL["method"] = _method
PROTOCOL["step"] = take_step
