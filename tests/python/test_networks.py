"""What only shows between layers: layouts, and work on large weights."""

import json

import numpy as np
import pytest
from onnx import helper

import fusile
from onnx_models import assert_agrees_with_runtime, model_of, noise

node = helper.make_node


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
