"""AddV2 and TensorRedirect."""

import itertools
import re

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from onnx import TensorProto, helper

import fusile
from cann_models import cann_model, cann_node, count_kernels
from fusile.ops import add_v2, infer_dtype, infer_shape, tensor_redirect

FLOATS = [np.float32, np.float16, bfloat16]
SIGNED = [np.int8, np.int16, np.int32, np.int64]
ADDENDS = [*FLOATS, *SIGNED, np.uint8, np.complex64]
COPIED = [*FLOATS, *SIGNED, np.uint8, np.uint16, np.uint32, np.uint64]


def refusal(message):
    return pytest.raises(fusile.Error, match=re.escape(message))


def random_bits(seed, shape, dtype):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(count), dtype).reshape(shape)


@pytest.mark.parametrize(
    ("dtype", "x1", "x2", "expected"),
    [
        (np.float32, [-0.0, 0.0], [-0.0, -0.0], [-0.0, 0.0]),
        (np.float16, [2048, 2048, 65504], [1, 3, 16], [2048, 2052, np.inf]),
        (bfloat16, [256, 256], [1, 3], [256, 260]),
        (np.int8, [127], [1], [-128]),
        (np.uint8, [200], [100], [44]),
        (np.complex64, 1 + 2j, 3 - 5j, 4 - 3j),
    ],
)
def test_sums(dtype, x1, x2, expected):
    found, expected = add_v2(np.array(x1, dtype), np.array(x2, dtype)), np.array(expected, dtype)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ADDENDS)
def test_broadcast_sums_agree_with_numpy(dtype):
    x1, x2 = random_bits(1, (3, 1, 37), dtype), random_bits(2, (5, 37), dtype)
    with np.errstate(all="ignore"):
        found, expected = add_v2(x1, x2), x1 + x2
        if dtype == bfloat16:  # NumPy's comparison does not know its NaN.
            found, expected = np.float32(found), np.float32(expected)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert infer_dtype("AddV2", dtype, dtype) == dtype


COMPLEX = np.complex64(np.arange(12) + 1j * np.arange(20, 32)).reshape(3, 4)


@pytest.mark.parametrize(
    "x", [COMPLEX.T, COMPLEX[::-1, ::2], COMPLEX.astype(">c8"), torch.from_numpy(COMPLEX).T]
)
def test_complex_inputs_in_any_layout(x):
    np.testing.assert_array_equal(add_v2(x, np.complex64([1j])), np.asarray(x) + 1j)


def test_complex_numbers_through_the_command(cli, tmp_path):
    nodes = [cann_node("AddV2", ["x", "c"], ["y"])]
    nodes.insert(0, cann_node("AddV2", ["listed", "listed"], ["c"]))
    model = helper.ModelProto.FromString(cann_model(nodes, {"x": COMPLEX}))
    model.graph.initializer.append(
        helper.make_tensor("listed", TensorProto.COMPLEX64, [], [1 - 2j])
    )
    (tmp_path / "add.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", COMPLEX.astype(">c8"))
    report = cli("run", tmp_path / "add.onnx", "--input", f"x={tmp_path}/x.npy")
    assert "2+16j" in report.stdout
    cli("check", tmp_path / "add.onnx")


@pytest.mark.parametrize(
    ("node", "x"),
    [
        (helper.make_node("Neg", ["x"], ["y"]), COMPLEX),
        (helper.make_node("Cast", ["x"], ["y"], to=TensorProto.COMPLEX64), COMPLEX.real),
    ],
)
def test_real_operators_refuse_complex_numbers(node, x):
    with pytest.raises(fusile.UnsupportedError, match=f"dtype complex64 in {node.op_type}"):
        fusile.load(cann_model([node], {"x": x}))


@pytest.mark.parametrize("dtype", ADDENDS)
def test_empty_sums_run_no_kernel(dtype):
    before = fusile.stats()["kernels_run"]
    for shapes in [[(0,)] * 2, [(0, 3)] * 2, [(0, 3), (1, 3)], [(2, 0, 4)] * 2]:
        y = add_v2(*(np.zeros(shape, dtype) for shape in shapes))
        assert (y.dtype, y.shape) == (dtype, shapes[0])
    assert fusile.stats()["kernels_run"] == before


def test_the_table_of_broadcasting():
    dims = [-1, 0, 1, 2, 3]
    table = [[-1, 0, -1, 2, 3], [0, 0, 0, None, None], [-1, 0, 1, 2, 3], [2, None, 2, 2, None]]
    for (row, a), (column, b) in itertools.product(enumerate(dims[:4]), enumerate(dims)):
        if table[row][column] is None:
            with refusal(f"(AddV2): inputs x1 and x2: shapes [{a}] and [{b}] do not broadcast"):
                infer_shape("AddV2", [a], [b])
        else:
            assert infer_shape("AddV2", [a], [b]) == (table[row][column],)


