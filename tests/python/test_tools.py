"""Model.explain, check and export. The command's own tests cover what the reports say."""

import os
import pickle

import numpy as np
import onnxruntime
import pytest

import fusile
import small_models as models
from onnx_models import noise
from small_models import node, port

MODEL = models.model(
    [node("MatMul", ["x", "w"], "scores"), node("Softmax", ["scores"], "y")],
    [port("x", "float32", ["rows", 24])],
    ["y"],
    w=noise(24, 40),
)
X = noise(6, 24)
STRIDED = {
    "part of each row": noise(6, 50)[:, 3:27],
    "every other": noise(12, 48)[::2, ::2],
    "transposed": noise(24, 6).T,
    "reversed": X[::-1, ::-1],
    "broadcast": np.broadcast_to(X[0], X.shape),
}
SETTINGS = {
    "cpu": {},
    "910b": {"target": "ascend", "mm_map_mode": "macro_instr"},
    "950": {"target": "ascend", "chip": "950", "blocks": 3, "where_revision": "a"},
}


@pytest.fixture(params=SETTINGS)
def settings(request):
    return SETTINGS[request.param]


@pytest.fixture
def model(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return fusile.load(MODEL, **settings)


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_each_does_what_the_command_does(model, settings, cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.save("x.npy", X)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    arguments = ["model.onnx", "--input=x=x.npy", *flags]
    assert model.explain({"x": X}) == cli("explain", *arguments).stdout
    assert model.check({"x": X}) == cli("check", *arguments).stdout
    model.export({"x": X}, tmp_path / "ours")
    cli("export", *arguments, "-o", "theirs")
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs") != {}


@pytest.mark.parametrize("layout", STRIDED)
def test_strided_inputs_are_explained_and_checked_but_not_exported(model, layout):
    inputs = {"x": STRIDED[layout]}
    assert "Softmax" in model.explain(inputs)
    assert model.check(inputs).endswith("\npassed\n")
    with pytest.raises(fusile.Error, match="input 'x': found strides; an export takes dense"):
        model.export(inputs, "out")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "missing input 'x'"),
        ({"x": X, "z": X}, "unknown input 'z'"),
        ({"x": X.astype(np.int32)}, "input 'x'.*int32"),
    ],
)
def test_wrong_inputs_are_named(model, inputs, message):
    for tool in model.explain, model.check, lambda inputs: model.export(inputs, "out"):
        with pytest.raises(fusile.Error, match=message):
            tool(inputs)
    assert os.listdir() == []


def test_a_wrong_folder_is_refused(model, tmp_path):
    (tmp_path / "model.h").write_text("mine")
    faults = {
        "a\0b": "the folder contains a null character",
        ".": "model.h is in the way",
    }
    for folder, message in faults.items():
        with pytest.raises(fusile.Error, match=message):
            model.export({"x": X}, folder)
    with pytest.raises(TypeError, match="not NoneType"):
        model.export({"x": X}, None)
    assert os.listdir() == ["model.h"]


def test_cuda_takes_no_prefix(tmp_path):
    fusile.load(MODEL).export({"x": X}, tmp_path, prefix="odds")
    assert "odds_run(" in (tmp_path / "model.h").read_text()
    with pytest.raises(fusile.Error, match="the target 'cuda' takes no prefix"):
        fusile.load(MODEL, target="cuda").export({"x": X}, tmp_path, prefix="odds")


def test_a_difference_is_raised(tmp_path):
    """The compiler is made to leave out every exp."""
    cc = tmp_path / "cc"
    cc.write_text(
        "#!/bin/sh\n"
        "for f; do case $f in *.c) sed -i 's/= fus_exp_f32(tile->math, /= (/' $f; esac; done\n"
        'exec cc "$@"\n'
    )
    cc.chmod(0o700)
    model = fusile.load(MODEL, cc=cc, cache_dir=tmp_path / "cache")
    with pytest.raises(fusile.Error, match="Softmax"):
        model.check({"x": X})


def test_an_ascend_export_has_the_given_inputs_as_samples(tmp_path):
    fusile.load(MODEL, target="ascend").export({"x": X}, tmp_path)
    (expected,) = onnxruntime.InferenceSession(MODEL).run(None, {"x": X})
    np.testing.assert_array_equal(np.load(tmp_path / "samples/input0.npy"), X)
    np.testing.assert_allclose(np.load(tmp_path / "samples/expected0.npy"), expected, rtol=1e-4)


def test_ascend_runs_nothing_and_a_pickle_keeps_its_options():
    model = pickle.loads(pickle.dumps(fusile.load(MODEL, **SETTINGS["950"])))
    assert model.explain({"x": X}).startswith("Ascend 950.")
    with pytest.raises(fusile.UnsupportedError, match="the target 'ascend' runs no model"):
        model.run({"x": X})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cpu", "chip": "950"}, "option 'chip' needs the target 'ascend'"),
        ({"chip": "310p"}, "option 'chip': found '310p'; expected 910b or 950"),
        ({"blocks": 49}, "option 'blocks': the 910b has only 48 vector cores"),
        ({"mm_map_mode": "core_op"}, "option 'mm_map_mode': MmMapMode core_op is not supported"),
        ({"where_revision": "c"}, "option 'where_revision': found 'c'; expected b or a"),
    ],
)
def test_a_wrong_option_of_ascend_is_named(options, message):
    with pytest.raises(fusile.Error, match=message):
        fusile.load(MODEL, **{"target": "ascend"} | options)
