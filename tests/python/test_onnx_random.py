"""Random operators: their distributions, and when they repeat."""

import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import fusile
from onnx_models import floats, model_of, run_node, single_node

COUNT = 40_000


def assert_follows(draws, cumulative):
    """By Kolmogorov and Smirnov's test, at a level of 1e-7."""
    gaps = cumulative(np.sort(draws.astype(np.float64))) - np.arange(COUNT) / COUNT
    assert np.abs(gaps).max() < 2.9 / math.sqrt(COUNT)


def load_noise(**attributes):
    model, _ = single_node("RandomNormal", shape=[COUNT], **attributes)
    return fusile.load(model.SerializeToString())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(dtype):
    like = np.zeros(COUNT, dtype)
    uniform = run_node("RandomUniformLike", like, low=-1.0, high=3.0, seed=1.0)
    assert uniform.dtype == dtype
    assert -1 <= uniform.min() < uniform.max() < 3
    assert_follows(uniform, lambda x: (x + 1) / 4)
    normal = run_node("RandomNormalLike", like, mean=2.0, scale=3.0, seed=2.0)
    assert_follows(normal, np.vectorize(lambda x: math.erfc((2 - x) / math.sqrt(18)) / 2))


def test_choices_come_in_proportion():
    chances = floats(0, 0.2, 0.8, 0)
    flips = run_node("Bernoulli", np.tile([*chances, floats(1)[0]], (COUNT, 1)), seed=3.0)
    np.testing.assert_allclose(flips.mean(0), [*chances, 1], 0.04)
    with np.errstate(divide="ignore"):
        scores = np.log([chances, chances[::-1]]) + 500
    classes = run_node("Multinomial", scores, sample_size=COUNT, seed=4.0)
    shares = [np.bincount(row, minlength=4) / COUNT for row in classes]
    np.testing.assert_allclose(shares, [chances, chances[::-1]], 0.04)


def test_dropout_scales_what_it_keeps():
    x = np.full(COUNT, 3, np.float32)
    y, mask = run_node("Dropout", x, np.float32(0.25), True, outputs=("y", "mask"))
    np.testing.assert_allclose(y, 4 * mask)
    assert abs(mask.mean() - 0.75) < 0.02


def test_a_seed_gives_the_same_numbers_every_time():
    model = load_noise(seed=5.0)
    first = model.run({})["y"]
    np.testing.assert_array_equal(model.run({})["y"], first)
    assert not np.array_equal(load_noise(seed=5.5).run({})["y"], first)


def test_nodes_without_a_seed_are_independent():
    nodes = [helper.make_node("RandomNormal", [], [name], shape=[COUNT]) for name in "ab"]
    model = fusile.load(model_of(nodes, {}, outputs="ab").SerializeToString())
    assert not model.inputs
    models = [model, pickle.loads(pickle.dumps(model)), model.select(["b"])]
    draws = [draw for each in models for draw in each.run({}).values()]
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(5), atol=0.04)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_run_repeats_another_in_any_thread_or_process():
    model = load_noise()

    def draw(_=None):
        return model.run({})["y"][:8].tobytes()

    with ThreadPoolExecutor(2) as threads:
        draws = list(threads.map(draw, range(6)))
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, draw())
        finally:
            os._exit(0)
    os.close(writer)
    draws += [draw(), os.read(reader, 32)]
    os.close(reader)
    os.waitpid(child, 0)
    assert {len(bits) for bits in draws} == {32}
    assert len(set(draws)) == 8


def test_all_stages_of_a_run_see_one_draw():
    nodes = [
        helper.make_node("Bernoulli", ["x"], ["flips"]),
        helper.make_node("NonZero", ["flips"], ["y"]),
    ]
    feed = {"x": np.full(200, 0.5, np.float32)}
    model = fusile.load(model_of(nodes, feed, outputs=("flips", "y")).SerializeToString())
    for _ in range(4):
        flips, positions = model.run(feed).values()
        np.testing.assert_array_equal(positions, np.nonzero(flips))


@pytest.mark.parametrize("trains", [True, False])
def test_check_passes_and_an_export_takes_the_seed_that_it_reads(cli, tmp_path, trains):
    nodes = [
        helper.make_node("Cast", ["x"], ["reals"], to=TensorProto.FLOAT),
        helper.make_node("Dropout", ["reals", "", "trains"], ["y"]),
    ]
    model = model_of(nodes, {"x": np.arange(64)}, {"trains": np.array(trains)})
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    cli("check", tmp_path / "m.onnx")
    cli("explain", tmp_path / "m.onnx")
    cli("export", tmp_path / "m.onnx", "-o", tmp_path / "out")
    assert ("fusile.seed" in (tmp_path / "out/model.h").read_text()) == trains