@pytest.mark.parametrize(
    ("x1", "x2", "expected"),
    [
        ((3, 1), (1, 4), (3, 4)),
        ((8, 8), (1,), (8, 8)),
        ((-1, 1), (5, -1), (5, -1)),
        ((-2,), (3,), (-2,)),
        ((), (-2,), (-2,)),
        ((), (), ()),
        ((2**32, 1, 0), (2**32, 1), (2**32, 2**32, 0)),
    ],
)
def test_the_shape_of_a_sum(x1, x2, expected):
    assert infer_shape("AddV2", x1, x2) == expected


@pytest.mark.parametrize(
    ("x1", "x2", "message"),
    [
        ((0, 3), (2, 3), "shapes [0, 3] and [2, 3] do not broadcast"),
        ((2, 3), (4,), "shapes [2, 3] and [4] do not broadcast"),
        ((2**32, 1), (1, 2**32), "count of shape [4294967296, 4294967296] overflows int64"),
        (
            (1,) * 9,
            (),
            "input x1: found shape [1, 1, 1, 1, 1, 1, 1, 1, 1], expected rank at most 8",
        ),
        (
            (),
            (1,) * 9,
            "input x2: found shape [1, 1, 1, 1, 1, 1, 1, 1, 1], expected rank at most 8",
        ),
    ],
)
def test_shapes_that_cannot_be_added(x1, x2, message):
    with refusal(message):
        infer_shape("AddV2", x1, x2)
    with refusal(message):
        add_v2(*(np.broadcast_to(np.complex64(0), shape) for shape in (x1, x2)))


@pytest.mark.parametrize(
    ("x1", "x2", "message"),
    [
        (np.float16, np.float32, 'found float32, expected float16 to match "x1"'),
        (np.float32, np.float16, 'found float16, expected float32 to match "x1"'),
        (bfloat16, np.float32, 'found float32, expected bfloat16 to match "x1"'),
        (np.float32, bfloat16, 'found bfloat16, expected float32 to match "x1"'),
        (np.float64, np.float64, '(AddV2): input x1 ("x1"): found float64, expected int8, int16'),
        (np.bool_, np.bool_, "found bool, expected int8"),
        (np.complex128, np.complex128, "found complex128, expected int8"),
    ],
)
def test_dtypes_that_cannot_be_added(x1, x2, message):
    with refusal(message):
        infer_dtype("AddV2", x1, x2)
    with refusal(message):
        add_v2(np.zeros(0, x1), np.zeros(0, x2))


@pytest.mark.parametrize("dtype", COPIED)
def test_a_redirect_copies_every_bit(dtype):
    x = random_bits(3, (7, 301), dtype)
    y = tensor_redirect(x)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert not np.shares_memory(x, y)
    assert infer_dtype("TensorRedirect", dtype) == dtype


def test_a_redirect_keeps_special_floats():
    words = np.uint32([0x7FA00001, 0x80000000, 0x00000001, 0xFF800000])
    assert tensor_redirect(words.view(np.float32)).tobytes() == words.tobytes()
    assert tensor_redirect(np.zeros((2, 0), np.float32)).shape == (2, 0)


def test_a_redirect_is_never_fused_away():
    inputs = {"x": np.float32([1, 2, 3])}
    nodes = [cann_node("TensorRedirect", ["x"], ["copy"]), helper.make_node("Neg", ["copy"], ["y"])]
    model = fusile.load(cann_model(nodes, inputs))
    assert model.run(inputs)["y"].tolist() == [-1, -2, -3]
    assert count_kernels(model, inputs) == 2
    assert "a copy in storage of its own" in model.explain(inputs)


@pytest.mark.parametrize("shape", [(2, 3), (-1, 3), (-2,), (2**40, 2**40, 0)])
def test_the_shape_of_a_redirect(shape):
    assert infer_shape("TensorRedirect", shape) == shape


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((), "(TensorRedirect): input x: found shape [], expected rank at least 1"),
        ((1,) * 9, "expected rank at most 8"),
        ((2, -3), "(TensorRedirect): input x: axis 1: found -3"),
        ((2**32, 2**31), "overflows int64"),
    ],
)
def test_shapes_that_cannot_be_redirected(shape, message):
    with refusal(message):
        infer_shape("TensorRedirect", shape)


def test_a_redirect_checks_the_dtype_before_the_rank():
    with refusal("found float64, expected int8"):
        tensor_redirect(np.zeros((), np.float64))
    with refusal("expected rank at least 1"):
        tensor_redirect(np.zeros((), np.float32))
