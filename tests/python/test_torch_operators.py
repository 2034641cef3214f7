"""PyTorch's own samples (OpInfo) for the operators that Fusile claims.

By default a seeded choice of operators runs, a few samples each. FUSILE_TEST_ALL=1 runs every
operator with every sample in four dtypes, and a few samples in the other six.
"""

import copy
import random

import pytest

from torch_harness import compiled, counting, expect_fallbacks, torch, traced

pytest.importorskip("expecttest")

from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from fusile._torch.decompositions import decompositions
from fusile._torch.rules import RULES, aten
from switches import RUNS_ALL

pytestmark = pytest.mark.filterwarnings("ignore:torch.searchsorted.*non-contiguous")

IN_TORCH = """
round.decimals_3 round.decimals_neg_3
abs acos acosh add addcdiv addcmul addmm addmv addr all amax amin aminmax any argmax argmin argsort
as_strided as_strided_scatter asin asinh atan atan2 atanh baddbmm bitwise_and bitwise_left_shift
bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm cat cdist ceil chunk clamp clamp_max
clamp_min clone constant_pad_nd copysign cos cosh count_nonzero cumprod cumsum diag_embed diagonal
diagonal_scatter div.floor_rounding div.no_rounding_mode div.trunc_rounding dot eq erf erfc erfinv
exp exp2 expand expm1 flatten flip floor floor_divide fmax fmin fmod frac full_like gather ge gt
hypot index_add index_copy index_fill index_put index_select isfinite isinf isnan le lerp lgamma log
log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor logsumexp lt masked_fill
masked_scatter matmul max.binary max.reduction_no_dim max.reduction_with_dim maximum mean
min.reduction_no_dim min.reduction_with_dim minimum mm mul mv nan_to_num narrow native_layer_norm ne
neg ones_like outer permute pow prod reciprocal remainder repeat reshape roll round rsqrt rsub
scatter scatter_add scatter_reduce.amax scatter_reduce.amin scatter_reduce.mean scatter_reduce.prod
scatter_reduce.sum select select_scatter sigmoid sign signbit sin sinh slice slice_scatter softmax
sort split_with_sizes sqrt square squeeze stack std sub sum t take_along_dim tan tanh topk transpose
tril triu trunc unbind unfold unsqueeze var var_mean view where zeros_like
bucketize cummax cummin histc kthvalue logcumsumexp median nanmedian searchsorted
complex polar view_as_complex
"""
IN_FUNCTIONAL = """
grid_sample unfold
adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d batch_norm conv1d conv2d
conv3d conv_transpose1d conv_transpose2d cross_entropy elu embedding embedding_bag gelu glu
group_norm hardsigmoid hardswish hardtanh interpolate.bilinear interpolate.nearest layer_norm
leaky_relu linear max_pool1d max_pool2d max_pool3d mish mse_loss nll_loss pad.constant pad.reflect
pad.replicate pdist pixel_shuffle relu relu6 rms_norm scaled_dot_product_attention silu softplus
"""
CLAIMED = IN_TORCH.split() + [f"nn.functional.{name}" for name in IN_FUNCTIONAL.split()]
ON_COMPLEX = """
mul div.no_rounding_mode mm abs exp add addmm angle bmm cat conj_physical constant_pad_nd cumsum
diagonal eq flip full_like gather index_select matmul mean ne neg permute reciprocal repeat roll sgn
square stack sub sum view_as_real where zeros_like
"""
WITH_OWN_GRADIENT = """
conv2d avg_pool2d max_pool2d adaptive_avg_pool2d conv_transpose2d adaptive_avg_pool3d avg_pool3d
conv1d conv3d conv_transpose1d max_pool3d scaled_dot_product_attention
adaptive_max_pool2d embedding_bag
"""
CORE_LEFT_TO_EAGER = """
_fft_c2r _fft_r2c _local_scalar_dense native_dropout nonzero rand randn randperm
"""

OPERATORS = {info.full_name: info for info in op_db}
MAIN_DTYPES = torch.float32, torch.int64, torch.uint8, torch.bool
OTHER_DTYPES = torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int16, torch.int8
FEW_SAMPLES, SAMPLES_IN_A_GRAPH = 3, 100

# Samples reach 9 in size, so that sums of their products cancel.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
TOLERANCES |= {torch.complex64: 1e-4, torch.complex128: 1e-10}


def test_all_of_core_aten_has_a_rule_or_a_decomposition():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    parts = (name.removeprefix("aten::").partition(".") for name in names)
    operators = [getattr(getattr(aten, name), form or "default") for name, _, form in parts]
    core = {x: x.overloadpacket.__name__ for x in operators if torch.Tag.core in x.tags}
    lacking = {
        name
        for operator, name in core.items()
        if not (operator in RULES or operator in decompositions())
        and not (operator._can_decompose() or operator._schema.is_mutable)  # Tracing removes these.
    }
    assert lacking == set(CORE_LEFT_TO_EAGER.split()) & set(core.values())


def is_claimed(name, sample):
    """All but the samples that are random, take a size from a tensor, or need 16-bit forms."""
    if name.endswith("bilinear"):  # On bytes, PyTorch's decomposition differs from its kernel.
        return sample.input.dtype != torch.uint8
    if name.endswith("grid_sample"):  # Eager rounds a coordinate in pixels to the image's dtype.
        return sample.input.itemsize > 2
    if name in ("complex", "histc", "polar", "view_as_complex"):
        return sample.input.itemsize != 2
    if name == "narrow":
        return not isinstance(sample.args[1], torch.Tensor)
    return not (sample.kwargs.get("dropout_p") or sample.kwargs.get("max_norm"))


