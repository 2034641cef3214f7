"""Whole steps of training in PyTorch, beside eager and Inductor, with their peak memory."""

import argparse
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from bench import machine
from bench.report import Table, duration
from bench.runners import Tolerance, use_inductor_cache
from bench.timing import measure, wall_clock

CASES = [
    "transformer",
    "transformer-dropout",
    "transformer-long",
    "cnn",
    "depthwise",
    "mlp",
    "bags",
]
PEERS = ["eager", "inductor"]
# A last bit can put one activation across the kink of a ReLU, which moves gradients by about 1e-3.
TOLERANCE = Tolerance(relative=1e-3, absolute=0, of_largest=2e-3)
OF_OTHER_DRAWS = Tolerance(relative=1e-2)  # For the losses. Inductor has random numbers of its own.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--no-inductor", action="store_true", help="which compiles for minutes")
    parser.add_argument("--no-memory", action="store_true", help="which takes a process for each")


def time_case(case: str, runners: list[str], options: argparse.Namespace) -> dict[str, Any]:
    import torch

    from bench.training.steps import Trainer

    torch.set_num_threads(options.threads)
    torch.compiler.reset()
    timers, expected = {}, None
    with torch.enable_grad(), torch._inductor.config.patch(freezing=False):
        for runner in runners:
            trainer = Trainer(case, runner)
            found = trainer.first_results()
            expected = expected or found
            if runner == "inductor" and "dropout" in case:
                OF_OTHER_DRAWS.check(f"{runner}, on {case},", found[1:], expected[1:])
            else:
                TOLERANCE.check(f"{runner}, on {case},", found, expected)
            timers[runner] = wall_clock(trainer.step)
        return {name: asdict(x) for name, x in measure(timers, options.effort).items()}


def run(options: argparse.Namespace) -> dict[str, Any]:
    use_inductor_cache("training")
    from bench.training.steps import peak_bytes

    peers = PEERS[:1] if options.no_inductor else PEERS
    weighed = [] if options.no_memory else ["eager", "fusile"]
    runners = [*peers, "fusile"]
    table = Table("A step", *runners, *(f"vs {x}" for x in peers), *(f"{x}, MiB" for x in weighed))
    results, speeds = {}, []
    for case in options.only:
        row = results[case] = time_case(case, runners, options)
        for runner in weighed:
            peak = machine.in_fresh_process(peak_bytes, case, runner, options.threads)
            row[runner]["peak_bytes"] = peak
        speeds.append([row[peer]["seconds"] / row["fusile"]["seconds"] for peer in peers])
        table.row(
            case,
            *(duration(row[runner]["seconds"]) for runner in runners),
            *(f"{speed:.2f}x" for speed in speeds[-1]),
            *(f"{row[runner]['peak_bytes'] / 2**20:.0f}" for runner in weighed),
        )
    means = (f"{geometric_mean(column):.2f}x" for column in zip(*speeds, strict=True))
    table.row("geometric mean", *[""] * len(runners), *means, *[""] * len(weighed))
    print()
    return results
