"""A downloaded model, unmodified, through each face, against ONNX Runtime."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import fusile
from bench.traffic.streams import STREAMS

TOLERANCE = {"atol": 1e-4, "rtol": 0}


@pytest.fixture(scope="module")
def oracle(minilm_path):
    session = onnxruntime.InferenceSession(minilm_path)
    return lambda batch: session.run(None, batch)[0]


def padded_batch(rows, tokens):
    """The first row is full, and the others end early."""
    random = np.random.default_rng([rows, tokens])
    lengths = np.append(tokens, random.integers(1, tokens + 1, rows - 1))
    mask = (np.arange(tokens) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": random.integers(0, 30522, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape) * mask,
    }


def test_python(minilm_path, oracle):
    model, interpreted = (fusile.load(minilm_path, compile=when) for when in ("wait", "never"))
    for shape in [(3, 17), (1, 1), (1, 128), (2, 65), (8, 7), (1, 512)]:
        batch = padded_batch(*shape)
        states = model.run(batch)["last_hidden_state"]
        assert interpreted.run(batch)["last_hidden_state"].tobytes() == states.tobytes()
        np.testing.assert_allclose(states, oracle(batch), **TOLERANCE, err_msg=str(shape))


def test_command_and_that_a_second_process_calls_no_compiler(cli, minilm_path, oracle, tmp_path):
    log, compiler = tmp_path / "calls", tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\necho >>"{log}"\nexec "{shutil.which("cc")}" "$@"\n')
    compiler.chmod(0o755)
    env = {
        "FUSILE_CACHE_DIR": str(tmp_path / "cache"),
        "FUSILE_CC": str(compiler),
        "FUSILE_COMPILE": "wait",
    }
    batch = padded_batch(2, 19)
    for name, values in batch.items():
        np.save(tmp_path / name, values)
    arguments = ["run", minilm_path, "--json", "-o", ".", *(f"--input={n}={n}.npy" for n in batch)]

    for is_first in (True, False):
        log.write_text("")
        stats = json.loads(cli(*arguments, env=env, cwd=tmp_path).stdout)["stats"]
        assert (stats["kernels_compiled"] > 0, log.read_text() != "") == (is_first, is_first)
        assert stats["interpreted_ops"] == 0
        states = tmp_path / "last_hidden_state.npy"
        np.testing.assert_allclose(np.load(states), oracle(batch), **TOLERANCE)
        states.unlink()


def test_made_up_inputs_suit_it(cli, minilm_path, tmp_path):
    cli("run", minilm_path, "--dim", "batch_size=2", "--default-dim", 19, "-o", tmp_path)
    states = np.load(tmp_path / "last_hidden_state.npy")
    assert states.shape == (2, 19, 384)
    assert np.isfinite(states).all()


def test_c_example(c_example, minilm_path, oracle):
    batch = padded_batch(1, 19)
    batch["token_type_ids"][:] = 0
    printed = subprocess.check_output([c_example, minilm_path, *map(str, batch["input_ids"][0])])
    total = oracle(batch)[0].sum(axis=0)
    embedding = np.array(printed.split(), dtype=float)
    np.testing.assert_allclose(embedding, total / np.linalg.norm(total), atol=1e-5)


def test_python_example_pairs_like_sentences():
    example = Path(__file__).parents[2] / "examples" / "embed.py"
    lines = subprocess.check_output([sys.executable, example], text=True).splitlines()
    similarities = np.array([line.split()[:4] for line in lines[1:5]], dtype=float)
    assert list((similarities - np.eye(4)).argmax(axis=1)) == [1, 0, 3, 2]


@pytest.mark.parametrize("name", ["minilm-fused", "minilm-4", "minilm-4-qdq"])
def test_as_onnx_runtimes_tools_rewrite_it(name):
    path = STREAMS[name].onnx_file()
    as_written = onnxruntime.SessionOptions()  # Else it multiplies a QDQ model's data as bytes.
    as_written.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model, session = fusile.load(path), onnxruntime.InferenceSession(path, as_written)
    for shape in [(3, 17), (1, 1), (2, 65)]:
        batch = padded_batch(*shape)
        states = model.run(batch)["last_hidden_state"]
        np.testing.assert_allclose(states, session.run(None, batch)[0], **TOLERANCE)
