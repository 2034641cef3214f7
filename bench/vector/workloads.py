"""The shapes and data of the workloads. in_torch.py and in_jax.py say what each computes."""

import logging
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from bench.machine import cached_file, usable_cores
from bench.runners import Array, start_torch

OPSET = 20
Shapes = dict[str, tuple[int, ...]]


def workloads(rows: int) -> list["Workload"]:
    """Operands are float32, except that one named "mask" is bool."""
    narrow, wide = (rows, 1024), (rows, 2048)
    each = partial(Workload, rows)
    return [
        each("bias_gelu", {"x": (rows, 3072)}, {"bias": (3072,)}),
        each("swiglu", {"gate": wide, "up": wide}),
        each(
            "add_layer_norm",
            {"x": narrow, "residual": narrow},
            {"weight": (1024,), "bias": (1024,)},
        ),
        each("add_rms_norm", {"x": wide, "residual": wide}, {"weight": (2048,)}),
        each("masked_softmax", {"scores": (4, rows, 512), "mask": (rows, 512)}),
        each("short_softmax", {"x": (64 * rows, 10)}),
        each("rotary", {"x": (16, rows, 128), "cos": (rows, 128), "sin": (rows, 128)}),
        each("quantize_rows", {"x": wide}),
        each("column_moments", {"x": wide}),
        each("add_transposed", {"a": narrow, "b": (1024, rows)}),
    ]


@dataclass(frozen=True)
class Workload:
    rows: int
    name: str
    input_shapes: Shapes
    weight_shapes: Shapes = field(default_factory=dict)

    @cached_property
    def inputs(self) -> dict[str, Array]:
        return {name: _random(name, shape) for name, shape in self.input_shapes.items()}

    @cached_property
    def weights(self) -> dict[str, Array]:
        return {name: _random(name, shape) for name, shape in self.weight_shapes.items()}

    def torch_module(self) -> Any:
        from bench.vector import in_torch

        return in_torch.WithWeights(getattr(in_torch, self.name), self.weights).eval()

    def jax_function(self) -> Callable[..., Any]:
        from bench.vector import in_jax

        return partial(getattr(in_jax, self.name), **self.weights)

    def onnx_file(self) -> Path:
        source = Path(__file__).with_name("in_torch.py").read_text()
        weights = [weight.tobytes() for weight in self.weights.values()]
        recipe = (source, self.input_shapes, weights, OPSET, metadata.version("torch"))
        return cached_file(f"{self.name}-{self.rows}.onnx", recipe, self._export)

    def _export(self, path: Path) -> None:
        torch = start_torch(usable_cores())
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It misses torchvision.
        torch.onnx.export(
            self.torch_module(),
            tuple(map(torch.from_numpy, self.inputs.values())),
            path,
            input_names=list(self.inputs),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )


def _random(name: str, shape: tuple[int, ...]) -> Array:
    """Aligned to a cache line, as the frameworks' own tensors are.

    The values repeat, which saves most of the time to draw them. The period is a prime, so that it
    matches no row length.
    """
    size = math.prod(shape)
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    normal = generator.standard_normal(min(size, 1_000_003), np.float32)
    period = normal > -1 if name == "mask" else normal
    memory = np.empty(size * period.itemsize + 64, np.uint8)
    values = memory[-memory.ctypes.data % 64 :][: size * period.itemsize].view(period.dtype)
    for start in range(0, size, period.size):
        values[start : start + period.size] = period[: size - start]
    return values.reshape(shape)
