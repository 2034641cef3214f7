"""The MLIR reader as a user meets it: files, entries, mistakes, labels, hints and modes."""

import json
import resource

import numpy as np
import pytest

import fusile
import mlir_corpus
import mlir_oracle
from mlir_text import run

needs_corpus = pytest.mark.skipif(
    not mlir_corpus.programs(), reason=f"needs the HFusion corpus in {mlir_corpus.CORPUS}"
)

NEGATE = """// Négatif.
func.func @f(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = arith.negf %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}
"""
X = np.arange(6, dtype="f4").reshape(2, 3)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a model.mlir"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def explain(cli, saved):
    def report(text, *flags):
        return json.loads(cli("explain", saved(text), "--default-dim", 16, "--json", *flags).stdout)

    return report


@pytest.mark.parametrize("name", ["m.mlir", "modèle à moi.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + NEGATE.replace("\n", "\r\n").replace(" ", "\t"),
        NEGATE.replace("\n", "\r"),
        NEGATE.rstrip() + " // Terminé, sans fin de ligne",
        NEGATE.replace("?x3xf32", " ? x 3 x f32 ").replace(" : ", "\n:\n"),
        f"#a = [1, {{b = #c.d<(e) -> f>}}]\nmodule @m attributes {{g = #a}} {{\n{NEGATE}}} loc(#l)",
    ],
)
def test_how_a_file_is_laid_out_changes_nothing(saved, text, name):
    model = fusile.load(saved(text, name))
    assert [(port.name, port.shape) for port in model.inputs] == [("arg0", ("arg0.0", 3))]
    np.testing.assert_array_equal(model.run({"arg0": X})["result0"], -X)


@pytest.mark.parametrize(
    ("old", "new", "place", "message"),
    [
        ("negf %x", "negf %z", "3:19", "%z is not defined"),
        ("negf", "negg", "3:8", "found 'arith.negg', expected an operator"),
        ("%x :", "%x", "3:22", "found 'tensor', expected ':'"),
        ("%y =", "%x =", "3:3", "%x is already defined"),
        ("%y =", "%y:2 =", "3:3", "found names for 2 results, expected 1"),
        ("f32>\n  ret", "f31>\n  ret", "3:35", "found 'f31', expected a type"),
        (
            "f32>\n  ret",
            "f16>\n  ret",
            "3:24",
            "found tensor<?x3xf16>, expected tensor<?x3xf32>, the type of %x",
        ),
        (
            "arith.negf",
            "math.absi",
            "3:8",
            "math.absi: its operands: found tensor<?x3xf32>, expected integers",
        ),
        (
            "arith.negf %x",
            "arith.constant dense<[1.0]> : tensor<2xf32> //",
            "3:29",
            "found 1 items, expected 2",
        ),
        (
            "arith.negf %x",
            "arith.constant 256 : i8 //",
            "3:23",
            "found 256, expected a value of type i8",
        ),
        ("}\n", "", "4:30", "found the end of the file, expected '}'"),
    ],
)
def test_a_mistake_is_shown_with_a_caret(cli, saved, old, new, place, message):
    text = NEGATE.replace(old, new)
    path = saved(text)
    line, column = map(int, place.split(":"))
    assert cli("run", path, status=2).stderr.splitlines() == [
        f"fusile: error: {path}:{place}: {message}",
        text.splitlines()[line - 1],
        "^".rjust(column),
    ]


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_any_line_end_counts_as_one(saved, line_end):
    with pytest.raises(fusile.Error, match=r"mlir:3:19: %z is not defined\n  %y = "):
        fusile.load(saved(NEGATE.replace("negf %x", "negf %z").replace("\n", line_end)))


def test_sizes_that_disagree_are_reported_at_the_operator():
    text = """func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
        %r = arith.addf %a, %b : tensor<?xf32>
        return %r : tensor<?xf32> }"""
    with pytest.raises(fusile.Error, match=r":2:14: arith.addf: found shapes \[3\] and \[1\]"):
        run(text, X[0], X[0, :1])


