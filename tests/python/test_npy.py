"""The command's .npy files, against NumPy's own."""

import io

import numpy as np
import pytest

import small_models as models
from small_models import DTYPES, distinct_values


def saved(values, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, values, version)
    return stream.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


@pytest.fixture
def copy(cli, tmp_path):
    """Passes a file through a model. Returns the file written, or else the message."""

    def run(data, dtype="float32", rank=1, status=0):
        (tmp_path / "m.onnx").write_bytes(models.identity(dtype, [None] * rank))
        (tmp_path / "x.npy").write_bytes(data)
        result = cli("run", "m.onnx", "--input=x=x.npy", "-o.", status=status, cwd=tmp_path)
        return result.stderr if status else (tmp_path / "y.npy").read_bytes()

    return run


def assert_holds(data, values):
    """The file is what NumPy would write, but for how much it pads the header."""
    expected = saved(np.array(values, order="C"))
    header, elements = data[10:].split(b"\n", 1)
    expected_header, expected_elements = expected[10:].split(b"\n", 1)
    assert (header.rstrip(), elements) == (expected_header.rstrip(), expected_elements)
    assert (len(data) - len(elements)) % 64 == 0
    assert np.load(io.BytesIO(data)).shape == values.shape


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_in_and_out(copy, dtype):
    values = distinct_values(dtype, (2, 3))
    assert_holds(copy(saved(values), dtype, 2), values)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2), (1,) * 11 + (2,)])
def test_odd_shapes(copy, shape):
    values = distinct_values("float32", shape)
    assert_holds(copy(saved(values), rank=len(shape)), values)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "F"), (">f4", "C"), (">i8", "F")])
def test_the_way_it_was_saved_changes_nothing(copy, version, dtype, order):
    values = distinct_values(np.dtype(dtype).name, (2, 3, 4))
    data = saved(values.astype(dtype, order=order), version)
    assert_holds(copy(data, values.dtype, 3), values)


def test_headers_of_other_writers(copy):
    values = np.float32([1, 2])
    text = '{"shape":(2L,),\t"fortran_order":False,"descr":"=f4"}\r\n'
    assert_holds(copy(with_header(text, values.tobytes())), values)


GOOD = saved(np.float32([1, 2]))
HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
BAD_FILES = [
    (b"", 2, "not a .npy file"),
    (b"1.0,2.0\n3.0,4.0\n", 2, "not a .npy file"),
    (b"PK\x03\x04....", 2, "the archive is damaged or cut short"),
    (GOOD[:9], 2, "cut short in its header"),
    (GOOD[:40], 2, "cut short in its header"),
    (GOOD[:-1], 2, "is cut short: float32 [2] takes 8 bytes, but there are 7"),
    (GOOD + GOOD, 2, "goes on after its array"),
    (GOOD[:6] + b"\x04" + GOOD[7:], 3, "format 4 is not supported"),
    (with_header("{'descr': '<f4'}"), 2, "it has no fortran_order"),
    (with_header("{'descr': '<f4', "), 2, "expected descr, fortran_order or shape"),
    (with_header("{'descr': '<f4"), 2, "expected a dtype"),
    (with_header(HEADER % "(-1,)"), 2, 'expected an extent at "-1,)}"'),
    (with_header(HEADER % "(1 2)"), 2, "expected an extent"),
    (with_header(HEADER % "(4294967296, 4294967296)"), 2, "the limit is 2^56 elements"),
    (with_header(HEADER % f"({10**30},)"), 2, "is too large"),
    (with_header(HEADER % f"({10**15},)"), 2, "is cut short"),
    (saved(np.ones((1,) * 13)), 3, "rank is over the limit of 12"),
    (saved(np.array(["ab"])), 3, "dtype '<U2' is not supported"),
    (saved(np.array([None])), 3, "arrays of Python objects are not supported"),
    (saved(np.zeros(1, "f4,f4")), 3, "structured arrays are not supported"),
]


@pytest.mark.parametrize(("data", "status", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_named_with_its_fault(copy, data, status, message):
    stderr = copy(data, status=status)
    assert stderr.startswith("fusile: error: input 'x': x.npy: ")
    assert message in stderr
