"""Under fusile.jit, a new shape costs no model and no plan, and often no trace."""

import numpy as np
import pytest

import fusile
from numpy_harness import count_traces, expect_same, leaves, left_to_numpy

LENGTHS = range(20, 44)
WEIGHTS = np.linspace(-1, 1, 8 * 5).reshape(8, 5)


def array(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def serve(function, calls):
    """Compares each call with NumPy's, and gives the number of plans built."""
    compiled, before = fusile.jit(function), fusile.stats()["plans_built"]
    for arguments in calls:
        with left_to_numpy(0):
            found = compiled(*arguments)
        for pair in zip(leaves(found), leaves(function(*arguments)), strict=True):
            expect_same(*pair, ulps=64)
    return fusile.stats()["plans_built"] - before


def softmax_layer(x):
    scores = np.exp(x @ WEIGHTS - x.max(-1, keepdims=True))
    return scores / scores.sum(-1, keepdims=True), x.swapaxes(1, 2).mean(2)


def smooth(x):
    y = x.copy()
    y[:, 1:-1] += x[:, 2:] - x[:, :-2]
    return y, np.pad(y[:, ::-1], 1) + np.zeros_like(x)[0, -1, 0]


def test_a_function_that_reads_no_size_is_traced_once(monkeypatch):
    traces = count_traces(monkeypatch)
    assert serve(softmax_layer, [(array(3, n, 8),) for n in LENGTHS]) <= 3
    assert len(traces) == 1


@pytest.mark.parametrize(
    "function",
    [
        smooth,
        lambda x: x.reshape(-1, 8).cumsum(0),
        lambda x: x.var(1) + x.sum(1) / x.shape[1],
        lambda x: x * np.arange(x.shape[1])[:, None],
        lambda x: np.concatenate([x, x[:, :5]], 1).argmax(1),
    ],
)
def test_shapes_share_plans(function):
    assert serve(function, [(array(9 + n % 4, n, 8),) for n in LENGTHS]) <= 6


def test_an_index_that_changes_shares_plans():
    assert serve(lambda x, n: x[:n].sum(0) + x[n], [(array(50, 8), n) for n in LENGTHS]) <= 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(x),
        lambda x: x + np.size(x),
        lambda x: x + 1 if x.shape[0] % 2 else -x,
        lambda x: x[:4] * 2,
        lambda x: sum(x, x.sum(0)),
        lambda x: np.squeeze(x) * 2,
        lambda x: x.std(0),
        lambda x: np.sort(x, None),
        lambda x: np.roll(x, 3, 0)[::2] * 2,
    ],
)
def test_what_a_size_decided_is_not_kept_for_another(function):
    serve(function, [(array(n, 3),) for n in (4, 5, 6, 1, 3, 2, 7)])


@pytest.mark.parametrize("other", ["argument", "global", "made", "list"])
def test_shapes_that_no_longer_fit_raise_though_the_result_is_unused(other):
    def function(x, y):
        {"argument": lambda: x + y, "global": lambda: x @ WEIGHTS}.get(
            other, lambda: x + (np.ones(8) if other == "made" else [1] * 8)
        )()
        return -x

    compiled = fusile.jit(function)
    with left_to_numpy(0):
        compiled(array(8), array(8))
    with pytest.raises(ValueError, match=r"broadcast|matmul"):
        compiled(array(9), array(8 if other == "argument" else 9))
