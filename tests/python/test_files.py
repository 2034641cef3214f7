"""Files that Fusile reads are never replaced by it, and may be changed by others at any time."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fusile
import small_models as models
from small_models import distinct_values, node, port

X = distinct_values("float32", 40000)  # Large enough to be read apart from the rest.


def shifted(weight, size=None):
    return models.model(
        [node("Add", ["x", "w"], "y")], [port("x", "float32", [size or len(X)])], ["y"], w=weight
    )


def save_with_external_data(content, path, location):
    Path(location).unlink(missing_ok=True)
    onnx.save(onnx.load_from_string(content), path, save_as_external_data=True, location=location)


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_with_external_data(shifted(X), "m.onnx", "m.data")
    np.save("x.npy", X)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, *words):
    before = contents()
    assert "the command has read that file" in cli(*words, status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("victim", ["m.onnx", "m.data", "x.npy"])
def test_no_output_replaces_a_file_that_was_read(cli, victim, link):
    model = ["m.onnx", "--input", "x=x.npy"]
    link(victim, "y.npy")
    assert_refused(cli, "explain", *model, "--html", Path(victim).resolve())
    assert_refused(cli, "explain", *model, "--html", "y.npy")
    assert_refused(cli, "run", *model, "-o", ".")
    assert_refused(cli, "run", *model, "-o", "new/..")


def test_an_output_replaces_a_mere_copy_of_an_input(cli):
    shutil.copy("x.npy", "y.npy")
    cli("run", "m.onnx", "--input", "x=x.npy", "-o", ".")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * X)


def test_an_export_keeps_its_own_sample_if_it_was_an_input(cli):
    cli("export", "m.onnx", "--target", "ascend", "-o", "out")
    again = ["export", "m.onnx", "--input", "x=out/samples/expected0.npy", "-o", "out"]
    assert_refused(cli, *again, "--target", "ascend")  # It would be replaced.
    assert_refused(cli, *again)  # It would be removed.


def test_an_export_sees_what_is_in_the_way_through_a_new_folder(cli):
    Path("Makefile").write_text("mine")
    assert "Makefile is in the way" in cli("export", "m.onnx", "-o", "new/..", status=2).stderr
    assert Path("Makefile").read_text() == "mine"


def test_large_tensors_are_read_from_wherever_the_file_has_them():
    halves, numbers = X.astype(np.float16), X.astype(np.int64)
    inner = helper.make_graph(
        [node("Constant", [], "inner", value=numpy_helper.from_array(X + 1))],
        "branch",
        [],
        [helper.make_empty_tensor_value_info("inner")],
    )
    nodes = [
        node("Constant", [], "attribute", value=numpy_helper.from_array(X + 2)),
        node("If", ["truth"], "branch", then_branch=inner, else_branch=inner),
    ]
    expected = {"raw": X, "floats": -X, "halves": halves, "numbers": numbers}
    expected |= {"attribute": X + 2, "branch": X + 1}
    proto = onnx.load_from_string(models.model(nodes, [], expected, raw=X, truth=True))
    for name in "floats", "halves", "numbers":
        kind = helper.np_dtype_to_tensor_dtype(expected[name].dtype)
        proto.graph.initializer.append(helper.make_tensor(name, kind, X.shape, expected[name]))
    proto.graph.initializer.append(
        TensorProto(name="empty", data_type=1, dims=[0], raw_data=b"", doc_string="?" * 70000)
    )
    onnx.save(proto, "all.onnx")
    np.testing.assert_equal(fusile.load("all.onnx").run({}), expected)


def test_a_file_is_refused_wherever_it_is_cut():
    content = shifted(X)
    for size in [*range(1, 80), *range(len(content) - 80, len(content))]:
        Path("cut.onnx").write_bytes(content[:size])
        with pytest.raises(fusile.Error, match="cut short"):
            fusile.load("cut.onnx")


def outcome(source):
    try:
        return fusile.load(source)._snapshot()
    except fusile.Error as error:
        return type(error)


def test_a_damaged_file_is_read_as_its_bytes_are():
    """Bytes in memory go to the protobuf parser whole, and a file in pieces."""
    content, random = shifted(X), np.random.default_rng(0)
    for position in [*range(60), *range(-60, 0)] * 8:
        damaged = bytearray(content)
        damaged[position] = random.integers(256)
        Path("damaged").write_bytes(damaged)
        assert outcome("damaged") == outcome(damaged), (position, damaged[position])


def test_a_loaded_model_needs_its_files_no_more():
    Path("whole.onnx").write_bytes(shifted(X))
    loaded = [fusile.load("m.onnx"), fusile.load("whole.onnx")]
    for name in "m.onnx", "m.data", "whole.onnx":
        os.truncate(name, 0)
    for model in loaded:
        np.testing.assert_array_equal(model.run({"x": X})["y"], 2 * X)


# In a process of its own, as the failure would be a signal. A thread keeps changing the file.
LOAD_WHILE_IT_CHANGES = """
import os, sys, threading, fusile, numpy as np
model, victim, how = sys.argv[1:]
file, size, times = os.open(victim, os.O_RDWR), os.path.getsize(victim), 0

