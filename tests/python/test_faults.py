"""Faults of the machine, as a user meets them. tests/c/test_cache.c has more."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fusile
import small_models as models

A = models.distinct_values("float32", (4, 3))
RUN = ["run", "add.onnx", "--input", "a=a.npy", "--input", "b=a.npy"]


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSILE_COMPILE", "wait")
    Path("add.onnx").write_bytes(models.add())
    np.save("a.npy", A)
    Path("disk").mkdir()


@pytest.fixture
def on_small_disk(cli_path):
    """Runs the command where disk/ is a file system of its own, and lists what is left there."""
    if subprocess.run("unshare -rm mount -t tmpfs none disk", shell=True).returncode:
        pytest.skip("needs to mount a tmpfs in a namespace of its own")

    def run(mount_options, *words, **variables):
        script = f"""mount -t tmpfs -o {mount_options} none disk && "$@"
            status=$?; find disk -type f > left; exit $status"""
        command = ["unshare", "-rm", "sh", "-c", script, "sh", cli_path, *words]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert Path("left").read_text() == ""
        return result

    return run


@pytest.mark.parametrize("options", ["ro,mode=700", "size=4k,mode=700", "noexec,mode=700"])
def test_a_cache_that_takes_nothing_costs_one_warning(on_small_disk, options):
    result = on_small_disk(options, *RUN, "-o", "out", FUSILE_CACHE_DIR="disk")
    assert result.returncode == 0
    np.testing.assert_array_equal(np.load("out/sum.npy"), A + A)
    assert result.stderr.startswith("fusile: warning: kernels cannot be saved in the cache 'disk'")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "cause"), [("ro", "Read-only file system"), ("size=4k", "No space left on device")]
)
def test_with_nowhere_to_write_the_cause_is_named(on_small_disk, options, cause):
    building = on_small_disk(options + ",mode=700", *RUN, FUSILE_CACHE_DIR="disk", TMPDIR="disk")
    saving = on_small_disk(options, "run", "add.onnx", "--dim", "rows=9999", "-o", "disk")
    for result in building, saving:
        assert result.returncode == 2
        assert cause in result.stderr


def test_with_nowhere_to_load_kernels_from_the_cause_is_named(on_small_disk):
    result = on_small_disk("noexec,mode=700", *RUN, FUSILE_CACHE_DIR="disk", TMPDIR="disk")
    assert result.returncode == 2
    assert "cannot be loaded from 'disk', which is mounted noexec" in result.stderr


def test_without_a_home_the_warning_says_so(cli):
    env = dict.fromkeys(["FUSILE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], "")
    assert "as HOME is not set" in cli(*RUN, env=env).stderr


def test_python_warns_of_a_cache_that_cannot_be_made():
    model = fusile.load("add.onnx", cache_dir="a.npy/cache")
    with pytest.warns(RuntimeWarning, match="cannot be saved in the cache 'a.npy/cache'"):
        np.testing.assert_array_equal(model.run({"a": A, "b": A})["sum"], A + A)


def test_sixteen_commands_fill_one_cache(cli, cli_path):
    env = {"FUSILE_CACHE_DIR": "cache"}
    commands = [[cli_path, *RUN, "-o", f"out{i}"] for i in range(16)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    for i, child in enumerate(
        [subprocess.Popen(c, env=os.environ | env, **pipes) for c in commands]
    ):
        assert (child.communicate()[1], child.returncode) == (b"", 0)
        np.testing.assert_array_equal(np.load(f"out{i}/sum.npy"), A + A)
    assert json.loads(cli(*RUN, "--json", env=env).stdout)["stats"]["kernels_compiled"] == 0
    assert not list(Path("cache").glob("fusile-build-*"))


IN_PYTHON = """
import fusile, numpy
try:
    fusile.load("add.onnx").run(dict.fromkeys("ab", numpy.load("a.npy")))
except KeyboardInterrupt as interrupt:
    print("interrupted", interrupt.__context__)
"""


@pytest.mark.parametrize("is_python", [False, True])
def test_ctrl_c_during_a_build_leaves_nothing(cli_path, is_python):
    Path("cc").write_text("#!/bin/sh\nkill -INT 0\n")  # To its process group, as a terminal does.
    Path("cc").chmod(0o755)
    result = subprocess.run(
        [sys.executable, "-c", IN_PYTHON] if is_python else [cli_path, *RUN],
        env=os.environ
        | {
            "FUSILE_CACHE_DIR": "cache",
            "FUSILE_CC": "./cc",
            "PYTHONPATH": str(Path(fusile.__file__).parents[1]),
        },
        capture_output=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    expected = (0, b"interrupted None\n") if is_python else (-signal.SIGINT, b"")
    assert (result.returncode, result.stdout, result.stderr) == (*expected, b"")
    assert os.listdir("cache") == []
