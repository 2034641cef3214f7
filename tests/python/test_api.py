"""The Python package."""

import array
import ctypes
import gc
import pickle
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import fusile
import small_models as models
from small_models import DTYPES, distinct_values, node, port

A = distinct_values("float32", (4, 3))


@pytest.fixture(scope="module")
def add():
    return fusile.load(models.add())


def copied(value, dtype, rank):
    """The value, passed through a model."""
    return fusile.load(models.identity(dtype, [None] * rank)).run({"x": value})["y"]


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


class OnlyDLPack:
    def __init__(self, values, device=1):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


def misaligned(values):
    moved = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


def field_of_records(values):
    records = np.zeros(values.shape, [("value", values.dtype), ("flag", "u1")])
    records["value"] = values
    return records["value"]


LAYOUTS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[:1], (5, 6)),
    "empty": lambda x: x[:0],
    "misaligned": misaligned,
    "field": field_of_records,
}


def test_paths_and_bytes_load_alike(tmp_path):
    path = tmp_path / "é model.onnx"
    data = models.add()
    path.write_bytes(data)
    for source in (path, str(path), data, bytearray(data), memoryview(data)):
        assert_same(fusile.load(source).run({"a": A, "b": A})["sum"], A + A)


def test_ports_are_as_declared():
    inputs = [port("x", "float32", ["rows", None, 3]), port("bias", "float32", [3])]
    nodes = [node("Add", ["x", "bias"], "z"), node("Shape", ["x"], "a")]
    model = fusile.load(models.model(nodes, inputs, ["z", "a"], bias=np.ones(3, np.float32)))
    assert model.inputs == (
        fusile.Port("x", np.float32, ("rows", None, 3), optional=False),
        fusile.Port("bias", np.float32, (3,), optional=True),
    )
    assert [(p.name, p.dtype) for p in model.outputs] == [("z", np.float32), ("a", np.int64)]

    x = A[None]
    assert list(model.run({"x": x})) == ["z", "a"]
    assert_same(model.run({"x": x, "bias": A[1]})["z"], x + A[1])
    assert_same(model.run({"x": x})["z"], x + 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_in_and_out(dtype):
    values = distinct_values(dtype, (4, 3))
    assert_same(copied(values, dtype, 2), values)
    assert_same(copied(values[1, 1], dtype, 0), np.asarray(values[1, 1]))
    if dtype != "bfloat16":
        assert_same(copied(OnlyDLPack(values), dtype, 2), values)
        assert_same(copied(values.astype(values.dtype.newbyteorder()), dtype, 2), values)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_change_a_result(layout, dtype):
    values = LAYOUTS[layout](distinct_values(dtype, (4, 6)))
    assert_same(copied(values, dtype, 2), values)


def test_other_libraries_arrays_are_taken():
    import torch

    assert_same(copied(array.array("i", [1, 2]), "int32", 1), np.int32([1, 2]))
    assert_same(copied((ctypes.c_double * 2)(1, 2), "float64", 1), np.float64([1, 2]))
    tensor = torch.tensor(A)
    assert_same(copied(tensor[1:].T, "float32", 2), A[1:].T)
    assert_same(copied(tensor.bfloat16(), "bfloat16", 2), A.astype(ml_dtypes.bfloat16))
    with pytest.raises(fusile.Error, match=r"input 'x'.*detach"):
        copied(tensor.requires_grad_(), "float32", 2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_inputs_are_not_copied(dtype):
    larger_than_memory = np.broadcast_to(np.ones(1, dtype), (1 << 45,))
    nodes = [node("Slice", ["x", "start", "end"], "y")]
    model = fusile.load(models.model(nodes, [port("x", dtype, [None])], ["y"], start=[0], end=[2]))
    assert_same(model.run({"x": larger_than_memory})["y"], np.ones(2, dtype))


def test_outputs_are_aligned_and_outlive_the_model():
    model = fusile.load(models.add())
    first = model.run({"a": A, "b": A})["sum"]
    second = model.run({"a": A, "b": -A})["sum"]
    del model
    gc.collect()
    assert first.ctypes.data % 64 == 0
    second += 1
    assert_same(first, A + A)
    assert_same(second, np.ones_like(A))


def test_no_reference_to_an_input_is_kept(add):
    values = A.copy()
    alive = weakref.ref(values)
    add.run(types.MappingProxyType({"a": values, "b": OnlyDLPack(values)}))
    with pytest.raises(fusile.Error, match="input 'b' is a NoneType"):
        add.run({"a": values, "b": None})
    del values
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, "missing input 'b'; the model takes 'a', 'b'"),
        ({"a": A, "B": A}, "unknown input 'B'; the model takes 'a', 'b'"),
        ({"a": A, "b": A, 0: A}, "input names must be str"),
        ({"a": A, "b": [1.0]}, "input 'b' is a list; expected an array"),
        ({"a": A, "b": A.astype(np.float64)}, "'b'.*float64.*float32"),
        ({"a": A, "b": A[0]}, "'b'.*rank"),
        ({"a": A, "b": A[:, :2]}, r"'b'.*2.*3"),
    ],
)
def test_a_wrong_input_is_named_and_the_model_lives(add, inputs, message):
    with pytest.raises(fusile.Error, match=message) as caught:
        add.run(inputs)
    assert caught.type is fusile.Error
    assert_same(add.run({"a": A, "b": A})["sum"], A + A)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (A.astype("S4"), "input 'b' has dtype .S4"),
        (A.astype(object), "input 'b' has dtype object"),
        (np.ones((1,) * 13, np.float32), "input 'b' has rank 13; the limit is 12"),
        (OnlyDLPack(A, device=2), "input 'b' is on another device"),
    ],
)
def test_an_unsupported_input_is_named(add, value, message):
    with pytest.raises(fusile.UnsupportedError, match=message):
        add.run({"a": A, "b": value})


