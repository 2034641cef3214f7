"""The parameters that `freeze` lets a graph hold as constants.

Without that promise there are none, because PyTorch cannot tell whether a tensor has been written
to. Its version counts neither fused optimisers nor `.data`, and a write through a pointer, a NumPy
view or another process's mapping leaves no trace at all.
"""

from collections.abc import Callable, Iterable, Sequence
from weakref import ref

import torch
from torch.fx import Graph, Node

from fusile._torch.rules import aten
from fusile._torch.sizes import find_symbols

# The layers, each with the position of the operand that data flows through.
_LAYERS = {
    aten.mm.default: 0,
    aten.bmm.default: 0,
    aten.addmm.default: 1,
    aten.convolution.default: 0,
    aten._native_batch_norm_legit_no_training.default: 0,
    aten.native_group_norm.default: 0,
    aten.native_layer_norm.default: 0,
}

Identity = tuple[tuple[int, int], ...]
"""Of some tensors, for as long as their storages live."""


def _is_plain(node: Node) -> bool:
    example = node.meta.get("val")
    is_array = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return is_array and not find_symbols([node])


def _weights_of_layers(graph: Graph, parameters: Iterable[Node]) -> set[Node]:
    """Those from which, with no other input, an operand of some layer is computed."""
    sources = {node: {node} for node in parameters}
    weights: set[Node] = set()
    for node in graph.nodes:
        operands = node.all_input_nodes
        is_fixed = node.op == "call_function" and all(x in sources for x in operands)
        if node.target in _LAYERS:
            # Kernels run a whole layer faster than it is folded.
            skipped = node.args[_LAYERS[node.target]] if is_fixed else None
            weights.update(*(sources.get(x, ()) for x in operands if x is not skipped))
        elif is_fixed:
            sources[node] = set().union(*(sources[x] for x in operands))
    return weights


def worth_holding(graph: Graph, frozen: Sequence[int]) -> list[int]:
    """Those of the positions at which the graph takes a layer's weight."""
    placeholders = graph.find_nodes(op="placeholder")
    plain = [i for i in frozen if _is_plain(placeholders[i])]
    of_layers = _weights_of_layers(graph, (placeholders[i] for i in plain))
    return [i for i in plain if placeholders[i] in of_layers]


def identity_of(tensors: Iterable[torch.Tensor]) -> Identity:
    return tuple([(id(x.untyped_storage()), x.storage_offset()) for x in tensors])


def versions_of(tensors: Iterable[torch.Tensor]) -> list[int]:
    """They count most writes, and those of a compiled graph. An inference tensor has none."""
    return [x._version for x in tensors if not x.is_inference()]


def when_any_is_freed(tensors: Iterable[torch.Tensor], act: Callable[[], object]) -> list[object]:
    """The watch lasts as long as the result is held."""
    return [ref(x.untyped_storage(), lambda _: act()) for x in tensors]
