"""Loop, Scan, sequences and optional values, against ONNX Runtime."""

import pickle

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile
from onnx_models import noise
from test_families import count_plans_of_equal_runs
from test_processes import on_alarm  # noqa: F401

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0},
    float half = {0.5}, float ten = {10}, bool yes = {1}, int64 endless = {9223372036854775807}>"""


def model(nodes, outputs="float[] y", opset=21):
    """Its inputs are x [rows, 3], w [3, 3] and a count, n."""
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}]>
        g (float[?, 3] x, float[3, 3] w, int64 n) => ({outputs}) {CONSTANTS} {{ {nodes} }}
    """).SerializeToString()


def feed(n, rows=6):
    return {"x": noise(rows, 3), "w": noise(3, 3), "n": np.array(n)}


def loop(operands, nodes, results="float[] b", arguments="float[] a"):
    """The nodes make k, the next condition, if they name it."""
    condition = "" if "k =" in nodes else "k = Identity(c)"
    return f"""Loop({operands}) <body = g (int64 i, bool c, {arguments}) => (bool k, {results}) {{
        {nodes} {condition} }}>"""


BOTH, STACKED = "float[] y, float[] z", "float[] b, float[] s"
GROWS = "b = Add(a, half)  t = ReduceMax<keepdims = 0>(b)  k = Less(t, ten)  s = Neg(a)"
PARITY = "m = Mod(i, two)  even = Equal(m, zero)"
ROLLED = {
    "a count": ("y = " + loop("n, , x", "p = MatMul(a, w)  b = Tanh(p)"),),
    "a condition": ("y, z = " + loop("endless, yes, x", GROWS, STACKED), BOTH),
    "a count and a condition": ("y, z = " + loop("n, yes, x", GROWS, STACKED), BOTH),
    "outer values": (
        "y, z = "
        + loop("n, yes, w", "r = Gather(x, i)  e = Exp(w)  b = Add(a, r)  s = Mul(e, r)", STACKED),
        BOTH,
    ),
    "values that swap": (
        "v = Neg(x)  y, z = "
        + loop("n, , x, v", "b = Identity(d)  s = Add(a, d)", STACKED, "float[] a, float[] d"),
        BOTH,
    ),
    "a branch": (
        "y = "
        + loop(
            "n, , w",
            """h = Less(i, two)  b = If(h) <
            then_branch = g () => (float[] p) { j = Mul(i, two)  r = Gather(w, j)  p = Add(a, r) },
            else_branch = g () => (float[] q) { q = Mul(a, half) }>""",
        ),
    ),
    "a loop in a loop": (
        "y, z = "
        + loop(
            "n, , x",
            """b = Loop(i, , a) <body = g (int64 j, bool e, float[] u) =>
            (bool f, float[] v) { f = Identity(e)  p = MatMul(u, w)  v = Tanh(p) }>
            s = Add(a, b)""",
            STACKED,
        ),
        BOTH,
    ),
    "a scan in a loop": (
        "y = "
        + loop(
            "n, , x",
            """r = Gather(a, zero)  t, b = Scan(r, a) <num_scan_inputs = 1, body =
            g (float[3] u, float[3] e) => (float[3] v, float[3] o) {
                v = Add(u, e)  o = Tanh(v) }>""",
        ),
    ),
    "items of a sequence": (
        "rows = SplitToSequence<keepdims = 0>(x)  y = "
        + loop("n, , w", "j = Neg(i)  r = SequenceAt(rows, j)  b = Add(a, r)"),
    ),
    "a stage in the body": (
        "y = "
        + loop(
            "n, , w",
            """r = Gather(x, i)  m = Less(x, half)  l = NonZero(m)  p = Cast<to = 1>(l)
            t = ReduceSum<keepdims = 0>(p)  u = Mul(r, t)  b = Add(a, u)""",
        ),
    ),
    "scan": (
        """y, z = Scan(w, x, x) <num_scan_inputs = 2, scan_input_directions = [0, 1],
            scan_output_axes = [-1], scan_output_directions = [1], body =
            g (float[] a, float[] e, float[] f) => (float[] b, float[] s) {
                b = Add(a, e)  s = Mul(b, f) }>""",
        BOTH,
    ),
}
SEQUENCE = "seq(float[]) b", "seq(float[]) a"
UNROLLED = {
    "a value that grows": ("y = " + loop("n, , x", "b = Concat<axis = 0>(a, w)"),),
    "a value that grows until data stops it": (
        "y = "
        + loop(
            "endless, yes, w",
            """e = Abs(w)  b = Concat<axis = 0>(a, e)
            t = ReduceSum<keepdims = 0>(b)  k = Less(t, ten)""",
        ),
    ),
    "a shape from the trip": (
        "y = "
        + loop(
            "n, , w",
            """j = Unsqueeze(i, first)  p = Slice(x, first, j)
            t = ReduceSum<keepdims = 0>(p)  b = Add(a, t)""",
        ),
    ),
    "branches of two shapes": (
        "y = "
        + loop(
            "n, , w",
            PARITY
            + """ p = If(even) <
            then_branch = g () => (float[] q) { q = Neg(x) },
            else_branch = g () => (float[] r) { r = Exp(w) }>
            t = ReduceSum<keepdims = 0>(p)  b = Add(a, t)""",
        ),
    ),
    "a sequence that is appended to": (
        "none = SequenceConstruct(w)  all = "
        + loop("n, , none", "r = Gather(x, i)  t = Mul(w, r)  b = SequenceInsert(a, t)", *SEQUENCE)
        + "y = ConcatFromSequence<axis = -1, new_axis = 1>(all)",
    ),
    "sequences": (
        """p = SplitToSequence(x, two)  q = SequenceInsert(p, w, one)  r = SequenceErase(q, zero)
        s = SequenceMap(r, half) <body = g (float[] a, float[] f) => (float[] b) { b = Mul(a, f) }>
        y = ConcatFromSequence<axis = 0>(s)  m = SequenceLength(s)  l = Sub(m, one)
        z = SequenceAt(s, l)""",
        BOTH,
    ),
    "optional values": (
        """h = Less(n, two)  o = If(h) <
            then_branch = g () => (optional(float[]) p) { p = Optional<type = float[]>() },
            else_branch = g () => (optional(float[]) q) { q = Optional(x) }>
        has = OptionalHasElement(o)  y = If(has) <
            then_branch = g () => (float[] r) { r = OptionalGetElement(o) },
            else_branch = g () => (float[] s) { s = Neg(w) }>""",
    ),
}
CASES = ROLLED | UNROLLED


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnx_runtime(name):
    content = model(*CASES[name])
    loaded, session = fusile.load(content), onnxruntime.InferenceSession(content)
    for inputs in feed(5), feed(1), feed(3, rows=9), feed(6, rows=8), feed(0), feed(-2):
        for found, expected in zip(
            loaded.run(inputs).values(), session.run(None, inputs), strict=True
        ):
            if expected.size:  # Without trips, ONNX Runtime does not know a scan output's shape.
                assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
            assert (len(found), found.dtype) == (len(expected), expected.dtype)
    assert ("    loop " in loaded.explain(feed(5))) == (name in ROLLED)


