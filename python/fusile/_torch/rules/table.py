"""The table of rules.

A rule takes `out`, which has the dtype and shape of the (first) result, and then the operator's
arguments, with a Value for each tensor. It returns the result, or raises Declined. What it returns
is cast to the right dtype, and reshaped or broadcast to the right shape.

A size or a scalar may be open (see `sizes`). It acts as a number, but `range`, `float` or an
attribute fixes it, and each new value then costs a model.

Several results come as an iterable, which is read only as far as the graph uses them. If all that
is used is empty, the rule is not called.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

aten = torch.ops.aten

Rule = TypeVar("Rule", bound=Callable[..., Any])

HINTS = "fusile_hints"
"""In the `meta` of a node: keywords for its rule, about the graph that it is in."""

RULES: dict[Any, Callable[..., Any]] = {}


def operator_named(text: str) -> Any:
    """An overload, as in "add.Tensor", "relu" or "prims::iota"."""
    namespace, _, full_name = text.rpartition("::")
    name, _, overload = full_name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), name), overload or "default")


def rule(*operators: str, rules: dict[Any, Any] = RULES) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        rules.update(dict.fromkeys(map(operator_named, operators), function))
        return function

    return register
