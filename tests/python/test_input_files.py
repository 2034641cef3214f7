"""The command's .npz and .pb inputs, as NumPy and ONNX write them."""

import io
import os
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import small_models as models
from small_models import DTYPES, distinct_values

A = distinct_values("float32", (4, 3))
B = A * A


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.onnx").write_bytes(models.add())


@pytest.fixture
def add(cli):
    """Runs a + b on these words of --input. Returns the sum, or else the message."""

    def run(*words, status=0):
        result = cli("run", "add.onnx", *(f"--input={w}" for w in words), "-o.", status=status)
        return result.stderr if status else np.load("sum.npy")

    return run


def save_pb(path, values, name=None):
    onnx.save_tensor(numpy_helper.from_array(values, name), path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("is_zip64", [False, True])
def test_each_array_feeds_the_input_of_its_name(add, save, is_zip64, monkeypatch):
    if is_zip64:  # Every size and offset is then written as in an archive of over 4 GiB.
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    save("both.npz", b=np.asfortranarray(B), a=A)
    assert (b"PK\x06\x06" in Path("both.npz").read_bytes()) == is_zip64
    np.testing.assert_array_equal(add("both.npz"), A + B)


def test_a_named_input_takes_its_array_or_the_only_one(add):
    np.savez("many.npz", b=A, a=B, labels=np.array(["unread"]))
    np.savez("one.npz", 3 * A)
    np.testing.assert_array_equal(add("a=many.npz", "b=one.npz"), B + 3 * A)


def test_a_tensor_feeds_the_input_that_it_or_the_flag_names(add):
    save_pb("step=1.pb", A, "b")
    save_pb("other.pb", B, "b")
    np.testing.assert_array_equal(add("step=1.pb", "a=other.pb"), A + B)


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize("dtype", [*DTYPES, "int4", "uint2", "float4_e2m1fn"])
def test_tensors_of_every_dtype(cli, dtype, is_raw):
    values = np.array([1, 0, 3, 2, 1]).astype(getattr(ml_dtypes, dtype, dtype))
    if dtype == "int4":
        values[2] = -8
    number = helper.np_dtype_to_tensor_dtype(values.dtype)
    listed = helper.make_tensor("x", number, values.shape, values)
    onnx.save_tensor(numpy_helper.from_array(values, "x") if is_raw else listed, "x.pb")
    Path("m.onnx").write_bytes(models.identity(values.dtype, [5]))
    cli("run", "m.onnx", "--input=x.pb", "-o.")
    assert Path("y.npy").read_bytes().split(b"\n", 1)[1] == values.tobytes()


def archive(*members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as made:
        for name, values in members:
            with made.open(name, "w") as member:
                np.save(member, values)
    return stream.getvalue()


def patched(data, mark, offset, value):
    at = data.index(mark) + offset
    return data[:at] + value + data[at + len(value) :]


def tensor(values, name=None):
    return numpy_helper.from_array(values, name).SerializeToString()


GOOD = archive(("a.npy", A))
DEFLATED = archive(("a.npy", A), method=zipfile.ZIP_DEFLATED)
LIST = b"PK\x01\x02"
TWICE = archive(("a.npy", A), ("c.npy", B)).replace(b"c.npy", b"a.npy")
SHORT = onnx.TensorProto(name="a", data_type=1, dims=[4, 3], float_data=[1]).SerializeToString()
BAD_FILES = [
    ("f.npz", GOOD[:-30], 2, "f.npz: the archive is damaged or cut short"),
    ("f.npz", archive(), 2, "f.npz: the archive holds no arrays"),
    ("f.npz", patched(GOOD, LIST, 2, b"??"), 2, "f.npz: the archive is damaged"),
    ("f.npz", patched(DEFLATED, LIST, 24, b"\x90"), 2, "have the 144 bytes that are listed"),
    ("f.npz", patched(GOOD, A.tobytes(), 0, b"?"), 2, "array 'a': the archive is damaged"),
    ("f.npz", patched(DEFLATED, b"a.npy", 9, b"????"), 2, "array 'a': the archive is damaged"),
    ("f.npz", patched(GOOD, LIST, 8, b"\x01"), 3, "not one that NumPy writes: No password"),
    ("f.npz", patched(GOOD, LIST, 10, b"\x01"), 3, "Compression method not supported"),
    ("f.npz", archive(("a.npy", np.array([{}]))), 3, "array 'a': arrays of Python objects"),
    ("f.npz", archive(("c.npy", A)), 2, "f.npz: unknown input 'c'; the model takes 'a', 'b'"),
    ("f.npz", TWICE, 2, "input 'a' is given twice"),
    ("a=f.npz", TWICE, 2, "input 'a' is given twice"),
    ("b=f.npz", archive(("a.npy", A), ("c.npy", A)), 2, "that name; the archive holds 'a', 'c'"),
    ("f.pb", tensor(A), 2, "f.pb: expected NAME=FILE, as the tensor has no name"),
    ("f.pb", tensor(A, "c"), 2, "f.pb: unknown input 'c'"),
    ("a=f.pb", tensor(A)[:-1], 2, "input 'a': f.pb: not an ONNX tensor, or one that is cut short"),
    ("a=f.pb", b"", 2, "it has no dtype"),
    ("f.pb", SHORT, 2, "found 1 elements, expected 12"),
    ("a=f.pb", tensor(np.array(["text"], object)), 3, "dtype string"),
    ("f.pb", tensor(A.astype("float64"), "a"), 2, "float64"),
]


@pytest.mark.parametrize(
    ("word", "data", "status", "message"), BAD_FILES, ids=range(len(BAD_FILES))
)
def test_a_bad_file_is_named_with_its_fault(add, word, data, status, message):
    Path(word.split("=")[-1]).write_bytes(data)
    assert message in add(word, status=status)


def test_an_array_that_would_inflate_past_memory_is_refused(add, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    stream = io.BytesIO()
    np.savez_compressed(stream, a=A)
    size = struct.pack("<Q", zipfile.ZipFile(stream).getinfo("a.npy").file_size)
    Path("f.npz").write_bytes(stream.getvalue().replace(size, struct.pack("<Q", 1 << 55)))
    assert "array 'a': unpacking it " in add("f.npz", status=2)


@pytest.mark.parametrize(("word", "read"), [("f.npz",) * 2, ("f.pb",) * 2, ("far.pb", "data")])
def test_no_output_replaces_a_file_that_was_read(add, word, read):
    np.savez("f.npz", a=A)
    save_pb("f.pb", A, "a")
    far = numpy_helper.from_array(A, "a")
    onnx.external_data_helper.set_external_data(far, "data")
    far.ClearField("raw_data")
    onnx.save_tensor(far, "far.pb")
    Path("data").write_bytes(A.tobytes())
    save_pb("b.pb", B, "b")
    np.testing.assert_array_equal(add(word, "b.pb"), A + B)

    before = Path(read).read_bytes()
    os.replace(read, "sum.npy")
    os.symlink("sum.npy", read)
    assert "sum.npy" in add(word, "b.pb", status=2)
    assert Path("sum.npy").read_bytes() == before
