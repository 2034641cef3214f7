"""torch.compile(backend="fusile"): whole models, and what it promises besides values."""

import copy
import subprocess
import sys
from importlib.metadata import entry_points
from inspect import signature

import pytest

import fusile
from torch_harness import check, compiled, expect_fallbacks, models_run, torch

nn, functional = torch.nn, torch.nn.functional
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.project, self.head = nn.Linear(16, 32), nn.Linear(16, 11)
        self.feed = nn.Sequential(nn.RMSNorm(16), nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16))

    def forward(self, tokens):
        x = self.embed(tokens)
        heads = self.project(self.norm(x)).unflatten(2, (8, 4)).transpose(1, 2).split([4, 2, 2], 1)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x = x + mixed.transpose(1, 2).flatten(2)
        return self.head(x + self.feed(x)).flatten(0, 1)

    @staticmethod
    def batch():
        return torch.randint(11, (2, 5)), torch.randint(11, (10,))


class ConvNet(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(6, 3),
        )

    @staticmethod
    def batch():
        return torch.randn(2, 3, 8, 8), torch.randint(3, (2,))


@pytest.fixture
def models_built(monkeypatch):
    """The nodes, outputs and settings of each."""
    from fusile._torch import schedule

    built = []
    monkeypatch.setattr(schedule, "Model", lambda *a: built.append(a) or fusile.Model(*a))
    return built


@pytest.mark.parametrize(
    ("kind", "whole", "input_count"),
    [
        (Transformer, {"Attention", "LayerNormalization", "Gelu"}, 3),  # Two are weights.
        (ConvNet, {"Conv", "BatchNormalization", "MaxPool"}, 1),
    ],
)
@torch.inference_mode()
def test_a_frozen_model_is_one_run_of_whole_operators_on_constants(
    kind, whole, input_count, models_built
):
    model = kind().eval()
    with models_run() as runs:
        check(lambda x: model(x), kind.batch()[0], options={"freeze": True}, **CLOSE)
    ((nodes, _, _),) = models_built
    assert whole <= {node.op for node in nodes}
    assert [len(run.inputs) for run in runs] == [input_count]


@pytest.mark.parametrize("kind", [Transformer, ConvNet])
def test_training_follows_eager(kind):
    batches = [kind.batch() for _ in range(4)] * 25

    def train(model, wrap):
        loss_of = wrap(lambda x, labels: functional.cross_entropy(model(x), labels))
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.03), []
        for batch in batches:
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, model.state_dict()

    model = kind()
    expected = train(copy.deepcopy(model), lambda function: function)
    with expect_fallbacks(0):
        actual = train(model, compiled)
    torch.testing.assert_close(actual, expected, **CLOSE)
    assert sum(actual[0][-4:]) < 0.8 * sum(actual[0][:4])


@torch.no_grad()
def test_dynamic_shapes_share_one_graph_and_one_model(models_built):
    layer = nn.Linear(8, 8)

    def program(x):
        rows = x.shape[0]
        return layer(x).reshape(rows * 2, 4)[1:].var(0) + torch.arange(rows).sum() / rows

    dynamic = compiled(program, dynamic=True, options={"freeze": True})
    with expect_fallbacks(0), torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (5, 7, 2, 4, 13, 5):
            x = torch.randn(rows, 8)
            torch.testing.assert_close(dynamic(x), program(x))
    assert len(models_built) == 1


def test_inputs_may_be_strided_and_results_have_eagers_strides():
    x = torch.randn(2, 3, 4, 6)
    last = x.contiguous(memory_format=torch.channels_last)
    inputs = last, x[:, :, ::2, 1:].transpose(0, 3), x[0, 0, 0].expand(3, 6)
    check(lambda a, b, c: (a * 2, b.exp(), c + 1, a.permute(1, 0, 3, 2).relu()[1:]), *inputs)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_results_alias_as_in_eager(mode):
    def program(x):
        y = x + 1
        return y, y.t()[0], x[1], y.clone()

    x = torch.zeros(2, 2)
    with mode():
        y, column, row, separate = check(program, x)
    column += 1
    row += 5
    assert (y.tolist(), x.tolist()) == ([[2, 1], [2, 1]], [[0, 0], [5, 5]])
    assert separate.tolist() == [[1, 1], [1, 1]]


def test_inputs_that_overlap_see_each_others_updates():
    def program(a, b):
        a.mul_(2)
        return b + 1

    x = torch.arange(4.0)
    assert compiled(program)(x[:3], x[1:]).tolist() == [3, 5, 4]
    assert x.tolist() == [0, 2, 4, 3]


@torch.no_grad()
def test_an_input_that_is_a_slice_is_updated_in_place():
    def program(x):
        x[1:].mul_(2)
        x.diagonal().zero_()
        return x[2], x.sum(0), torch.slice_scatter(x, x[:1] + 1, 0, 0, 1)

    ours, eagers = (torch.arange(32.0).view(4, 8) for _ in range(2))
    with expect_fallbacks(0):
        actual = compiled(program)(ours[1:, 1::2])
    expected = program(eagers[1:, 1::2])
    torch.testing.assert_close((actual, ours), (expected, eagers), check_stride=True)


def test_as_strided_addresses_the_storage():
    def program(x, part):
        y = x.t() * 2
        y.as_strided((2, 2), (1, 3), 1).neg_()
        return y[1:].as_strided((3, 3), (2, 1)) + 1, part.as_strided((2, 3), (1, 2), 1) + 1

    check(program, torch.arange(12.0).view(3, 4), torch.arange(12.0)[5::3])


