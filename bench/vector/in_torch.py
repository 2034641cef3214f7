"""The workloads as a PyTorch user writes them. The ONNX files are exported from these."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.runners import Array


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(x + bias)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def add_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x + residual, weight.shape, weight, bias, eps=1e-5)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x + residual, list(weight.shape), weight, eps=1e-6)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, scores * 0.125, -1e9).softmax(-1)


def short_softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = x.abs().amax(-1, keepdim=True) / 127
    return (x / scales).round().clamp(-127, 127).to(torch.int8), scales


def column_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.mean(0), x.var(0, correction=0)


def add_transposed(a: Tensor, b: Tensor) -> Tensor:
    return torch.relu(a + b.T)


class WithWeights(torch.nn.Module):  # type: ignore[misc]
    """Holds a function's last operands as parameters, which compilers may treat as constants."""

    def __init__(self, function: Callable[..., Any], weights: dict[str, Array]) -> None:
        super().__init__()
        self.function = function
        self.names = list(weights)
        for name, weight in weights.items():
            self.register_parameter(name, torch.nn.Parameter(torch.from_numpy(weight)))

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs, *[getattr(self, name) for name in self.names])
