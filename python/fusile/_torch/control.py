"""The operators that have graphs for operands."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

Branch = Callable[[list[Any]], list[Any]]


def branch(condition: Any, yes: Branch, no: Branch, operands: Sequence[Any]) -> list[Any]:
    """Stands for `cond`, once each branch is compiled by itself. Only one of them is ever run."""
    return (yes if condition else no)([*operands])


def take_branches(graph: Graph) -> list[Node]:
    """Has the graph call `branch`, and returns the nodes that must stand for compiled graphs."""
    choices = [x for x in graph.nodes if x.target in (torch.ops.higher_order.cond, branch)]
    for node in choices:
        node.target = branch
    return [x for node in choices for x in node.args[1:3]]