@pytest.mark.parametrize("name", ["a condition", "a branch", "a scan in a loop"])
def test_check_and_pickles_follow_loops(name):
    loaded = fusile.load(model(*CASES[name]))
    assert loaded.check(feed(4)).endswith("passed\n")
    assert_array_equal(
        pickle.loads(pickle.dumps(loaded)).run(feed(4))["y"], loaded.run(feed(4))["y"]
    )


@pytest.mark.parametrize("name", ["a condition", "a loop in a loop", "scan"])
def test_the_reference_runs_the_loops_that_an_export_depends_on(name, tmp_path):
    nodes, _ = CASES[name]
    loaded = fusile.load(model(nodes + "m = Less(z, half)  at = NonZero(m)", "int64[] at"))
    rank, count = loaded.run(feed(4))["at"].shape
    loaded.export(feed(4), tmp_path / "export")
    assert f"int64[{rank}, {count}]" in (tmp_path / "export/model.h").read_text()


def test_one_plan_serves_every_count():
    assert count_plans_of_equal_runs(model(*ROLLED["a count"]), map(feed, [0, 7, 50_000])) == 1


def test_one_stage_serves_a_list_of_repeats():
    """As PyTorch exports repeat_interleave."""
    body = """r = SequenceAt(rows, i)  t = SequenceAt(counts, i)  e = Expand(r, t)
        b = SequenceInsert(a, e)"""
    content = model(f"""column = Gather<axis = 1>(x, zero)  size = Abs(column)  up = Ceil(size)
        repeats = Cast<to = 7>(up)  counts = SplitToSequence(repeats)
        rows = SplitToSequence(column)  none = SequenceEmpty()
        all = {loop("n, , none", body, *SEQUENCE)}
        y = ConcatFromSequence<axis = 0>(all)""")
    inputs = feed(80, rows=80)
    column = inputs["x"][:, 0]
    expected = np.repeat(column, np.ceil(abs(column)).astype(int))
    assert_array_equal(fusile.load(content).run(inputs)["y"], expected)
    assert count_plans_of_equal_runs(content, [inputs]) == 2


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
@pytest.mark.parametrize("form", ["rolled", "unrolled", "scan"])
def test_each_trip_draws_its_own_random_numbers(seed, form):
    step = "Concat<axis = 0>(a, w)" if form == "unrolled" else "Neg(a)"
    body = f"b = {step}  s = RandomUniformLike{seed}(w)"
    scan = f"Scan(w, x) <num_scan_inputs = 1, body = g (float[] a, float[] e) => ({STACKED})"
    node = f"{scan} {{ {body} }}>" if form == "scan" else loop("n, , w", body, STACKED)
    drawn = fusile.load(model("y, z = " + node, BOTH)).run(feed(6))["z"]
    assert len(np.unique(drawn.reshape(6, 9), axis=0)) == 6


