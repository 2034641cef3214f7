"""What only shows between layers: layouts, Winograd convolution, and work on large weights."""

import json

import numpy as np
import pytest
import torch
from onnx import helper

import fusile
from onnx_models import assert_agrees_with_runtime, model_of, noise

node = helper.make_node


def convolution(x, filter, pads):
    nodes = [node("Conv", ["x", "w"], ["y"], pads=pads)]
    return model_of(nodes, {"x": x}, {"w": filter}).SerializeToString()


def in_float64(x, filter, pads):
    top, left, bottom, right = pads
    padded = np.pad(np.float64(x), [(0, 0), (0, 0), (top, bottom), (left, right)])
    return torch.conv2d(torch.from_numpy(padded), torch.from_numpy(np.float64(filter))).numpy()


def winograd_bound(x, filter, pads):
    """As in docs/numerics.md: each input counts as the largest within three pixels of it."""
    nearby = torch.max_pool2d(torch.from_numpy(np.abs(x)), 7, stride=1, padding=3).numpy()
    top, left, bottom, right = pads
    nearby = np.pad(nearby, [(0, 0), (0, 0), (top, bottom), (left, right)], mode="edge")
    return 2.0**-18 * in_float64(nearby, np.abs(filter), [0] * 4)


@pytest.mark.parametrize(
    ("shape", "filters", "pads"),
    [
        ((1, 64, 28, 28), 64, [1, 1, 1, 1]),
        ((2, 72, 13, 18), 50, [0, 2, 1, 0]),
        ((1, 256, 7, 7), 256, [1, 1, 1, 1]),
        ((1, 200, 9, 6), 264, [0, 1, 0, 2]),
    ],
)
def test_winograd_convolution_keeps_its_bound(shape, filters, pads):
    x, filter = noise(*shape), noise(filters, shape[1], 3, 3)
    spiky = x * np.float32(10.0) ** np.random.default_rng(0).integers(-6, 6, shape).astype("f")
    for weights in filter, np.abs(filter):
        model = fusile.load(convolution(x, weights, pads))
        assert "rewrite    Winograd convolution" in model.explain({"x": x})
        for image in x, np.abs(x), spiky, np.full_like(x, 0.1):
            error = np.abs(model.run({"x": image})["y"] - in_float64(image, weights, pads))
            assert (error / winograd_bound(image, weights, pads)).max() <= 1


def test_a_large_image_is_convolved_directly_to_spare_memory():
    x = np.broadcast_to(np.float32(0), (1, 64, 1024, 1024))
    model = fusile.load(convolution(x, noise(64, 64, 3, 3), [1] * 4))
    assert "Winograd" not in model.explain({"x": x})


def test_strict_convolves_directly():
    x, filter, pads = np.round(noise(1, 64, 28, 28)), np.round(noise(64, 64, 3, 3)), [1] * 4
    x[0, 0, 9, 9] = np.inf
    model = fusile.load(convolution(x, filter, pads), strict=True)
    assert "Winograd" not in model.explain({"x": x})
    np.testing.assert_array_equal(model.run({"x": x})["y"], in_float64(x, filter, pads))


