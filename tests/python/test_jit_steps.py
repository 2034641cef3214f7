"""What fusile.jit lacks is a step for NumPy, and the work around it stays compiled."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile
from fusile._jit import trace
from numpy_harness import count_traces, expect_same, leaves, left_to_numpy

LARGE = np.random.default_rng(0).normal(size=(256, 160))


def call(compiled, function, *arrays, steps):
    ours, theirs = ([x.copy() for x in arrays] for _ in range(2))
    before = fusile.stats()["kernels_run"]
    with left_to_numpy(steps):
        found = compiled(*ours)
    assert fusile.stats()["kernels_run"] > before
    for pair in zip(leaves(found) + ours, leaves(function(*theirs)) + theirs, strict=True):
        expect_same(*pair, ulps=4096)


def solve(x):
    gram = x[:, :4].T @ x[:, :4]
    x *= 2
    return x[:, :4] @ np.linalg.solve(gram, gram[0] + 1), gram[1]


def decompose(x):
    values, vectors = np.linalg.eigh(np.diag(x[0, :3]) * 2)
    return abs(vectors) * values


def write(x):
    y = x + 1
    row = y[0]
    np.put(y, [1, 2], x[1, :2])
    np.gcd(np.arange(160) * 2, (x[0] > 0) + 1, out=row, casting="same_kind")
    return y[:2] + row


@pytest.mark.parametrize(("function", "steps"), [(solve, 1), (decompose, 1), (write, 2)])
def test_a_call_that_is_lacking(function, steps, monkeypatch, caplog):
    traces, compiled = count_traces(monkeypatch), fusile.jit(function)
    for scale in 1, 2, 3:
        call(compiled, function, LARGE * scale, steps=steps)
    assert len(traces) == 1
    (message,) = caplog.messages
    assert "leaves a step to NumPy" in message
    assert f"{__file__}:" in message


def test_a_function_of_scipy_s():
    linalg = pytest.importorskip("scipy.linalg")

    def function(x):
        return linalg.expm(x[:3, :3] / 2) + 1

    call(fusile.jit(function), function, LARGE, steps=1)


def test_each_branch_is_traced_once(monkeypatch):
    def function(x):
        y = x + 1
        x[0] = 0
        if y.sum() > 0:
            y[1:] *= 2
        return y

    traces, compiled = count_traces(monkeypatch), fusile.jit(function)
    for shift in 0, -5, 1, -6, 0:
        call(compiled, function, LARGE[:4] + shift, steps=1)
    assert len(traces) == 2


def view_of_a_cast(x):
    view = np.linalg.inv(x[:4, :4].astype(np.float32)).astype(float)[1:]
    return view * (2 if x[0, 0] > 0 else 3)


def row_of_an_older_value(x):
    inverse = np.linalg.inv(x[:4, :4])
    inverse[1] = 0
    row = inverse[0]
    return row * (2 if inverse.sum() > 0 else 3)


@pytest.mark.parametrize("function", [view_of_a_cast, row_of_an_older_value])
def test_a_view_outlasts_a_step(function):
    compiled = fusile.jit(function)
    for x in LARGE, -LARGE, LARGE:
        call(compiled, function, x, steps=2)


def test_the_paths_that_are_kept_are_bounded(monkeypatch):
    def function(x):
        return x * sum(2**i for i in range(6) if x[i] > 0)

    def count_stages():
        gc.collect()
        return sum(type(x) is trace.Stage for x in gc.get_objects())

    monkeypatch.setattr(trace, "_MOST_BRANCHES", 4)
    compiled, before = fusile.jit(function, compile="never"), count_stages()
    for signs in itertools.product([-1.0, 1.0], repeat=6):
        call(compiled, function, np.array(signs), steps=6)
    assert count_stages() - before <= 1 + 5 * 6


def clip_under_a_mask(x):
    out = x * 3
    return np.clip(x, 0, 1, out=out, where=x > 0)


def reduce_in_the_dtype_of_out(x):
    return np.multiply.reduce(np.full((20, 160), 200, np.uint8) + (x[:20] > 0), out=np.zeros(160))


def write_under_a_view_of_a_plain_array(x):
    plain = np.sqrt([1.0, 4.0])
    view, other = np.broadcast_arrays(plain, x[:3, :2])
    plain[0] = 7
    return view * other


def write_under_a_plain_view(x):
    table = np.zeros(160)
    view = np.float64(table)
    table[0] = 7
    return x * view


def write_through_a_plain_view(x):
    table = np.zeros(160)
    np.float64(table)[0] = 7
    return x * table


@pytest.mark.parametrize(
    "function",
    [
        clip_under_a_mask,
        reduce_in_the_dtype_of_out,
        write_under_a_view_of_a_plain_array,
        write_under_a_plain_view,
        write_through_a_plain_view,
        lambda x: np.mean((abs(x) * 50).astype(np.uint8), 0, np.uint8),
        lambda x: x * (np.datetime64("now").astype(int) > 0),
        lambda x: np.array([0.5, 2] * (x[0] > 0).sum()),
        lambda x: np.array((x[0] > 0).sum() * (0.5, 2)),
    ],
)
def test_what_only_looks_like_a_rule_s_case_is_left_to_numpy(function):
    with left_to_numpy(1):
        expect_same(fusile.jit(function)(LARGE), function(LARGE))


def halve(x):
    while x.max() > 1:
        x = x / 2
    return x


def test_a_loop_that_data_ends_shares_its_plans():
    compiled = fusile.jit(halve)
    call(compiled, halve, LARGE.clip(0, 4), steps=3)
    before = fusile.stats()["plans_built"]
    for trips in 12, 5, 20:
        call(compiled, halve, LARGE.clip(0, 1) * 2.0**trips, steps=trips + 1)
    assert fusile.stats()["plans_built"] == before


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.cumsum(x[x > 0]) * 2,
        lambda x: x[:, x[0] > 0] + 1,
        lambda x: x * len(x[x > 1]),
        lambda x: x / float(x.max()),
        lambda x: x[: x[0].argmax()].sum(0),
        lambda x: np.unique(x.round()) + 1,
        lambda x: x[np.where(x > 0)] * 2,
    ],
)
def test_sizes_and_numbers_that_data_decides(function):
    compiled = fusile.jit(function)
    for x in LARGE, 1 - LARGE, LARGE:
        call(compiled, function, x, steps=1)


def test_a_write_of_as_many_values_as_a_mask_picks():
    def function(x, values):
        x[x > 3] = values * 2
        return x[0]

    call(fusile.jit(function), function, LARGE, LARGE[LARGE > 3], steps=1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (halve, "so often"),
        (lambda x: np.array(np.repeat(x, 50_000).tolist()), "over 4096 values"),
        (lambda x: x * float(x[0]), "on small arrays"),
    ],
)
def test_steps_that_cannot_pay_leave_the_whole_to_numpy(function, cause, caplog, monkeypatch):
    traces, compiled = count_traces(monkeypatch), fusile.jit(function)
    for x in np.array([1e99, 1]), np.array([1e98, 1]):
        with left_to_numpy(1):
            expect_same(compiled(x), function(x))
    assert len(traces) == 1
    assert cause in caplog.text


def test_a_step_that_raises_does_so_as_in_numpy_and_only_for_that_call():
    def function(a):
        a += 1
        return np.linalg.inv(a) * 2

    compiled = fusile.jit(function)
    for _ in range(2):
        singular = np.zeros((2, 2))
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            compiled(singular)
        expect_same(singular, np.ones((2, 2)))
        call(compiled, function, np.eye(2), steps=1)


def test_a_branch_that_cannot_be_traced_spoils_no_other(capsys):
    def function(x):
        x += 1
        if x.min() < 0:
            print("negative")
        return x * 2

    compiled = fusile.jit(function)
    for x in [-5.0, 1], [5.0, 1], [-6.0, 1], [6.0, 1]:
        call(compiled, function, np.array(x), steps=1)
    assert capsys.readouterr().out == "negative\n" * 4


def test_a_step_on_arrays_that_never_change_is_taken_once():
    def function(x):
        return x[0, :3] @ np.linalg.inv(np.eye(3) * 2)

    call(fusile.jit(function, fallback=False), function, LARGE, steps=0)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x[x > 99].max(), ValueError),
        (lambda x: (x[(x[0] * 999).astype(int)], x + 1)[1], IndexError),
        (lambda x: np.bincount((x[0] - 9).astype(int), minlength=3), ValueError),
        (lambda x: np.average(x, weights=x * 0), ZeroDivisionError),
    ],
)
def test_data_that_numpy_refuses(function, error):
    with pytest.raises(error):
        fusile.jit(function)(LARGE)
    with pytest.raises(fusile.UnsupportedError, match="needs NumPy"):
        fusile.jit(function, fallback=False)(LARGE)


def test_threads_take_their_own_ways_through_one_function():
    compiled = fusile.jit(halve, compile="never")
    inputs = [LARGE[:8].clip(0, 1) * 2.0 ** (n % 7) for n in range(56)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(compiled, inputs), strict=True):
            expect_same(found, halve(x))
