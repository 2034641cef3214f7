"""Layers beside their neighbours: what is rewritten, within what bound, and what only fuses."""

import json
import re
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx.helper import make_node

import fusile
from onnx_models import convolve, integers, model_of, noise

INTEGERS = "dequantised operands multiplied as integers"
UNIT = 2.0**-24


@pytest.fixture
def rewrites(cli, tmp_path):
    def find(model, *flags):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        kernels = json.loads(cli("explain", tmp_path / "m.onnx", "--json", *flags).stdout)[
            "kernels"
        ]
        return {name for kernel in kernels for name in kernel["rewrites"]}

    return find


def run(model, inputs, **options):
    return fusile.load(model.SerializeToString(), **options).run(inputs)["y"]


def kernel_count(model, inputs):
    return int(re.search(r"(\d+) kernels?\b", model.explain(inputs))[1])


def along(values, axis, rank):
    return np.float64(values).reshape([-1 if a == axis else 1 for a in range(rank)])


# The operator, its attributes, the shapes of data and weights, the latter's axis of 20 channels,
# the product in NumPy, and the factor on a bias.
LAYERS = {
    "Conv": ("Conv", {"pads": [1] * 4, "strides": [2, 2]}, (2, 6, 7, 7), (20, 6, 3, 3), 0,
             partial(convolve, pad=1, stride=2), 1),
    "grouped Conv": ("Conv", {"group": 2}, (1, 10, 5, 5), (20, 5, 1, 1), 0,
                     partial(convolve, groups=2), 1),
    "Gemm": ("Gemm", {"alpha": 2.0, "beta": 0.5}, (5, 50), (50, 20), 1,
             lambda x, w: 2 * x @ w, 0.5),
    "turned Gemm": ("Gemm", {"transA": 1, "transB": 1}, (50, 5), (20, 50), 0,
                    lambda x, w: x.T @ w.T, 1),
    "MatMul": ("MatMul", {}, (5, 50), (50, 20), 1, np.matmul, 0),
}  # fmt: skip
each_layer = pytest.mark.parametrize("layer", LAYERS)


def layer_node(layer, output):
    op, attributes, *_, beta = LAYERS[layer]
    return make_node(op, "xwb" if beta else "xw", [output], **attributes)


@each_layer
@pytest.mark.parametrize(
    "factors", [{}, {"x": 1e30, "w": 1e-30, "gain": 1e-20}, {"x": 1e-30, "w": 1e30, "gain": 1e20}]
)
def test_batch_norm_joins_its_layer_and_keeps_the_bits_of_two_operators(layer, factors):
    _, _, x_shape, w_shape, *_ = LAYERS[layer]
    b, gain, shift, mean, deviation = noise(5, 20)
    arrays = {"x": noise(*x_shape), "w": noise(*w_shape), "b": b, "gain": gain, "shift": shift}
    arrays |= {"mean": 100 * mean, "variance": deviation**2}
    arrays = {name: np.float32(array * factors.get(name, 1)) for name, array in arrays.items()}
    inputs = {"x": arrays.pop("x")}
    product = layer_node(layer, "sums")
    norm = make_node("BatchNormalization", ["sums", "gain", "shift", "mean", "variance"], ["y"])

    def load(nodes, inputs, output):
        return fusile.load(model_of(nodes, inputs, arrays, [output]).SerializeToString())

    fused, first = load([product, norm], inputs, "y"), load([product], inputs, "sums")
    sums = first.run(inputs)
    assert_array_equal(fused.run(inputs)["y"], load([norm], sums, "y").run(sums)["y"])
    assert kernel_count(fused, inputs) == kernel_count(first, inputs)


def dequantized(layer, dtype=np.uint8, axis=None, x_shape=None, w_shape=None, scale=1):
    _, _, usual_x_shape, usual_w_shape, kept_axis, *_ = LAYERS[layer]
    w_shape, axis = w_shape or usual_w_shape, kept_axis if axis is None else axis
    inputs = {"xq": integers(x_shape or usual_x_shape, dtype)}
    constants = {
        "xs": np.float32(0.013 * scale),
        "xz": dtype(9),
        "wq": integers(w_shape, np.int8, -60, 60),
        "ws": abs(noise(w_shape[axis])) * np.float32(scale),
        "wz": integers((w_shape[axis],), np.int8, -2, 2),
        "b": noise(20),
    }
    nodes = [
        make_node("DequantizeLinear", ["xq", "xs", "xz"], ["x"]),
        make_node("DequantizeLinear", ["wq", "ws", "wz"], ["w"], axis=axis),
        layer_node(layer, "y"),
    ]
    rank = len(w_shape)
    x = (inputs["xq"] - 9.0) * np.float64(constants["xs"])
    w = (constants["wq"] - along(constants["wz"], axis, rank)) * along(constants["ws"], axis, rank)
    return model_of(nodes, inputs, constants), inputs, x, w


@each_layer
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_contraction_rounds_only_its_result(rewrites, layer, dtype):
    model, inputs, x, w = dequantized(layer, dtype)
    assert (rewrites(model), rewrites(model, "--strict")) == ({INTEGERS}, set())

    *_, product, beta = LAYERS[layer]
    exact, bias = product(x, w), beta * along(noise(20), 1, x.ndim)
    bound = 5 * UNIT * (abs(exact) + abs(bias))
    assert np.all(abs(run(model, inputs) - (exact + bias)) <= bound)
    assert np.any(abs(run(model, inputs, strict=True) - (exact + bias)) > bound)


def test_scales_whose_product_is_subnormal_lose_nothing(rewrites):
    model, inputs, x, w = dequantized("MatMul", scale=1e-20)
    assert rewrites(model) == {INTEGERS}
    assert np.all(abs(run(model, inputs) - x @ w) <= 5 * UNIT * abs(x @ w) + 2.0**-150)


@pytest.mark.parametrize(
    "obstacle",
    [{"axis": 0}, {"dtype": np.int16}, {"x_shape": (2, 33026), "w_shape": (33026, 2)}],
    ids=["a scale for each term", "16 bits", "sums that could overflow"],
)
def test_other_dequantized_operands_stay_floats(rewrites, obstacle):
    model, inputs, x, w = dequantized("MatMul", **obstacle)
    assert rewrites(model) == set()
    assert np.all(abs(run(model, inputs) - x @ w) <= 200 * UNIT * (abs(x) @ abs(w)))


def test_explain_names_a_rewrite_and_the_way_out(cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(dequantized("Conv")[0].SerializeToString())
    report = cli("explain", tmp_path / "m.onnx").stdout
    assert f"rewrite    {INTEGERS}; strict turns it off" in report


def test_a_dynamically_quantised_layer_is_six_kernels_at_most():
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["bytes", "scale", "zero"]),
        make_node("MatMulInteger", ["bytes", "w", "zero"], ["sums"]),
        make_node("Cast", ["sums"], ["floats"], to=1),
        make_node("Mul", ["scale", "scales"], ["unit"]),
        make_node("Mul", ["floats", "unit"], ["y"]),
    ]
    inputs = {"x": noise(40, 128)}
    model = model_of(
        nodes, inputs, {"w": integers((128, 64), np.int8, -60, 60), "scales": noise(64)}
    )
    assert kernel_count(fusile.load(model.SerializeToString()), inputs) <= 6
