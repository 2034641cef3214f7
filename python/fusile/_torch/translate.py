"""Turns each node of a graph into calls of the operator table, or finds why it stays in eager."""

import operator
from itertools import islice
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from fusile._graph.value import Shape, Value
from fusile._torch.chance import blank
from fusile._torch.control import branch
from fusile._torch.devices import device_of
from fusile._torch.layout import Layout, is_view, layout_of, storage_owner
from fusile._torch.program import Declined, Program, numpy_dtype
from fusile._torch.rules import ON_STORAGE, RULES
from fusile._torch.rules.table import HINTS
from fusile._torch.sizes import SYMBOLIC, Family, factors_of

_MAX_RANK = 12
_DEPENDS_ON_DATA = "a size or scalar that depends on data"


def _is_read_as_storage(node: Node) -> bool:
    return any(
        user.target in ON_STORAGE or (is_view(user) and _is_read_as_storage(user))
        for user in node.users
    )


def unflattened_name(node: Node) -> str:
    return f"{node.name} unflattened"


class Translation:
    """Every call_function node ends up in one of `numbers`, `programs` and `declined`."""

    def __init__(self, graph: Graph, family: Family) -> None:
        self.numbers: dict[Node, Any] = {}
        self.programs: dict[Node, Program] = {}
        self.declined: dict[Node, str | None] = {}
        """With the reason, unless nothing is lost by it."""
        self.family = family
        self._device = device_of(graph)
        for node in graph.nodes:
            if isinstance(example := node.meta.get("val"), SYMBOLIC) and family.knows(example):
                self.numbers[node] = family.number(example)
            if node.op == "call_function" and node not in self.numbers:
                self._visit(node)

    def layout(self, node: Node) -> Layout:
        example = node.meta["val"]
        self._expect_known(*example.shape, *example.stride(), example.storage_offset())
        return layout_of(example, self.family)

    def unflattening(self, node: Node) -> tuple[Shape, Program] | None:
        """A shape in which a model had better take this tensor, and how to undo it.

        Plans learn only linear relations between the dimensions of their inputs, so one that is a
        product, such as batch * length, is given as its factors.
        """
        program = Program(f"{node.name} flattened")
        flat = self._describe(program, node.name, node.meta["val"])
        shape = tuple(factor for size in flat.shape for factor in factors_of(size))
        if not flat.rank < len(shape) <= _MAX_RANK:
            return None
        given = Value(program, unflattened_name(node), flat.dtype, shape)
        program.add("Identity", [given.reshape(*flat.shape)], [node.name])
        return shape, program

    def base(self, node: Node) -> Node:
        """Looks through the views that have programs."""
        while node in self.programs and is_view(node):
            node = node.args[0]
        return node

    def _expect_known(self, *numbers: Any) -> None:
        if not all(map(self.family.knows, numbers)):
            raise Declined(_DEPENDS_ON_DATA)

    def _visit(self, node: Node) -> None:
        if node.target is operator.getitem and node.args[0] in self.programs:
            # The tuple's program has computed it.
            self.programs[node] = Program(node.name)
        elif node.target in ON_STORAGE and storage_owner(node).op != "call_function":
            # Only an input's tensor knows what else its storage holds. The view is one more input.
            self.declined[node] = None
        elif node.target in (blank, branch):
            self.declined[node] = None
        elif node.target in RULES:
            try:
                self.programs[node] = self._apply_rule(node)
            except Declined as reason:
                self.declined[node] = str(reason)
        else:
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            self.declined[node] = "it is random" if is_random else "Fusile lacks it"

    def _describe(self, program: Program, name: str, example: Any) -> Value:
        if not isinstance(example, torch.Tensor):
            raise Declined(_DEPENDS_ON_DATA)
        if example.device != self._device or example.layout != torch.strided or example.is_neg():
            raise Declined(f"a tensor that is not a plain array on {self._device}")
        dtype = numpy_dtype(example.dtype)
        if example.ndim > _MAX_RANK:
            raise Declined(f"rank {example.ndim}")
        self._expect_known(*example.shape)
        return Value(program, name, dtype, tuple(map(self.family.number, example.shape)))

    def _operand(self, program: Program, node: Node) -> Any:
        if node in self.numbers:
            return self.numbers[node]
        return self._describe(program, node.name, node.meta.get("val"))

    def _result(self, program: Program, node: Node) -> Value:
        result = self._describe(program, node.name, node.meta.get("val"))
        if is_view(node) or (layout := self.layout(node)).is_dense:
            return result
        if 0 in layout.strides or _is_read_as_storage(node):
            raise Declined("a result whose elements overlap, or whose gaps are read")
        return result

    def _storage(self, program: Program, node: Node) -> Value:
        dtype, node = node.meta["val"].dtype, self.base(node)
        whole, layout = self._operand(program, node), self.layout(node)
        if is_view(node) or not layout.is_dense or layout.dtype != dtype:
            raise Declined("the storage of a tensor that may not fill it")
        flat: Value = whole.permute(*layout.order).reshape(whole.count)
        return flat

    def _apply_rule(self, node: Node) -> Program:
        program = Program(node.name)
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: self._operand(program, x))
        example = node.meta["val"]
        is_tuple = not isinstance(example, torch.Tensor)
        picks = [(user.args[1], user) for user in node.users] if is_tuple else [(0, node)]
        wanted = [(i, self._result(program, pick)) for i, pick in picks]
        first = next(part for part in example if part is not None) if is_tuple else example
        out = self._describe(program, node.name, first)

        computed: list[Value] = []
        if needed := max((i + 1 for i, result in wanted if result.count), default=0):
            if node.target in ON_STORAGE:
                args = (self.layout(node), self._storage(program, node.args[0]), *args[1:])
            given = RULES[node.target](out, *args, **kwargs, **node.meta.get(HINTS, {}))
            computed = list(islice(given, needed)) if is_tuple else [given]
        for i, result in wanted:
            fit = result.like(computed[i] if result.count else 0)
            if fit.count == result.count:
                fit = fit.reshape(*result.shape)
            program.add("Identity", [fit.expand(*result.shape)], [result.name])
        return program
