"""The operators that have graphs for operands.

A loop becomes a loop of the model. Its rule is given, for each graph, a function that writes that
graph's calls. A choice is made in Python, between graphs that are compiled by themselves.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch._higher_order_ops.scan
from torch.fx import Graph, Node

from fusile._graph.value import Value
from fusile._node import MOST_INPUTS
from fusile._torch.program import Declined
from fusile._torch.rules import RULES

Body = Callable[..., list[Value]]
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


def _copies(values: Sequence[Value]) -> list[Value]:
    """A body's arguments and its results are each a run of such calls: see api/builder.h."""
    if len(values) > MOST_INPUTS:
        raise Declined(f"a loop of more than {MOST_INPUTS} tensors")
    return [x.apply("Identity") for x in values]


def _expect_plain(carried: Sequence[Any], mutated: str) -> None:
    if mutated or not all(isinstance(x, Value) for x in carried):
        raise Declined("a loop that carries a number, or updates an input")


def _close_loop(
    op: str, inputs: Sequence[Value], forms: Sequence[Value], start: int, **attributes: int
) -> list[Value]:
    """The calls from `start` on are its body. Its outputs have the dtypes and shapes of `forms`."""
    builder = inputs[0].builder
    size, types = len(builder.calls) - start, [(x.dtype, x.shape) for x in forms]
    outputs = inputs[0].apply_for_several(op, *inputs[1:], results=types, **attributes)
    loop = builder.calls.pop()
    builder.calls.append(loop._replace(attributes=(*loop.attributes, ("body", size))))
    return outputs


def scan(
    out: Value,
    body: Body,
    carried: Sequence[Value],
    sequences: Sequence[Value],
    others: Sequence[Any],
    mutated_arg_indices: str = "",
) -> list[Value]:
    _expect_plain(carried, mutated_arg_indices)
    if not sequences:
        raise Declined("a scan of nothing")
    count, trips = len(carried), sequences[0].shape[0]
    arguments = _copies([*carried, *sequences])
    arguments[count:] = [replace(x, shape=x.shape[1:]) for x in arguments[count:]]
    start = len(out.builder.calls)
    results = _copies(body(*arguments, *others))
    results[count:] = [replace(y, shape=(trips, *y.shape)) for y in results[count:]]
    inputs = *carried, *sequences
    return _close_loop("Scan", inputs, results, start, num_scan_inputs=len(sequences))


def while_loop(
    out: Value,
    goes_on: Body,
    body: Body,
    carried: Sequence[Value],
    others: Sequence[Any],
    mutated_arg_indices: str = "",
) -> list[Value]:
    _expect_plain(carried, mutated_arg_indices)
    inputs = out.builder.constant(2**63 - 1), *goes_on(*carried, *others), *carried
    arguments = _copies(inputs)[2:]
    start = len(out.builder.calls)
    results = body(*arguments, *others)
    _copies([*goes_on(*results, *others), *results])
    return _close_loop("Loop", inputs, results, start)


RULES.update({torch.ops.higher_order.scan: scan, torch.ops.higher_order.while_loop: while_loop})
