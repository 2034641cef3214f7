"""The models with `precision="bf16"`, beside OpenVINO at its default precision and ONNX Runtime."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.models.latency import summary
from bench.models.quantized import error_of
from bench.models.zoo import MODELS, Model
from bench.report import Table, duration
from bench.runners import Mismatch, fusile_session, openvino_session, ort_session, outputs_of
from bench.timing import measure, wall_clock

MOST_ERROR = 0.1
SESSIONS = {
    "fusile": partial(fusile_session, precision="bf16"),
    "openvino": partial(openvino_session, precision=None),
    "ort": partial(ort_session),
    "our f32": partial(fusile_session, precision="f32"),
}


def time_model(model: Model, options: argparse.Namespace) -> dict[str, Any]:
    runners = {
        name: partial(load(model.onnx_file(), options.threads), model.inputs)
        for name, load in SESSIONS.items()
    }
    exact, *_ = outputs_of(runners["ort"])
    errors = {name: error_of(runner, exact) for name, runner in runners.items()}
    if not errors["fusile"] <= MOST_ERROR:
        raise Mismatch(f"fusile, on {model.name}, is too far from f32: {errors}")
    timings = measure({name: wall_clock(run) for name, run in runners.items()}, options.effort)
    return {name: {"seconds": timings[name].seconds, "error": errors[name]} for name in runners}


def measure_all(options: argparse.Namespace, rows: dict[str, Any]) -> Iterator[None]:
    for name in options.only:
        rows[name] = time_model(MODELS[name].anew(), options)
        yield


def report(_options: argparse.Namespace, rows: dict[str, Any]) -> None:
    _, *others = SESSIONS
    ratios = {
        other: {
            name: row[other]["seconds"] / row["fusile"]["seconds"] for name, row in rows.items()
        }
        for other in others
    }
    headings = [*SESSIONS, *(f"over {other}" for other in others), "our error", "openvino's error"]
    table = Table("bf16", *headings)
    for name, row in rows.items():
        table.row(
            MODELS[name].title,
            *(duration(row[runner]["seconds"]) for runner in SESSIONS),
            *(f"{ratios[other][name]:.2f}x" for other in others),
            *(f"{row[runner]['error']:.2%}" for runner in ("fusile", "openvino")),
        )
    print()
    for other in others:
        print(f"Speed in bf16, over {other}: geometric mean {summary(ratios[other])}.")
