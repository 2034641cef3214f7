"""ResNet-50's convolutions with bias and relu at batch 1, in f32 and int8; AddV2 and a copy."""

import argparse
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.bandwidth import limit_timer
from bench.machine import CACHE
from bench.report import Table, duration
from bench.runners import (
    Array,
    Runner,
    Tolerance,
    fusile_runner,
    ort_runner,
    outputs_of,
    start_torch,
)
from bench.timing import measure, wall_clock

STREAM_BYTES = 64 << 20


@dataclass(frozen=True)
class Layer:
    channels: int
    outputs: int
    side: int
    window: int
    stride: int = 1

    @property
    def name(self) -> str:
        window = f"{self.window}x{self.window}/{self.stride}"
        return f"{self.channels}-{self.outputs} {self.side}px {window}"


def resnet50_layers() -> list[Layer]:
    """Its distinct convolutions, with the stride in the 3 x 3 ones, as in torchvision."""
    layers = [Layer(3, 64, 224, 7, 2)]
    channels, side = 64, 56
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        layers += [
            Layer(channels, width, side, 1),
            Layer(width, width, side, 3, stride),
            Layer(channels, 4 * width, side, 1, stride),
        ]
        channels, side = 4 * width, side // stride
        layers += [
            Layer(width, channels, side, 1),
            Layer(channels, width, side, 1),
            Layer(width, width, side, 3),
        ]
    return list(dict.fromkeys(layers))


@dataclass(frozen=True)
class Case:
    layer: Layer
    quantized: bool

    @property
    def name(self) -> str:
        return f"{self.layer.name} {'int8' if self.quantized else 'f32'}"

    @cached_property
    def inputs(self) -> dict[str, Array]:
        shape = (1, self.layer.channels, self.layer.side, self.layer.side)
        random = np.random.default_rng(0)
        if self.quantized:
            return {"x": random.integers(0, 256, shape, np.uint8)}
        return {"x": random.standard_normal(shape, np.float32)}

    @cached_property
    def weights(self) -> dict[str, Array]:
        layer, random = self.layer, np.random.default_rng(1)
        shape = (layer.outputs, layer.channels, layer.window, layer.window)
        spread = np.float32(np.prod(shape[1:]) ** -0.5)
        if not self.quantized:
            return {
                "w": random.standard_normal(shape, np.float32) * spread,
                "b": random.standard_normal(layer.outputs, np.float32),
            }
        # Weights have 7 bits: with 8, ONNX Runtime's AVX2 kernel saturates. As in its own
        # quantised models, relu is the clamp at an output zero point of 0.
        return {
            "x_scale": np.array(1 / 64, np.float32),
            "x_zero": np.array(0, np.uint8),
            "w": random.integers(-63, 64, shape, np.int8),
            "w_scale": np.full(layer.outputs, spread / 32, np.float32),
            "w_zero": np.zeros(layer.outputs, np.int8),
            "y_scale": np.array(1 / 32, np.float32),
            "y_zero": np.array(0, np.uint8),
            "b": random.integers(-1000, 1000, layer.outputs, np.int32),
        }

    def onnx_file(self) -> Path:
        layer, image = self.layer, self.inputs["x"]
        convolve = partial(
            helper.make_node,
            inputs=["x", *self.weights],
            strides=[layer.stride] * 2,
            pads=[layer.window // 2] * 4,
        )
        if self.quantized:
            nodes = [convolve("QLinearConv", outputs=["y"])]
        else:
            nodes = [convolve("Conv", outputs=["sums"]), helper.make_node("Relu", ["sums"], ["y"])]
        dtype = helper.np_dtype_to_tensor_dtype(image.dtype)
        graph = helper.make_graph(
            nodes,
            "layer",
            [helper.make_tensor_value_info("x", dtype, image.shape)],
            [helper.make_tensor_value_info("y", dtype, None)],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items()],
        )
        path = CACHE / "layers" / f"{self.name.replace('/', 's').replace(' ', '_')}.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
        return path


