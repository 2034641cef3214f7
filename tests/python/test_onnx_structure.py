"""Models that are more than a list of operators: branches, and functions of their own."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import parser
from onnx.reference import ReferenceEvaluator

import fusile

HEADER = '<ir_version: 10, opset_import: ["": 21, "my": 1]>'
MINE = '<domain: "my", opset_import: ["": 21, "my": 1]>'
X = np.array([1, -2, 3], np.float32)


def load(text):
    return fusile.load(parser.parse_model(HEADER + text).SerializeToString())


BRANCHES = """
main (bool a, bool b, float[3] x) => (float[] y, float[] z) {
    y, z = If(a) <
        then_branch = g () => (float[] t, float[] u) <float[1] k = {5}> {
            s = Mul(x, k)
            u = Neg(s)
            t = If(b) <
                then_branch = g () => (float[] r) { r = Add(s, x) },
                else_branch = g () => (float[] r) { r = Concat<axis = 0>(s, k) }>
        },
        else_branch = g () => (float[] t, float[] u) <float[1] k = {7}> {
            t = Sub(x, k)
            u = Abs(x)
        }>
}"""

FUNCTIONS = f"""
main (bool a, bool b, float[3] x) => (float[] y, float[] z) {{
    t = my.Outer<slope = 0.5>(x, a)
    y = my.Outer(t, b)
    z = my.Leak(x)
}}
{MINE} Outer <slope> (x, c) => (y) {{
    t = my.Leak<alpha: float = @slope>(x)
    y = If(c) <
        then_branch = g () => (float[] r) {{ r = LeakyRelu<alpha: float = @slope>(t) }},
        else_branch = g () => (float[] r) {{ r = Add(t, x) }}>
}}
{MINE} Leak <alpha: float = 0.25> (x, top) => (y, t) {{
    t = LeakyRelu<alpha: float = @alpha>(x)
    y = Clip(t, , top)
}}"""


def test_nested_branches_follow_their_conditions():
    model, reference = load(BRANCHES), ReferenceEvaluator(parser.parse_model(HEADER + BRANCHES))
    for a, b in np.ndindex(2, 2):
        inputs = {"a": np.array(a, bool), "b": np.array(b, bool), "x": X}
        for found, wanted in zip(
            model.run(inputs).values(), reference.run(None, inputs), strict=True
        ):
            assert_array_equal(found, wanted, strict=True)


def test_functions_have_their_own_names_defaults_and_optional_slots():
    results = load(FUNCTIONS).run({"a": np.array(True), "b": np.array(False), "x": X})
    assert_array_equal(results["y"], [2, -0.625, 6])
    assert_array_equal(results["z"], [1, -0.5, 3])


def test_a_branch_that_is_not_taken_need_not_fit_the_shapes():
    model = load("""
    main (float[n] x) => (float[] y) <int64 one = {1}, int64[1] first = {0}> {
        size = Size(x)
        is_single = Equal(size, one)
        y = If(is_single) <
            then_branch = g () => (float[] r) { r = Squeeze(x, first) },
            else_branch = g () => (float[] r) { r = Identity(x) }>
    }""")
    assert model.run({"x": X})["y"].shape == (3,)
    assert model.run({"x": X[:1]})["y"].shape == ()


def calling(functions):
    return "main (float[3] x) => (float[] y) { y = my.F0(x) }" + "".join(
        f"{MINE} F{number} (x) => (y) {{ {body} }}" for number, body in enumerate(functions)
    )


def choosing(then_body, result="y", after=""):
    return f"""main (bool c, float[3] x) => (float[] y) {{
        {result} = If(c) <then_branch = g () => (float[] r) {{ {then_body} }},
                   else_branch = g () => (float[] r) {{ r = Neg(x) }}> {after} }}"""


DOUBLING = [f"t = my.F{n}(x) y = my.F{n}(t)" for n in range(1, 40)]
REFUSALS = {
    "nest deeper than the limit of 64": calling(["y = my.F0(x)"]),
    "past the limit of 1000000 nodes": calling([*DOUBLING, ""]),
    "found 2 inputs and 1 outputs, but the function has 1": calling(["y = my.F1(x, x)", ""]),
    "does not support operator Unheard": choosing("r = Unheard(x)"),
    "found float32, expected bool": choosing("r = Not(c)"),
    'input "r" is not defined': choosing("r = Abs(x)", result="t", after="y = Add(t, r)"),
    '"then_branch": expected a graph': "main (bool c) => (float[] y) { y = If(c) }",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_structure_is_named(message):
    with pytest.raises(fusile.Error, match=message):
        load(REFUSALS[message])


def test_calls_that_multiply_in_branches_are_refused_before_any_is_read():
    """A refusal met while reading would name the node."""
    result = "g () => (float[] r)"
    levels = [
        f"y = If(x) <then_branch = {result} {{ r = my.F{n}(x) }}, "
        f"else_branch = {result} {{ r = my.F{n}(x) }}>"
        for n in range(1, 30)
    ]
    with pytest.raises(fusile.Error, match=r"^functions and branches bring the model past the"):
        load(calling([*levels, "y = Abs(x)"]))
