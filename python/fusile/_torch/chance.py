"""Parts the drawing of random numbers from the arithmetic on them.

PyTorch draws, so that a seed gives eager's numbers. But a draw needs only the form of its tensor.
Once it no longer waits for the elements, all draws come first, and the rest is one model.
"""

import torch
from torch.fx import Graph, Node

from fusile._torch.nodes import add_call, sizes_and_strides
from fusile._torch.rules import aten

# These read nothing of their first operand but its form.
_LIKE_A_TEMPLATE = (
    aten.bernoulli.p,
    aten.normal_functional.default,
    aten.rand_like.default,
    aten.randn_like.default,
    aten.uniform.default,
)


def blank(sizes: list[int], strides: list[int], dtype: torch.dtype) -> torch.Tensor:
    """As `empty_like` would make of a tensor with those strides."""
    template = torch.empty_strided(sizes, strides, device="meta")
    return torch.empty_like(template, dtype=dtype, device="cpu")


def _blank_like(x: Node, dtype: torch.dtype) -> Node:
    """Its axes lie in the same order, which is the one that numbers are drawn in."""
    node = x.graph.call_function(blank, (*sizes_and_strides(x), dtype))
    with x.meta["val"].fake_mode:
        node.meta["val"] = torch.empty_like(x.meta["val"], dtype=dtype)
    return node


def _part_dropout(node: Node, x: Node, chance: float) -> None:
    """With the steps and roundings of `torch.dropout`."""
    graph, dtype = node.graph, x.meta["val"].dtype
    mask = add_call(graph, aten.bernoulli_.float, _blank_like(x, torch.bool), 1 - chance)
    kept = add_call(graph, aten._to_copy.default, mask, dtype=dtype)
    result = add_call(graph, aten.mul.Tensor, x, add_call(graph, aten.div.Tensor, kept, 1 - chance))
    for pick in [*node.users]:
        pick.replace_all_uses_with((result, mask)[pick.args[1]])
        graph.erase_node(pick)
    graph.erase_node(node)


def draw_first(graph: Graph) -> None:
    for node in [*graph.nodes]:
        if node.target is not aten.native_dropout.default and node.target not in _LIKE_A_TEMPLATE:
            continue
        x, example = node.args[0], node.args[0].meta["val"]
        if not (example.is_cpu and example.layout == torch.strided and example.is_floating_point()):
            continue
        with graph.inserting_before(node):
            if node.target in _LIKE_A_TEMPLATE:
                node.update_arg(0, _blank_like(x, example.dtype))
            elif type(node.args[1]) is float and 0 < node.args[1] < 1 and node.args[2] is not False:
                _part_dropout(node, x, node.args[1])
