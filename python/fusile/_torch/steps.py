"""The two things that a call of a graph consists of: eager operators, and runs of a model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._C import _to_dlpack
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined, unused-ignore]
from torch._ops import OperatorBase
from torch.autograd import forward_ad
from torch.fx import Node, map_arg

from fusile import _stats
from fusile._errors import Error, UnsupportedError
from fusile._graph.value import Shape
from fusile._model import Model
from fusile._torch.devices import allocate, enqueue
from fusile._torch.layout import Layout, is_in_memory, is_view, span

Values = dict[Node, Any]
Step = Callable[[Values], None]

_log = logging.getLogger("fusile")
_reported: set[tuple[str, str]] = set()


def _is_work(node: Node) -> bool:
    """As opposed to arithmetic on sizes, or picking from a tuple."""
    return isinstance(node.target, OperatorBase)


def _report(node: Node, reason: str) -> None:
    if (entry := (str(node.target), reason)) not in _reported:
        _reported.add(entry)
        _log.warning("fusile: %s runs in eager: %s", *entry)


def eager_step(node: Node, reason: str | None) -> Step:
    """With no reason it is not a fallback: the node is a view, whose result has to alias."""
    counts = reason is not None and _is_work(node)
    if counts and reason:
        _report(node, reason)

    def run(values: Values) -> None:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **kwargs)
        if counts:
            _stats.count_fallback()

    return run


@dataclass
class ModelStep:
    """Runs the model that `members` were translated into."""

    model: Model
    members: Sequence[Node]
    inputs: Sequence[Any]
    """In the model's order: nodes, and arrays of sizes."""
    outputs: Sequence[tuple[Node, Layout]]
    substitutes: Sequence[Step] = ()

    def __post_init__(self) -> None:
        self._tensors = [x for x in self.inputs if type(x) is Node]
        self._allocations = [(node, *_dense_form(layout)) for node, layout in self.outputs]
        self._with_gaps = [(node, layout) for node, layout in self.outputs if not layout.is_dense]
        device = self.outputs[0][0].meta["val"].device
        self._allocate = _empty_strided_cpu
        self._run_into: Callable[[tuple[object, ...]], None] = self.model._run_into
        self._waits = device.type != "cuda"
        if device.type == "cuda":
            self._allocate = partial(allocate, device)
            self._run_into = partial(enqueue, self.model, device=device)

    def __call__(self, values: Values) -> None:
        if obstacle := self._obstacle(values):
            for step in substitutes(self.members, obstacle):
                step(values)
            return None
        if not self.substitutes:
            try:
                return self._run(values)
            except UnsupportedError as refusal:
                self.substitutes = substitutes(self.members, str(refusal))
            except Error:
                # If the data is at fault, eager raises the exception that callers expect. A run
                # that does not wait reports earlier data, and eager's assertion would ruin CUDA.
                for node in self.members if self._waits else ():
                    eager_step(node, None)(values)
                raise
        for step in self.substitutes:
            step(values)

    def _obstacle(self, values: Values) -> str | None:
        """What keeps this one call in eager. Dynamo's guards see neither gradients nor what eager
        operators return."""
        if forward_ad._current_level >= 0:
            return "a tensor may carry a tangent"
        if not all(map(is_in_memory, map(values.__getitem__, self._tensors))):
            return "a tensor whose memory is not its value"
        return None

    def _run(self, values: Values) -> None:
        targets = []
        for node, shape, strides, dtype, order in self._allocations:
            values[node] = result = self._allocate(shape, strides, dtype)
            targets.append(_to_dlpack(result.permute(order) if order else result))
        sources = [_export(values[x]) if type(x) is Node else x for x in self.inputs]
        self._run_into((*sources, *targets))
        for node, layout in self._with_gaps:
            values[node] = _spaced_copy(values[node], layout)


def _export(tensor: torch.Tensor) -> Any:
    """One that is mapped from a checkpoint may be misaligned, which only floats can afford."""
    needs_copy = tensor.data_ptr() % tensor.itemsize and not tensor.is_floating_point()
    return _to_dlpack(tensor.clone() if needs_copy else tensor)


def _dense_form(layout: Layout) -> tuple[Shape, Shape, torch.dtype, Shape | None]:
    """The tensor that a model writes, and the permutation, if any, that makes it row-major."""
    shape, strides, _, dtype, order, is_dense = layout
    if not is_dense:
        strides = torch.empty_permuted(shape, order, device="meta").stride()
    return shape, strides, dtype, order if list(order) != sorted(order) else None


def _spaced_copy(dense: torch.Tensor, layout: Layout) -> torch.Tensor:
    storage = dense.new_empty(layout.offset + span(layout.shape, layout.strides))
    return storage.as_strided(layout.shape, layout.strides, layout.offset).detach().copy_(dense)


def substitutes(members: Sequence[Node], reason: str) -> list[Step]:
    return [eager_step(node, None if is_view(node) else reason) for node in members]
