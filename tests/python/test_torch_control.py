"""cond, while_loop and scan."""

import pytest

from torch_harness import compiled, expect_fallbacks, models_run, torch

scan = pytest.importorskip("torch._higher_order_ops.scan").scan


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def choose(x, table, index):
    def look_up(x):
        return torch.cond(x.max() > 5, lambda: x * table[index], lambda: x.exp(), ())

    return torch.cond(x.sum() > 0, look_up, lambda x: x.sin() - 1, (x + 1,)) * 2


@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
def test_only_the_branch_that_is_taken_runs(dynamic):
    ours, table = compiled(choose, dynamic=dynamic), torch.tensor([2.0, 3])
    x = torch.arange(3.0)
    with expect_fallbacks(0), models_run() as runs:
        actual = [ours(x + n, table, torch.tensor([i])) for n, i in [(-9, 7), (0, 7), (9, 1)]]
    expected = [(x - 8).sin() - 1, (x + 1).exp(), (x + 10) * 3]
    torch.testing.assert_close(actual, [2 * y for y in expected])
    assert len(runs) == 3 + 4 + 4


def test_a_branch_has_a_gradient():
    def program(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.exp, (x,)).sum()

    ours = compiled(program)
    for x, slope in [(torch.ones(3), torch.cos), (-torch.ones(3), torch.exp)]:
        with expect_fallbacks(0):
            (actual,) = torch.autograd.grad(ours(x.requires_grad_()), x)
        torch.testing.assert_close(actual, slope(x))


def recurrent(state, inputs, weight):
    def step(state, x):
        state = (state @ weight + x).tanh()
        return state, state.sum(1) * x.shape[0]

    last, sums = scan(step, state * 2, inputs, dim=1, reverse=True)
    return last + 1, sums


def unrolled(state, inputs, weight):
    state, sums = state * 2, []
    for x in reversed(inputs.unbind(1)):
        state = (state @ weight + x).tanh()
        sums.insert(0, state.sum(1) * x.shape[0])
    return state + 1, torch.stack(sums)


@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
def test_a_scan_is_a_loop_of_the_model(dynamic):
    ours, weight = compiled(recurrent, dynamic=dynamic), torch.randn(4, 4)
    for batch, length in [(3, 7), (5, 12)][: 1 + dynamic]:
        operands = torch.randn(batch, 4), torch.randn(batch, length, 4), weight
        with expect_fallbacks(0):
            last, sums = ours(*operands)
        expected = unrolled(*operands)
        sums = sums if sums.shape == expected[1].shape else sums.t()  # Releases differ.
        torch.testing.assert_close((last, sums), expected)


def count_steps(start, limit):
    """Of the Collatz sequence, with a loop inside that halves."""

    def halve(n, steps):
        return torch.while_loop(lambda n, _: n % 2 == 0, lambda n, k: (n // 2, k + 1), (n, steps))

    def step(n, steps):
        return halve(3 * n + 1, steps + 1)

    return torch.while_loop(lambda n, k: (n > 1) & (k < limit), step, (start, start * 0))


@torch.no_grad()
def test_while_loops_nest_in_one_run():
    ours = compiled(count_steps)
    with expect_fallbacks(0), models_run() as runs:
        found = [ours(torch.tensor(n), torch.tensor(1000))[1].item() for n in (1, 7, 27)]
    assert (found, len(runs)) == ([0, 16, 111], 3)


@torch.no_grad()
def test_a_loop_whose_body_fusile_lacks_runs_in_eager(caplog):
    def program(x):
        return torch.while_loop(lambda x: x.sum() > 1, lambda x: (torch.special.i0e(x) / 2,), (x,))

    with expect_fallbacks(1):
        (actual,) = compiled(program)(torch.ones(3))
    torch.testing.assert_close(actual, torch.special.i0e(torch.ones(3)) / 2)
    assert "its body has aten.special_i0e" in caplog.text
