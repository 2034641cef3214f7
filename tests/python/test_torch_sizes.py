"""With symbolic sizes, a new shape costs no translation, no model and no plan."""

import pytest

from fusile._torch import graph
from torch_harness import compiled, counting, expect_fallbacks, models_run, torch

nn, functional = torch.nn, torch.nn.functional

LENGTHS = range(20, 44)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture
def translations(monkeypatch):
    made, translate = [], graph.Translation
    monkeypatch.setattr(graph, "Translation", lambda *x: made.append(x) or translate(*x))
    return made


def serve(function, calls, **options):
    """Compares each call with eager's. Gives the numbers of models that ran and of plans built."""
    program = compiled(function, dynamic=True, **options)
    with expect_fallbacks(0), counting() as rises, models_run() as runs:
        for arguments in calls:
            actual, expected = program(*arguments), function(*arguments)
            torch.testing.assert_close(actual, expected, check_stride=True, **CLOSE)
    return len(set(map(id, runs))), rises["plans_built"]


def writes(x):
    written = x.clone()
    written[:, 1 : x.shape[1] - 2] = x[:, 3:] * 2
    written[:, 1::3] = -1
    return written


def halves(x):
    n = x.shape[1]
    first, second = x.split([n // 2, n - n // 2], 1)
    return second.flip(1) + first[:, -1:], -x.reshape(-1, 8)[1:].T @ x.flatten(0, 1)[:-1]


def padding(x):
    return functional.pad(x, (0, 0, x.shape[1] % 4 + 2, -1)).repeat(1, 2, 1)


def statistics(x):
    n = x.shape[1]
    ramp = torch.arange(n)[:, None]
    return x.var(1, correction=0.5), x.cumsum(1) / n, (x * n**-0.5).clamp(max=n), ramp < n - 3


def causal_attention(x):
    heads = x.unflatten(2, (2, 4)).transpose(1, 2)
    mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    return functional.layer_norm(mixed.transpose(1, 2).flatten(2), [8])


@pytest.mark.parametrize("function", [writes, halves, padding, statistics, causal_attention])
@torch.no_grad()
def test_lengths_share_a_translation_and_a_model(function, translations):
    models, plans = serve(function, [(torch.randn(3, n, 8),) for n in LENGTHS])
    assert (len(translations), models) == (1, 1)
    assert plans <= 6


@torch.no_grad()
def test_a_frozen_layer_serves_batches_and_lengths_with_the_bits_of_a_fresh_one():
    layer = nn.Sequential(nn.Linear(16, 32), nn.Softmax(1), nn.Linear(32, 16), nn.LayerNorm(16))
    inputs = [torch.randn(3 + n % 4, n, 16) for n in LENGTHS]
    options = {"dynamic": True, "options": {"freeze": True}}
    program = compiled(layer, **options)
    with counting() as rises, models_run() as runs:
        results = [program(x) for x in inputs]
    assert len(set(map(id, runs))) == 1
    assert rises["plans_built"] <= 6
    torch.testing.assert_close(results, [layer(x) for x in inputs], **CLOSE)
    assert compiled(layer, **options)(inputs[-1]).equal(results[-1])


@torch.no_grad()
def test_a_step_reads_a_growing_slice_of_its_cache():
    def step(query, cache, position):
        keys = cache[:, :position]
        return (query @ keys.mT).softmax(2) @ keys + cache.narrow(1, position, 1) * position

    cache = torch.randn(2, 50, 8)
    models, plans = serve(step, [(torch.randn(2, 1, 8), cache, n) for n in LENGTHS])
    assert models == 1
    assert plans <= 4


@torch.no_grad()
def test_strided_inputs_share_plans():
    whole = torch.randn(50, 50)
    models, plans = serve(lambda x: x.exp().sum(1), [(whole[:n, 1 : n + 3],) for n in LENGTHS])
    assert models == 1
    assert plans <= 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: functional.pad(x, (k, 1)) + k,
        lambda x, k: x[:, k:] * 2,
        lambda x, k: x.diagonal(k) + 1,
        lambda x, k: functional.adaptive_avg_pool2d(x[None], (3, 4)) * (k // 2),
        lambda x, k: functional.interpolate(x[None, None], (5, 9), mode="bilinear") + k,
        lambda x, k: x.sort(1).values[:, k],
    ],
)
@torch.no_grad()
def test_a_rule_s_choice_is_not_kept_for_sizes_that_would_change_it(function):
    serve(function, [(torch.randn(n + 1, n), k) for n in (7, 8, 12) for k in (3, -2, 4, -3)])


def test_training_shares_plans_between_batches_and_lengths():
    weight = torch.randn(8, 8, requires_grad=True)

    def loss(x):
        return (x @ weight).tanh()[:, 1:].mean()

    program = compiled(loss, dynamic=True)
    with expect_fallbacks(0), counting() as rises:
        for n in LENGTHS:
            x = torch.randn(3 + n % 4, n, 8)
            actual, expected = (torch.autograd.grad(f(x), weight) for f in (program, loss))
            torch.testing.assert_close(actual, expected, **CLOSE)
    assert rises["plans_built"] <= 8
