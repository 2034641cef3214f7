"""The time of one call of each model, with all runners side by side."""

import argparse
import gc
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from bench import machine
from bench.models.zoo import MODELS, TOLERANCE, Model
from bench.report import Table, duration, plot_speeds
from bench.runners import MODEL_RUNNERS, ROUTES, ort_runner, outputs_of, use_inductor_cache
from bench.timing import measure, wall_clock

Seconds = Mapping[str, float]
"""By runner."""


def time_model(model: Model, options: argparse.Namespace) -> dict[str, Any]:
    use_inductor_cache(model.name)
    runners = {
        name: make(model, options.threads)
        for name, make in MODEL_RUNNERS.items()
        if name in options.runners
    }
    expected = outputs_of(runners.get("ort") or ort_runner(model, options.threads))
    for name, runner in runners.items():
        TOLERANCE.check(f"{name}, on {model.name},", outputs_of(runner), expected)
    timings = measure({name: wall_clock(run) for name, run in runners.items()}, options.effort)
    return {name: asdict(timing) for name, timing in timings.items()}


def measure_all(options: argparse.Namespace, rows: dict[str, Any]) -> Iterator[None]:
    """A model's row is replaced whole: times from different runs cannot be compared."""
    for name in options.only:
        rows[name] = time_model(MODELS[name].anew(), options)
        gc.collect()
        yield


def speedup(seconds: Seconds, route: str, peers: list[str]) -> float | None:
    """Over the fastest of these peers, if the route and any of them have run."""
    times = [seconds[peer] for peer in peers if peer in seconds]
    return min(times) / seconds[route] if times and route in seconds else None


def summary(ratios: Mapping[str, float]) -> str:
    worst = min(ratios, key=lambda title: ratios[title])
    return f"{geometric_mean(ratios.values()):.2f}x; worst {ratios[worst]:.2f}x ({worst})"


def report(options: argparse.Namespace, rows: dict[str, Any]) -> None:
    cases = {
        model.title: {runner: timing["seconds"] for runner, timing in rows[name].items()}
        for name, model in MODELS.items()
        if name in rows
    }
    peers = [name for name in MODEL_RUNNERS if name not in ROUTES]
    comparisons = {
        "fusile / best peer": ("fusile", peers),
        "fusile-torch / inductor": ("fusile-torch", ["inductor"]),
        "fusile-freeze / inductor": ("fusile-freeze", ["inductor"]),
    }
    ratios = {
        heading: {title: r for title, case in cases.items() if (r := speedup(case, *sides))}
        for heading, sides in comparisons.items()
    }
    columns = [*ROUTES, *peers]
    table = Table("One call", *columns, *ratios)
    for title, seconds in cases.items():
        times = [duration(seconds[name]) if name in seconds else "" for name in columns]
        table.row(
            title, *times, *(f"{r[title]:.2f}x" if title in r else "" for r in ratios.values())
        )
    print()
    for heading, some in ratios.items():
        if some:
            print(f"Speed, {heading}: geometric mean {summary(some)}.")
    plot(options, cases, ratios["fusile / best peer"])


def plot(
    options: argparse.Namespace, cases: Mapping[str, Seconds], ratios: Mapping[str, float]
) -> None:
    if ratios:
        everywhere = [n for n in [*ROUTES, *MODEL_RUNNERS] if all(n in cases[t] for t in ratios)]
        panel = {title: {name: cases[title][name] for name in everywhere} for title in ratios}
        plot_speeds(
            options.output / "models.png",
            f"{machine.cpu_name()}, {options.threads} threads",
            {f"Geometric mean {summary(ratios)}": panel},
        )
