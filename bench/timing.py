"""The timing harness that every suite shares.

Contenders take turns, so that a machine whose speed drifts slows them all alike. A turn starts
once every thread pool has stopped spinning, warms the pool and the caches, and then takes samples.
"""

import gc
import resource
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

Timer = Callable[[], float]
"""Does the work once, and returns the seconds that it took, by whichever clock suits it."""


@dataclass(frozen=True)
class Effort:
    rounds: int
    warm_up_seconds: float
    sample_seconds: float


FULL = Effort(rounds=11, warm_up_seconds=0.01, sample_seconds=0.02)
QUICK = Effort(rounds=3, warm_up_seconds=0.005, sample_seconds=0.015)
MAX_SPIN_SECONDS = 2


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The median of the turns' medians."""
    turns: list[float]
    page_faults: float
    """In a typical sample. Many mean that the operating system was timed, not the contender."""


def wall_clock(work: Callable[[], object], calls: int = 1) -> Timer:
    """Times `work`, and the freeing of its result. Give work of a few microseconds many calls."""

    def timer() -> float:
        repeats = range(calls)
        start = time.perf_counter()
        for _ in repeats:
            work()
        return (time.perf_counter() - start) / calls

    return timer


def measure(timers: Mapping[str, Timer], effort: Effort) -> dict[str, Timing]:
    names = list(timers)
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    gc.disable()
    try:
        for round_number in range(effort.rounds):
            first = round_number % len(names)
            for name in names[first:] + names[:first]:
                turns[name].append(_take_turn(timers[name], effort))
    finally:
        gc.enable()
    return {name: _summarize(turns[name]) for name in names}


def _summarize(turns: list[tuple[float, float]]) -> Timing:
    seconds, faults = zip(*turns, strict=True)
    return Timing(median(seconds), list(seconds), median(faults))


def _take_turn(timer: Timer, effort: Effort) -> tuple[float, float]:
    _wait_until_idle()
    _sample(timer, effort.warm_up_seconds)
    faults_before = page_faults()
    samples = _sample(timer, effort.sample_seconds)
    return median(samples), (page_faults() - faults_before) / len(samples)


def _sample(timer: Timer, seconds: float) -> list[float]:
    deadline = time.perf_counter() + seconds
    samples = [timer()]
    while time.perf_counter() < deadline:
        samples.append(timer())
    return samples


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _wait_until_idle() -> None:
    deadline = time.perf_counter() + MAX_SPIN_SECONDS
    while _running_threads() - {threading.get_native_id()}:
        if time.perf_counter() > deadline:
            raise RuntimeError("a thread pool keeps spinning; is OMP_WAIT_POLICY set to active?")
        time.sleep(0.002)


def _running_threads() -> set[int]:
    running = set()
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            if (task / "stat").read_text().rpartition(")")[2].split()[0] == "R":
                running.add(int(task.name))
    return running
