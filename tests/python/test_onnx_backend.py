"""ONNX's standard backend interface."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import fusile
from fusile import onnx_backend
from onnx_models import model_of, single_node

X = np.array([1, -2, 3], np.float32)


def test_inputs_and_outputs_go_by_position_or_by_name():
    nodes = [helper.make_node("Sub", ["a", "b"], ["y:0"]), helper.make_node("Neg", ["b"], ["z"])]
    model = model_of(nodes, {"a": X, "b": X}, {"a": 3 * X}, outputs=["y:0", "z"])
    prepared = onnx_backend.prepare(model, "CPU:0", threads=1)
    assert_array_equal(prepared.run([X]), [2 * X, -X])
    assert_array_equal(prepared.run({"a": 5 * X, "b": X})["y:0"], 4 * X)
    assert_array_equal(onnx_backend.run_model(model, X).z, -X)
    with pytest.raises(fusile.Error, match="found 2 inputs, expected 1: b"):
        prepared.run([X, X])


def test_one_node_runs_at_the_opset_asked_for():
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_array_equal(onnx_backend.run_node(node, [X, np.float32(2)])[0], [1, -2, 2])
    old = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    assert_array_equal(onnx_backend.run_node(old, [X], opset_version=6)[0], [1, 0, 3])


def test_what_is_lacking_is_not_compatible():
    model, _ = single_node("Relu", X)
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(single_node("TfIdfVectorizer", X)[0])
    with pytest.raises(fusile.UnsupportedError, match='found device "CUDA"'):
        onnx_backend.prepare(model, "CUDA")