def test_a_mask_takes_as_many_values_as_it_has_places():
    def program(x, mask, values):
        y, z = x.clone(), x.clone()
        y[:, mask] = values
        return y, z.index_put_((mask[:2],), x[0], accumulate=True)

    x, mask = torch.arange(8).view(2, 4), torch.tensor([True, False, True, True])
    check(program, x, mask, torch.tensor([[-1, -2, -3]]))
    with pytest.raises(RuntimeError, match="shape mismatch"):
        compiled(program)(x, ~mask, torch.tensor([[-1, -2, -3]]))


def test_a_tensor_is_viewed_as_another_dtype():
    def program(x, flags):
        y, dtypes = x * 3, (torch.int32, torch.uint8, torch.int16, torch.int64)
        back = (x.view(torch.int8) ^ 1).view(torch.bfloat16)
        return [y.view(dtype) + 1 for dtype in dtypes], back, flags.view(torch.int16) + 1

    check(program, torch.randn(3, 4), torch.rand(2, 6) > 0.5, rtol=0, atol=0)


def test_types_are_promoted_as_in_eager():
    def program(byte, half, flag, wide):
        mixed = byte + half, byte * 2.5, byte / byte, byte + 200, flag + flag, half * wide
        return (
            *mixed,
            byte > 100.5,
            half == 0.1,
            byte.sum(),
            flag.sum(),
            torch.where(flag, byte, 0.5),
        )

    byte, half = torch.tensor([100, 101], dtype=torch.uint8), torch.tensor([0.1, 3]).half()
    inputs = byte, half, torch.tensor([True, False]), torch.tensor(0.1, dtype=torch.float64)
    check(program, *inputs, rtol=0, atol=0)


def test_an_operator_that_is_lacking_runs_in_eager_and_is_named(caplog):
    check(lambda x: (x.exp().t().digamma() + 1).t() * x, torch.rand(3, 4), fallbacks=1)
    assert "aten.digamma.default runs in eager" in caplog.text


def test_so_do_other_dtypes_and_sizes_that_depend_on_data():
    check(lambda x: x.to(torch.float8_e5m2).float() + 1, torch.randn(3), fallbacks=2)
    x = torch.tensor([1.0, -2, 3])
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert compiled(lambda x: x[x * 2 > 0].sum() + 1)(x) == 5


def test_random_numbers_are_eagers():
    def program(x):
        return functional.dropout(x.exp(), 0.5) + torch.rand_like(x) * torch.randn(5)

    x = torch.randn(5)
    results = []
    for function in (program, compiled(program)):
        torch.manual_seed(1)
        results.append(function(x))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("index", [3, -1])
def test_an_index_out_of_range_raises_as_in_eager(index):
    lookup = compiled(lambda index, table: functional.embedding(index, table))
    with pytest.raises(IndexError, match="index out of range"):
        lookup(torch.tensor([index]), torch.ones(3, 2))


def test_products_follow_the_matmul_precision_of_each_call(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))

    def layers(x, w):
        return x @ w.T, functional.conv1d(x[..., None], w[..., None])[..., 0], x.half() @ w.half().T

    x, w = torch.randn(6, 40), torch.randn(9, 40)
    exact = (x.double() @ w.double().T).float()
    rounded = (x.bfloat16().double() @ w.bfloat16().double().T).float()
    following, fixed = compiled(layers), compiled(layers, options={"precision": "f32"})
    halves = fixed(x, w)[2]
    for setting, expected in [("high", exact), ("medium", rounded), ("high", exact)]:
        torch.set_float32_matmul_precision(setting)
        torch.testing.assert_close(following(x, w), (expected, exact, halves), **CLOSE)
        torch.testing.assert_close(fixed(x, w)[0], exact, **CLOSE)


def test_threads_follow_pytorch_unless_an_option_says_otherwise(models_built, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    following = compiled(lambda x: x + 1)
    for threads in (1, 2):
        torch.set_num_threads(threads)
        following(torch.ones(3))
    compiled(lambda x: x + 1, options={"threads": 3, "strict": True})(torch.ones(3))
    seen = [settings for _, _, settings in models_built]
    assert seen == [{b"threads": b"1"}, {b"threads": b"2"}, {b"threads": b"3", b"strict": b"True"}]


PADDING = torch.tensor([[False, False, True], [False, True, True]])


@torch.no_grad()
def test_the_fused_transformer_layers_do_not_fall_back():
    plain, other = (
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()
        for options in ({}, {"norm_first": True, "activation": "gelu"})
    )
    for parameter in (*plain.parameters(), *other.parameters()):
        parameter.normal_(std=0.5)
    attend, future = plain.self_attn, torch.ones(3, 3).triu(1).bool()

    def layers(x):
        return (
            plain(x),
            other(x, future, PADDING),
            attend(x, x, x, attn_mask=future),
            attend(x, x, x, PADDING, average_attn_weights=False),
            attend(x, x, x, need_weights=False),
        )

    check(layers, torch.randn(2, 3, 8), **CLOSE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fats": True}, "unknown option 'fats'"),
        ({"threads": 0}, "threads"),
        ({"freeze": "no"}, "freeze is 'no'; expected True or False"),
        ({"target": "tpu"}, "tpu"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(lambda x: x + 1, options=options)(torch.ones(3))


def test_a_call_that_was_written_for_inductor_works():
    named = {"name": "step"} if "name" in signature(torch.compile).parameters else {}
    function = compiled(lambda x: x + 1, mode="max-autotune", **named)
    assert function(torch.ones(3)).tolist() == [2, 2, 2]


def test_importing_fusile_does_not_import_torch():
    script = "import sys, fusile; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(
    not entry_points(group="torch_dynamo_backends", name="fusile"),
    reason="needs an installed fusile",
)
def test_the_backend_needs_no_import():
    script = "import torch; print(torch.compile(torch.exp, backend='fusile')(torch.zeros(())))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "tensor(1.)\n"
