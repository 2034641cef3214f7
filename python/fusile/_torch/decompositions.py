"""Which decompositions bring a graph down to the operators that have rules."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from fusile._torch import foreach, transformer_layers
from fusile._torch.rules import RULES, aten

_BEYOND_CORE = (
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.addmv,
    aten.as_strided_copy,
    aten.batch_norm_backward,
    aten.elu,
    aten.leaky_relu,
    aten.linalg_vector_norm,
    aten.narrow_copy,
    aten.permute_copy,
    aten.unbind_copy,
    aten.view_copy,
)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """A random operator stays whole, so that it draws the numbers that it draws in eager."""
    known = {**core_aten_decompositions(), **get_decompositions(_BEYOND_CORE)}
    known |= foreach.DECOMPOSITIONS | transformer_layers.DECOMPOSITIONS
    return {
        operator: decomposition
        for operator, decomposition in known.items()
        if operator not in RULES and torch.Tag.nondeterministic_seeded not in operator.tags
    }
