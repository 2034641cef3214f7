"""The dtypes that graphs hold as others, against ml_dtypes."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import fusile
from onnx_models import dtype_number, model_of, run_node

INTEGERS = ["int2", "int4", "uint2", "uint4"]
FLOATS = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def load(nodes, feed, weights=()):
    model = model_of(nodes, feed, opset=25)
    model.graph.initializer.extend(weights)
    return fusile.load(model.SerializeToString())


def cast(x, dtype, **attributes):
    return run_node("Cast", x, to=dtype_number(dtype), opset=25, **attributes)


def every_value(dtype):
    bits = (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_every_code_is_read(dtype):
    x = every_value(dtype)[::-1]
    np.testing.assert_array_equal(cast(x, np.float32), x.astype(np.float32))


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_to_even(dtype):
    values = np.unique(every_value(dtype).astype(np.float32))[:-1]
    ties = np.float32([*(values[1:] + values[:-1]) / 2, 248, 61440, -0.0, 1e-30, -1e30, np.inf])
    x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_same_bits(cast(x, dtype, saturate=0), x.astype(dtype))
    assert_same_bits(cast(x, dtype), numpy_helper.saturate_cast(x, np.dtype(dtype)))


def test_a_double_is_rounded_once():
    assert cast(np.float64([2.5, 2.5 + 1e-12]), "float4_e2m1fn").tolist() == [2, 3]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(dtype):
    x = np.arange(-40, 40)
    assert_same_bits(cast(x, dtype), x.astype(dtype))


@pytest.mark.parametrize(("raw", "width"), [(True, 11), (True, 12), (False, 11)])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_weights_are_unpacked_and_moved(dtype, raw, width):
    values = every_value(dtype)
    table = np.resize(values[values.astype(np.float32) != 0], (7, width))
    table[np.isnan(table.astype(np.float32))] = 1
    weight = helper.make_tensor("w", dtype_number(dtype), table.shape, table, raw=raw)
    feed = {"i": np.int64([6, 0, -2])}
    nodes = [
        helper.make_node("Gather", ["w", "i"], ["rows"]),
        helper.make_node("Transpose", ["rows"], ["y"]),
    ]
    model = pickle.loads(pickle.dumps(load(nodes, feed, [weight])))
    assert_same_bits(model.run(feed)["y"], table[feed["i"]].T)


def test_a_packed_weight_of_the_wrong_size_is_refused():
    nodes = [helper.make_node("Identity", ["w"], ["y"])]
    weight = numpy_helper.from_array(np.zeros(5, "int4"), "w")
    weight.raw_data = bytes(5)
    with pytest.raises(
        fusile.Error, match=r'"w": found 5 bytes of data, expected 3 for int4 \[5\]'
    ):
        load(nodes, {}, [weight])
    weight.ClearField("raw_data")
    weight.int32_data.extend([1, 2])
    with pytest.raises(fusile.Error, match='"w": found 2 packed bytes, expected 3'):
        load(nodes, {}, [weight])


def test_arithmetic_is_refused():
    with pytest.raises(fusile.UnsupportedError, match="dtype int4 in Add"):
        load([helper.make_node("Add", ["x", "x"], ["y"])], {"x": every_value("int4")})


@pytest.mark.parametrize(("dtype", "text"), [("int4", "-3"), ("complex128", "-3+0j")])
def test_through_the_command(cli, tmp_path, dtype, text):
    x = np.int8([-3, 5]).astype(dtype)
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], {"x": x})
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", x)
    assert text in cli("run", tmp_path / "m.onnx", "--input", f"x={tmp_path / 'x.npy'}").stdout
