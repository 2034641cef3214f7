"""Seeded random programs agree with eager, and never fall back.

FUSILE_TEST_ALL=1 runs 10,000, and FUS_SEEDS=1000-1999 those. Several independent programs make one
compiled function. Every twentieth function goes through torch.compile, and the rest are traced.
"""

import os
from functools import partial
from itertools import compress

import pytest

from switches import RUNS_ALL
from torch_harness import compiled, expect_fallbacks, torch, traced
from torch_programs import generate, shrink

pytestmark = pytest.mark.filterwarnings("ignore:var.*degrees of freedom")

PROGRAMS_IN_A_FUNCTION = 20


def seeds():
    first, _, last = os.environ.get("FUS_SEEDS", "0-9999" if RUNS_ALL else "0-79").partition("-")
    chosen = range(int(first), int(last or first) + 1)
    assert chosen, "FUS_SEEDS is FIRST-LAST, or one seed"
    return chosen


def front_end_for(seed):
    number = seed // PROGRAMS_IN_A_FUNCTION
    if number % 200 == 50:
        return partial(compiled, dynamic=True)
    return compiled if number % 20 == 0 else traced


def sharing(tensors):
    storages = [x.untyped_storage() for x in tensors if x.numel()]
    return [storages.index(storage) for storage in storages]


def compare(program, found, wanted, front_end):
    for name, x, y in zip([*program.results, *program.inputs], found, wanted, strict=True):
        torch.testing.assert_close(x, y, rtol=0, atol=program.bounds[name], equal_nan=True)
    if front_end is not traced:
        assert sharing(found) == sharing(wanted)


def failures_of(programs, front_end):
    """For each program, an exception or None. If they cannot run, all are blamed."""
    functions = [program.function() for program in programs]

    def run_all(arguments):
        return [function(*given) for function, given in zip(functions, arguments, strict=True)]

    ours, eagers = ([program.arguments() for program in programs] for _ in range(2))
    expected, failures = run_all(eagers), [None] * len(programs)
    try:
        with expect_fallbacks(0):
            actual = front_end(run_all)(ours)
    except Exception as failure:
        return [failure] * len(programs)
    for i, program in enumerate(programs):
        try:
            compare(program, actual[i] + ours[i], expected[i] + eagers[i], front_end)
        except AssertionError as failure:
            failures[i] = failure
    return failures


def failure_of(program, front_end):
    return failures_of([program], front_end)[0]


def report(seed, program, front_end):
    small = shrink(program, partial(failure_of, front_end=front_end))
    return f"Seed {seed} shrinks to:\n{small}{failure_of(small, front_end)!r:.600}\n"


@pytest.mark.parametrize("first", seeds()[::PROGRAMS_IN_A_FUNCTION])
@torch.no_grad()
def test_programs_agree_with_eager(first):
    batch = range(first, min(first + PROGRAMS_IN_A_FUNCTION, seeds().stop))
    programs, front_end = [generate(seed) for seed in batch], front_end_for(first)
    if any(failures := failures_of(programs, front_end)):
        suspects = compress(zip(batch, programs, strict=True), failures)
        reports = [report(seed, x, front_end) for seed, x in suspects if failure_of(x, front_end)]
        pytest.fail("\n".join(reports) or f"Only together: {failures}", pytrace=False)


def test_a_fault_is_found_and_shrinks_to_its_step(monkeypatch):
    from fusile._torch.rules import RULES, aten

    monkeypatch.setitem(RULES, aten.flip.default, lambda out, x, dims: x)
    long = (x for x in map(generate, range(1000)) if len(x.steps) > 5 and "flip" in x.source())
    program = next(x for x in long if failure_of(x, traced))
    (step,) = shrink(program, partial(failure_of, front_end=traced)).steps
    assert "flip" in step[1]
