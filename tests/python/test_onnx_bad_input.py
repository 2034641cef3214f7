"""Wrong files, graphs and operands each get a message that names the place and the cause."""

import os
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import fusile
from onnx_models import model_of, run_node, single_node

X = np.arange(6, dtype=np.float32).reshape(2, 3)
INTS = X.astype(np.int32)


def refusal(source):
    """The message for a model that is invalid, not merely unsupported."""
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    with pytest.raises(fusile.Error) as caught:
        fusile.load(source)
    assert caught.type is fusile.Error
    return str(caught.value)


def node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def adds_weight():
    return model_of([node("Add", "x w", "y")], {"x": X}, {"w": X})


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"", "it is empty"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(40), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (onnx.numpy_helper.from_array(X).SerializeToString(), "not an ONNX model"),
    ],
)
def test_foreign_file(tmp_path, content, text):
    path = tmp_path / "a model.onnx"
    path.write_bytes(content)
    assert refusal(path).startswith(f"{path}: ")
    assert text in refusal(path)


def test_path_that_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "No such file" in refusal(tmp_path / "missing.onnx")
    assert "it is a directory" in refusal(tmp_path)
    assert "not a regular file" in refusal(tmp_path / "pipe")


def test_file_cut_anywhere():
    whole = adds_weight().SerializeToString()
    for size in range(1, len(whole)):
        assert "cut short" in refusal(whole[:size])


def test_file_past_the_limit(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(fusile.UnsupportedError, match="the limit is 2 GiB"):
        fusile.load(tmp_path / "huge.onnx")


@pytest.mark.parametrize(
    ("nodes", "text"),
    [
        ([node("Relu", "z", "y", name="act")], 'node "act" (Relu): input "z" is not defined'),
        ([node("Add", "x y", "a"), node("Relu", "a", "y")], 'node 1 (Relu): input "a" depends on'),
        ([node("Relu", "x", "y"), node("Neg", "x", "y")], '(Neg): output "y" is already defined'),
        ([node("Relu", "x", "z")], 'output "y" is not defined'),
        ([node("Add", "x i", "y")], 'input B ("i"): found int32, expected float32 to match "x"'),
        ([node("Exp", "i", "y")], "found int32, expected float16, bfloat16, float32 or float64"),
        ([node("Cast", "x", "y")], 'attribute "to" is missing'),
        ([node("Cast", "x", "y", to="FLOAT")], "its attributes give output Y no dtype"),
        ([node("Relu", "x", "y", domain="mine")], 'imports no opset for domain "mine"'),
        ([node("", "x", "y")], "it names no operator"),
    ],
)
def test_wrong_graph(nodes, text):
    assert text in refusal(model_of(nodes, {"x": X, "i": INTS}))


def test_wrong_declarations():
    model = adds_weight()
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT8
    assert 'output "y": found float32, declared as int8' in refusal(model)

    model = model_of([node("Neg", "x", "y")], {"x": X}, {"x": X.T})
    assert 'input "x": its default, float32 [3, 2], is not of the declared type' in refusal(model)

    model, _ = single_node("Softmax", X, axis=0)
    model.graph.node[0].attribute.append(helper.make_attribute("axis", 1))
    assert 'attribute "axis" is given twice' in refusal(model)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"dims": [2, 3], "raw_data": bytes(20)}, "found 20 bytes of data, expected 24"),
        ({"dims": [2, 3], "float_data": [1]}, "found 1 elements, expected 6"),
        ({"dims": [2**25, 2**25]}, "found 0 elements"),
        ({"dims": [2**40, 2**40]}, "at most 2^56 elements"),
        ({"dims": [-1]}, "no negative dimension"),
    ],
)
def test_wrong_initializer(fields, text):
    model = adds_weight()
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=1, **fields))
    assert refusal(model).startswith('initializer "w": ')
    assert text in refusal(model)


def test_one_message_lists_all_that_is_lacking():
    nodes = [
        node("TfIdfVectorizer", "x", "a"),
        node("Mystery", "a", "b", domain="com.example"),
        node("Gelu", "b", "c"),
        node("Relu", "c", "d", slope=2),
        node("Cast", "d", "y", to=TensorProto.STRING),
    ]
    model = model_of(nodes, {"x": X}, opset=19)
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    with pytest.raises(fusile.UnsupportedError) as caught:
        fusile.load(model.SerializeToString())
    assert str(caught.value) == (
        "Fusile does not support operator TfIdfVectorizer, operator com.example.Mystery, "
        'operator Gelu at opset 19 (it needs 20 or later), attribute "slope" of Relu, dtype string'
    )


