"""Attention, resizing, transposed convolution and recurrence, beyond ONNX's own test data."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import fusile
from onnx_models import assert_agrees_with_runtime, floats, noise, run_node, single_node


def constant(*values):
    return [np.float32(value) for value in values]


def recurrent(gates, directions):
    """Five steps of three sequences that differ in length."""
    rows = gates * 4
    weights = [noise(directions, rows, 2), noise(directions, rows, 4), noise(directions, 2 * rows)]
    return [noise(5, 3, 2), *weights, np.array([5, 1, 3], np.int32), noise(directions, 3, 4)]


IMAGE = noise(2, 4, 5, 10)
GRID = 2 * noise(2, 3, 7, 2)
HEADS = [noise(2, 4, 3, 8), noise(2, 2, 5, 8), noise(2, 2, 5, 6)]
MAPPING = "coordinate_transformation_mode"
FLOOR = {"nearest_mode": "floor"}
STATES = {"hidden_size": 4, "outputs": ["y", "h"]}

AGAINST_RUNTIME = [
    ("Attention", [*HEADS, noise(2, 1, 3, 5)], {"opset": 23, "is_causal": 1, "scale": 0.3}),
    ("Upsample", [IMAGE], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", [IMAGE, constant(1, 1, 2, 3)], {"opset": 9, "mode": "linear"}),
    ("Resize", [IMAGE, constant(1, 1, 0.6, 0.4)], {"opset": 10}),
    ("Resize", [IMAGE, None, constant(1, 1, 1, 0.7)], {"mode": "linear"}),
    ("Resize", [IMAGE, floats(), floats(), [2, 4, 15, 7]], {"opset": 11, MAPPING: "asymmetric"}),
    (
        "Resize",
        [IMAGE, floats(), constant(1, 1, 2, 0.5)],
        {"opset": 11, MAPPING: "tf_half_pixel_for_nn"},
    ),
    (
        "Resize",
        [IMAGE, None, None, [2, 4, 1, 13]],
        {"mode": "cubic", MAPPING: "pytorch_half_pixel"},
    ),
    ("Resize", [IMAGE, None, None, [2, 4, 9, 1]], {"mode": "linear", MAPPING: "align_corners"}),
    (
        "Resize",
        [IMAGE, None, constant(1, 1, 1.3, 0.45)],
        {"mode": "cubic", MAPPING: "align_corners"},
    ),
    (
        "Resize",
        [IMAGE, constant(0, 0, 0.2, 0.1, 1, 1, 0.8, 0.9), constant(1, 1, 1.7, 0.35)],
        {"mode": "linear", MAPPING: "tf_crop_and_resize"},
    ),
    ("Resize", [noise(7, 30), None, constant(1 / 3, 1.1)], {MAPPING: "asymmetric", **FLOOR}),
    ("Resize", [noise(7, 9), None, constant(1 / 3, 1 / 3)], FLOOR),
    ("Resize", [IMAGE, None, constant(1, 1, 3, 0.4)], {"nearest_mode": ""}),
    (
        "AveragePool",
        [IMAGE],
        {"kernel_shape": [2, 4], "strides": [2, 4], "ceil_mode": 1, "count_include_pad": 1},
    ),
    (
        "ConvTranspose",
        [IMAGE, noise(4, 3, 3, 2), noise(6)],
        {"group": 2, "strides": [2, 3], "pads": [1, 0, 3, 2], "output_padding": [1, 2]},
    ),
    ("ConvTranspose", [IMAGE, noise(4, 1, 3, 5)], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", [IMAGE, noise(4, 2, 2, 3)], {"dilations": [3, 2], "output_shape": [7, 11]}),
    ("GridSample", [IMAGE, GRID], {"padding_mode": "reflection", "align_corners": 1}),
    ("GridSample", [IMAGE, GRID], {"opset": 16, "mode": "bicubic", "padding_mode": "reflection"}),
    (
        "RNN",
        recurrent(1, 2),
        STATES | {"direction": "bidirectional", "activations": ["Relu", "Tanh"]},
    ),
    ("GRU", recurrent(3, 1), STATES | {"direction": "reverse", "linear_before_reset": 1}),
    (
        "LSTM",
        [*recurrent(4, 2), -noise(2, 3, 4), noise(2, 12)],
        STATES | {"direction": "bidirectional", "clip": 1.5, "outputs": ["y", "h", "c"]},
    ),
    ("LSTM", recurrent(4, 1), STATES | {"input_forget": 1}),
    (
        "LSTM",
        recurrent(4, 2),
        STATES
        | {
            "direction": "bidirectional",
            "activations": ["hardsigmoid", "Elu", "Softsign", "Sigmoid", "ScaledTanh", "LeakyRelu"],
            "activation_alpha": [0.3, 0.8, 1.5, 0.1],
            "activation_beta": [0.4, 0.6],
        },
    ),
    (
        "GRU",
        recurrent(3, 2),
        STATES
        | {
            "direction": "bidirectional",
            "activations": ["Affine", "Softplus", "Sigmoid", "ThresholdedRelu"],
            "activation_alpha": [0.05, 0.7],
            "activation_beta": [0.5],
        },
    ),
    ("RNN", recurrent(1, 1), STATES | {"clip": -1.0}),
    ("RNN", [noise(0, 3, 2), *recurrent(1, 1)[1:3]], STATES),
    ("NonZero", [IMAGE > 1], {}),
    ("NonZero", [floats(0, -0.0, np.nan, 2)], {}),
    ("NonZero", [np.zeros((2, 3), np.int64)], {}),
    ("Compress", [IMAGE, np.array([False, False])], {"axis": 2}),
]


@pytest.mark.parametrize(
    ("op", "operands", "options"), AGAINST_RUNTIME, ids=[row[0] for row in AGAINST_RUNTIME]
)
def test_agrees_with_onnx_runtime(op, operands, options):
    assert_agrees_with_runtime(*single_node(op, *operands, **options), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "mask",
    [np.array([[False, False], [True, True]]), floats([-np.inf, -np.inf], [0, 0])],
    ids=["bool", "float"],
)
def test_a_fully_masked_row_of_attention_is_zero(mask):
    ones, values = floats([[[1], [1]]]), floats([[[2], [4]]])
    assert_array_equal(run_node("Attention", ones, ones, values, mask, opset=23), [[[[0], [3]]]])


def test_causal_attention_on_a_padded_cache_is_attention_after_a_past():
    (query, key, value), lengths = HEADS, [5, 4]
    found = run_node("Attention", *HEADS, None, None, None, lengths, opset=24, is_causal=1)
    for b, length in enumerate(lengths):
        past, new = np.s_[b : b + 1, :, : length - 3], np.s_[b : b + 1, :, length - 3 : length]
        operands = query[b : b + 1], key[new], value[new], None, key[past], value[past]
        model, inputs = single_node("Attention", *operands, opset=23, is_causal=1, outputs="ykv")
        expected, *_ = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
        np.testing.assert_allclose(found[b], expected[0], atol=1e-5)


def test_values_of_attention_keep_a_dtype_of_their_own():
    query, key, value = *HEADS[:2], HEADS[2].astype(np.float16)
    y, _, present = run_node("Attention", query, key, value, opset=23, outputs="ykv")
    assert_array_equal(present, value, strict=True)
    expected = run_node("Attention", query, key, value.astype(np.float32), opset=23)
    np.testing.assert_allclose(y, expected, atol=1e-6, strict=True)


def test_the_state_of_linear_attention_may_be_wider_than_its_tokens():
    tokens, past = list(noise(3, 1, 1, 4).astype(np.float16)), noise(1, 1, 4, 4)
    settings = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "outputs": "ys"}
    y, state = run_node("LinearAttention", *tokens, past, opset=27, **settings)
    assert y.dtype == np.float16
    expected = past + np.outer(np.float32(tokens[1]), np.float32(tokens[2]))
    np.testing.assert_allclose(state, expected, rtol=1e-6, strict=True)


def test_attention_keeps_a_nan_that_no_mask_hides():
    ones = floats([[[1], [1]]])
    found = run_node("Attention", ones, floats([[[1], [np.nan]]]), ones, opset=23, is_causal=1)
    assert_array_equal(found, [[[[1], [np.nan]]]])


def test_interpolated_integers_round_and_saturate():
    row = np.array([0, 0, 255, 255], np.uint8)
    exact = run_node("Resize", row.astype(np.float64), None, None, [9], mode="cubic")
    assert exact.min() < -1
    assert exact.max() > 256
    found = run_node("Resize", row, None, None, [9], mode="cubic")
    assert_array_equal(found, np.rint(exact).clip(0, 255).astype(np.uint8), strict=True)


def test_a_size_that_depends_on_data_follows_the_data():
    model, _ = single_node("NonZero", floats(0, 0, 0))
    loaded = fusile.load(model.SerializeToString())
    for x in floats(1, 0, 2), floats(0, 5, 0), floats(3, 4, 0), floats(1, 0, 2):
        assert_array_equal(loaded.run({"x0": x})["y"], np.nonzero(x))


REFUSALS = [
    ("Attention", [HEADS[1], HEADS[0], HEADS[2]], {}, r"found queries \[2, 2, 5, 8\], keys"),
    ("Attention", [noise(1, 2, 6)] * 3, {}, '"q_num_heads": found 0, expected a divisor of 6'),
    ("Attention", [*HEADS, noise(3, 6)], {}, r"\[3, 6\]"),
    ("RotaryEmbedding", [HEADS[0], noise(9, 4), noise(9, 4), [[0, 1, 9]]], {}, "position 9 is out"),
    ("TensorScatter", [noise(1, 4, 2), noise(1, 2, 2), [3]], {}, "write index 3 is out of range"),
    ("Resize", [IMAGE], {}, "expected either scales or sizes"),
    ("Resize", [IMAGE, None, constant(1, 1, np.nan, 1)], {}, "found scale nan"),
    ("Resize", [IMAGE, None, constant(1, 1, 1e12, 1)], {}, "memory"),
    ("Resize", [noise(0), None, None, [2]], {}, "axis 0 is empty"),
    ("ConvTranspose", [IMAGE, noise(3, 1, 1, 1)], {}, "found 4 input channels, expected the filt"),
    ("Col2Im", [noise(1, 4, 5), [3, 3], [2, 2]], {}, r"expected \[1, 4, 4\]"),
    ("GridSample", [IMAGE, noise(2, 3, 3, 3)], {}, r"input grid: .* expected \[2, 3, 3, 2\]"),
    ("GRU", recurrent(4, 1), {}, r"input W: .* expected \[1, 12, 2\]"),
    ("RNN", recurrent(1, 1), {"activations": ["Exp"]}, 'ONNX has no activation "Exp"'),
    ("GRU", recurrent(3, 1), {"activations": ["Elu"]}, '"activations": found 1, expected 2'),
    ("Compress", [floats(1), np.array([True, True])], {}, "position 1 is out of range"),
]


@pytest.mark.parametrize(
    ("op", "operands", "options", "message"), REFUSALS, ids=[row[0] for row in REFUSALS]
)
def test_bad_operands_are_named(op, operands, options, message):
    with pytest.raises(fusile.Error, match=message):
        run_node(op, *operands, opset=24, **options)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_of_opset_6(op, gates):
    operands = noise(3, 2, 5), noise(1, 4 * gates, 5), noise(1, 4 * gates, 4)
    found = run_node(op, *operands, opset=6, hidden_size=4, output_sequence=1)
    np.testing.assert_array_equal(found, run_node(op, *operands, hidden_size=4))


@pytest.mark.parametrize(("old", "new"), [("nearest", "nearest"), ("bilinear", "linear")])
def test_an_upsample_of_opset_6(old, new):
    x = noise(1, 2, 3, 4)
    model, inputs = single_node("Upsample", x, opset=7, mode=new, scales=[1.0, 1.0, 2.0, 3.0])
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    found = run_node("Upsample", x, opset=6, mode=old, height_scale=2.0, width_scale=3.0)
    np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)
