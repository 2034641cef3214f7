"""The two things that a call of a graph consists of: eager operators, and runs of a model."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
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
from fusile._graph.value import Shape, inverse
from fusile._model import Model
from fusile._torch.devices import allocate, enqueue
from fusile._torch.layout import Layout, is_in_memory, is_view, span
from fusile._torch.program import NumberInput
from fusile._torch.sizes import Family, Symbols

Values = dict[Node, Any]
Step = Callable[[Values, Symbols], None]

_MOST_REFUSALS = 256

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

    def run(values: Values, _: Symbols) -> None:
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
    inputs: Sequence[Node | NumberInput]
    """In the model's order."""
    views: Mapping[Node, Shape]
    """For inputs that the model takes in another shape."""
    outputs: Sequence[tuple[Node, Layout]]
    family: Family

    def __post_init__(self) -> None:
        self._tensors = [x for x in self.inputs if isinstance(x, Node)]
        self._sources = [
            x if type(x) is Node and x not in self.views else None for x in self.inputs
        ]
        self._viewed = [(self.inputs.index(x), x) for x in self.views]
        self._numbers = [(i, x) for i, x in enumerate(self.inputs) if isinstance(x, NumberInput)]
        self._allocations = [(node, x.dtype, _permutation(x)) for node, x in self.outputs]
        self._with_gaps = [node for node, layout in self.outputs if not layout.is_dense]
        self._measure = self.family.function_for(
            (
                [x.number for _, x in self._numbers],
                [*self.views.values()],
                [(x.shape, _dense_strides(x)) for _, x in self.outputs],
                [(x.shape, x.strides, x.offset) for _, x in self.outputs if not x.is_dense],
            )
        )
        self._refusals: dict[Symbols, str] = {}
        device = self.outputs[0][0].meta["val"].device
        self._allocate = _empty_strided_cpu
        self._run_into: Callable[[tuple[object, ...]], None] = self.model._run_into
        self._waits = device.type != "cuda"
        if device.type == "cuda":
            self._allocate = partial(allocate, device)
            self._run_into = partial(enqueue, self.model, device=device)

    def __call__(self, values: Values, symbols: Symbols) -> None:
        obstacle = self._obstacle(values) or self._refusals.get(symbols)
        if not obstacle:
            try:
                return self._run(values, symbols)
            except UnsupportedError as refusal:
                if len(self._refusals) >= _MOST_REFUSALS:
                    self._refusals.clear()
                obstacle = self._refusals[symbols] = str(refusal)
            except Error:
                # If the data is at fault, eager raises the exception that callers expect. A run
                # that does not wait reports earlier data, and eager's assertion would ruin CUDA.
                for node in self.members if self._waits else ():
                    eager_step(node, None)(values, symbols)
                raise
        for step in substitutes(self.members, obstacle):
            step(values, symbols)

    def _obstacle(self, values: Values) -> str | None:
        """What keeps this one call in eager. Dynamo's guards see neither gradients nor what eager
        operators return."""
        if forward_ad._current_level >= 0:
            return "a tensor may carry a tangent"
        if not all(map(is_in_memory, map(values.__getitem__, self._tensors))):
            return "a tensor whose memory is not its value"
        return None

    def _run(self, values: Values, symbols: Symbols) -> None:
        numbers, shapes, dense, spaced = self._measure(*symbols)
        arrays = [x and _export(values[x]) for x in self._sources]
        for (position, source), number in zip(self._numbers, numbers, strict=True):
            arrays[position] = source.to_array(number)
        for (position, node), shape in zip(self._viewed, shapes, strict=True):
            arrays[position] = _export(values[node].view(shape))
        for (node, dtype, order), (shape, strides) in zip(self._allocations, dense, strict=True):
            values[node] = result = self._allocate(shape, strides, dtype)
            arrays.append(_to_dlpack(result.permute(order) if order else result))
        self._run_into(tuple(arrays))
        for node, layout in zip(self._with_gaps, spaced, strict=True):
            values[node] = _spaced_copy(values[node], *layout)


def _export(tensor: torch.Tensor) -> Any:
    """One that is mapped from a checkpoint may be misaligned, which only floats can afford."""
    needs_copy = tensor.data_ptr() % tensor.itemsize and not tensor.is_floating_point()
    return _to_dlpack(tensor.clone() if needs_copy else tensor)


def _permutation(layout: Layout) -> Shape | None:
    """The one, if any, that makes a result row-major."""
    return layout.order if list(layout.order) != sorted(layout.order) else None


def _dense_strides(layout: Layout) -> Shape:
    """Of the tensor that a model writes."""
    if layout.is_dense:
        return layout.strides
    sizes = [layout.shape[axis] for axis in layout.order]
    return tuple(math.prod(sizes[place + 1 :]) for place in inverse(layout.order))


def _spaced_copy(dense: torch.Tensor, shape: Shape, strides: Shape, offset: int) -> torch.Tensor:
    storage = dense.new_empty(offset + span(shape, strides))
    return storage.as_strided(shape, strides, offset).detach().copy_(dense)


def substitutes(members: Sequence[Node], reason: str) -> list[Step]:
    return [eager_step(node, None if is_view(node) else reason) for node in members]