def test_beyond_the_limits():
    with pytest.raises(fusile.UnsupportedError, match=r"opset 99 \(the newest is"):
        run_node("Relu", X, opset=99)
    with pytest.raises(fusile.UnsupportedError, match="found rank 13, and the limit is 12"):
        run_node("Relu", np.ones((1,) * 13, np.float32))
    with pytest.raises(fusile.UnsupportedError, match="the limit is 12"):
        run_node("Unsqueeze", X, list(range(11)))


def save_with_external_weight(path, **entries):
    model = adds_weight()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def folder(tmp_path):
    """A model's folder. Its neighbour, whose name starts alike, has weights too."""
    for name in ("model", "model2"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "w.bin").write_bytes(b"pad" + X.tobytes())
    (tmp_path / "model/link.bin").symlink_to("../model2/w.bin")
    (tmp_path / "model/sub").symlink_to("../model2")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("entries", "text"),
    [
        ({}, "has no location"),
        ({"location": "gone.bin"}, 'external file "gone.bin": No such file'),
        ({"location": "../model2/w.bin"}, "outside the model's folder"),
        ({"location": "sub/../model2/w.bin"}, "outside the model's folder"),
        ({"location": "/w.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "sub/w.bin"}, "outside the model's folder"),
        ({"location": "w.bin", "offset": 4}, "found 27 bytes, expected 24 from offset 4"),
        ({"location": "w.bin", "offset": 2**63 - 1}, "found 27 bytes"),
        ({"location": "w.bin", "offset": -1}, 'external offset: found "-1"'),
        ({"location": "w.bin", "offset": "3x"}, 'external offset: found "3x"'),
        ({"location": "w.bin", "length": 27}, "external length: found 27, expected 24"),
    ],
)
def test_wrong_external_data(folder, entries, text):
    assert text in refusal(save_with_external_weight(folder / "m.onnx", **entries))


def test_external_data_needs_the_path(folder):
    path = save_with_external_weight(folder / "m.onnx", location="w.bin", offset=3)
    assert "must be loaded by its path" in refusal(path.read_bytes())
    np.testing.assert_array_equal(fusile.load(path).run({"x": X})["y"], 2 * X)


def test_external_data_is_judged_by_where_its_location_leads(folder):
    (folder / "shards").mkdir()
    path = save_with_external_weight(folder / "m.onnx", location="shards/../w.bin", offset=3)
    np.testing.assert_array_equal(fusile.load(path).run({"x": X})["y"], 2 * X)


def test_external_data_may_lie_with_a_linked_model(folder):
    save_with_external_weight(folder / "sub/m.onnx", location="link.bin", offset=3)
    (folder / "m.onnx").symlink_to("../model2/m.onnx")
    np.testing.assert_array_equal(fusile.load(folder / "m.onnx").run({"x": X})["y"], 2 * X)


WRONG_OPERANDS = [
    ("Add", [X, X.T], {}, "shapes [2, 3] and [3, 2] do not broadcast"),
    ("ArgMax", [X[:0]], {}, "axis 0 is empty"),
    ("Clip", [X, X], {}, "input min: found shape [2, 3], expected one element"),
    ("Concat", [X, X.T], {"axis": 0}, "may differ only along axis 0"),
    ("ConstantOfShape", [[2**40, 2**40]], {}, "at most 2^56 elements"),
    ("DepthToSpace", [X], {"blocksize": 1}, "found shape [2, 3], expected rank 4"),
    ("DepthToSpace", [X[None, None]], {"blocksize": 0}, '"blocksize": found 0'),
    ("DepthToSpace", [X[None, None]], {"blocksize": 2}, "expected a multiple of 4"),
    ("Einsum", [X], {"equation": "ijk"}, "does not fit its rank"),
    ("Einsum", [X], {"equation": "ii"}, "does not fit the size of a label"),
    ("Einsum", [X], {"equation": "ij,jk"}, "a term for each of 1 inputs"),
    ("Einsum", [X], {"equation": "ij->k"}, "a label that no input has"),
    ("Einsum", [X], {"equation": "ij->ii"}, "repeats a label"),
    ("Einsum", [X], {"equation": "i.j"}, "expected only letters"),
    ("Expand", [X, [-1, 3]], {}, "no negative dimension"),
    ("GatherElements", [X, INTS.T], {"axis": 1}, "expected one within [2, 3] except on axis 1"),
    ("GatherND", [X, [[0, 0, 0]]], {}, "input indices: found shape [1, 3]"),
    ("GatherND", [X, [[0]]], {"batch_dims": 5}, '"batch_dims": found 5'),
    ("Gelu", [X], {"approximate": "fast"}, 'found "fast", expected one of: none tanh'),
    ("Gemm", [X, X], {"transA": 2}, '"transA": found 2, expected 0 or 1'),
    ("Gemm", [X, X.T, X], {}, "cannot broadcast [2, 3] to [2, 2]"),
    ("GroupNormalization", [X, X[0], X[0]], {"num_groups": 2}, "a divisor of the 3 channels"),
    ("LayerNormalization", [X, X[None]], {}, "cannot broadcast [1, 2, 3] to [2, 3]"),
    ("LayerNormalization", [X, X[0]], {"stash_type": 7}, "expected a float dtype"),
    ("LpNormalization", [X], {"p": 3}, "found 3, expected 1 or 2"),
    ("MatMul", [X, X], {}, "found shapes [2, 3] and [2, 3]"),
    ("Mod", [X, X], {}, "expected 1 for floats"),
    ("OneHot", [INTS, -1, [0, 1]], {}, "depth: found -1"),
    ("OneHot", [INTS, 3, [0]], {}, "input values: found shape [1], expected [2]"),
    ("Pad", [X, [1, 1]], {}, "pads: found 2 values, expected 4"),
    ("Pad", [X, [0, 0, 0, 2**62]], {"mode": "edge"}, "expected -2^56 to 2^56"),
    ("Pad", [X[:0], [1, 0, 0, 0]], {"mode": "wrap"}, "nothing to repeat"),
    ("Range", [0, 5, 0], {}, "the range has no end"),
    ("Range", [0.0, np.inf, 1.0], {}, "the range has no end"),
    ("Range", [-(2**63), 2**63 - 1, 1], {}, "expected at most 2^53"),
    ("ReduceMean", [INTS[:0]], {}, "integer division by zero"),
    ("ReduceSum", [X, [1, -3]], {}, "found axis -3, expected -2 to 1"),
    ("Reshape", [X, [4, -1]], {}, "cannot reshape [2, 3] (6 elements) to [4, -1]"),
    ("Reshape", [X, [-1, -1]], {}, "cannot reshape"),
    ("Reshape", [X, [[2, 3]]], {}, "input shape: found shape [1, 2], expected rank at most 1"),
    ("ReverseSequence", [X, [1]], {}, "input sequence_lens: found shape [1], expected [3]"),
    ("ScatterND", [X, [[0]], X], {}, "input updates: found shape [2, 3], expected [1, 3]"),
    ("Slice", [X, [0], [1], [0], [0]], {}, "steps: found 0"),
    ("Slice", [X, [0], [1, 1]], {}, "ends: found 2 values, expected 1"),
    ("Softmax", [X], {"axis": 2}, "found axis 2, expected -2 to 1"),
    ("Split", [X, [1]], {}, "do not add up to axis 0, which has size 2"),
    ("Squeeze", [X, [0]], {}, "expected size 1 on axis 0"),
    ("Tile", [X, [1, -1]], {}, "repeats: found -1"),
    ("TopK", [X, [4]], {}, "k: found 4, expected 0 to 3"),
    ("Transpose", [X], {"perm": [0]}, "perm: found 1 value, expected 2"),
    ("Unsqueeze", [X, [1, -3]], {}, "axis 1 is listed twice"),
]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "text"), WRONG_OPERANDS, ids=[row[0] for row in WRONG_OPERANDS]
)
def test_wrong_operands(op, operands, attributes, text):
    with pytest.raises(fusile.Error, match=rf'^node "it" \({op}\): .*{re.escape(text)}') as caught:
        run_node(op, *operands, **attributes)
    assert caught.type is fusile.Error


