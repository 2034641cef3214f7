"""Models as torch-mlir prints them, beside the same models as ONNX files."""

import argparse
import time
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import fusile
from bench.machine import cached_file
from bench.models.zoo import MODELS, TOLERANCE, Model
from bench.report import Table, duration
from bench.runners import Runner, eager_runner, fusile_runner, outputs_of
from bench.timing import measure, wall_clock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only",
        nargs="*",
        choices=list(MODELS),
        default=["minilm1", "resnet18"],
        metavar="NAME",
        help="of %(choices)s (default: minilm1 resnet18)",
    )


def export(model: Model, is_dynamic: bool, path: Path) -> None:
    import torch
    from torch_mlir import fx

    module = model.torch_module()
    for part in module.modules():  # torch-mlir finds only the buffers that are saved.
        for name, buffer in list(part.named_buffers(recurse=False)):
            part.register_buffer(name, buffer.contiguous())
    inputs = tuple(map(torch.from_numpy, model.inputs.values()))
    shapes = torch.export.ShapesCollection()
    if is_dynamic:  # In its batch, where a size of 1 would be fixed.
        inputs = tuple(torch.cat([x, x]) for x in inputs)
        for x in inputs:
            shapes[x] = {0: torch.export.Dim.AUTO}
    program = torch.export.export(module, inputs, dynamic_shapes=shapes)
    path.write_text(str(fx.export_and_import(program, output_type="linalg-on-tensors")))


def run_model(model: Model, form: str, options: argparse.Namespace, table: Table) -> dict[str, Any]:
    versions = [metadata.version(name) for name in ("torch", "torch-mlir")]
    path = cached_file(
        f"{model.name}-{form}.mlir", versions, partial(export, model, form == "dynamic")
    )
    start = time.perf_counter()
    loaded = fusile.load(path, threads=options.threads)
    load_seconds = time.perf_counter() - start
    inputs = {port.name: x for port, x in zip(loaded.inputs, model.inputs.values(), strict=True)}
    runners: dict[str, Runner] = {
        "mlir": partial(loaded.run, inputs),
        "onnx": fusile_runner(model, options.threads),
    }
    expected = outputs_of(eager_runner(model, options.threads))
    for name, runner in runners.items():
        TOLERANCE.check(f"{name}, on {model.title},", outputs_of(runner), expected)

    timings = measure({name: wall_clock(run) for name, run in runners.items()}, options.effort)
    ours, theirs = (timing.seconds for timing in timings.values())
    speed = f"{path.stat().st_size / load_seconds / 1e9:.1f} GB/s"
    table.row(
        f"{model.name}, {form}", duration(ours), duration(theirs), f"{ours / theirs:.2f}x", speed
    )
    figures = {name: asdict(timing) for name, timing in timings.items()}
    return {"model": model.name, "form": form, "load_seconds": load_seconds, "runners": figures}


def run(options: argparse.Namespace) -> list[dict[str, Any]]:
    table = Table("model", "mlir", "onnx", "ratio", "loading")
    models = (MODELS[name].anew() for name in options.only)
    return [run_model(m, form, options, table) for m in models for form in ("static", "dynamic")]
