"""The inputs that the command makes up."""

import numpy as np
import pytest

import small_models as models
from small_models import node, port

TABLE = np.arange(40, dtype=np.float32)


@pytest.fixture
def sampled(cli, tmp_path):
    """Runs a model, and returns its outputs."""

    def run(model, *flags):
        (tmp_path / "m.onnx").write_bytes(model)
        cli("run", "m.onnx", "-o", "out", *flags, cwd=tmp_path)
        return {path.stem: np.load(path) for path in (tmp_path / "out").iterdir()}

    return run


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_are_spread_and_repeatable(sampled, dtype):
    model = models.identity(dtype, [1000])
    values = sampled(model)["y"].view(dtype).astype(float)
    assert -1 <= values.min() < -0.9 < 0.9 < values.max() <= 1
    assert (sampled(model)["y"].view(dtype) == values).all()


def test_inputs_differ_from_each_other(sampled):
    inputs = [port(name, "float32", [100]) for name in "ab"]
    assert sampled(models.model([node("Sub", ["a", "b"], "y")], inputs, ["y"]))["y"].all()


def test_dimensions_come_from_flags_and_given_inputs(sampled, tmp_path):
    model = models.identity("float32", ["a=b", 2, None, "c"])
    flags = ["--dim", "a=b=3", "--dim", "x.2=0", "--default-dim", "5"]
    assert sampled(model, *flags)["y"].shape == (3, 2, 0, 5)
    np.save(tmp_path / "b.npy", np.ones((7, 3), np.float32))
    assert sampled(models.add(), "--input", "b=b.npy", "--default-dim", 2)["sum"].shape == (7, 3)


def test_an_optional_input_keeps_its_default(sampled):
    model = models.model([node("Neg", ["x"], "y")], [port("x", "float32", [40])], ["y"], x=TABLE)
    assert (sampled(model)["y"] == -TABLE).all()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_indices_cover_the_shortest_axis_that_they_reach(sampled, dtype):
    nodes = [node("Gather", ["long", "i"], "a"), node("Gather", ["short", "i"], "b")]
    inputs = [port("i", dtype, [500])]
    model = models.model(nodes, inputs, ["a", "b"], long=TABLE, short=TABLE[:7])
    assert set(sampled(model)["a"]) == set(range(7))


def test_indices_stay_in_range_through_arithmetic(sampled):
    nodes = [
        node("Mul", ["i", "three"], "scaled"),
        node("Add", ["scaled", "three"], "shifted"),
        node("Gather", ["table", "shifted"], "y"),
    ]
    model = models.model(nodes, [port("i", "int64", [500])], ["y"], table=TABLE, three=3)
    assert len(set(sampled(model)["y"])) > 5


def test_divisors_are_not_zero(sampled):
    inputs = [port(name, "int8", [5000]) for name in "ab"]
    quotients = sampled(models.model([node("Div", ["a", "b"], "y")], inputs, ["y"]))["y"]
    assert quotients.min() < 0 < quotients.max()


@pytest.mark.parametrize("dtype", ["bool", "int64"])
def test_a_mask_hides_some_but_never_a_whole_row(sampled, dtype):
    nodes = [node("Cast", ["mask"], "y", to=1)]
    mask = sampled(models.model(nodes, [port("mask", dtype, [200, 2])], ["y"]))["y"]
    assert set(mask.flat) == {0, 1}
    assert mask.any(axis=1).all()


def test_an_input_that_decides_a_shape_is_one(sampled):
    nodes = [node("Expand", ["table", "shape"], "y")]
    model = models.model(nodes, [port("shape", "int64", [3])], ["y"], table=TABLE)
    assert sampled(model)["y"].shape == (1, 1, 40)


@pytest.mark.parametrize("command", ["run", "check", "export"])
def test_a_shape_that_cannot_be_ones_is_asked_for(cli, tmp_path, command):
    nodes = [node("Reshape", ["table", "shape"], "y")]
    model = models.model(nodes, [port("shape", "int64", [2])], ["y"], table=TABLE)
    (tmp_path / "m.onnx").write_bytes(model)
    refusal = cli(command, tmp_path / "m.onnx", status=2).stderr
    assert "with ones for 'shape', which no --input gives: " in refusal