def test_one_message_lists_all_that_is_out_of_scope(cli, saved):
    text = """func.func @f(%v: vector<4xf32>, %m: memref<4xf32>, %n: index) -> f32 {
        %a = call @g(%n) : (index) -> f32
        %w = arith.constant dense_resource<__elided__> : tensor<4xf32>
        %b = hfusion.gather_load ins(%m : memref<4xf32>) -> f32
        affine.for %i = 0 to %n {
          memref.prefetch %m[%i], read, locality<3>, data : memref<4xf32>
        }
        return %b : f32
    }
    func.func private @g(index) -> f32
    func.func @unused() { gpu.terminator }"""
    first_line = cli("run", saved(text), status=3).stderr.splitlines()[0]
    assert first_line.endswith(
        ":1:14: Fusile does not support type vector, operator hfusion.gather_load,"
        " operator affine.for, operator memref.prefetch, dense_resource<__elided__>, whose bytes"
        " the file leaves out, calling @g, which has no body"
    )


def constant(name, value, attributes="", line=""):
    return f"""func.func @{name}() -> i32 attributes {{{attributes}}} {{ {line}
        %c = arith.constant {value} : i32
        return %c : i32 }}\n"""


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#a = " + "[" * 10**5, "nests more than 100 deep"),
        ("module {" * 10**5, "nests more than 100 deep"),
        (NEGATE.replace("?x", "1x" * 12), "rank 13 .the limit is 12"),
        (NEGATE.replace("?x", "4294967296x" * 2), r"more than 2\^56 elements"),
        (constant("f", 1, line="call @f() : () -> i32"), "recursion"),
        (
            "".join(
                constant(f"f{i}", 1, line=f"call @f{i + 1}() : () -> i32\n" * 2) for i in range(40)
            )
            + constant("f40", 1),
            "more than 200000 operators",
        ),
    ],
    ids=range(6),
)
def test_limits(text, limit):
    with pytest.raises(fusile.UnsupportedError, match=limit):
        fusile.load(text.encode())


def test_the_entry():
    calls_b = "call @b() : () -> i32"
    text = (
        constant("a", 1) + constant("b", 2, "hacc.entry") + constant("c", 3, "hacc.entry", calls_b)
    )
    assert run(text) == [3]
    assert run(text, entry="b") == [2]
    assert run(text.replace("hacc.entry", "")) == [1]
    with pytest.raises(fusile.Error, match="entry: found 'd', expected one of: a, b, c"):
        run(text, entry="d")


def test_default_dim_fills_index_scalars(cli, saved):
    text = """func.func @f(%n: index) -> tensor<?xf32> {
        %e = tensor.empty(%n) : tensor<?xf32>
        return %e : tensor<?xf32> }"""
    assert "result0: float32 [7]" in cli("run", saved(text), "--default-dim", 7).stdout


def test_what_cannot_fit_is_refused_but_explained(cli, saved):
    path = saved(NEGATE.replace("?x3x", "2000000x1000000x"))
    assert "the inputs would take 8000.000 GB" in cli("run", path, status=2).stderr
    assert "PURE_ELEMWISE over [2000000000000]" in cli("explain", path).stdout


STEPS = {
    "E": "linalg.elemwise_unary ins({} : !T) outs(%x : !T) -> !T",
    "M": "linalg.matmul ins({}, %x : !T, !T) outs(%x : !T) -> !T",
    "O": "arith.negf {} : !T",
    "L": "linalg.reduce {{ arith.addf }} ins({} : !T) outs(%v : !V) dimensions = [1]",
    "R": "linalg.reduce {{ arith.addf }} ins({} : !T) outs(%v : !V) dimensions = [0]",
    "B": "linalg.broadcast ins({} : !V) outs(%x : !T) dimensions = [1]",
}


def chain(steps, size="16"):
    """Elementwise, Matmul, Opaque, Last-axis and other Reduction, Broadcast; one after another."""
    lines = [f"%{i + 1} = " + STEPS[step].format(f"%{i}") for i, step in enumerate(steps)]
    first, last = "!V" if steps[0] == "B" else "!T", "!V" if steps[-1] in "LR" else "!T"
    return "\n".join(
        [
            f"!T = tensor<{size}x{size}xf32>\n!V = tensor<{size}xf32>",
            f"func.func @f(%0: {first}, %x: !T, %v: !V) -> {last} {{",
            *lines,
            f"return %{len(steps)} : {last} }}",
        ]
    )


