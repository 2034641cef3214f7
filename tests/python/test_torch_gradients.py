"""The gradients that have ways of their own, at sizes that reach each way, against eager in f64."""

import copy
import math
import random
import re

import pytest

from switches import RUNS_ALL
from torch_harness import compiled, expect_fallbacks, explained, torch, traced

aten, nn, functional = torch.ops.aten, torch.nn, torch.nn.functional
ATTEND = aten._scaled_dot_product_flash_attention_for_cpu
ATTEND_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_near(actual, expected, bound=1e-5):
    """Within a share of each tensor's largest value."""
    for ours, eagers in zip(actual, expected, strict=True):
        room = bound * max(eagers.abs().max().item(), 0.1)
        torch.testing.assert_close(ours.double(), eagers.double(), rtol=0, atol=room)


def random_convolution(dice):
    rank, groups = dice.choice([1, 2, 2, 2, 3]), dice.choice([1, 1, 2, 9])
    widths = [1, 2] if groups == 9 else [1, 3, 8, 17]
    inputs, outputs = (groups * dice.choice(widths) for _ in range(2))
    sizes, strides, dilations = ([dice.randint(1, n) for _ in range(rank)] for n in (4, 3, 2))
    padding = [dice.randint(0, size) for size in sizes]
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    is_transposed = dice.random() < 0.3
    extents = [span + 8 * is_transposed + dice.randint(0, 24 // rank) for span in spans]
    pairs = zip(strides, dilations, strict=True)
    extra = [dice.randrange(max(pair)) * is_transposed for pair in pairs]
    first, second = (inputs, outputs) if is_transposed else (outputs, inputs)
    x, filters = torch.randn(2, inputs, *extents), torch.randn(first, second // groups, *sizes)
    return x, filters, (strides, padding, dilations, is_transposed, extra, groups)


def check_convolution(x, filters, geometry):
    def program(x, filters, seed):
        y = aten.convolution(x, filters, None, *geometry)
        return [
            y,
            *aten.convolution_backward(seed, x, filters, [y.shape[1]], *geometry, [True] * 3),
        ]

    seed = torch.randn_like(aten.convolution(x, filters, None, *geometry))
    with expect_fallbacks(0):
        actual = traced(program)(x, filters, seed)
    assert_near(actual, program(x.double(), filters.double(), seed.double()))


@pytest.mark.parametrize("seed", range(600 if RUNS_ALL else 40))
def test_convolutions_of_any_geometry(seed):
    check_convolution(*random_convolution(random.Random(seed)))


@pytest.mark.parametrize("shape", [(6, 8, 40, 40), (1, 8, 96, 64), (131, 8, 6, 6), (1, 8, 2, 8192)])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_filter_that_meets_many_pixels(shape, groups):
    geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], groups
    check_convolution(torch.randn(shape), torch.randn(8, 8 // groups, 3, 3), geometry)


def attend(query, key, value, seed, mask, is_causal):
    y, totals = ATTEND(query, key, value, 0.0, is_causal, attn_mask=mask)
    saved = query, key, value, y, totals
    return [y, totals, *ATTEND_BACKWARD(seed, *saved, 0.0, is_causal, attn_mask=mask)]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (97, 97), (70, 450), (600, 130), (65, 193)])
def test_attention_in_blocks(queries, keys, is_causal):
    query, seed = torch.randn(2, 2, 4, queries, 8)
    key, value = torch.randn(2, 2, 2, keys, 8)
    mask = torch.randn(2, 1, queries, keys)
    mask[:, :, 5::9] = mask[..., 3::7] = -math.inf
    operands = query, key, value, seed, mask
    with expect_fallbacks(0):
        actual = traced(attend)(*operands, is_causal)
    assert_near(actual, attend(*(x.double() for x in operands), is_causal))


class Attention(nn.Linear):
    def __init__(self, is_causal=True):
        super().__init__(32, 24)
        self.is_causal = is_causal

    def forward(self, x):
        heads = super().forward(x).chunk(3, -1)
        return functional.scaled_dot_product_attention(*heads, is_causal=self.is_causal)


def test_attention_is_trained_on_any_length():
    network = Attention()
    wide, ours = copy.deepcopy(network).double(), compiled(network, dynamic=True)
    for length in (20, 30, 140, 150, 161, 95):
        x = torch.randn(2, 3, length, 32)
        with expect_fallbacks(0):
            actual = gradients_of(network, x, lambda _: ours)
        assert_near(actual, gradients_of(wide, x.double()))


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_memory_of_attentions_gradient_grows_with_the_tokens(is_causal):
    def workspace(length):
        x = torch.zeros(1, 2, length, 8)
        with explained() as reports:
            traced(ATTEND_BACKWARD)(x, x + 1, x + 2, x + 3, x + 4, x[..., 0], 0.0, is_causal)
        return int(re.search(r"(\d+) bytes of workspace", reports[0])[1])

    assert workspace(4608) < 2.3 * workspace(2304)


def gradients_of(network, x, wrap=lambda network: network):
    x = x.clone().requires_grad_()
    y = wrap(network)(x)
    seed = torch.linspace(-1, 1, y.numel()).to(y.dtype).view(y.shape)
    return [y, *torch.autograd.grad(y, [x, *network.parameters()], seed)]


def image_network():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.SiLU(),
        nn.Conv2d(16, 16, 3, 2, 1, groups=16),
        nn.Tanh(),
        nn.ConvTranspose2d(16, 24, 3, 2),
        nn.Sigmoid(),
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_images_are_saved_with_their_channels_last(dynamic):
    network, saved = image_network(), []
    wide, ours = copy.deepcopy(network).double(), compiled(network, dynamic=dynamic)
    for shape in [(4, 3, 12, 10), (5, 3, 14, 18)][: 1 + dynamic]:
        x = torch.randn(shape)
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda x: saved.append(x) or x, lambda x: x
        )
        with expect_fallbacks(0), hooks:
            actual = gradients_of(network, x, lambda _: ours)
        assert_near(actual, gradients_of(wide, x.double()), 1e-4)
        assert actual[0].is_contiguous()
        assert (shape[0], *shape[2:], 16) in [x.shape for x in saved]


class Spectral(nn.Module):
    """Rotates pairs, as rotary embeddings do, and then filters a spectrum."""

    def __init__(self):
        super().__init__()
        self.angles, self.gains = nn.Parameter(torch.randn(16)), nn.Parameter(torch.randn(17, 2))

    def forward(self, x):
        turns = torch.polar(torch.ones_like(self.angles), self.angles)
        x = torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (16, 2))) * turns).flatten(-2)
        spectrum = torch.fft.rfft(x) * torch.view_as_complex(self.gains).conj() * (1 + 2j)
        return torch.fft.irfft(spectrum, norm="ortho") + spectrum.abs().mean(-1, keepdim=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_complex_numbers_are_trained_through(dynamic):
    network, x = Spectral(), torch.randn(3, 5, 32)
    with expect_fallbacks(4):  # The transforms, and theirs for the gradient.
        actual = gradients_of(network, x, lambda f: compiled(f, dynamic=dynamic))
    assert_near(actual, gradients_of(network.double(), x.double()))


@pytest.mark.parametrize(("make", "rows"), [(image_network, 32), (Attention, 200), (Spectral, 40)])
def test_gradients_have_the_same_bits_on_any_threads(make, rows):
    network, x = make(), torch.randn(6, 3, rows, 32)
    one, three = (
        gradients_of(network, x, lambda f, n=n: compiled(f, options={"threads": n})) for n in (1, 3)
    )
    torch.testing.assert_close(one, three, rtol=0, atol=0)
