"""Finding the parameters that are worth packing, and noticing when one has changed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import Node

from fusile._torch.rules import aten
from fusile._torch.translate import is_view

_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.convolution.default)

_watch_counts: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def feeds_product(node: Node) -> bool:
    return any(
        feeds_product(user)
        if is_view(user) or user.target is aten._to_copy.default
        else user.target in _PRODUCTS
        for user in node.users
    )


def watch(tensor: torch.Tensor) -> None:
    """Makes the next write show in the stamp, even one through `.data`, which has no version.

    A lazy clone marks the storage copy-on-write. The clone is gone at once, so a write copies
    nothing, but it does clear the mark. Counting the marks tells one graph that another has set
    it again.
    """
    if not torch._C._is_cow_tensor(tensor):
        with suppress(RuntimeError):  # The memory is not PyTorch's own.
            torch._lazy_clone(tensor)
            storage = tensor.untyped_storage()
            _watch_counts[storage] = _watch_counts.get(storage, 0) + 1


def stamps(tensors: Sequence[torch.Tensor]) -> list[tuple[Any, ...]]:
    """Equal stamps of watched tensors mean equal elements."""
    return [
        (
            storage := tensor.untyped_storage(),
            tensor.storage_offset(),
            None if tensor.is_inference() else tensor._version,
            torch._C._is_cow_tensor(tensor) and _watch_counts.get(storage),
        )
        for tensor in tensors
    ]