@pytest.mark.parametrize(
    ("steps", "size", "kind"),
    [
        ("O", "16", "ANY_PB"),
        ("EE", "16", "PURE_ELEMWISE"),
        ("BE", "16", "ANY_PB"),
        ("ELBE", "?", "LAST_AXIS_PBR"),
        ("BL", "16", "ANY_PBR"),
        ("ER", "16", "ANY_PBR"),
        ("M", "16", "SINGLE_CUBE"),
        ("ME", "16", "SHALLOW_CV"),
        ("ME", "?", "MIX_CV"),
        ("LBR", "16", "SHALLOW_VV"),
        ("LBR", "?", "UNKNOWN"),
        ("EOE", "16", "UNKNOWN"),
    ],
)
def test_function_kind(explain, steps, size, kind):
    assert explain(chain(steps, size))["function_kind"] == kind


def test_hints_are_shown(cli, saved, explain):
    mark = """annotation.mark %y {hfusion.multi_buffer = 2 : i32, hfusion.stride_align_dims = [0],
        other, cache = #hfusion.cache_modifier<cs>} : tensor<?x3xf32>\n return"""
    label = "attributes {hfusion.fusion_kind = #hfusion.fusion_kind<MIX_CV>} {"
    text = NEGATE.replace("{", label).replace("return", mark)
    report = explain(text)
    assert [(hint["name"], hint["value"], hint["target"]) for hint in report["hints"]] == [
        ("hfusion.multi_buffer", "2", "%y"),
        ("hfusion.stride_align_dims", "[0]", "%y"),
        ("cache", "cs", "%y"),
    ]
    assert (report["function_kind"], report["declared_kind"]) == ("ANY_PB", "MIX_CV")
    shown = cli("explain", saved(text), "--default-dim", 2).stdout
    assert "hfusion.multi_buffer = 2 on %y" in shown
    assert "the text labels it MIX_CV" in shown
    np.testing.assert_array_equal(run(text, X)[0], -X)


def test_an_index_error_names_its_line(cli, saved, tmp_path):
    text = """func.func @f(%x: tensor<3xf32>, %i: index) -> f32 {
      %y = tensor.extract %x[%i] : tensor<3xf32>
      return %y : f32
    }"""
    np.save(tmp_path / "i.npy", np.int64(7))
    flags = "--input", f"arg1={tmp_path}/i.npy", "-o", tmp_path
    assert "a model.mlir:2:12: tensor.extract: " in cli("run", saved(text), *flags, status=2).stderr


def test_check_refuses_too_much_work_before_it_draws_inputs(cli, saved):
    def limit_seconds():
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    flags = "--default-dim", 10**9
    refusal = cli("check", saved(NEGATE), *flags, status=3, preexec_fn=limit_seconds).stderr
    assert "would take 9.00 billion steps, and the limit is 2 billion" in refusal
    wrong = saved(
        NEGATE.replace("%y = ", "%v = tensor.cast %x : tensor<?x3xf32> to tensor<2x3xf32> %y = ")
    )
    assert "tensor.cast" in cli("check", wrong, *flags, status=2, preexec_fn=limit_seconds).stderr


SHARED = """!T = tensor<5x6x40xf32>
func.func @f(%x: !T, %v: tensor<40xf32>) -> (!T, !T) {
  %b = linalg.broadcast ins(%v : tensor<40xf32>) outs(%x : !T) dimensions = [0, 1]
  %e = math.exp %x : !T
  %p = arith.addf %e, %b : !T
  %q = arith.mulf %e, %b : !T
  return %p, %q : !T, !T
}"""


def test_modes_change_the_kernels(explain):
    def exponentials(mode):
        kernels = explain(SHARED, "--output-mode", mode)["kernels"]
        return [sum(op["op"] == "math.exp" for op in kernel["operators"]) for kernel in kernels]

    assert exponentials("multi") == [1]
    assert exponentials("single") == [1, 0, 0]
    assert exponentials("single-aggr") == [1, 1]
    assert explain(SHARED)["kernels"][0]["axes"] == [30, 40]
    assert explain(SHARED, "--flatten-mode", "greedy")["kernels"][0]["axes"] == [5, 6, 40]


