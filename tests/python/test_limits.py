"""Past a stated limit, the refusal takes little memory. Here the address space is capped."""

import resource
import subprocess

import numpy as np
import pytest
from onnx import parser

import fusile

CAP = 512 << 20


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested(field, content):
    return varint(field << 3 | 2) + varint(len(content)) + content


def onnx_with(graph):
    return b"\x08\x0a" + nested(8, b"\x10\x15") + nested(7, graph)


def branch(graph):
    attribute = nested(1, b"then_branch") + nested(6, graph)
    return nested(1, nested(1, b"c") + nested(4, b"If") + nested(5, attribute))


def branches_within_branches(depth):
    return branch(branches_within_branches(depth - 1)) if depth else b""


def doubling_onnx_functions():
    imports = 'opset_import: ["" : 21, "my" : 1]'
    functions = "".join(
        f'<domain: "my", {imports}> F{i}(x) => (y) {{ t = my.F{i + 1}(x) y = my.F{i + 1}(t) }}'
        for i in range(40)
    )
    text = f"<ir_version: 10, {imports}> main (float[3] x) => (float[3] y) {{ y = my.F0(x) }}"
    return parser.parse_model(text + functions).SerializeToString()


def one_node(inputs, node):
    text = f'<ir_version: 10, opset_import: ["" : 21]> main ({inputs}) => (y) {{ y = {node} }}'
    return parser.parse_model(text).SerializeToString()


def function(name, body):
    return f"func.func @{name}(%x: f32) -> f32 {{\n{body}\nreturn %x : f32 }}\n".encode()


def doubling_mlir_functions():
    calls = (function(f"f{i}", f"call @f{i + 1}(%x) : (f32) -> f32\n" * 2) for i in range(40))
    return b"".join(calls) + function("f40", "")


EMPTY_NODE, EMPTY_ATTRIBUTE = nested(1, b""), nested(5, b"")
CASES = {
    "more nodes than the limit of 1000000": lambda: onnx_with(EMPTY_NODE * 10**7),
    "(If): the model has more nodes than": lambda: onnx_with(branch(EMPTY_NODE * 10**7)),
    "more protobuf fields than the limit": lambda: onnx_with(
        nested(1, EMPTY_ATTRIBUTE * 21 * 10**6)
    ),
    "past the limit of 1000000 nodes": doubling_onnx_functions,
    "nest deeper than the limit of 64": lambda: onnx_with(branches_within_branches(200)),
    "the limit is 1024": lambda: one_node("float[2, 1025] x", "Unique<axis = 0>(x)"),
    "the file has more than 200000 operators": lambda: function(
        "f", "arith.negf %x : f32\n" * 2 * 10**6
    ),
    "there are more than 200000 operators": doubling_mlir_functions,
    "nests more than 100 deep": lambda: b"module {" * 10**6,
    "more than 1000 attributes": lambda: function(
        "f", f"arith.negf %x {{{', '.join(f'a{i}' for i in range(1001))}}} : f32"
    ),
    "more than 1000 terms": lambda: b"#map = affine_map<(d) -> (d" + b" + d" * 10**6 + b")>",
}


@pytest.fixture(scope="module")
def refusal(cli, cli_path):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))

    if subprocess.run(
        [cli_path, "--version"], preexec_fn=cap_memory, capture_output=True
    ).returncode:
        pytest.skip("a sanitizer needs more address space than the cap")
    return lambda *words, status=3: cli(*words, status=status, preexec_fn=cap_memory).stderr


@pytest.mark.parametrize("message", CASES)
def test_a_model_past_a_limit(refusal, tmp_path, message):
    (tmp_path / "model").write_bytes(CASES[message]())
    assert message in refusal("run", tmp_path / "model")
    (tmp_path / "model").unlink()


@pytest.mark.parametrize(("name", "limit"), [("m.onnx", "2 GiB"), ("m.mlir", "2 GiB")])
def test_a_file_larger_than_the_cap(refusal, tmp_path, name, limit):
    with (tmp_path / name).open("wb") as file:
        file.truncate(3 << 30)
    assert limit in refusal("run", tmp_path / name)


@pytest.mark.parametrize("count", [2**28, 2**50])
def test_tensors_that_do_not_fit(refusal, tmp_path, count):
    tensor = f"tensor<{count}xf32>"
    (tmp_path / "m.mlir").write_text(
        f"func.func @f() -> {tensor} {{ %y = arith.constant dense<1.0> : {tensor}\n"
        f"return %y : {tensor} }}"
    )
    message = refusal("run", tmp_path / "m.mlir", status=2)
    assert ("out of memory for 1073741824 bytes" if count == 2**28 else "would take") in message


def test_an_export_is_not_tied_to_a_huge_input(tmp_path):
    text = "(float[N] x, int64[2] i) => (y) { picked = Gather(x, i) y = NonZero(picked) }"
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> main {text}')
    inputs = {"x": np.zeros(2**28 + 1, "f"), "i": np.array([0, 1])}
    with pytest.raises(fusile.UnsupportedError, match=r"input 0 decide a shape.*limit is 1 GiB"):
        fusile.load(model.SerializeToString()).export(inputs, tmp_path / "c")
