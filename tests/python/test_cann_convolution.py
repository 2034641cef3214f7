"""CANN's convolutions: worked examples, the eight nodes of its IR, and every refusal."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from onnx import helper

import fusile
from cann_models import ONES, cann_model, cann_node, count_kernels
from eight_bit_floats import HIF8, decode, encode
from fusile.ops import conv2d, extend_conv2d, infer_dtype, infer_shape, pack_scale

F32, F16, I8, I32, U64, E4M3 = np.float32, np.float16, np.int8, np.int32, np.uint64, float8_e4m3fn
X = np.arange(1, 10).reshape(1, 1, 3, 3)
FILTER = np.array([[[[1, 2], [3, -4]]]])
VALID = np.array([[-3, -1], [3, 5]])


def through_stage(sums, dtype=I8, **options):
    """The outputs for these accumulators, which arrive as the bias of a convolution of zeros."""
    bias = np.array(sums, {I8: I32, F16: F16}.get(dtype, F32))
    x, filter = np.zeros(ONES, dtype), np.zeros((len(sums), 1, 1, 1), dtype)
    return decode(extend_conv2d(x, filter, bias, strides=ONES, **options)).ravel()


@pytest.mark.parametrize(
    ("scale", "offset", "word", "options", "sums", "expected"),
    [
        (1, 0, 0x000040003F800000, {"dtype0": 1}, [2049, 2051, 70000], [2048, 2052, 65504]),
        (0.1, 0, 0x000040003DCCC000, {}, [1015], [101]),
        (0.5, 3, 0x000040603F000000, {}, [1, 3, 5, -1, -3], [3, 5, 5, 3, 1]),
        (0.5, 3, 0x000040603F000000, {}, [1000, -1000], [127, -128]),
        (0.5, -200, 0x000067003F000000, {}, [600], [55]),
        (0.25, -5, 0x00007F603E800000, {}, [-40], [-15]),
        (0.25, -5, 0x00007F603E800000, {"relu_weight0": F32([0.125])}, [-40], [-15]),
        (0.25, -5, 0x00007F603E800000, {"enable_relu0": True}, [-40], [-5]),
        (0.25, -5, 0x7F603E800000, {"enable_relu0": 1, "relu_weight0": F32([0.125])}, [-40], [-10]),
        (-1, 0, 0x00004000BF800000, {"enable_relu0": True}, [-7, 7], [0, -7]),
    ],
)
def test_requantisation(scale, offset, word, options, sums, expected):
    words = pack_scale(scale, offset)
    assert (words.dtype, words.tolist()) == (U64, [word])
    assert through_stage(sums, scale0=words, **options).tolist() == expected


def test_packing_clamps_offsets_and_may_round_scales():
    fields = pack_scale([1] * 4, [300, -300, 2.5, -1]) >> 37 & 0x1FF
    assert fields.tolist() == [255, 256, 2, 511]
    rounded = pack_scale([0.3, 1 + 2**-11, 1 + 3 * 2**-11], round_mode=1) & 0xFFFFFFFF
    assert rounded.tolist() == [0x3E99A000, 0x3F800000, 0x3F804000]
    with pytest.raises(fusile.Error, match="a scale that is infinite"):
        pack_scale(np.finfo(F32).max, round_mode=1)


@pytest.mark.parametrize("scale", [np.inf, np.nan, 1e-39])
def test_a_scale_must_be_zero_or_normal(scale):
    with pytest.raises(fusile.Error, match=r"input scale: .* infinite, NaN or subnormal"):
        pack_scale(scale)
    with pytest.raises(fusile.Error, match=r"input scale0: .* infinite, NaN or subnormal"):
        through_stage([1], scale0=F32([scale]).view("u4").astype(U64))


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (F16, {}, [65504, -65504, np.inf, -np.inf, np.nan]),
        (F16, {"dtype0": 2}, [127, -128, 127, -128, 3]),
        (E4M3, {}, [448, -448, np.nan, np.nan, np.nan]),
        (HIF8, {"round_mode": "round"}, [32768, -32768, np.inf, -np.inf, np.nan]),
    ],
)
def test_only_finite_sums_saturate(dtype, options, expected):
    sums = [60000, -60000, np.inf, -np.inf, np.nan]
    found = through_stage(sums, dtype, scale0=pack_scale(4, 3), **options)
    np.testing.assert_array_equal(found, expected)


def test_integer_sums_wrap():
    one = np.ones(ONES, I8)
    assert extend_conv2d(one, one, I32([2**31 - 1]), strides=ONES).item() == -128


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"strides": ONES, "pad_mode": "VALID", "pads": (9, 9, 9, 999)}, VALID.tolist()),
        ({"strides": ONES, "pad_mode": "VALID", "dilations": (1, 1, 2, 2)}, [[-8]]),
        ({"strides": (1, 1, 2, 2), "pad_mode": "SAME"}, [[-3, 21], [23, 9]]),
        ({"strides": (1, 1, 2, 2), "pad_mode": "SAME_UPPER"}, [[-3, 21], [23, 9]]),
        ({"strides": (1, 1, 2, 2), "pad_mode": "SAME_LOWER"}, [[-4, -6], [-20, 5]]),
    ],
)
def test_padding_modes(options, expected):
    assert conv2d(F32(X), F32(FILTER), **options).tolist() == [[expected]]


def test_offset_x_fills_only_the_padding():
    y = extend_conv2d(I8(X), I8(FILTER), strides=(1, 1, 2, 2), pad_mode="SAME", offset_x=-2)
    assert y.tolist() == [[[[-3, 25], [25, 7]]]]


def test_dual_output():
    scales = {"scale0": pack_scale(0.5), "scale1": pack_scale(0.5, 3)}
    y0, y1 = extend_conv2d(
        I8(X), I8(FILTER), **scales, strides=ONES, dual_output=True, dtype0=1, enable_relu1=True
    )
    assert (y0.dtype, y0.tolist()) == (F16, [[[[-1.5, -0.5], [1.5, 2.5]]]])
    assert (y1.dtype, y1.tolist()) == (I8, [[[[3, 3], [5, 5]]]])


@pytest.mark.parametrize(("hf32", "factor"), [(False, 1 + 2**-11), (True, 1 + 2**-10)])
def test_hf32_rounds_both_operands(hf32, factor):
    x = np.full(ONES, 1 + 2**-11, F32)
    assert conv2d(x, x, strides=ONES, enable_hf32=hf32).item() == factor**2


def test_conv2d_finds_its_groups_and_takes_a_bias_of_four_axes():
    x, filter = F32([1, 2]).reshape(1, 2, 1, 1), F32([3, 4]).reshape(2, 1, 1, 1)
    assert conv2d(x, filter, x, strides=ONES).ravel().tolist() == [4, 10]


def test_repeated_calls_reuse_their_model():
    def plans_after_a_call():
        extend_conv2d(I8(X), I8(FILTER), scale0=U64([0x3F000000]), strides=[1, 1, 1, 1])
        return fusile.stats()["plans_built"]

    assert plans_after_a_call() == plans_after_a_call()


# The nodes of the IR: the dtype of x, the further operands, the absent slots, and the output.
OFFSET_W, HALF = I8([100]), U64([0x000040003F000000])
NODES = {
    "Conv2D": (F16, [], [2, 3], VALID),
    "Conv2DBias": (F16, [F16([10])], [3], VALID + 10),
    "Conv2DOffset": (F16, [OFFSET_W], [2], VALID),
    "Conv2DOffsetBias": (F16, [F16([10]), OFFSET_W], [], VALID + 10),
    "ExtendConv2D": (F16, [], [*range(2, 10)], VALID),
    "ExtendConv2DBias": (F16, [F16([10])], [*range(3, 10)], VALID + 10),
    "ExtendConv2DScale": (I8, [HALF], [2, 3, *range(5, 10)], VALID / 2),
    "ExtendConv2DBiasScale": (I8, [I32([10]), HALF], [3, *range(5, 10)], (VALID + 10) / 2),
}


def ir_node(op, channels=1, **attributes):
    dtype, further, _, _ = NODES[op]
    arrays = [dtype(X), *(array.repeat(channels, 0) for array in [dtype(FILTER), *further])]
    operands = {f"x{slot}": array for slot, array in enumerate(arrays)}
    return cann_node(op, list(operands), ["y"], strides=ONES, **attributes), operands


@pytest.mark.parametrize("op", NODES)
def test_each_node_alone(op, capfd):
    node, inputs = ir_node(op, nullptr_inputs_index=NODES[op][2][::-1], fixed_shift_value=29)
    y = fusile.load(cann_model([node], inputs)).run(inputs)["y"]
    assert (y.dtype, y.tolist()) == (F16, [[NODES[op][3].tolist()]])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("op", NODES)
@pytest.mark.parametrize("has_weights", [False, True])
def test_each_node_with_a_tail_is_one_kernel(op, has_weights):
    node, operands = ir_node(op, channels=5)
    residual = F16(np.arange(-10, 10).reshape(1, 5, 2, 2))
    tail = [
        helper.make_node("Add", ["y", "residual"], ["sum"]),
        helper.make_node("Less", ["sum", "residual"], ["is_less"]),
        helper.make_node("Where", ["is_less", "residual", "sum"], ["larger"]),
        helper.make_node("Cast", ["larger"], ["z"], to=1),
    ]
    inputs = {"x0": operands.pop("x0"), "residual": residual} | ({} if has_weights else operands)
    model = fusile.load(cann_model([node, *tail], inputs, operands if has_weights else {}, ["z"]))
    np.testing.assert_array_equal(model.run(inputs)["z"], residual + np.maximum(NODES[op][3], 0))
    assert count_kernels(model, inputs) == 1, model.explain(inputs)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("groups", "outputs"), [(1, 32), (2, 32), (16, 16), (16, 32)])
def test_padding_groups_and_parameters_cost_no_kernel(data_format, groups, outputs):
    x, filter = np.zeros((2, 16, 14, 14), I8), np.zeros((outputs, 16 // groups, 3, 3), I8)
    if data_format == "NHWC":
        x, filter = x.transpose(0, 2, 3, 1).copy(), filter.transpose(2, 3, 1, 0).copy()
    inputs = {
        "x": x,
        "filter": filter,
        "scale0": np.zeros(outputs, U64),
        "slope": np.zeros(outputs, F32),
    }
    slots = ["x", "filter", "", "", "scale0", "slope"]
    geometry = {"strides": ONES, "pad_mode": "SAME", "groups": groups, "data_format": data_format}
    node = cann_node("ExtendConv2D", slots, ["y"], **geometry, offset_x=3, enable_relu0=1)
    assert "\n1 kernel " in fusile.load(cann_model([node], inputs)).explain(inputs)


def test_a_node_applies_relu():
    node, inputs = ir_node("ExtendConv2DScale", enable_relu0=1)
    y = fusile.load(cann_model([node], inputs)).run(inputs)["y"]
    assert y.tolist() == [[[[0, 0], [1.5, 2.5]]]]


@pytest.mark.parametrize("outputs", [["y0"], ["y0", "y1"]])
def test_a_dual_output_is_one_kernel_whether_or_not_y1_is_read(outputs):
    inputs = {"x": I8(X), "filter": I8(FILTER)}
    node = cann_node(
        "ExtendConv2D", list(inputs), ["y0", "y1"], strides=ONES, dual_output=1, dtype1=1
    )
    model = fusile.load(cann_model([node], inputs, outputs=outputs))
    assert count_kernels(model, inputs) == 1, model.explain(inputs)


@pytest.mark.parametrize("listed", [[3], [2, 2], [2, 3, 4]])
def test_a_list_of_absent_slots_must_be_right(listed):
    node, inputs = ir_node("Conv2D", nullptr_inputs_index=listed)
    with pytest.raises(fusile.Error, match=r'\(Conv2D\).*"nullptr_inputs_index".*are \[2, 3\]'):
        fusile.load(cann_model([node], inputs))


def test_y1_needs_dual_output():
    inputs = {"x": I8(X), "filter": I8(FILTER)}
    node = cann_node("ExtendConv2D", list(inputs), ["y", "y1"], strides=ONES)
    with pytest.raises(fusile.Error, match='output y1 needs attribute "dual_output"'):
        fusile.load(cann_model([node], inputs))


# Shape inference

IMAGE, KERNEL = (1, 4, 8, 8), (6, 4, 3, 3)
NHWC = {"data_format": "NHWC"}


@pytest.mark.parametrize(
    ("shapes", "options", "expected"),
    [
        ([IMAGE, KERNEL], {"pads": (1, 2, 0, 0)}, (1, 6, 9, 6)),
        ([(2, 9, 8, 4), (3, 1, 4, 6)], NHWC | {"strides": (1, 2, 3, 1)}, (2, 4, 3, 6)),
        ([(1, 1, 4, 4), ONES], {"strides": (1, 1, 2, 2), "pad_mode": "SAME_LOWER"}, (1, 1, 2, 2)),
        ([(-1, -1, -1, 8), KERNEL, (-1,)], {}, (-1, 6, -1, 6)),
        ([IMAGE, (-1, -1, 3, -1), (7,), None, (-2,)], {}, (1, -1, 6, -1)),
        ([(-1, 4, 2, 8), KERNEL], {}, (-1, 6, 0, 6)),
        ([(-2,), KERNEL], {}, (-1, -1, -1, -1)),
        ([IMAGE, (-2,)], {}, (-1, -1, -1, -1)),
        ([IMAGE, KERNEL, (1, 6, 1, 1), (9, 9), (1,)], {"dual_output": 1}, ((1, 6, 6, 6),) * 2),
    ],
)
def test_shapes_are_inferred(shapes, options, expected):
    assert infer_shape("ExtendConv2D", *shapes, **{"strides": ONES} | options) == expected


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(0, 4, 8, 8), KERNEL], (0, 6, 6, 6)),
        ([IMAGE, (0, 4, 3, 3), (0,)], (1, 0, 6, 6)),
        ([(1, 4, 0, 8), (6, 4, 1, 1)], (1, 6, 0, 8)),
    ],
)
def test_empty_results(shapes, expected):
    assert infer_shape("Conv2DV2", *shapes, strides=ONES) == expected
    assert conv2d(*(np.ones(shape, F16) for shape in shapes), strides=ONES).shape == expected


BAD_SHAPES = [
    ([(4, 8, 8), KERNEL], {}, "input x: found shape [4, 8, 8], expected rank 4"),
    ([IMAGE, (6, 4)], {}, "input filter: found shape [6, 4], expected rank 4"),
    ([(1, 8, 8, 8), KERNEL], {}, "input x: found 8 channels, expected 4"),
    ([IMAGE, (5, 2, 3, 3)], {"groups": 2}, "found 5 output channels, expected a multiple of the 2"),
    ([IMAGE, (6, 4, 0, 3)], {}, "input filter: found size 0 along H, expected 1 to 511"),
    ([(1, 1, 1, 600), (1, 1, 1, 512)], {}, "found size 512 along W, expected 1 to 511"),
    ([(1, 4, 8, 2), KERNEL], {"strides": (1, 1, 2, 2)}, "size 2 along W with padding, expected"),
    ([(1, 4, 0, 8), KERNEL], {}, "size 0 along H with padding, expected at least the filter's"),
    ([(1, 0, 8, 8), (6, 0, 3, 3), (6,)], {}, "is empty, so the output must be too"),
    ([(10**6 + 1, 4, 8, 8), KERNEL], {}, "input x: found shape [1000001, 4, 8, 8], expected no"),
    ([(2**15, 4, 128, 128), KERNEL], {}, "x: found shape [32768, 4, 128, 128], expected at most"),
    ([IMAGE, (10**6 + 1, 4, 3, 3)], {}, "input filter: found shape [1000001, 4, 3, 3], expected"),
    ([(1, 1, 256, 256), (2**15, 1, 1, 1)], {}, "the output: found shape [1, 32768, 256, 256]"),
    ([IMAGE, KERNEL, (1,)], {}, "input bias: found shape [1], expected [6]"),
    ([IMAGE, KERNEL, (1, 6)], {}, "input bias: found shape [1, 6], expected [6]"),
    ([IMAGE, KERNEL, (2, 6, 1, 1)], {}, "input bias: found shape [2, 6, 1, 1], expected [6]"),
    ([IMAGE, KERNEL, None, None, (2,)], {}, "input scale0: found shape [2], expected [6] or [1]"),
    ([IMAGE, KERNEL, None, None, (6, 1)], {}, "input scale0: found shape [6, 1], expected [6]"),
]


@pytest.mark.parametrize(("shapes", "options", "message"), BAD_SHAPES)
def test_bad_shapes_are_refused_in_inference_and_in_a_run(shapes, options, message):
    options = {"strides": ONES} | options
    pattern = r"\(ExtendConv2D\).*" + re.escape(message)
    with pytest.raises(fusile.Error, match=pattern):
        infer_shape("ExtendConv2D", *shapes, **options)
    zeros = [I8(0), I8(0), I32(0), None, U64(0)]
    arrays = [
        shape and np.broadcast_to(zero, shape) for shape, zero in zip(shapes, zeros, strict=False)
    ]
    with pytest.raises(fusile.Error, match=pattern):
        extend_conv2d(*arrays, **options)


# Dtype inference


@pytest.mark.parametrize(
    ("op", "dtypes", "options", "expected"),
    [
        ("Conv2DV2", [bfloat16] * 3, {}, bfloat16),
        ("Conv2DV2", [HIF8, HIF8, F32], {}, HIF8),
        ("Conv2DOffset", [F16, F16, I8], {}, F16),
        ("ExtendConv2DBiasScale", [I8, I8, I32, U64], {}, F16),
        ("ExtendConv2D", [I8, I8], {"dtype0": -1}, I8),
        ("ExtendConv2D", [E4M3, E4M3], {"dtype0": 27, "round_mode": "round"}, bfloat16),
        ("ExtendConv2D", [F16, F16], {"dual_output": 1, "dtype1": 2}, (F16, I8)),
    ],
)
def test_dtypes_are_inferred(op, dtypes, options, expected):
    assert infer_dtype(op, *dtypes, strides=ONES, **options) == expected


BYTES, DUAL = [I8, I8], {"dual_output": 1}
BAD_NODES = [
    ([F32, F32], {}, "found float32, expected int8, float16, float8_e4m3fn or hifloat8"),
    ([I8, F16], {}, "found float16, expected int8 to match"),
    ([I8, None], {}, "input 1 (filter) is missing"),
    ([*BYTES, F16], {}, "input bias: found float16, expected int32 where x is int8"),
    ([F16, F16, F32], {}, "input bias: found float32, expected float16 where x is float16"),
    ([E4M3, E4M3, F16], {}, "input bias: found float16, expected float32"),
    ([*BYTES, None, F16], {}, '("offset_w"): found float16, expected int8'),
    ([*BYTES, None, None, F32], {}, "found float32, expected int64 or uint64"),
    ([*BYTES, *[None] * 4, I8], {}, "input clip_value0 is not supported"),
    ([*BYTES, *[None] * 7, I8], DUAL, "input clip_value1 is not supported"),
    ([*BYTES, *[None] * 5, U64], {}, 'input scale1 needs attribute "dual_output"'),
    ([*BYTES, *[None] * 6, F32], {}, 'input relu_weight1 needs attribute "dual_output"'),
    (BYTES, {"enable_relu1": 1}, '"enable_relu1" needs attribute "dual_output"'),
    (BYTES, {"dtype0": 3}, '"dtype0": found 3, expected -1 (the dtype of x), 0 (float32), 1'),
    (BYTES, {"dtype1": 99}, '"dtype1": found 99, expected -1'),
    (BYTES, {"dtype0": 0}, '"dtype0": found float32, expected int8 or float16 where x is int8'),
    ([E4M3, E4M3], {"dtype0": 34}, '"dtype0": found hifloat8, expected float16, bfloat16'),
    (BYTES, DUAL | {"dtype1": 0}, '"dtype1": found float32, expected int8 or float16 where x'),
    (BYTES, DUAL | {"dtype0": 1, "dtype1": 1}, "found float16, expected int8 where y0 is float16"),
    ([E4M3, E4M3], DUAL | {"dtype1": 0}, "found float32, expected float8_e4m3fn where y0 is"),
    (BYTES, {"round_mode": "round"}, 'found "round", expected "rint" where y0 is int8'),
    ([HIF8, HIF8], {}, 'found "rint", expected "round" where y0 is hifloat8'),
    (BYTES, {"round_mode": "floor"}, 'found "floor", expected one of: rint round'),
    ([E4M3, E4M3], NHWC, 'found "NHWC", expected "NCHW" where x is float8_e4m3fn'),
    (BYTES, {"data_format": "HWCN"}, 'found "HWCN", expected one of: NCHW NHWC'),
    (BYTES, {"pad_mode": "FULL"}, 'found "FULL", expected one of: SPECIFIC VALID SAME'),
    (BYTES, {"strides": None}, 'attribute "strides" is missing'),
    (BYTES, {"strides": (1, 1)}, '"strides": found 2 values, expected 4'),
    (BYTES, {"strides": (1, 1, 64, 1)}, '"strides": found 64, expected 1 to 63'),
    (BYTES, {"strides": (1, 1, 1, 0)}, '"strides": found 0, expected 1 to 63'),
    (BYTES, {"strides": (2, 1, 1, 1)}, '"strides": found 2 for N and 1 for C, expected 1'),
    (BYTES, NHWC | {"dilations": (1, 1, 2, 2)}, '"dilations": found 1 for N and 2 for C'),
    (BYTES, {"dilations": (1, 1, 256, 1)}, '"dilations": found 256, expected 1 to 255'),
    (BYTES, {"pads": (0, 0, -1, 0)}, '"pads": found -1, expected 0 to 255'),
    (BYTES, {"groups": 65536}, '"groups": found 65536, expected 1 to 65535'),
    (BYTES, {"offset_x": 128}, '"offset_x": found 128, expected -128 to 127'),
    ([F16, F16], {"offset_x": 1}, '"offset_x": found 1, expected 0 where x is float16'),
    (BYTES, {"fixed_shift_value": 30}, '"fixed_shift_value": found 30, expected 0 to 29'),
    ([F16, F16], {"fixed_shift_value": 59}, '"fixed_shift_value": found 59, expected 0 to 58'),
    (BYTES, {"enable_hf32": 2}, '"enable_hf32": found 2, expected 0 or 1'),
    (BYTES, {"enable_relu0": 2}, '"enable_relu0": found 2, expected 0 or 1'),
    (BYTES, {"groups": 1.5}, '"groups": found 1.5, expected integers'),
    (BYTES, {"groups": 2**63}, "expected integers that fit int64"),
]


@pytest.mark.parametrize(("dtypes", "options", "message"), BAD_NODES)
def test_bad_nodes_are_refused_in_inference_and_in_a_run(dtypes, options, message):
    options = {"strides": ONES} | options
    pattern = "ExtendConv2D.*" + re.escape(message)
    with pytest.raises(fusile.Error, match=pattern):
        infer_dtype("ExtendConv2D", *dtypes, **options)
    arrays = [None if dtype is None else encode(np.ones(ONES), dtype) for dtype in dtypes]
    with pytest.raises(fusile.Error, match=pattern):
        extend_conv2d(*arrays, **options)


def test_an_unknown_keyword_is_named():
    with pytest.raises(fusile.UnsupportedError, match='attribute "enable_relu0" of Conv2DV2'):
        conv2d(F32(X), F32(FILTER), strides=ONES, enable_relu0=True)
