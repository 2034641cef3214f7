"""Odd forms that exporters write, and that ONNX Runtime runs all the same."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import AttributeProto, TensorProto, helper, numpy_helper, parser

import fusile
from onnx_models import assert_agrees_with_runtime, floats, model_of, noise, single_node

X, IMAGE = noise(2, 3), noise(1, 2, 1, 4)


def parse(text, version=9, opset=18):
    return parser.parse_model(
        f'<ir_version: {version}, opset_import: ["": {opset}, "my": 1]> {text}'
    )


def load(model):
    return fusile.load(model.SerializeToString())


def assert_runs(model, **inputs):
    assert_agrees_with_runtime(model, inputs, rtol=1e-5, atol=1e-6)


JOIN = """g (float[n, n] a, float[n, 3] b) => (float[n, n] y) { y = Concat<axis = 0>(a, b) }"""


def test_one_label_may_stand_on_sizes_that_differ():
    inputs = {"a": X, "b": noise(4, 3)}
    assert_runs(parse(JOIN), **inputs)
    model = pickle.loads(pickle.dumps(load(parse(JOIN))))
    assert model.inputs[1].shape == ("n", 3)
    assert model.run(inputs)["y"].shape == (6, 3)


def test_a_failure_points_at_a_label_whose_sizes_differ():
    model = load(parse("g (float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Add(a, b) }"))
    message = r"do not broadcast .*input 'b': found size 4 for dimension 'n' on axis 0; expected 2"
    with pytest.raises(fusile.Error, match=message):
        model.run({"a": X, "b": noise(4, 3)})


def test_a_declared_scalar_may_have_any_shape():
    assert_runs(parse("g (float x) => (float y) { y = Abs(x) }"), x=X)


def test_what_no_output_depends_on_is_ignored():
    model = parse("""
    g (float[2, 3] x, bool c, string[1] tag = {"cat"}) => (float[2, 3] y)
        <string[1] names = {"dog"}, float[2, 2] square = {1, 2, 3, 4}> {
        text = Constant<value = string[1] {"eel"}>()
        volume = Det(square)
        words = Cast<to = 8>(volume)
        y = If(c) <
            then_branch = g () => (float[2, 3] r) { draw = RandomUniformLike(x)  r = Neg(x) },
            else_branch = g () => (float[2, 3] r) <string[1] own = {"fox"}> { r = Abs(x) }>
    }""")
    assert_runs(model, x=X, c=np.array(True))
    assert [port.name for port in load(model).inputs] == ["x", "c"]


def test_an_unused_initializer_needs_no_external_file():
    model, inputs = single_node("Neg", X)
    gone = model.graph.initializer.add(name="gone", data_type=TensorProto.FLOAT, dims=[4])
    gone.data_location = TensorProto.EXTERNAL
    gone.external_data.add(key="location", value="gone.bin")
    assert_array_equal(load(model).run(inputs)["y"], -X)


def test_what_only_an_unknown_graph_reads_is_still_listed_as_lacking():
    model = parse("""g (float[2, 2] x, int64 n) => (float[] y) {
        d = Unheard(x)
        y = Each(n, ) <body = g (int64 i, bool c) => (bool k, float r) {
            k = Identity(c)  r = Identity(d) }>
    }""")
    with pytest.raises(fusile.UnsupportedError, match="operator Unheard, operator Each"):
        load(model)


def test_the_later_of_two_initializers_counts():
    text = "g (float[2, 3] x) => (float[2, 3] y) <float w = {4}, float w = {5}> { y = Mul(x, w) }"
    assert_runs(parse(text), x=X)


def with_sparse_weight(indices, *, is_node=False):
    values = numpy_helper.from_array(floats(7, -8), "w")
    weight = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    nodes = [helper.make_node("Constant", [], ["w"], sparse_value=weight)] if is_node else []
    model = model_of([*nodes, helper.make_node("Add", ["x", "w"], ["y"])], {"x": X})
    model.graph.sparse_initializer.extend([] if is_node else [weight])
    return model


@pytest.mark.parametrize("is_node", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 2], [1, 0]]])
def test_sparse_weights(indices, is_node):
    assert_runs(with_sparse_weight(indices, is_node=is_node), x=X)


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([1, 6], "sparse index 6 is out of range: expected 0 to 5"),
        ([[0, 0], [-1, 4]], "sparse index -1 is out of range: expected 0 to 1"),
        ([1], r"expected sparse indices of int64 \[2\] or \[2, 2\]"),
        ([1.0, 2.0], "expected sparse indices of int64"),
    ],
)
def test_wrong_sparse_indices(indices, message):
    with pytest.raises(fusile.Error, match=f'initializer "w": {message}'):
        load(with_sparse_weight(indices))


def test_a_sparse_weight_may_not_claim_all_memory():
    model = with_sparse_weight([1, 5])
    model.graph.sparse_initializer[0].dims[:] = [2**20, 2**20]
    with pytest.raises(fusile.UnsupportedError, match="the limit is 1 GiB"):
        load(model)


LAYER = [noise(3, 1, 2), noise(1, 6, 2), noise(1, 6, 2)]


@pytest.mark.parametrize(
    ("op", "operands", "options", "name", "kind"),
    [
        ("Squeeze", [IMAGE], {"opset": 11}, "axes", "INTS"),
        ("Unsqueeze", [X], {"opset": 11}, "axes", "INTS"),
        ("ReduceMin", [X], {"opset": 13}, "axes", "INTS"),
        ("Resize", [IMAGE, None, floats(1, 1, 2, 3)], {}, "axes", "INTS"),
        ("Constant", [], {}, "value_ints", "INTS"),
        ("Conv", [IMAGE, noise(3, 2, 1, 2)], {"pads": [0, 1, 0, 2]}, "auto_pad", "STRING"),
        ("AveragePool", [IMAGE], {"kernel_shape": [1, 2]}, "auto_pad", "STRING"),
        ("ScatterND", [X, [[1]], X[:1]], {}, "reduction", "STRING"),
        ("GRU", LAYER, {"hidden_size": 2}, "activations", "STRINGS"),
        ("GRU", LAYER, {"hidden_size": 2}, "activation_beta", "FLOATS"),
        ("Abs", [X], {"__origin": "layer 3"}, "__tags", "INTS"),
    ],
)
def test_an_empty_attribute(op, operands, options, name, kind):
    model, inputs = single_node(op, *operands, **options)
    model.graph.node[0].attribute.add(name=name, type=getattr(AttributeProto, kind))
    assert_runs(model, **inputs)


FUNCTION = '<domain: "my", opset_import: ["": 18, "my": 1]>'


def test_a_function_may_hand_back_an_input_or_one_result_twice():
    model = parse(f"""
    g (float[2, 3] x) => (float[] p, float[] q, float[] r) {{ t = Abs(x)  p, q, r = my.F(t) }}
    {FUNCTION} F (a) => (b, a, b) {{ b = Neg(a) }}""")
    assert_array_equal(list(load(model).run({"x": X}).values()), [-abs(X), abs(X), -abs(X)])


def test_a_branch_given_to_a_function_sees_the_names_of_the_caller():
    model = load(
        parse(f"""
    g (float[2, 3] x, bool c) => (float[] y) {{
        t = Abs(x)
        y = my.Outer<yes = g () => (float[] r) {{ r = Add(t, x) }}>(c, x)
    }}
    {FUNCTION} Outer <yes> (c, t) => (y) {{ y = my.Inner<given: graph = @yes>(c, t) }}
    {FUNCTION} Inner <given> (c, t) => (y) {{
        y = If(c) <then_branch: graph = @given, else_branch = g () => (float[] r) {{ r = Neg(t) }}>
    }}""")
    )
    assert_array_equal(model.run({"x": X, "c": np.array(True)})["y"], abs(X) + X)
    assert_array_equal(model.run({"x": X, "c": np.array(False)})["y"], -X)


def test_the_inputs_of_a_branch_are_its_initializers():
    def choosing(declaration):
        text = f"""g (float[2, 3] x, bool c) => (float[2, 3] y) {{ y = If(c) <
            then_branch = g () => (float[2, 3] r) {{ r = Abs(x) }},
            else_branch = g ({declaration}) => (float[2, 3] r) {{ r = Sub(x, k) }}> }}"""
        return parse(text, version=3, opset=8)

    assert_runs(choosing("float[1] k = {6}"), x=X, c=np.array(False))
    with pytest.raises(fusile.Error, match='"else_branch": input "k" has no initializer'):
        load(choosing("float[1] k"))