def calls_of(name, dtype, **options):
    samples = list(OPERATORS[name].sample_inputs("cpu", dtype, **options))
    random.Random(0).shuffle(samples)
    return [((x.input, *x.args), x.kwargs) for x in samples if is_claimed(name, x)]


def supported_dtypes(name, dtypes):
    return [dtype for dtype in dtypes if dtype in OPERATORS[name].supported_dtypes("cpu")]


def in_graphs(calls):
    return [calls[i : i + SAMPLES_IN_A_GRAPH] for i in range(0, len(calls), SAMPLES_IN_A_GRAPH)]


def operator_named(name):
    """Without the wrapper by which OpInfo seeds random numbers."""
    is_functional = name.startswith("nn.functional.")
    if is_functional and name.endswith(("attention", "embedding")):
        function = getattr(torch.nn.functional, name.rpartition(".")[2])
        return function if name.endswith("attention") else lambda w, i, **k: function(i, w, **k)
    return OPERATORS[name].op


def check_calls(name, calls, front_end):
    operator = operator_named(name)

    def program(calls):
        return [operator(*args, **kwargs) for args, kwargs in calls]

    def copies():  # Batch normalisation updates operands, which its samples share.
        return list(map(copy.deepcopy, calls)) if "batch_norm" in name else calls

    expected = program(copies())
    with counting() as rises:
        actual = front_end(program)(copies())
    if defined := LEAVE_TIES_OPEN.get(name):
        actual, expected = (list(map(defined, calls, x)) for x in (actual, expected))
    for ours, eagers in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        relative = absolute = TOLERANCES.get(eagers.dtype, 0)
        if "conv_transpose" in name and eagers.itemsize == 2:  # Eager sums these in 16 bits.
            absolute *= eagers.abs().max().item() / 4
        torch.testing.assert_close(ours, eagers, rtol=relative, atol=absolute, equal_nan=True)
    assert rises["fallback_ops"] == 0


def what_top_k_defines(call, result):
    """Ties may come in any order, and so may all values unless they are asked for sorted."""
    (x, _, *rest), _ = call
    axis, is_sorted = rest[0] if rest else -1, rest[2] if rest[2:] else True
    assert x.gather(axis, result[1]).equal(result[0])
    return result[0] if is_sorted else result[0].sort(axis).values


def what_argsort_defines(call, order):
    (x, *rest), options = call
    axis = rest[0] if rest else options.get("dim", -1)
    return order if options.get("stable") else (x.gather(axis, order), order.sort(axis).values)


def what_kth_value_defines(call, result):
    (x, _, *rest), _ = call
    axis, (values, positions) = rest[0] if rest else -1, result
    if positions.ndim < x.ndim:
        values, positions = values.unsqueeze(axis), positions.unsqueeze(axis)
    assert x.gather(axis, positions).equal(values)
    return result[0]


LEAVE_TIES_OPEN = {
    "kthvalue": what_kth_value_defines,
    "topk": what_top_k_defines,
    "argsort": what_argsort_defines,
    "sort": lambda call, result: (result[0], what_argsort_defines(call, result[1])),
}


def some_names(count):
    return random.Random(count).sample(CLAIMED, count)


@pytest.mark.parametrize("name", some_names(50 if RUNS_ALL else 8))
def test_samples_match_eager_through_dynamo(name):
    dtype = supported_dtypes(name, MAIN_DTYPES)[0]
    check_calls(name, calls_of(name, dtype)[:FEW_SAMPLES], compiled)


@pytest.mark.parametrize("name", CLAIMED if RUNS_ALL else some_names(20))
def test_samples_match_eager(name):
    every, few = (MAIN_DTYPES, OTHER_DTYPES) if RUNS_ALL else ((), MAIN_DTYPES[:2])
    calls = [x for dtype in supported_dtypes(name, every) for x in calls_of(name, dtype)]
    for dtype in supported_dtypes(name, few):
        calls += calls_of(name, dtype)[:FEW_SAMPLES]
    assert calls
    for some in in_graphs(calls):
        check_calls(name, some, traced)


@pytest.mark.parametrize("name", ON_COMPLEX.split()[: None if RUNS_ALL else 5])
def test_complex_samples_match_eager(name):
    calls = calls_of(name, torch.complex64)[: None if RUNS_ALL else FEW_SAMPLES]
    for some in in_graphs(calls + calls_of(name, torch.complex128)[:FEW_SAMPLES]):
        check_calls(name, some, traced)


@pytest.mark.parametrize("name", WITH_OWN_GRADIENT.split()[: None if RUNS_ALL else 4])
def test_gradients_match_eager(name):
    operator = operator_named(f"nn.functional.{name}")
    calls = calls_of(f"nn.functional.{name}", torch.float32, requires_grad=True)
    calls = calls[: 24 if RUNS_ALL else FEW_SAMPLES]
    leaves = [x for x in tree_leaves(calls) if isinstance(x, torch.Tensor) and x.requires_grad]

    def gradients(wrap):
        results = wrap(lambda: [operator(*args, **kwargs) for args, kwargs in calls])()
        results = [y for y in tree_leaves(results) if y.requires_grad]
        dice = torch.Generator().manual_seed(0)
        seeds = [torch.randn(y.shape, generator=dice, dtype=y.dtype) for y in results]
        return torch.autograd.grad(results, leaves, seeds)

    expected = gradients(lambda program: program)
    with expect_fallbacks(0):
        actual = gradients(compiled)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