@pytest.mark.parametrize(
    ("op", "operands", "text"),
    [
        ("Gather", [X, np.array([0, 2])], "index 2 is out of range: expected -2 to 1"),
        ("Gather", [X, np.array([-3, 1], np.int32)], "index -3 is out of range"),
        ("Gather", [X, np.array([-(2**63)])], f"index {-(2**63)} is out of range"),
        ("Gather", [X, 7], "index 7 is out of range"),
        ("Gather", [X[:0], np.array([0])], "index 0 is out of range: the axis is empty"),
        ("GatherND", [X, np.array([[0, 3]])], "index 3 is out of range: expected -3 to 2"),
        ("ScatterElements", [X, INTS, X], "is out of range: expected -2 to 1"),
        ("ReverseSequence", [X, np.array([0, 1, 3])], "length 3 is out of range"),
        ("SoftmaxCrossEntropyLoss", [X, np.array([0, -1])], "label -1 is out of range"),
        ("Div", [INTS, INTS], "integer division by zero"),
        ("Mod", [INTS, INTS], "integer division by zero"),
    ],
)
def test_bad_data_fails_the_run(op, operands, text):
    with pytest.raises(fusile.Error, match=rf'^node "it" \({op}\): .*{re.escape(text)}'):
        run_node(op, *operands)
