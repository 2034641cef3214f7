"""Adding nodes to a graph that has been traced, each with the example that translation reads."""

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_leaves

from fusile._torch.rules import aten


def add_call(graph: Graph, target: Any, *args: Any, **kwargs: Any) -> Node:
    """At the graph's point of insertion. Some operand must be a tensor."""
    node = graph.call_function(target, args, kwargs)
    examples = tree_leaves([x.meta["val"] for x in node.all_input_nodes])
    with next(x.fake_mode for x in examples if isinstance(x, torch.Tensor)):
        args, kwargs = map_arg((args, kwargs), lambda x: x.meta["val"])
        node.meta["val"] = target(*args, **kwargs)
    return node


def sizes_and_strides(x: Node) -> list[list[int | Node]]:
    """As arguments for other nodes."""
    example = x.meta["val"]
    return [
        [
            n if type(n) is int else add_call(x.graph, read, x, axis)
            for axis, n in enumerate(numbers)
        ]
        for read, numbers in (
            (aten.sym_size.int, example.shape),
            (aten.sym_stride.int, example.stride()),
        )
    ]


def is_conjugated(node: Node) -> bool:
    return isinstance(example := node.meta.get("val"), torch.Tensor) and example.is_conj()


def state_conjugation(graph: Graph) -> None:
    """An input may be marked as yet to be conjugated. A view takes the mark off, for the sake of
    its memory, and the graph conjugates that."""
    inputs = graph.find_nodes(op="placeholder")
    for x in inputs:
        if is_conjugated(x):
            readers = [*x.users]
            with graph.inserting_before(inputs[-1].next):
                again = add_call(graph, aten._conj.default, add_call(graph, aten._conj.default, x))
            for reader in readers:
                reader.replace_input_with(x, again)
