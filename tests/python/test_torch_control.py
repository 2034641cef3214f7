"""cond, while_loop and scan."""

import pytest

from torch_harness import compiled, expect_fallbacks, models_run, torch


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