def test_a_loop_that_chance_ends_stacks_what_it_drew():
    body = "b = Neg(a)  s = RandomUniformLike(half)  k = Less(s, half)"
    loaded = fusile.load(model("y, z = " + loop("endless, yes, w", body, STACKED), BOTH))
    for _ in range(30):
        *earlier, last = loaded.run(feed(0))["z"]
        assert max(earlier, default=0) < 0.5 <= last


def test_a_scan_of_opset_8_has_a_batch():
    content = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 8]>
        g (int64[2] n, float[2, 3] h, float[2, 4, 3] x) => (float[] y, float[] z) {
            y, z = Scan(n, h, x) <num_scan_inputs = 1, directions = [1], body =
                g (float[3] a, float[3] e) => (float[3] b, float[3] s) {
                    b = Add(a, e)  s = Neg(b) }>
        }""").SerializeToString()
    inputs = {"n": np.int64([4, 2]), "h": noise(2, 3), "x": noise(2, 4, 3)}
    expected = onnxruntime.InferenceSession(content).run(None, inputs)
    for found, wanted in zip(fusile.load(content).run(inputs).values(), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_a_loop_that_runs_away_can_be_stopped(on_alarm):  # noqa: F811
    def stop(*_):
        raise KeyboardInterrupt

    loaded = fusile.load(model(*ROLLED["a count"]))
    expected = loaded.run(feed(2))["y"]
    on_alarm(stop)
    with pytest.raises(KeyboardInterrupt):
        loaded.run(feed(2**62))
    assert_array_equal(loaded.run(feed(2))["y"], expected)


@pytest.mark.parametrize("count", [2**45, 2**62])
def test_results_that_outgrow_memory_fail(count):
    loaded = fusile.load(model("y, z = " + loop("n, , x", "b = Neg(a)  s = Exp(a)", STACKED), BOTH))
    with pytest.raises(fusile.Error, match="memory"):
        loaded.run(feed(count))
    assert loaded.run(feed(2))["z"].shape == (2, 6, 3)


REFUSALS = {
    r"\(Gather\): index 6 is out of range": ROLLED["outer values"],
    "index 6 is out": ("y = " + loop("endless, , w", "r = Gather(x, i)  b = Add(a, r)"),),
    "position -7 is out of range": ROLLED["items of a sequence"],
    "has to be unrolled here": (
        "e = SequenceEmpty()  l = "
        + loop("endless, , e", "b = Identity(a)", *SEQUENCE)
        + "y = SequenceAt(l, n)",
    ),
    'output "b": found int64, expected float32': ("y = " + loop("n, , x", "b = Identity(i)"),),
    "expected a graph with 4 inputs": ("y = " + loop("n, , x, w", "b = Neg(a)"),),
    "but the body has 3 outputs": ("y = " + loop("n, , x", "b = Neg(a)  s = Neg(a)", STACKED),),
    "the inputs differ in length": (ROLLED["scan"][0].replace("w, x, x", "w, x, w"), BOTH),
    "input X: found a sequence, expected a tensor": ("s = SequenceConstruct(x)  y = Relu(s)",),
    "input input_sequence: expected a sequence": ("y = SequenceAt(x, n)",),
    "position 9 is out of range for a sequence of 1": (
        "s = SequenceConstruct(x)  y = SequenceAt(s, n)",
    ),
    "the optional value is empty": ("o = Optional<type = float[]>()  y = OptionalGetElement(o)",),
    "declared as a tensor": ("y = SequenceConstruct(x)",),
    "not of the declared kind": ("y = Neg(x)", "seq(float[]) y"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_models_and_data_are_named(message):
    with pytest.raises(fusile.Error, match=message):
        fusile.load(model(*REFUSALS[message])).run(feed(9))


def test_a_target_that_cannot_loop_gets_every_trip(cli, tmp_path):
    (nodes,), counts = CASES["a count"], []
    for trips in "one", "two":
        (tmp_path / "m.onnx").write_bytes(model(nodes.replace("(n,", f"({trips},")))
        text = cli("explain", tmp_path / "m.onnx", "--target=cuda", "--default-dim=4").stdout
        assert "    loop " not in text
        counts.append(text.count("\nkernel "))
    assert counts[0] < counts[1]
