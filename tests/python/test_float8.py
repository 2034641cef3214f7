"""Every code and every rounding boundary of the 8-bit floats, compiled and interpreted."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import fusile
from eight_bit_floats import (
    CODES,
    E4M3,
    E5M2,
    E8M0,
    HIF8,
    HIF8_VALUES,
    NUMBERS,
    assert_same_values,
    boundaries,
    decode,
    encode,
)
from onnx_models import Graph

NAMES = {E4M3: "e4m3", E5M2: "e5m2", E8M0: "e8m0", HIF8: "hif8"}
each_format = pytest.mark.parametrize("dtype", NAMES, ids=NAMES.get)
each_engine = pytest.mark.parametrize("folded", [False, True], ids=["kernels", "reference"])


def narrowed(graph, values, dtype, saturate):
    return graph.add("Cast", values, to=NUMBERS[dtype], saturate=saturate, round_mode="nearest")


def expected_codes(values, dtype, saturate):
    codes = decode(CODES.view(dtype))
    lowest, highest = (f(codes[np.isfinite(codes)]) for f in (np.min, np.max))
    if saturate:
        values = np.clip(values, lowest, highest)
        values = np.nan_to_num(values) if dtype == HIF8 else values
    elif dtype == E8M0:
        values = np.where(values < lowest, np.nan, values)
    return encode(values, dtype)


@each_engine
def test_every_code_has_its_value(folded):
    graph = Graph(folded)
    for dtype in NAMES:
        graph.add("Cast", CODES.view(dtype), to=TensorProto.FLOAT)
    for dtype, found in zip(NAMES, graph.run(), strict=True):
        assert_same_values(found, decode(CODES.view(dtype)).astype("f4"), NAMES[dtype])


@each_engine
@each_format
def test_every_boundary_rounds_once(dtype, folded):
    singles = boundaries(dtype, np.float32)
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    # An f64 just beside a tie stands for the f32 beside it: rounding it twice would go wrong.
    doubles = boundaries(dtype, np.float64)
    graph, expected = Graph(folded), []
    for saturate in (0, 1):
        for values in (singles, halves, doubles):
            narrowed(graph, values, dtype, saturate)
            with np.errstate(all="ignore"):
                nearest = values.astype("f4")
                side = np.where(values > nearest, np.inf, -np.inf).astype("f4")
                is_odd_or_exact = (nearest == values) | (nearest.view("u4") & 1 == 1)
                odd = np.where(is_odd_or_exact, nearest, np.nextafter(nearest, side))
            expected.append(expected_codes(odd, dtype, saturate))
    for found, wanted in zip(graph.run(), expected, strict=True):
        assert_same_values(found, wanted)


def test_the_published_examples_of_hifloat8():
    values = [1, 0.5, -3, 1.0625, 0.3, 15.5, 18, 100, 240, 40959, 40960, 1.5 * 2**-16, 2**-23]
    values += [-0.0, -(2**-24), -np.inf, np.nan]
    graph = Graph()
    for saturate in (0, 1):
        narrowed(graph, np.array(values, "f4"), HIF8, saturate)
    plain, saturated = (found.tobytes().hex(" ") for found in graph.run())
    assert plain == "08 18 94 09 32 40 41 4a 60 6e 6f 7e 01 00 00 ef 80"
    assert saturated == "08 18 94 09 32 40 41 4a 60 6e 6e 7e 01 00 00 ee 00"
    assert len(np.unique(HIF8_VALUES[np.isfinite(HIF8_VALUES)])) == 253


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_e8m0_rounds_as_onnx_does(mode):
    values = boundaries(E8M0, np.float32)
    values = values[(values >= 2.0**-126) & np.isfinite(values)]
    graph = Graph()
    graph.add("Cast", values, to=NUMBERS[E8M0], round_mode=mode)
    assert_same_values(graph.run()[0], onnx.numpy_helper.to_float8e8m0(values, True, mode))


def test_a_large_integer_is_rounded_once():
    graph = Graph()
    narrowed(graph, np.array([3 << 40, (3 << 40) - 1]), E8M0, 0)
    assert decode(graph.run()[0]).tolist() == [2.0**42, 2.0**41]


@each_format
def test_moving_keeps_every_code(dtype):
    x = CODES.reshape(16, 16).view(dtype)
    graph = Graph()
    graph.add("Where", np.eye(16, dtype=bool), x[::-1], graph.add("Transpose", x))
    graph.add("BitCast", x, to=TensorProto.INT8)
    _, chosen, bits = graph.run()
    assert chosen.dtype == dtype
    assert chosen.tobytes() == np.where(np.eye(16, dtype=bool), x[::-1], x.T).tobytes()
    assert bits.tobytes() == x.tobytes()


def copier(dtype):
    port = helper.make_tensor_value_info("x", NUMBERS[dtype], [256])
    result = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "", [port], [result])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)]).SerializeToString()


@pytest.mark.parametrize("dtype", [E4M3, E5M2, E8M0], ids=NAMES.get)
def test_pytorch_lends_its_tensors(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(CODES).view(getattr(torch, dtype.name))
    found = fusile.load(copier(dtype)).run({"x": tensor})["y"]
    assert (found.dtype, found.tobytes()) == (dtype, CODES.tobytes())


@each_format
def test_files_and_samples(dtype, cli, tmp_path):
    (tmp_path / "copy.onnx").write_bytes(copier(dtype))
    assert fusile.load(tmp_path / "copy.onnx").inputs[0].dtype == dtype
    np.save(tmp_path / "x.npy", CODES.view(dtype))
    cli("run", tmp_path / "copy.onnx", "--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "a")
    assert np.load(tmp_path / "a/y.npy").tobytes() == CODES.tobytes()
    cli("run", tmp_path / "copy.onnx", "-o", tmp_path / "b")
    sampled = decode(np.load(tmp_path / "b/y.npy").view(dtype))
    assert np.all(np.abs(sampled) <= 1)
    assert len(np.unique(sampled)) > 5