def change():
    while True:
        if how == "cut":
            tail = os.pread(file, size, size // 2)
            os.ftruncate(file, size // 2)
            os.pwrite(file, tail, size // 2)
        else:
            os.pwrite(file, os.pread(file, 4, size // 2), size // 2)

threading.Thread(target=change, daemon=True).start()
while times < 3:
    try:
        assert (fusile.load(model).run({"x": np.zeros(1, "f")})["y"] == 7).all()
    except fusile.Error as error:
        times += "the file changed while it was being read" in str(error)
"""


@pytest.mark.parametrize("how", ["cut", "rewritten"])
@pytest.mark.parametrize("victim", ["big.onnx", "big.data"])
def test_a_file_that_changes_during_load_gives_an_error(victim, how):
    content = shifted(np.full(1 << 22, 7, np.float32), size=1)
    Path("big.onnx").write_bytes(content)
    if victim == "big.data":
        save_with_external_data(content, "big.onnx", victim)
    command = [sys.executable, "-c", LOAD_WHILE_IT_CHANGES, "big.onnx", victim, how]
    subprocess.run(command, check=True, timeout=120)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("is_external", [False, True])
def test_weights_are_read_and_packed_in_pieces(threads, is_external):
    """Each is over 2 MiB. Their values are small integers, so every sum is exact."""
    shapes = {"table": (2500, 301), "across": (301, 1920), "down": (832, 1920), "odd": (832, 701)}
    random = np.random.default_rng(0)
    weights = {name: random.integers(-1, 2, shape).astype("f4") for name, shape in shapes.items()}
    nodes = [
        node("Gather", ["table", "rows"], "a"),
        node("MatMul", ["a", "across"], "b"),
        node("Gemm", ["b", "down"], "c", transB=1),
        node("MatMul", ["c", "odd"], "y"),
    ]
    content = models.model(nodes, [port("rows", "int64", [5])], ["y"], **weights)
    Path("large.onnx").write_bytes(content)
    if is_external:
        save_with_external_data(content, "large.onnx", "large.data")
    rows = np.array([0, 1741, 1742, 900, 2499])
    table, across, down, odd = weights.values()
    found = fusile.load("large.onnx", threads=threads).run({"rows": rows})["y"]
    np.testing.assert_array_equal(found, table[rows] @ across @ down.T @ odd)


def test_a_large_sparse_tensor_is_read_from_the_file():
    places = np.arange(len(X)) * 2
    proto = onnx.load_from_string(
        models.model([node("Add", ["x", "w"], "y")], [], ["y"], x=X[:, None])
    )
    parts = numpy_helper.from_array(X, "w"), numpy_helper.from_array(places)
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [len(X), 2]))
    onnx.save(proto, "sparse.onnx")
    np.testing.assert_array_equal(fusile.load("sparse.onnx").run({})["y"], np.c_[2 * X, X])
