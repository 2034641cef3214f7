"""A model in someone else's process: small stacks, Ctrl-C, pickles and copies."""

import copy
import os
import pickle
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from onnx import parser

import fusile
import small_models as models
from onnx_models import noise
from small_models import node, port

SMALL_STACK = 64 << 10


def chain(length, link, shape, **constants):
    """`link(i, x, y)` gives the nodes from one value to the next."""
    names = ["x", *map(str, range(1, length)), "y"]
    nodes = [n for i in range(length) for n in link(i, names[i], names[i + 1])]
    return models.model(nodes, [port("x", "float32", shape)], ["y"], **constants)


# Stacks. Each model takes a float32[4] and leaves ones as they are.


def long_kernels():
    return chain(2000, lambda i, x, y: [node(["Sqrt", "Reciprocal"][i % 2], [x], y)], [4])


def many_reductions():
    def link(_, x, y):
        return node("ReduceMax", [x], f"{y}m"), node("Mul", [x, f"{y}m"], y)

    return chain(60, link, [4])


def nested_padding():
    def link(i, x, y):
        return [node("Pad", [x, "pads"], y) if i < 500 else node("Slice", [x, "from", "to"], y)]

    bounds = {"pads": np.int64([1, 0]), "from": np.int64([500]), "to": np.int64([504])}
    return chain(501, link, [4], **bounds)


def nested_functions():
    imports = 'opset_import: ["" : 21, "my" : 1]'
    text = f"<ir_version: 10, {imports}> main (float[4] x) => (y) {{ y = my.F0(x) }}"
    for i, op in enumerate([*(f"my.F{i}" for i in range(1, 64)), "Abs"]):
        text += f'<domain: "my", {imports}> F{i}(x) => (y) {{ y = {op}(x) }}'
    return parser.parse_model(text).SerializeToString()


def nested_mlir():
    tensor = "tensor<4xf32>"
    text = f"#deep = {'[' * 99}{']' * 99}\n"
    for i in range(95):
        step = f"call @f{i + 1}(%x) : ({tensor}) ->" if i < 94 else "math.absf %x :"
        text += f"func.func {'private' * bool(i)} @f{i}(%x: {tensor}) -> {tensor} {{\n"
        text += f"%y = {step} {tensor}\nreturn %y : {tensor} }}\n"
    return text.encode()


ON_A_SMALL_STACK = f"""
import sys, threading, fusile, numpy as np
from concurrent.futures import ThreadPoolExecutor

def use():
    for options in {{"compile": "wait"}}, {{"compile": "never"}}:
        model = fusile.load(sys.argv[1], **options)
        feed = {{model.inputs[0].name: np.ones(4, "f")}}
        assert "kernel 0" in model.explain(feed)
        assert [y.tolist() for y in model.run(feed).values()] == [[1] * 4]

threading.stack_size({SMALL_STACK})
ThreadPoolExecutor().submit(use).result()
"""


@pytest.mark.parametrize(
    "make", [long_kernels, many_reductions, nested_padding, nested_functions, nested_mlir]
)
def test_a_deep_model_needs_little_stack(make, cli, tmp_path):
    path = tmp_path / "model"
    path.write_bytes(make())
    subprocess.run([sys.executable, "-c", ON_A_SMALL_STACK, path], check=True)

    def limit():  # The hard limit stays, so the C compiler can raise its own.
        hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (SMALL_STACK, hard))

    cli("explain", path, "--json", "--source", preexec_fn=limit)