def torch_runner(case: Case, threads: int, channels_last: bool) -> Runner:
    """With channels last, PyTorch is also spared the change of layout that the others include."""
    torch = start_torch(threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x, w = (
        torch.from_numpy(array).contiguous(memory_format=layout)
        for array in (case.inputs["x"], case.weights["w"])
    )
    bias, layer = torch.from_numpy(case.weights["b"]), case.layer
    return lambda: torch.conv2d(x, w, bias, layer.stride, layer.window // 2).relu_()


def time_case(case: Case, options: argparse.Namespace) -> dict[str, float]:
    runners = {
        "fusile": fusile_runner(case, options.threads),
        "ort": ort_runner(case, options.threads),
    }
    if not case.quantized and not options.no_torch:
        runners["torch"] = torch_runner(case, options.threads, channels_last=False)
        runners["torch_nhwc"] = torch_runner(case, options.threads, channels_last=True)
    expected = outputs_of(runners["ort"])
    for name, runner in runners.items():
        Tolerance(absolute=1e-4).check(f"{name}, on {case.name},", outputs_of(runner), expected)
    timings = measure({name: wall_clock(run) for name, run in runners.items()}, options.effort)
    return {name: timing.seconds for name, timing in timings.items()}


def speedup(seconds: dict[str, float]) -> float:
    return min(time for name, time in seconds.items() if name != "fusile") / seconds["fusile"]


def run_layers(options: argparse.Namespace) -> list[dict[str, Any]]:
    table = Table("layer", "f32", "best peer", "speedup", "int8", "ort", "speedup")
    results: list[dict[str, Any]] = []
    for layer in resnet50_layers():
        both = {kind: time_case(Case(layer, kind == "int8"), options) for kind in ("f32", "int8")}
        results.append({"layer": layer.name, **both})
        cells = [
            cell
            for seconds in both.values()
            for ours, ratio in [(seconds["fusile"], speedup(seconds))]
            for cell in (duration(ours), duration(ours * ratio), f"{ratio:.2f}x")
        ]
        table.row(layer.name, *cells)
    print()
    for kind in "f32", "int8":
        ratios = [speedup(result[kind]) for result in results]
        mean, worst = geometric_mean(ratios), min(ratios)
        print(f"{kind} over the fastest peer: {mean:.2f}x; worst {worst:.2f}x.")
    gain = geometric_mean(r["f32"]["fusile"] / r["int8"]["fusile"] for r in results)
    print(f"int8 over our own f32: {gain:.2f}x.\n")
    return results


def run_streams(options: argparse.Namespace) -> list[dict[str, Any]]:
    from fusile import ops

    x, y = np.random.default_rng(0).standard_normal((2, STREAM_BYTES // 4), np.float32)
    cases = {
        "AddV2": (partial(ops.add_v2, x, y), x + y, 2),
        "TensorRedirect": (partial(ops.tensor_redirect, x), x, 1),
    }
    table = Table("64 MB of f32", "fusile", "limit", "of limit")
    results = []
    for name, (runner, expected, reads) in cases.items():
        Tolerance(0, 0).check(name, outputs_of(runner), [expected])
        limit = limit_timer(reads * STREAM_BYTES, STREAM_BYTES, options.threads)
        timings = measure({"fusile": wall_clock(runner), "limit": limit}, options.effort)
        ours, least = timings["fusile"].seconds, timings["limit"].seconds
        table.row(name, duration(ours), duration(least), f"{least / ours:.0%}")
        results.append({"operator": name, "fusile": ours, "limit": least})
    print()
    return results


PARTS = {"layers": run_layers, "streams": run_streams}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--no-torch", action="store_true", help="compare with ONNX Runtime alone")


def run(options: argparse.Namespace) -> dict[str, Any]:
    return {name: PARTS[name](options) for name in options.only}
