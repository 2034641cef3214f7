"""Models in which data decides a size or a branch, against ONNX Runtime and NumPy."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import parser
from onnxruntime import InferenceSession

import fusile
from onnx_models import noise, run_node
from test_families import count_plans_of_equal_runs

HEADER = '<ir_version: 10, opset_import: ["": 21]>'

# Keeps the rows that score above zero. Both the scores and the result need the product.
DETECT = """
main (float[N, 8] x, float[8, 8] w) => (float[] y, int64[] at)
<float zero = {0}, int64[1] one = {1}> {
    features = MatMul(x, w)
    boxes = Tanh(features)
    scores = ReduceSum<keepdims = 0>(features, one)
    is_kept = Greater(scores, zero)
    at = NonZero(is_kept)
    y = Gather(boxes, at)
}"""

BRANCH = """
main (float[N, 8] x, float[8, 8] w) => (float[] y) <float zero = {0}> {
    t = MatMul(x, w)
    total = ReduceSum<keepdims = 0>(t)
    is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = g () => (float[] r) { r = Relu(t) },
        else_branch = g () => (float[] r) {
            is_low = Less(t, zero)
            flat = Flatten<axis = 0>(is_low)
            mask = Squeeze(flat)
            r = Compress(t, mask)
        }>
}"""

# A length, then a k, then a shape: each from data that the one before has sized.
CHAIN = """
main (float[N, 8] x, float[8, 8] w) => (float[] y, float[] z)
<int64[1] zero = {0}, int64[1] one = {1}> {
    t = MatMul(x, w)
    column = ReduceMax<keepdims = 0>(t, one)
    top = ArgMax(column)
    end = Add(top, one)
    head = Slice(t, zero, end, zero)
    row = ReduceSum<keepdims = 0>(head, zero)
    best = ArgMax(row)
    k = Add(best, one)
    y, places = TopK(head, k)
    low = ArgMin(row)
    shape = Concat<axis = 0>(low, one, one)
    z = Expand(t, shape)
}"""

# As a speech synthesiser does: it treats some tokens apart, and then repeats each for its duration.
ALIGN = """
main (float[N, 8] x, float[8, 8] w) => (float[] y, int64[] at)
<float zero = {0}, float step = {1}, float low = {-99}, int64[1] one = {1}, int64 first = {0},
 int64 next = {1}> {
    t = MatMul(x, w)
    turned = Transpose(t)
    is_usual = Greater(turned, low)
    at = NonZero(is_usual)
    top = ReduceMax<keepdims = 0>(t, one)
    is_kept = Greater(top, low)
    kept = Compress<axis = 0>(t, is_kept)
    size = Abs(top)
    durations = Ceil(size)
    ends = CumSum(durations, first)
    total = ReduceSum<keepdims = 0>(durations)
    count = Cast<to = 7>(total)
    frames = Range(first, count, next)
    length = Size(frames)
    limit = Cast<to = 1>(length)
    times = Range(zero, limit, step)
    column = Unsqueeze(times, one)
    is_before = Less(column, ends)
    path = Cast<to = 1>(is_before)
    y = MatMul(path, kept)
}"""

W = noise(8, 8)


def content(text):
    model = parser.parse_model(HEADER + text)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


def load(text, **options):
    return fusile.load(content(text), **options)


def feed(seed, rows=6):
    return {"x": np.random.default_rng(seed).standard_normal((rows, 8), "f4"), "w": W}


def check(text, model, inputs):
    expected = InferenceSession(content(text)).run(None, inputs)
    for found, wanted in zip(model.run(inputs).values(), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "text", [DETECT, BRANCH, CHAIN, ALIGN], ids=["detect", "branch", "chain", "align"]
)
def test_results_follow_the_data_on_any_thread(text):
    model = load(text)
    feeds = [feed(seed) for seed in range(24)] + [feed(0) | {"x": np.zeros((6, 8), "f4")}]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda inputs: check(text, model, inputs), feeds))


def test_sizes_from_data_share_their_plans():
    model = load(DETECT)
    before = fusile.stats()["plans_built"]
    counts = {model.run(feed(seed))["at"].size for seed in range(60)}
    assert 3 < len(counts) <= 7
    assert fusile.stats()["plans_built"] - before < 1 + len(counts)


def test_stages_hand_on_tensors_of_open_sizes():
    feeds = [feed(rows, rows) for rows in range(40, 60)]
    assert count_plans_of_equal_runs(content(ALIGN), feeds) < len(feeds)  # Each has four stages.
    assert len(re.findall("(MIX_CV|SINGLE_CUBE) over", load(ALIGN).explain(feeds[0]))) == 2


@pytest.mark.parametrize("end", [-(2**63), -2, 0, 3, 2**62, 2**63 - 1])
def test_a_bound_from_data_may_be_any_number(end):
    text = """main (float[N] x, int64[M] ends) => (float[] y) <int64[1] zero = {0}> {
        end = ReduceMin(ends)
        y = Slice(x, zero, end)
    }"""
    model, x = load(text), noise(9)
    for each in 4, 5, end, 6, end, 7:
        assert_array_equal(model.run({"x": x, "ends": np.array([each, each])})["y"], x[:each])


def test_stages_outlive_the_cache_of_plans():
    model = load(DETECT)
    ones = np.ones((8, 8), "f4")
    for count in [*range(70), 3]:
        x = np.where(np.arange(70)[:, None] < count, ones[0], -ones[0])
        assert_array_equal(model.run({"x": x, "w": ones})["at"], [range(count)])


@pytest.mark.usefixtures("fixed_machine")
def test_explain_shows_each_stage_and_nothing_is_computed_twice(cli, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(content(DETECT))
    last = json.loads(cli("explain", path, "--dim", "N=50", "--json", "--measure").stdout)
    first = last["earlier_stage"]
    assert first["runs_for"] == 'node "at" (NonZero)'
    early, late = (
        {op["op"] for kernel in stage["kernels"] for op in kernel["operators"]}
        for stage in (first, last)
    )
    assert {"ReduceSum", "Greater"} <= early - late
    products = [
        sum(kernel["kernel_kind"] in ("SINGLE_CUBE", "MIX_CV") for kernel in stage["kernels"])
        for stage in (first, last)
    ]
    assert products == [1, 0]
    assert "Tanh" in late - early
    assert all(kernel["measured_us"] > 0 for kernel in first["kernels"] + last["kernels"])
    assert 'planned for the value that node "at"' in cli("explain", path, "--dim", "N=50").stdout
    report = json.loads(cli("check", path, "--dim", "N=50", "--json").stdout)
    assert report["passed"]
    assert report["outputs"] > 2


def test_sizes_that_are_inputs_need_no_stage():
    text = """main (float[N] x, int64[2] half) => (float[] y) {
        shape = Add(half, half)
        y = Reshape(x, shape)
    }"""
    inputs = {"x": noise(24), "half": np.array([2, 3])}
    assert "stage" not in load(text).explain(inputs)
    check(text, load(text), inputs)


def test_a_short_mask_is_data():
    model = load("main (bool[3] mask) => (int64[] y) { y = NonZero(mask) }")
    before = fusile.stats()["plans_built"]
    for position, mask in enumerate(np.eye(3, dtype=bool)):
        assert_array_equal(model.run({"mask": mask})["y"], [[position]])
    assert fusile.stats()["plans_built"] - before == 2


def test_a_failure_in_an_early_stage_leaves_the_model_usable():
    text = """main (float[3] x, int64[N] i) => (int64[] y) {
        picked = Gather(x, i)
        y = NonZero(picked)
    }"""
    model, x = load(text), np.float32([0, 1, 2])
    with pytest.raises(fusile.Error, match=r"\(Gather\): index 3"):
        model.run({"x": x, "i": np.array([1, 3])})
    check(text, model, {"x": x, "i": np.array([0, 2])})


def test_any_number_of_stages_serve_new_data_with_the_same_answers():
    steps = "\n".join(
        f"n{i} = Sub(x{i}, one) m{i} = Greater(n{i}, one) x{i + 1} = Compress(n{i}, m{i})"
        for i in range(70)
    )
    text = f"main (float[N] x0) => (float[] x70) <float one = {{1}}> {{ {steps} }}"
    model, x = load(text), np.float32([90, 20.25, 100, 50.25, 80])
    check(text, model, {"x0": x})
    before = fusile.stats()
    check(text, model, {"x0": x + 0.5})
    assert fusile.stats()["plans_built"] == before["plans_built"]


@pytest.mark.parametrize(
    ("x", "axis"),
    [
        (np.float32([2, np.nan, -1, 2, np.nan, np.inf, -1, 2]), None),
        (np.zeros((0, 3), "f4"), None),
        (noise(2, 30, 2) > 0, 1),
        (np.rint(noise(2, 2, 40) / 2).astype("i1"), -1),
    ],
)
def test_unique(x, axis):
    attributes = {} if axis is None else {"axis": axis}
    values, *rest = run_node("Unique", x, outputs=["y", "i", "j", "n"], **attributes)
    expected, *expected_rest = np.unique(x, True, True, True, axis)
    assert_array_equal(values, expected, strict=True)
    for found, wanted in zip(rest, expected_rest, strict=True):
        assert_array_equal(found, wanted.ravel(), strict=True)
