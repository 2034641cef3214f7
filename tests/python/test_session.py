"""fusile.InferenceSession, against the class that it stands in for."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper, parser

import fusile
from onnx_models import floats, model_of

X = floats(1, 2, 3)


@pytest.fixture(scope="module")
def content():
    """`picked` fails on a bad index, which shows whether it is computed."""
    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        [
            helper.make_node("Mul", ["x", "gain"], ["scaled"]),
            helper.make_node("Gather", ["scaled", "index"], ["picked"]),
            helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.DOUBLE),
        ],
        "a graph",
        [
            value("x", TensorProto.FLOAT, ["length"]),
            value("index", TensorProto.INT64, [None, 1]),
            value("gain", TensorProto.FLOAT, []),
        ],
        [
            value("scaled", TensorProto.FLOAT, ["length"]),
            value("picked", TensorProto.FLOAT, [None, 1]),
            value("wide", TensorProto.DOUBLE, ["length"]),
        ],
        [numpy_helper.from_array(np.float32(2), "gain")],
        doc_string="of three nodes",
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 21)],
        ir_version=10,
        producer_name="a test",
        domain="org.example",
        model_version=7,
        doc_string="a model",
    )
    helper.set_model_props(model, {"character": "一\n二\n", "": "no key"})
    return model.SerializeToString()


@pytest.fixture(scope="module")
def sessions(content):
    return fusile.InferenceSession(content), onnxruntime.InferenceSession(content)


@pytest.mark.parametrize("names", [None, [], ["wide"], ["wide", "scaled"], ["picked", "picked"]])
@pytest.mark.parametrize("more", [{}, {"gain": np.array(5, np.float32)}])
def test_run(sessions, names, more):
    feed = {"x": [1, 2.5, 3], "index": [[2], [0]], **more}
    found, expected = (session.run(names, feed) for session in sessions)
    for pair in zip(found, expected, strict=True):
        assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_ports(sessions, method):
    found, expected = ([(a.name, a.type, a.shape) for a in getattr(s, method)()] for s in sessions)
    assert found == expected


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.uint8, ml_dtypes.float8_e4m3fn])
def test_names_of_types(dtype):
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], {"x": X.astype(dtype)})
    found, expected = (
        package.InferenceSession(model.SerializeToString()).get_inputs()[0].type
        for package in (fusile, onnxruntime)
    )
    assert found == expected


def test_metadata_from_a_file_and_after_pickling(content, sessions, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    session, expected = fusile.InferenceSession(tmp_path / "m.onnx"), sessions[1].get_modelmeta()
    for found in session.get_modelmeta(), pickle.loads(pickle.dumps(session.model)).metadata:
        for name in set(found._fields) - {"producer_version"}:
            assert getattr(found, name) == getattr(expected, name)


def test_what_is_not_asked_for_is_not_computed(sessions):
    feed = {"x": X, "index": [[3]]}
    assert_array_equal(sessions[0].run(["scaled"], feed), [2 * X])
    with pytest.raises(fusile.Error, match="index 3 is out of range"):
        sessions[0].run(["picked"], feed)


def test_a_selection_outlives_its_model(content):
    part = fusile.load(content).select(["wide", "scaled"]).select(["scaled"])
    gc.collect()
    for model in part, pickle.loads(pickle.dumps(part)):
        assert_array_equal(model.run({"x": X, "index": np.zeros((1, 1), int)})["scaled"], 2 * X)
        assert [port.name for port in model.outputs] == ["scaled"]


def test_threads_ask_for_different_outputs(content):
    session, names = fusile.InferenceSession(content), ["scaled", "wide"] * 50
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda name: session.run([name], {"x": X, "index": [[0]]})[0], names)
    assert [y[2] for y in results] == [6, 3] * 50


@pytest.mark.parametrize("package", [fusile, onnxruntime])
def test_options(content, package):
    options = package.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    providers = ["TensorrtExecutionProvider", ("CPUExecutionProvider", {}), "CUDAExecutionProvider"]
    session = fusile.InferenceSession(content, sess_options=options, providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.model._settings[b"threads"] == b"1"

    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(fusile.UnsupportedError, match="set_denormal_as_zero"):
        fusile.InferenceSession(content, options)
    options.optimized_model_filepath = "better.onnx"
    with pytest.raises(fusile.UnsupportedError, match="optimized_model_filepath"):
        fusile.InferenceSession(content, options)


def test_asking_for_cuda_works_with_a_device_or_without(content):
    session = fusile.InferenceSession(content, providers=["CUDAExecutionProvider"])
    assert session.get_providers()[-1] == "CPUExecutionProvider"
    assert_array_equal(session.run(["scaled"], {"x": X, "index": [[0]]}), [2 * X])


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["loss"], {"x": X, "index": [[0]]}, "there is no output 'loss'"),
        (None, {"x": X}, "missing input 'index'"),
        (None, {"x": X, "index": [[0], []]}, "input 'index': .*inhomogeneous"),
    ],
)
def test_bad_calls(sessions, names, feed, message):
    with pytest.raises(fusile.Error, match=message):
        sessions[0].run(names, feed)


CONTAINERS = parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (seq(float[]) all, optional(float[]) more) => (seq(float[]) longer, optional(float[]) same) {
        has = OptionalHasElement(more)
        longer = If(has) <
            then_branch = g () => (seq(float[]) a) {
                x = OptionalGetElement(more)  a = SequenceInsert(all, x) },
            else_branch = g () => (seq(float[]) b) { b = Identity(all) }>
        same = Identity(more)
    }""").SerializeToString()


def test_sequences_are_lists_and_empty_optionals_are_none():
    ours = fusile.InferenceSession(CONTAINERS)
    theirs = onnxruntime.InferenceSession(CONTAINERS)
    for side in "get_inputs", "get_outputs":
        found, expected = ([(x.name, x.type) for x in getattr(s, side)()] for s in (ours, theirs))
        assert found == expected
    x = np.arange(6, dtype=np.float32)
    mixed = [x.reshape(2, 3), x[:0], x[1:2].reshape(()), *[x] * 40]
    for feed in {"all": mixed, "more": x}, {"all": mixed[:2], "more": None}, {"all": [x]}:
        for names in None, ["longer"]:
            np.testing.assert_equal(ours.run(names, feed), theirs.run(names, feed))
    assert ours.run(None, {"all": []}) == [[], None]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"all": np.zeros(3, "f")}, "input 'all': found ndarray, expected a list"),
        ({"all": [np.zeros(3)]}, "input 'all': found float64, expected float32"),
        ({"all:elements": np.zeros(3, "f"), "all:sequence": np.array([1, 2])}, "the layout has 2"),
        ({"all:elements": np.zeros(3, "f"), "all:sequence": np.array([2, 3])}, "rank 2 with 1"),
        ({"all:elements": np.zeros(3, "f"), "all:sequence": np.array([1, 9])}, "all"),
        ({"all:elements": np.zeros(0, "f"), "all:sequence": np.array([-1])}, "rank -1"),
    ],
)
def test_a_bad_sequence_is_named(feed, message):
    with pytest.raises(fusile.Error, match=message):
        fusile.InferenceSession(CONTAINERS).run(None, feed)
