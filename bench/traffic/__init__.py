"""Published models on shapes that are all new, from an empty cache, beside the ONNX engines."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import geometric_mean, mean, median
from typing import Any

from bench.machine import in_fresh_process
from bench.report import Table, duration
from bench.runners import SESSIONS, Mismatch
from bench.timing import QUICK
from bench.traffic.serve import Sample, Service, serve_cold, serve_repeatedly
from bench.traffic.streams import STREAMS, Stream

ROUNDS = 3
NO_COMPILER = "fusile, no compiler"
STEADY_TIMES_ALLOWED = 3


@dataclass(frozen=True)
class Figures:
    """Seconds, each the median of the rounds."""

    requests: dict[str, list[float]]
    """By runner, and then by request."""
    first_result: dict[str, float]
    """With loading, by runner."""
    steady: list[float]
    new_shape: float
    planning: float

    def speed(self, summary: Callable[[list[float]], float]) -> float:
        """As a multiple of the faster peer's."""
        seconds = {runner: summary(times) for runner, times in self.requests.items()}
        ours = seconds.pop("fusile")
        return min(seconds.values()) / ours

    def start_speed(self) -> float:
        return self.first_result["ort"] / self.first_result[NO_COMPILER]

    def worst_request(self) -> tuple[float, float]:
        """What it took and what it is allowed, for the request that is furthest over."""
        allowed = [STEADY_TIMES_ALLOWED * seconds + self.planning for seconds in self.steady]
        pairs = zip(self.requests["fusile"], allowed, strict=True)
        return max(pairs, key=lambda pair: pair[0] / pair[1])


def serve_in_turns(stream: Stream, threads: int, rounds: int) -> dict[str, list[Service]]:
    path = stream.onnx_file()
    path.read_bytes()  # So that no runner waits for the disk.
    runners = [name for name in SESSIONS if name not in stream.refused_by]
    turns = {name: (name, stream, "background") for name in runners}
    turns[NO_COMPILER] = ("fusile", replace(stream, requests=stream.requests[:1]), "never")
    services: dict[str, list[Service]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, (runner, served, compile) in turns.items():
            service = in_fresh_process(serve_cold, runner, served, path, threads, compile)
            services[name].append(service)
    return services


def check(stream: Stream, services: dict[str, list[Service]]) -> None:
    expected = services["ort"][0].samples
    if stream.exact_file:
        oracle, exact = (
            in_fresh_process(serve_cold, runner, stream, stream.exact_file(), 1, "never")
            for runner in ("ort", "fusile")
        )
        expected = oracle.samples
        errors = {
            name: mean(map(Sample.error_beside, rounds[0].samples, expected))
            for name, rounds in services.items()
        }
        if not errors["fusile"] <= errors["ort"]:
            raise Mismatch(f"on {stream.name}, the mean errors are {errors}")
        services = {"fusile, on the exact file": [exact]}
    for name, rounds in services.items():
        for service in rounds:
            for sizes, ours, theirs in zip(
                stream.requests, service.samples, expected, strict=False
            ):
                ours.check(f"{name}, on {stream.name} at {sizes},", theirs, stream.most_error)


def measure(stream: Stream, threads: int, rounds: int) -> Figures:
    services = serve_in_turns(stream, threads, rounds)
    check(stream, services)
    steady = in_fresh_process(serve_repeatedly, stream, stream.onnx_file(), threads)
    return Figures(
        requests={
            name: [median(times) for times in zip(*(s.seconds for s in served), strict=True)]
            for name, served in services.items()
            if name in SESSIONS
        },
        first_result={
            name: median(s.load_seconds + s.seconds[0] for s in served)
            for name, served in services.items()
        },
        steady=steady.seconds,
        new_shape=median(steady.added_seconds),
        planning=steady.planning_seconds,
    )


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def cells(seconds: dict[str, float], runners: Iterable[str]) -> list[str]:
    return [duration(seconds[name]) if name in seconds else "refused" for name in runners]


def measure_and_report_speeds(options: argparse.Namespace) -> dict[str, Figures]:
    table = Table("Mean request", *SESSIONS, "speed", "in the median")
    rows = {}
    for stream in (STREAMS[name] for name in options.only):
        row = measure(stream, options.threads, 1 if options.effort == QUICK else ROUNDS)
        means = cells({name: mean(times) for name, times in row.requests.items()}, SESSIONS)
        table.row(stream.title, *means, ratio(row.speed(mean)), ratio(row.speed(median)))
        rows[stream.title] = row
    overall = [geometric_mean(row.speed(by) for row in rows.values()) for by in (mean, median)]
    table.row("Geometric mean", *[""] * len(SESSIONS), *map(ratio, overall))
    return rows


def report_delays(rows: dict[str, Figures]) -> None:
    headings = ["steady", "a new shape adds", "planning", "worst request", "allowed", "their ratio"]
    table = Table("Fusile's delays", *headings)
    for title, row in rows.items():
        taken, allowed = row.worst_request()
        times = [median(row.steady), row.new_shape, row.planning, taken, allowed]
        table.row(title, *(f"{seconds * 1e3:.2f} ms" for seconds in times), ratio(taken / allowed))


def report_starts(rows: dict[str, Figures]) -> None:
    columns = [NO_COMPILER, *SESSIONS]
    table = Table("Load and first result", *columns, "no compiler over ort")
    for title, row in rows.items():
        table.row(title, *cells(row.first_result, columns), ratio(row.start_speed()))
    overall = geometric_mean(row.start_speed() for row in rows.values())
    table.row("Geometric mean", *[""] * len(columns), ratio(overall))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = list(STREAMS)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help="of %(choices)s"
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    rows = measure_and_report_speeds(options)
    for report in (report_delays, report_starts):
        print()
        report(rows)
    print()
    return {title: vars(row) for title, row in rows.items()}
