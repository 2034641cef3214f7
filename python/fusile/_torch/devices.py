"""Graphs on CUDA tensors. Their models run on PyTorch's current stream, and wait for nothing."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph

from fusile._errors import Error
from fusile._graph.value import Shape
from fusile._model import Model


def device_of(graph: Graph) -> torch.device:
    """The first CUDA device that the graph has a tensor on, or else the CPU."""
    examples = (node.meta.get("val") for node in graph.nodes)
    devices = (x.device for x in examples if isinstance(x, torch.Tensor) and x.is_cuda)
    return next(devices, torch.device("cpu"))


def options_on(device: torch.device, options: Mapping[str, Any]) -> Mapping[str, Any]:
    if device.type == "cpu":
        return options
    if options.get("target", "cuda") != "cuda":
        raise Error(f"the tensors are on {device}, but the target is {options['target']!r}")
    return {**options, "target": "cuda"}


def allocate(
    device: torch.device, shape: Shape, strides: Shape, dtype: torch.dtype
) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def enqueue(model: Model, arrays: tuple[object, ...], device: torch.device) -> None:
    model._run_into(arrays, torch._C._cuda_getCurrentRawStream(device.index))