@pytest.mark.parametrize("text", [SHARED, chain("ELBERBM", "48")], ids=["shared", "chain"])
@pytest.mark.parametrize(
    "mode", [{"output_mode": "single"}, {"output_mode": "single-aggr", "flatten_mode": "greedy"}]
)
def test_modes_do_not_change_results(text, mode):
    inputs = [x / 99 for x in mlir_oracle.random_inputs(fusile.load(text.encode()))]
    for found, expected in zip(run(text, *inputs, **mode), run(text, *inputs), strict=True):
        assert found.tobytes() == expected.tobytes()


def test_an_unknown_mode_is_refused():
    with pytest.raises(fusile.Error, match="expected multi, single or single-aggr"):
        run(NEGATE, output_mode="many")


@needs_corpus
def test_the_kinds_that_upstream_asserts(cli):
    rows = (mlir_corpus.CORPUS / "expected_kinds.tsv").read_text().splitlines()[1:]
    assert rows
    for name, entry, kind in map(str.split, rows):
        path = mlir_corpus.CORPUS / name
        report = cli("explain", path, "--entry", entry, "--default-dim", 16, "--json").stdout
        assert json.loads(report)["function_kind"] == kind, name


@needs_corpus
def test_a_seeded_part_of_the_corpus(cli_path):
    sample = mlir_corpus.programs(40)
    paths = [path for path in sample if mlir_oracle.largest_tensor(path.read_text()) < 10**5]
    counts = mlir_corpus.tally(
        "check", lambda path: mlir_corpus.check(cli_path, path), paths, False
    )
    assert not counts.keys() & mlir_corpus.FAULTS
    assert counts[mlir_corpus.PASSED] >= 0.8 * len(paths)
    if mlir_oracle.is_installed():
        plain = [path for path in paths if mlir_oracle.is_standard(path.read_text())]
        counts = mlir_corpus.tally("oracle", mlir_oracle.judge_file, plain, False)
        assert not counts.keys() & mlir_corpus.FAULTS
        assert counts[mlir_corpus.PASSED] >= 0.7 * len(plain)


def with_resource(element, digits):
    return f"""func.func @f() -> tensor<2x{element}> {{
      %c = arith.constant dense_resource<w_torch.x> : tensor<2x{element}>
      return %c : tensor<2x{element}>
    }}
    {{-# dialect_resources: {{ builtin: {{ w_torch.x: "{digits}" }}, other: {{ a: true }} }} #-}}"""


@pytest.mark.parametrize(
    ("element", "digits", "expected"),
    [
        ("f32", "0x040000000000c03F000020C1", [1.5, -10]),
        ("i16", "0x020000000180FF00", [-32767, 255]),
        ("i1", "0x010000000001", [False, True]),
    ],
)
def test_resources_give_constants_their_bytes(element, digits, expected):
    model = fusile.load(with_resource(element, digits).encode())
    assert model.run({})["result0"].tolist() == expected


@pytest.mark.parametrize("digits", ["0x040000000000C03F", "0x040000000000C03F000020G1", "", "0x"])
def test_a_damaged_resource_is_refused(digits):
    with pytest.raises(fusile.Error, match=r":5:\d+: expected 0x and 24 hexadecimal digits"):
        fusile.load(with_resource("f32", digits).encode())


def test_an_alias_of_a_missing_resource_is_refused():
    text = """#w = dense_resource<w> : tensor<2xf32>
    func.func @f() -> tensor<2xf32> {
      %c = arith.constant #w
      return %c : tensor<2xf32> }"""
    with pytest.raises(fusile.UnsupportedError, match=r":3:\d+: .* bytes the file leaves out"):
        run(text)


@pytest.mark.parametrize("other", [0.1, 0.5, 1e300, float("-inf")])
def test_comparing_a_widened_float_is_exact(other):
    x = np.float32([0.1, 0.5, np.inf, -np.inf, np.nan])
    text = f"""func.func @f(%x: tensor<5xf32>) -> tensor<5xi1> {{
      %wide = arith.extf %x : tensor<5xf32> to tensor<5xf64>
      %other = arith.constant dense<{np.float64(other).view(np.uint64):#x}> : tensor<5xf64>
      %r = arith.cmpf ole, %wide, %other : tensor<5xf64>
      return %r : tensor<5xi1>
    }}"""
    found = fusile.load(text.encode()).run({"arg0": x})["result0"]
    np.testing.assert_array_equal(found, x.astype(float) <= other)