def network():
    nodes = [
        node("Conv", ["x", "stem"], ["a"], strides=[2, 2], pads=[1] * 4),
        node("Relu", ["a"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Conv", ["c", "depthwise"], ["d"], group=24, pads=[1] * 4),
        node("Conv", ["d", "pointwise"], ["e"]),
        node("Add", ["e", "c"], ["f"]),
        node("Concat", ["f", "c"], ["g"], axis=1),
        node("Conv", ["g", "grouped"], ["h"], group=2, pads=[1, 0, 1, 0]),
        node("Softmax", ["h"], ["i"], axis=1),
        node("Flatten", ["i"], ["j"]),
        node("MatMul", ["j", "head"], ["y"]),
    ]
    weights = {
        "stem": noise(24, 3, 3, 3) / 5,
        "depthwise": noise(24, 1, 3, 3) / 3,
        "pointwise": noise(24, 24, 1, 1) / 5,
        "grouped": noise(40, 24, 3, 1) / 9,
        "head": noise(40 * 10 * 9, 10),
    }
    inputs = {"x": noise(2, 3, 39, 35)}
    return model_of(nodes, inputs, weights), inputs


@pytest.mark.usefixtures("fixed_machine")
def test_a_network_keeps_channels_last(cli, tmp_path):
    model, inputs = network()
    assert_agrees_with_runtime(model, inputs, rtol=1e-4, atol=1e-4)
    (tmp_path / "network.onnx").write_bytes(model.SerializeToString())
    report = cli("explain", tmp_path / "network.onnx", "--json", "--source").stdout
    inner_kernels = json.loads(report)["kernels"][1:4]
    assert [kernel["axes"][kernel["vector_axis"]] for kernel in inner_kernels] == [24] * 3
    assert not any("/* transpose" in kernel["source"] for kernel in inner_kernels)


def test_work_on_large_weights_is_done_once():
    nodes = [
        node("Mul", ["w", "scale"], ["scaled"]),
        node("MatMul", ["x", "scaled"], ["product"]),
        node("Add", ["product", "scaled"], ["y"]),
    ]
    x, w, scale = np.round(noise(200, 200) * 4), np.round(noise(200, 200)), np.round(noise(200))
    model = fusile.load(model_of(nodes, {"x": x}, {"w": w, "scale": scale}).SerializeToString())
    model.run({"x": x})
    before = fusile.stats()["kernels_run"]
    np.testing.assert_array_equal(model.run({"x": x})["y"], x @ (w * scale) + w * scale)
    assert fusile.stats()["kernels_run"] == before + 1


@pytest.mark.usefixtures("fixed_machine")
def test_a_new_shape_plans_no_work_on_weights_that_is_done():
    nodes = [node("Mul", ["w", "w"], ["squared"]), node("MatMul", ["x", "squared"], ["y"])]
    x, w = np.round(noise(60, 200) * 4), np.round(noise(200, 200) * 2)
    proto = model_of(nodes, {"x": x}, {"w": w})
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    model = fusile.load(proto.SerializeToString())
    assert "; 1 generated function;" in model.explain({"x": x[:40]})
    for rows, functions in (50, "1 generated function"), (60, "0 generated functions"):
        assert f"; {functions};" in model.explain({"x": x[:rows]})
        np.testing.assert_array_equal(model.run({"x": x[:rows]})["y"], x[:rows] @ (w * w))
    np.testing.assert_array_equal(model.run({"x": x[:40]})["y"], x[:40] @ (w * w))


@pytest.mark.parametrize("shape", [(256, 256), (192, 384), (260, 264)])
def test_weights_that_are_packed_in_place_keep_their_meaning(shape, isa):
    depth, columns = shape
    nodes = [
        node("MatMul", ["x", "plain"], ["a"]),
        node("Gemm", ["x", "transposed"], ["b"], transB=1),
        node("Conv", ["image", "pointwise"], ["c"]),
        node("MatMul", ["x", "read_twice"], ["d"]),
        node("Gemm", ["d", "read_twice"], ["e"], transB=1),
        node("MatMul", ["x", "in_heads"], ["f"]),
        node("Reshape", ["f", "heads"], ["g"]),
        node("Transpose", ["g"], ["h"]),
    ]
    w = np.round(noise(*shape))
    weights = {"plain": w, "transposed": w.T, "pointwise": w.T[..., None, None]}
    weights |= {"read_twice": w, "in_heads": w, "heads": np.int64([7, -1, 8])}
    inputs = {"x": np.round(noise(7, depth)), "image": np.round(noise(1, depth, 1, 7))}
    content = model_of(nodes, inputs, weights, [*"abceh", "plain"]).SerializeToString()
    found, product = fusile.load(content, isa=isa).run(inputs), inputs["x"] @ w
    expected = {"a": product, "b": product, "e": product @ w.T, "plain": w}
    expected["c"] = (w.T @ inputs["image"][0, :, 0]).reshape(1, columns, 1, 7)
    expected["h"] = product.reshape(7, -1, 8).T
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, err_msg=name)