def test_inputs_must_be_a_mapping(add):
    with pytest.raises(TypeError, match=r"map the names \('a', 'b'\) to arrays"):
        add.run([A, A])


def test_load_says_what_is_wrong(tmp_path):
    with pytest.raises(fusile.Error, match=r"absent\.onnx.*No such file"):
        fusile.load(tmp_path / "absent.onnx")
    with pytest.raises(fusile.Error, match="null character"):
        fusile.load("model.onnx\0")
    with pytest.raises(fusile.Error, match="option 'threads': found '0'"):
        fusile.load(models.add(), threads=0)
    with pytest.raises(fusile.Error, match="'fast' and 'strict'"):
        fusile.load(models.add(), fast=True, strict=True)
    with pytest.raises(fusile.UnsupportedError, match="StringNormalizer") as caught:
        fusile.load(models.unsupported())
    assert type(pickle.loads(pickle.dumps(caught.value))) is fusile.UnsupportedError


def test_an_option_may_be_a_numpy_scalar():
    with pytest.raises(fusile.Error, match="'fast' and 'strict'"):
        fusile.load(models.add(), threads=np.int64(2), fast=np.True_, strict=1)
    with pytest.raises(fusile.Error, match=r"option 'threads': found '1\.5'"):
        fusile.load(models.add(), threads=1.5)


def test_the_onnx_backend_needs_no_import_of_its_own():
    program = "import fusile; assert fusile.onnx_backend.supports_device('CPU')"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_threads_share_a_model(add):
    def work(rows):
        values = distinct_values("float32", (rows, 3))
        for _ in range(200):
            assert_same(add.run({"a": values, "b": values})["sum"], values + values)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [2, 3, 2, 500]))


def test_a_run_releases_the_gil(add):
    """With no switch forced, the other thread can advance only while a run is under way."""
    feed = dict.fromkeys("ab", np.ones((100_000, 3), np.float32))
    add.run(feed)
    gate, advanced = threading.Event(), []
    other = threading.Thread(target=lambda: advanced.append(gate.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.set()
        assert any(add.run(feed) and advanced for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_explain_names_the_operators(add):
    assert "Add" in add.explain({"a": A, "b": A})
    with pytest.raises(fusile.Error, match="missing input 'b'"):
        add.explain({"a": A})