def test_products_of_bytes_need_little_stack(isa, tmp_path):
    """Their routines have the largest frames."""
    nodes, w = [node("MatMulInteger", ["x", "w"], "y")], np.full((512, 64), -128, np.int8)
    (tmp_path / "m").write_bytes(models.model(nodes, [port("x", "uint8", [96, 512])], ["y"], w=w))
    code = f"""
import sys, threading, fusile, numpy as np
from concurrent.futures import ThreadPoolExecutor
threading.stack_size({SMALL_STACK})
model = fusile.load(sys.argv[1], isa="{isa}", threads=1)
for value in 1, 255:
    run = ThreadPoolExecutor().submit(model.run, {{"x": np.full((96, 512), value, "u1")}})
    assert (run.result()["y"] == value * -128 * 512).all()
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "m"], check=True)


# Ctrl-C


def products(count):
    swap = np.eye(1024, dtype=np.float32)[::-1]
    return chain(count, lambda _, x, y: [node("MatMul", [x, "w"], y)], ["rows", 1024], w=swap)


@pytest.fixture
def on_alarm():
    """Has a handler called once this process has worked for a tenth of a second."""
    previous = signal.getsignal(signal.SIGVTALRM)

    def arm(handler):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)

    yield arm
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


def test_a_handler_runs_between_kernels_and_may_stop_the_run(on_alarm):
    def link(i, x, y):
        return [node("MatMul", [x, "w"], y) if i < 999 else node("Softmax", [x], y, axis=0)]

    content = chain(1000, link, ["rows", 512], w=np.eye(512, dtype=np.float32))
    model, small = fusile.load(content, threads=1), {"x": np.zeros((2, 512), np.float32)}
    x, y = np.ones((2048, 512), np.float32), np.zeros((2048, 512), np.float32)
    model.explain({"x": x})
    model.run(small)

    def handler(*_):
        assert (model.run(small)["y"] == 0.5).all()
        raise KeyboardInterrupt

    on_alarm(handler)
    with pytest.raises(KeyboardInterrupt):
        model._run_into((x, y))
    assert not y.any()  # The last kernel never ran.
    assert (model.run(small)["y"] == 0.5).all()


def test_a_run_goes_on_if_the_handler_returns(on_alarm):
    model, x, calls = fusile.load(products(41), threads=1), noise(1024, 1024), []
    on_alarm(lambda *_: calls.append(model.run({"x": x[:1]})["y"]))
    while not calls:
        np.testing.assert_array_equal(model.run({"x": x})["y"], x[:, ::-1])
    np.testing.assert_array_equal(calls, [x[:1, ::-1]])


def test_ctrl_c_ends_the_command(cli_path, tmp_path):
    (tmp_path / "m.onnx").write_bytes(products(50))
    command = [cli_path, "bench", tmp_path / "m.onnx", "--dim", "rows=64", "--runs", "1000000"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT


# Pickles and copies


def unpickled(model):
    return pickle.loads(pickle.dumps(model))


def assert_alike(twin, model, feed):
    assert (twin.inputs, twin.outputs) == (model.inputs, model.outputs)
    assert twin.explain(feed) == model.explain(feed)
    np.testing.assert_equal(twin.run(feed), model.run(feed))


def layers():
    """It has packed weights of both kinds, a default, and each kind of attribute."""
    nodes = [
        node("MatMul", ["x", "w"], "a"),
        node("Gemm", ["a", "v", "bias"], "b", transB=1, alpha=0.5),
        node("Constant", [], "c", value=onnx.numpy_helper.from_array(noise(256))),
        node("Einsum", ["b", "c"], "y", equation="ij,j->i"),
    ]
    inputs = [port("x", "float32", ["rows", 256]), port("bias", "float32", [256])]
    return models.model(nodes, inputs, ["y"], w=noise(256, 384), v=noise(256, 384), bias=noise(256))


@pytest.mark.parametrize("duplicate", [unpickled, copy.copy, copy.deepcopy])
def test_a_copy_needs_neither_the_files_nor_the_original(duplicate, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load_from_string(layers()), path, save_as_external_data=True, location="data")
    model = fusile.load(path, isa="generic", threads=3)
    path.write_bytes(models.add())
    os.remove(tmp_path / "data")
    model.note = "kept"
    twin = duplicate(duplicate(model))
    assert (type(twin), twin.note) == (fusile.Model, "kept")
    assert_alike(twin, model, {"x": noise(5, 256)})


def test_a_pickle_suits_another_instruction_set(isa, monkeypatch):
    pickled = pickle.dumps(fusile.load(layers()))
    monkeypatch.setenv("FUSILE_ISA", isa)
    assert_alike(pickle.loads(pickled), fusile.load(layers()), {"x": noise(5, 256)})


def test_a_model_from_mlir_is_pickled():
    model = fusile.load(nested_mlir(), entry="f0")
    assert_alike(unpickled(model), model, {model.inputs[0].name: noise(4)})


def test_a_foreign_or_damaged_pickle_is_refused():
    pickled = pickle.dumps(fusile.load(models.add()))
    with pytest.raises(fusile.UnsupportedError, match="load it from its file again"):
        pickle.loads(pickled.replace(f"Fusile {fusile.__version__[0]}".encode(), b"Fusile x"))
    with pytest.raises(fusile.Error, match="damaged"):
        pickle.loads(pickled.replace(b"rows", b"cols"))
