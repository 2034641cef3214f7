"""Turns each node of a graph into calls of the operator table, or finds why it stays in eager."""

import operator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from fusile._torch.rules import RULES
from fusile._torch.sizes import SYMBOLIC, Sizes
from fusile._torch.value import DTYPE_NUMBERS, Call, Declined, Program, Shape, Value

_MAX_RANK = 12


class Layout(NamedTuple):
    """How eager lays out a result: densely, with its axes in some order."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype
    order: Shape
    """The axes, outermost first."""


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


class Translation:
    """Every call_function node ends up in one of `numbers`, `calls` and `declined`."""

    def __init__(self, graph: Graph, sizes: Sizes) -> None:
        self.program = Program(sizes_vary=bool(sizes.symbols))
        self.numbers: dict[Node, Any] = {}
        self.calls: dict[Node, list[Call]] = {}
        self.declined: dict[Node, str] = {}
        self.layouts: dict[Node, Layout] = {}
        self._sizes = sizes
        self._tuples: dict[Node, Any] = {}
        for node in graph.nodes:
            if isinstance(node.meta.get("val"), SYMBOLIC):
                with suppress(Declined):
                    self.numbers[node] = sizes.number(node.meta["val"])
            if node.op == "call_function" and node not in self.numbers:
                self._visit(node)

    def value(self, node: Node) -> Value:
        return self._describe(node.name, node.meta.get("val"))

    def _describe(self, name: str, example: Any) -> Value:
        if not isinstance(example, torch.Tensor):
            raise Declined("a size or scalar that depends on data")
        if example.device.type != "cpu" or example.layout != torch.strided or example.is_neg():
            raise Declined("a tensor that is not a plain array in host memory")
        if example.dtype not in DTYPE_NUMBERS:
            raise Declined(f"dtype {example.dtype}")
        if example.ndim > _MAX_RANK:
            raise Declined(f"rank {example.ndim}")
        return Value(self.program, name, example.dtype, self._sizes.numbers(example.shape))

    def _layout(self, result: Value, example: torch.Tensor) -> Layout:
        strides = self._sizes.numbers(example.stride())
        order = sorted(range(result.rank), key=lambda axis: -strides[axis])
        is_dense, span = self._sizes.number(example.storage_offset()) == 0, 1
        for axis in reversed(order):
            is_dense &= result.shape[axis] == 1 or strides[axis] == span
            span *= result.shape[axis]
        if span and not is_dense:
            raise Declined("a result with gaps between its elements")
        moved = [axis for axis in order if result.shape[axis] > 1]
        if moved == sorted(moved):
            order.sort()
        return Layout(result.shape, strides, result.dtype, tuple(order))

    def _visit(self, node: Node) -> None:
        start = len(self.program.calls)
        try:
            if node.target is operator.getitem and node.args[0] in self._tuples:
                self._define(node, self._tuples[node.args[0]][node.args[1]])
            elif node.target in RULES:
                self._apply_rule(node)
            else:
                is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
                raise Declined("it is random" if is_random else "Fusile lacks it")
            self.calls[node] = self.program.calls[start:]
        except Declined as reason:
            self.declined[node] = str(reason)

    def _apply_rule(self, node: Node) -> None:
        args, kwargs = map_arg(
            (node.args, node.kwargs),
            lambda given: self.numbers[given] if given in self.numbers else self.value(given),
        )
        example = node.meta["val"]
        if isinstance(example, torch.Tensor):
            wanted = self.value(node)
            rule = RULES[node.target]
            self._define(node, rule(wanted, *args, **kwargs) if wanted.count else wanted.like(0))
            return
        # Whatever could decline one of the results has to decline them all, and so comes first.
        parts = [part for part in example if part is not None]
        results = [self._describe(node.name, part) for part in parts]
        if not is_view(node):
            if not results or any(result.count == 0 for result in results):
                raise Declined("an empty result among several")
            for result, part in zip(results, parts, strict=True):
                self._layout(result, part)
        self._tuples[node] = RULES[node.target](results[0], *args, **kwargs)

    def _define(self, node: Node, computed: Value) -> None:
        wanted = self.value(node)
        if not is_view(node):
            self.layouts[node] = self._layout(wanted, node.meta["val"])
        fit = computed.to(wanted.dtype)
        if fit.count == wanted.count:
            fit = fit.reshape(*wanted.shape)
        self.program.add("Identity", [fit.expand(*wanted.shape)], [node.name])
