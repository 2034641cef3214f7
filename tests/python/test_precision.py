"""The option `precision`. The oracle is NumPy in float64, on factors that ml_dtypes has rounded."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx.helper import make_node

import fusile
from onnx_models import convolve, model_of, noise

ROUNDED = "factors rounded to bfloat16"


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def transpose_convolution(x, w):
    return convolve(x, w.swapaxes(0, 1)[:, :, ::-1, ::-1], pad=w.shape[2] - 1)


# The operator, its attributes, the shapes of its factors, and its meaning.
PRODUCTS = {
    "MatMul": ("MatMul", {}, (2, 9, 70), (70, 33), np.matmul),
    "large MatMul": ("MatMul", {}, (14, 256), (256, 256), np.matmul),
    "stacks": ("MatMul", {}, (3, 8, 31), (3, 31, 20), np.matmul),
    "by a vector": ("MatMul", {}, (70, 64), (64,), np.matmul),
    "Gemm": ("Gemm", {"transA": 1, "transB": 1}, (50, 5), (20, 50), lambda x, w: x.T @ w.T),
    "Einsum": ("Einsum", {"equation": "ik,jk->ji"}, (7, 40), (9, 40), lambda x, w: w @ x.T),
}
CONVOLUTIONS = {
    "Conv": ("Conv", {"pads": [1] * 4}, (2, 32, 12, 12), (32, 32, 3, 3), partial(convolve, pad=1)),
    "stem": ("Conv", {"pads": [2] * 4, "strides": [2, 2]}, (1, 3, 17, 17), (16, 3, 5, 5),
             partial(convolve, pad=2, stride=2)),
    "groups": ("Conv", {"group": 2}, (1, 10, 5, 5), (40, 5, 1, 1), partial(convolve, groups=2)),
    "narrow groups": ("Conv", {"group": 16}, (1, 64, 6, 6), (64, 4, 3, 3),
                      partial(convolve, groups=16)),
    "ConvTranspose": ("ConvTranspose", {}, (1, 18, 6, 6), (18, 16, 2, 2), transpose_convolution),
}  # fmt: skip
LAYERS = PRODUCTS | CONVOLUTIONS


def load(nodes, inputs, constants=None, **options):
    return fusile.load(model_of(nodes, inputs, constants).SerializeToString(), **options)


def assert_is_sum_of_rounded(y, meaning, x, w):
    x, w = rounded(x), rounded(w)
    assert y.dtype == np.float32
    assert (np.abs(y - meaning(x, w)) <= 32 * 2.0**-24 * meaning(np.abs(x), np.abs(w))).all()


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_factors_are_rounded_and_summed_in_float32(layer, is_constant, isa):
    op, attributes, x, w, meaning = LAYERS[layer]
    x, w = noise(*x), noise(*w)
    inputs, constants = ({"x": x}, {"w": w}) if is_constant else ({"x": x, "w": w}, {})
    nodes = [make_node(op, ["x", "w"], ["y"], **attributes)]
    model = load(nodes, inputs, constants, precision="bf16", isa=isa, compile="never")
    assert_is_sum_of_rounded(model.run(inputs)["y"], meaning, x, w)
    assert ROUNDED in model.explain(inputs)


@pytest.mark.parametrize("compile", ["never", "wait"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_reads_what_another_has_rounded(stride, compile):
    inputs = {"x": noise(2, 4, 9, 11)}
    constants = {"v": noise(32, 4, 1, 1), "w": noise(16, 32, 3, 3)}
    nodes = [
        make_node("Conv", ["x", "v"], ["h"]),
        make_node("Conv", ["h", "w"], ["y"], pads=[1] * 4, strides=[stride] * 2),
    ]
    content = model_of(nodes, inputs, constants, ("h", "y")).SerializeToString()
    results = fusile.load(content, precision="bf16", strict=True, compile=compile).run(inputs)
    meaning = partial(convolve, pad=1, stride=stride)
    assert_is_sum_of_rounded(results["y"], meaning, results["h"], constants["w"])


@pytest.mark.parametrize(
    ("precision", "op", "attributes", "x", "w"),
    [
        ("f32", "MatMul", {}, noise(5, 40), noise(40, 9)),
        ("bf16", "MatMul", {}, np.float64(noise(5, 40)), np.float64(noise(40, 9))),
        ("bf16", "MatMul", {}, np.float16(noise(5, 40)), np.float16(noise(40, 9))),
        ("bf16", "Conv", {"group": 8}, noise(1, 8, 6, 6), noise(8, 1, 3, 3)),
        ("bf16", "Einsum", {"equation": "ij,ij->ij"}, noise(5, 40), noise(5, 40)),
        ("bf16-matmul", "Conv", {}, noise(1, 8, 6, 6), noise(16, 8, 1, 1)),
    ],
)
def test_all_else_keeps_its_bits(precision, op, attributes, x, w):
    nodes, inputs = [make_node(op, ["x", "w"], ["y"], **attributes)], {"x": x, "w": w}
    model = load(nodes, inputs, precision=precision)
    assert_array_equal(model.run(inputs)["y"], load(nodes, inputs).run(inputs)["y"])
    assert ROUNDED not in model.explain(inputs)


def test_special_values_are_kept_and_the_batch_changes_no_bit(isa):
    x, w = noise(24, 64), noise(80, 64)
    x[3] *= np.float32(2.0**-125)
    x[5, 7], x[6, 8] = np.inf, np.nan
    product = fusile.jit(lambda x, w: x @ w.T, precision="bf16", isa=isa, fallback=False)
    y = product(x, w)
    with np.errstate(invalid="ignore"):
        expected = rounded(x) @ rounded(w).T
    assert_array_equal(y[[5, 6]], expected[[5, 6]])
    assert_is_sum_of_rounded(y[:3], np.matmul, x[:3], w.T)
    assert np.abs(y[3] - expected[3]).max() < 64 * 2.0**-126
    for row in (0, 3):
        assert_array_equal(product(x[row : row + 1], w)[0], y[row])


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", np.float32), ("f32", ml_dtypes.bfloat16)]
)
def test_check_knows_when_subnormal_factors_count(precision, dtype, cli, tmp_path):
    x, w = (noise(8, 40) * 2.0**-128).astype(dtype), (noise(40, 9) * 2.0**100).astype(dtype)
    nodes = [make_node("Mul", ["one", "x"], ["data"]), make_node("MatMul", ["data", "w"], ["y"])]
    model = model_of(nodes, {"one": np.ones(1, dtype)}, {"x": x, "w": w})
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    cli("check", tmp_path / "m.onnx", "--precision", precision)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("terms", "columns"), [(32, 16), (70, 48), (71, 48), (928, 40), (1600, 2080)]
)
def test_one_row_of_bfloat16_has_the_bits_of_many(terms, columns, is_transposed, precision, isa):
    x, w = (noise(n, terms).astype(ml_dtypes.bfloat16) for n in (7, columns))
    w = w if is_transposed else w.T.copy()
    nodes = [make_node("Cast", [name], [name + "32"], to=1) for name in "xw"]
    nodes += [make_node("Gemm", ["x32", "w32"], ["y"], transB=int(is_transposed))]
    one, many = (
        load(nodes, inputs, precision=precision, isa=isa, compile="never").run(inputs)["y"]
        for inputs in ({"x": x[:1], "w": w}, {"x": x, "w": w})
    )
    assert_array_equal(one, many[:1])
    assert_is_sum_of_rounded(many, np.matmul, x, w.T if is_transposed else w)


def test_a_session_and_the_command_take_the_option(cli, tmp_path):
    x, w = noise(5, 40), noise(40, 9)
    path = tmp_path / "m.onnx"
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    path.write_bytes(model_of(nodes, {"x": x}, {"w": w}).SerializeToString())
    (y,) = fusile.InferenceSession(path, precision="bf16").run(None, {"x": x})
    assert_is_sum_of_rounded(y, np.matmul, x, w)
    report = cli("explain", path, "--precision", "bf16-matmul").stdout
    assert f"rewrite    {ROUNDED}; precision asks for it" in report
    cli("check", path, "--precision", "bf16")


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "bfloat16"), (np.float16, "float16")])
def test_constant_weights_reach_tensor_cores_narrow(dtype, name, cli, tmp_path):
    x, w = np.zeros((4096, 512), dtype), np.ones((512, 512), dtype)
    model = model_of([make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, {"w": w})
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    report = cli("explain", tmp_path / "m.onnx", "--precision", "bf16", "--target", "cuda").stdout
    assert f"4096 x 512 x 512 in {name}" in report
    assert (ROUNDED in report) == (dtype == np.float32)


def test_an_unknown_precision_is_refused():
    with pytest.raises(fusile.Error, match="'f16'; expected f32, bf16 or bf16-matmul"):
        fusile.load(b"", precision="f16")
