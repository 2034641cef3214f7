"""The operators on lists of tensors that optimisers use, as one operator for each tensor."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from fusile._torch.rules import aten

_AS_IN_TORCH = """abs acos add asin atan ceil clamp_max clamp_min clone cos cosh div erf erfc exp
expm1 floor frac lerp lgamma log log10 log1p log2 max mm mul neg pow reciprocal round rsqrt sigmoid
sign sin sinh sqrt sub tan tanh trunc"""

_ON_ONE: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _AS_IN_TORCH.split()},
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    def decompose(*args: Any, **kwargs: Any) -> list[Any]:
        count = next(len(x) for x in args if isinstance(x, list | tuple))
        columns = (x if isinstance(x, list | tuple) else [x] * count for x in args)
        return [function(*row, **kwargs) for row in zip(*columns, strict=True)]

    return decompose


def _overloads(name: str) -> Iterator[Any]:
    """But for those that write, or that read their numbers from a tensor."""
    packet = getattr(aten, f"_foreach_{name}", None)
    for overload in (getattr(packet, x) for x in packet.overloads()) if packet else ():
        if not (overload._schema.is_mutable or "Tensor scalars" in str(overload._schema)):
            yield overload


DECOMPOSITIONS = {x: _for_each(one) for name, one in _ON_ONE.items() for x in _overloads(name)}
