"""PyTorch's own samples (OpInfo) for the operators that Fusile claims.

By default a seeded choice of operators runs, a few samples each. FUSILE_TEST_ALL=1 runs every
operator, with every sample, in more dtypes.
"""

import os
import random

import pytest

from torch_harness import compiled, counting, expect_fallbacks, torch

pytest.importorskip("expecttest")

from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

IN_TORCH = """
abs acos acosh add addcdiv addcmul addmm addmv addr all amax amin aminmax any argmax argmin asin
asinh atan atan2 atanh baddbmm bitwise_and bitwise_left_shift bitwise_not bitwise_or
bitwise_right_shift bitwise_xor bmm cat ceil chunk clamp clamp_max clamp_min clone constant_pad_nd
copysign cos cosh count_nonzero cumprod cumsum diag_embed diagonal div.floor_rounding
div.no_rounding_mode div.trunc_rounding dot eq erf erfc exp exp2 expand expm1 flatten flip floor
floor_divide fmax fmin fmod frac full_like gather ge gt hypot index_add index_copy index_fill
index_select isfinite isinf isnan le lerp log log10 log1p log2 log_softmax logical_and
logical_not logical_or logical_xor logsumexp lt masked_fill matmul max.binary max.reduction_no_dim
max.reduction_with_dim maximum mean min.reduction_with_dim minimum mm mul mv nan_to_num
native_layer_norm ne neg ones_like outer permute pow prod reciprocal remainder repeat reshape roll
round rsqrt rsub scatter_add select select_scatter sigmoid sign signbit sin sinh slice_scatter
softmax split_with_sizes sqrt square squeeze stack std sub sum t take_along_dim tan tanh transpose
tril triu trunc unbind unfold unsqueeze var var_mean view where zeros_like
"""
IN_FUNCTIONAL = """
adaptive_avg_pool2d avg_pool1d batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
cross_entropy elu gelu glu group_norm hardsigmoid hardswish hardtanh layer_norm leaky_relu linear
max_pool1d max_pool2d max_pool3d mish mse_loss nll_loss pad.constant pad.reflect pad.replicate
pixel_shuffle relu relu6 rms_norm silu softplus
"""
CLAIMED = IN_TORCH.split() + [f"nn.functional.{name}" for name in IN_FUNCTIONAL.split()]
WITH_OWN_GRADIENT = [
    "conv2d",
    "conv_transpose2d",
    "max_pool2d",
    "conv1d",
    "conv3d",
    "conv_transpose1d",
    "max_pool3d",
]
EAGER_IF_EMPTY = {"native_layer_norm"} | {
    f"nn.functional.{name}" for name in ("batch_norm", "group_norm", "layer_norm", "max_pool1d")
}

OPERATORS = {info.full_name: info for info in op_db}
RUNS_ALL = os.environ.get("FUSILE_TEST_ALL") == "1"
DTYPES = (torch.float32, torch.int64, torch.uint8, torch.bool)
SAMPLES_IN_A_GRAPH = 4


def supported_dtypes(name):
    return [dtype for dtype in DTYPES if dtype in OPERATORS[name].supported_dtypes("cpu")]


def cases():
    if RUNS_ALL:
        return [(name, dtype) for name in CLAIMED for dtype in supported_dtypes(name)]
    dice = random.Random(0)
    return [(name, dice.choice(supported_dtypes(name))) for name in dice.sample(CLAIMED, 30)]


def copied(calls):
    return tree_map(lambda x: x.clone() if isinstance(x, torch.Tensor) else x, calls)


def is_left_to_eager(name, calls):
    tensors = [x for x in tree_leaves(calls) if isinstance(x, torch.Tensor)]
    if ("conv" in name or "pool" in name) and not tensors[0].is_floating_point():
        return True
    return name in EAGER_IF_EMPTY and any(x.numel() == 0 for x in tensors)


def check_samples(info, samples):
    calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]

    def program(calls):
        return [info.op(*args, **kwargs) for args, kwargs in calls]

    expected = program(copied(calls))
    with counting() as rises:
        actual = compiled(program)(calls)
    # Samples reach 9 in size, so that sums of their products cancel.
    is_real = all(result.is_floating_point() for result in tree_leaves(expected))
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if is_real else {}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    assert rises["fallback_ops"] == 0 or is_left_to_eager(info.full_name, calls)
    assert rises["interpreted_ops"] == 0


def samples_of(name, dtype, **options):
    samples = list(OPERATORS[name].sample_inputs("cpu", dtype, **options))
    random.Random(0).shuffle(samples)
    return samples


@pytest.mark.parametrize(("name", "dtype"), cases(), ids=str)
def test_samples_match_eager(name, dtype):
    samples = samples_of(name, dtype)
    for start in range(0, len(samples) if RUNS_ALL else 1, SAMPLES_IN_A_GRAPH):
        check_samples(OPERATORS[name], samples[start : start + SAMPLES_IN_A_GRAPH])


def check_gradients(info, samples):
    calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
    leaves = [x for x in tree_leaves(calls) if isinstance(x, torch.Tensor) and x.requires_grad]

    def gradients(wrap):
        results = wrap(lambda: [info.op(*args, **kwargs) for args, kwargs in calls])()
        results = [y for y in tree_leaves(results) if y.requires_grad]
        dice = torch.Generator().manual_seed(0)
        seeds = [torch.randn(y.shape, generator=dice, dtype=y.dtype) for y in results]
        return torch.autograd.grad(results, leaves, seeds)

    expected = gradients(lambda program: program)
    with expect_fallbacks(0):
        actual = gradients(compiled)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", WITH_OWN_GRADIENT if RUNS_ALL else WITH_OWN_GRADIENT[:3])
def test_gradients_match_eager(name):
    info = OPERATORS[f"nn.functional.{name}"]
    samples = samples_of(info.full_name, torch.float32, requires_grad=True)
    for start in range(0, len(samples) if RUNS_ALL else 1, SAMPLES_IN_A_GRAPH):
        check_gradients(info, samples[start : start + SAMPLES_IN_A_GRAPH])
