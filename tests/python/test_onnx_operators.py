"""What ONNX's own test data leaves out: special values, old opsets, empty tensors, odd files."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import fusile
from onnx_models import assert_agrees_with_runtime, floats, model_of, noise, run_node, single_node

CUBE = noise(2, 3, 4)
LOWEST, HIGHEST = -(2**63), 2**63 - 1
ENDS, NO_INTS = floats(-inf, -3, 3, inf, nan), np.zeros(0, np.int64)


def statistics(*shape):
    """The scale, bias, mean and variance of a batch norm."""
    return list(abs(noise(4, *shape)))


AGAINST_RUNTIME = [
    ("Softmax", [CUBE], {"opset": 11}),
    ("LogSoftmax", [CUBE], {"opset": 11, "axis": 0}),
    ("Hardmax", [CUBE], {"opset": 11, "axis": 1}),
    ("Clip", [CUBE], {"opset": 10, "max": 0.5}),
    ("Clip", [ENDS], {"opset": 6, "max": 2.0}),
    ("Clip", [ENDS, np.float32(-1)], {}),
    ("Clip", [ENDS.astype(np.float64)], {}),
    ("Clip", [np.array([LOWEST, 0, HIGHEST])], {}),
    ("ReduceMax", [CUBE, [2, 0, -1]], {}),
    ("MeanVarianceNormalization", [CUBE], {"opset": 13, "axes": [2, 2]}),
    ("Squeeze", [CUBE[:1, :1], [1, -2]], {}),
    ("Squeeze", [CUBE[:1, :, :1], NO_INTS], {}),
    ("Split", [CUBE, NO_INTS], {"opset": 13, "outputs": ["a", "b"]}),
    ("LayerNormalization", [CUBE, *statistics(4)[:2]], {"opset": 12}),
    ("ThresholdedRelu", [CUBE], {"opset": 8, "alpha": 0.5}),
    ("PRelu", [CUBE[0, 0], CUBE[1]], {}),
    ("DynamicQuantizeLinear", [0 * CUBE], {"outputs": ["a", "b", "c"]}),
    ("DynamicQuantizeLinear", [CUBE[:0]], {"outputs": ["a", "b", "c"]}),
    ("BatchNormalization", [CUBE[0, 0], *statistics(1)], {}),
    ("BatchNormalization", [CUBE, *statistics(3, 4)], {"opset": 7, "spatial": 0}),
    ("BatchNormalization", [CUBE, *statistics(3)], {"opset": 9, "outputs": list("abcde")}),
    ("ReduceSum", [CUBE], {"opset": 11, "axes": [0, -1], "keepdims": 0}),
    ("ReduceMean", [CUBE], {"opset": 17, "axes": [1]}),
    ("ReduceMean", [np.array([[-7, 2], [3, 4]], np.int32), [1]], {}),
    ("Squeeze", [CUBE[:1, :1]], {"opset": 11}),
    ("Unsqueeze", [CUBE], {"opset": 11, "axes": [-1, 0]}),
    ("Split", [CUBE], {"opset": 11, "axis": 2, "split": [3, 1], "outputs": ["a", "b"]}),
    ("Slice", [CUBE], {"opset": 9, "starts": [1, -2], "ends": [HIGHEST, -1]}),
    ("Slice", [CUBE, [HIGHEST, -1], [LOWEST, LOWEST], [2, 1], [-3, -1]], {}),
    ("Slice", [CUBE, [1], [HIGHEST], [2], [2**40]], {}),
    ("Slice", [CUBE, [3], [1], [2]], {}),
    ("Pad", [CUBE], {"opset": 10, "pads": [0, 1, -1, 0, 0, 2], "value": 7.0}),
    ("Pad", [CUBE, [0, 2, -1, 0, 1, 2]], {"mode": "edge"}),
    ("TopK", [CUBE], {"opset": 9, "k": 2, "axis": 1, "outputs": ["a", "b"]}),
    ("TopK", [floats(1, 3, 3, 1, 3), [4]], {"outputs": ["a", "b"]}),
    ("Gather", [CUBE, -1], {"axis": 1}),
    ("Gather", [CUBE, [2]], {"axis": 2}),
    ("Gather", [CUBE, np.zeros((0, 2), np.int64)], {"axis": 1}),
    ("GatherElements", [CUBE, np.array([[[2, -1], [0, 1]]])], {"axis": 1}),
    ("ScatterElements", [CUBE, np.array([[[2, -1], [0, 1]]]), noise(1, 2, 2)], {"axis": 1}),
    ("OneHot", [np.array([-4, -3, 2, 3]), 3, floats(5, 7)], {"axis": 0}),
    ("Range", [10, -3, -4], {}),
    ("Range", [3, 3, 1], {}),
    ("Tile", [CUBE, [2, 0, 3]], {}),
    ("Expand", [CUBE[:, :1], [2, 1, 0, 1]], {}),
    ("Reshape", [CUBE, [0, -1]], {}),
    ("CumSum", [CUBE, 1], {"exclusive": 1, "reverse": 1}),
    ("ArgMax", [np.arange(-10, -29, -1, dtype=np.int8)], {}),
    ("Mod", [np.array([-7, 7, -6]), np.array([2, -2, 3])], {}),
    ("Div", [np.array([-7, 7]), np.array([2, -2])], {}),
    ("LRN", [noise(2, 5, 2, 3)], {"size": 3, "alpha": 2.0}),
    ("GroupNormalization", [noise(2, 4, 3), noise(4), noise(4) + 1], {"num_groups": 2}),
]


@pytest.mark.parametrize(
    ("op", "operands", "options"), AGAINST_RUNTIME, ids=[row[0] for row in AGAINST_RUNTIME]
)
def test_agrees_with_onnx_runtime(op, operands, options):
    assert_agrees_with_runtime(*single_node(op, *operands, **options), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((2, 1, 77), (2, 77, 1)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 4, 3), (1, 1, 3, 5)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((2, 0), (0, 3)),
        ((0, 2, 3), (3, 2)),
    ],
)
def test_matmul(left, right):
    a, b = noise(*left), noise(*right)
    assert_allclose(run_node("MatMul", a, b), a @ b, atol=1e-5, strict=True)


def test_a_factor_that_is_an_input_is_packed_from_any_layout(isa):
    rng = np.random.default_rng(0)
    a, b = (np.float32(rng.integers(-9, 10, shape)) for shape in [(2, 19, 801), (2, 801, 70)])
    model = fusile.load(single_node("MatMul", a, b)[0].SerializeToString(), isa=isa)
    turned = b.mT.copy().mT
    repeated = [np.broadcast_to(part, b.shape) for part in (b[:1], b[:, :1], turned[..., :1])]
    for factor in b, turned, b[:, ::-1], turned[..., ::-1], *repeated:
        (found,) = model.run({"x0": a, "x1": factor}).values()
        assert_array_equal(found, a @ factor, strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ba,aC", [(2, 3), (3, 4)]),
        ("...ij, ...jk -> ...ki", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iji,jk->k", [(2, 3, 2), (3, 4)]),
        ("ab,bc,cd,d->a", [(2, 3), (3, 4), (4, 2), (2,)]),
        ("ij,kj,lj->ikl", [(2, 3), (4, 3), (2, 3)]),
        ("ij,j->ij", [(2, 1), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        (",i", [(), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [np.asarray(noise(*shape)) for shape in shapes]
    expected = np.einsum(equation, *operands)
    assert_allclose(
        run_node("Einsum", *operands, equation=equation), expected, atol=1e-5, strict=True
    )


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_wider_than_the_tensor(mode):
    x = noise(1, 3)
    expected = np.pad(x, [(2, 1), (7, 8)], mode)
    assert_array_equal(run_node("Pad", x, [2, 7, 1, 8], mode=mode), expected)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 2.5])
def test_constant_powers_keep_special_values(exponent):
    x = floats(0.0, -0.0, inf, -inf, nan, -1.5, 1.1, 1e-20, 2e19, 3e38)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.float64), np.full(x.shape, exponent)).astype(np.float32)
    found = run_node("Pow", x, [np.float32(exponent)])
    assert_allclose(found, expected, rtol=2**-21, atol=3e-45)
    assert_array_equal(np.signbit(found[:4]), np.signbit(expected[:4]))


@pytest.mark.parametrize(("exact", "farthest"), [(8, 128), (16, 128), (32, 512), (64, 1024)])
def test_logarithms_keep_the_buckets_of_relative_positions(exact, farthest, isa):
    """T5 truncates a quotient that is whole for some distances, so there a last bit counts."""
    ratios = np.arange(exact, 2 * farthest, dtype=np.float32) / exact
    model, inputs = single_node("Log", ratios)
    logarithms = fusile.load(model.SerializeToString(), isa=isa).run(inputs)["y"], np.log(ratios)
    found, expected = (
        np.int32(x / np.float32(np.log(farthest / exact)) * exact) for x in logarithms
    )
    np.testing.assert_array_equal(found, expected)


def test_integer_powers_are_exact():
    bases = np.array([3, -3, 2, 1, -1, -1, 5])
    exponents = np.array([39, 5, 0, -4, -3, -2, -1], np.int8)
    assert_array_equal(run_node("Pow", bases, exponents), [3**39, -243, 1, 1, -1, 1, 0])
    assert_array_equal(run_node("Pow", bases[:2], 39), [3**39, -(3**39)])


def test_nan_counts_wherever_it_stands():
    a, b = floats(nan, 3, -1), floats(2, nan, 5)
    assert_array_equal(run_node("Max", a, b), [nan, nan, 5])
    assert_array_equal(run_node("Relu", a), [nan, 3, 0])
    assert_array_equal(run_node("Sign", a), [nan, 1, -1])
    assert_array_equal(run_node("ReduceMax", b), [nan])
    assert_array_equal(run_node("ArgMin", b), [1])
    assert_array_equal(run_node("ArgMax", floats(nan, 9, nan), select_last_index=1), [2])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_top_k_of_long_rows_is_that_of_a_stable_sort(dtype, largest):
    """Each row draws on a few neighbouring values, so that ties and extremes are everywhere."""
    values = [0, 1, 2, 254, 255] if dtype == "u1" else [-inf, -2, -1, -0.0, 0, 1, inf, nan, -nan]
    ranks = np.unique(values, return_inverse=True)[1]
    random = np.random.default_rng(0)
    rare = random.integers(len(values), size=(len(values), 1001))
    picks = np.where(random.random(rare.shape) < 0.01, rare, np.arange(len(values))[:, None])
    picks[-1, :-1] = picks[-1, 0]
    x = np.array(values, dtype)[picks]
    expected = np.argsort(-ranks[picks] if largest else ranks[picks], kind="stable")[:, :7]
    found, positions = run_node("TopK", x, [7], largest=largest, outputs=["a", "b"])
    assert_array_equal(positions, expected)
    assert_array_equal(found, np.take_along_axis(x, expected, 1))


def test_infinite_rows():
    x = floats([-inf, -inf], [-inf, 0], [1000, 1000], [inf, 0])
    assert_array_equal(run_node("Softmax", x), [[nan, nan], [0, 1], [0.5, 0.5], [nan, nan]])
    assert_allclose(run_node("ReduceLogSumExp", x, [1], keepdims=0), [-inf, 0, 1000.6931, inf])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_softmax_keeps_what_a_likely_class_lacks(dtype):
    x = np.array([[3, -37, -50], [-1, 25, 25], [-inf, 0, -9]], dtype)
    expected = -np.logaddexp.reduce(np.float64(x[:2, None]) - x[:2, :, None], axis=2)
    found = run_node("LogSoftmax", x)
    assert_allclose(found[:2], expected, rtol=1e-6)
    assert_allclose(found[2], [-inf, -np.logaddexp(0, -9), -np.logaddexp(0, 9)], rtol=1e-6)


def test_running_statistics_keep_the_dtype_that_they_came_in():
    x, (scale, bias, mean, variance) = CUBE.astype(np.float16), statistics(3)
    y, new_mean, new_variance = run_node(
        "BatchNormalization", x, scale, bias, mean, variance, training_mode=1, outputs="abc"
    )
    assert y.dtype == np.float16
    x = x.astype(np.float32)
    assert_allclose(new_mean, 0.9 * mean + 0.1 * x.mean((0, 2)), rtol=1e-5, strict=True)
    assert_allclose(new_variance, 0.9 * variance + 0.1 * x.var((0, 2)), rtol=1e-5, strict=True)


def test_scales_that_are_integers_or_powers_of_two():
    large = np.array([-(2**31), 5 * 2**24 + 1, 5 * 2**24], np.int32)
    assert_array_equal(run_node("QuantizeLinear", large, np.int32(2**25), np.int8(1)), [-63, 4, 3])
    quarter = np.array(0.25, ml_dtypes.float8_e8m0fnu)
    steps = run_node("QuantizeLinear", floats(0.3, 9), quarter, opset=24)
    assert_array_equal(steps, np.uint8([1, 36]), strict=True)
    found = run_node("DequantizeLinear", steps, quarter, opset=24)
    assert_array_equal(found, floats(0.25, 9), strict=True)


def test_variance_survives_a_large_mean():
    found = run_node("LayerNormalization", floats(30000, 30002, 30004), floats(1, 1, 1))
    assert_allclose(found, [-1.2247, 0, 1.2247], atol=1e-4)


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ],
)
def test_activations_do_not_cancel_or_overflow(op, formula):
    x = floats(-60, -20, -10, -1e-3, -1e-9, 0, 1e-9, 10, 200)
    assert_allclose(run_node(op, x), formula(x.astype(np.float64)), rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ["Softmax", "Gelu", "ReduceMean"])
def test_composites_round_once(op, dtype):
    x = noise(5, 40).astype(dtype)
    assert_array_equal(run_node(op, x), run_node(op, x.astype(np.float32)).astype(dtype))


@pytest.mark.parametrize(("op", "value"), [("Sum", 0), ("Prod", 1), ("Mean", nan), ("Max", -inf)])
def test_reduction_of_nothing(op, value):
    assert_array_equal(run_node(f"Reduce{op}", noise(2, 0), [1]), [[value], [value]])


@pytest.mark.parametrize(
    "dtype", [bool, "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "bfloat16", "f4", "f8"]
)
def test_elements_in_typed_fields(dtype):
    values = np.array([0, 1, -2, 100]).astype(dtype)
    model = model_of([helper.make_node("Identity", ["w"], ["y"])], {})
    number = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", number, [4], values, raw=False))
    assert_array_equal(fusile.load(model.SerializeToString()).run({})["y"], values, strict=True)


def test_constants_given_as_numbers():
    assert_array_equal(run_node("Constant", value_floats=[1.5, 2]), floats(1.5, 2), strict=True)
    assert_array_equal(run_node("Constant", value_float=1.5), np.float32(1.5), strict=True)
    assert_array_equal(run_node("Constant", value_ints=[HIGHEST]), [HIGHEST], strict=True)
    assert_array_equal(run_node("Constant", value_int=-1), np.int64(-1), strict=True)


def test_an_initializer_is_an_inputs_default():
    inputs = {"x": floats(1), "w": floats(10)}
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    model = fusile.load(model_of(nodes, inputs, {"w": floats(100)}).SerializeToString())
    assert model.run({"x": floats(1)})["y"] == 101
    assert model.run(inputs)["y"] == 11


def test_a_long_chain_in_reverse_order():
    count = 50_000
    nodes = [helper.make_node("Identity", [f"v{i + 1}"], [f"v{i}"]) for i in range(count)]
    nodes.insert(0, helper.make_node("Cast", ["v0"], ["y"], to=TensorProto.INT32))
    inputs = {f"v{count}": floats(2.5)}
    assert fusile.load(model_of(nodes, inputs).SerializeToString()).run(inputs)["y"] == 2
