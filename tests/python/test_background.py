"""The option `compile`, and builds that go on while a model runs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fusile
import small_models as models
from onnx_models import noise

SETUP = """
import os, signal, sys, time, fusile, numpy as np
model, x = fusile.load("add.onnx"), np.arange(30_000, dtype="f").reshape(-1, 3)

def run_is_compiled():
    before = fusile.stats()["interpreted_ops"]
    assert (model.run({"a": x, "b": x})["sum"] == 2 * x).all()
    return fusile.stats()["interpreted_ops"] == before

def run_until(condition):
    while not condition():
        run_is_compiled()
"""


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FUSILE_COMPILE", raising=False)
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FUSILE_CC", str(tmp_path / "cc"))
    Path("add.onnx").write_bytes(models.add())


def write_compiler(commands):
    Path("cc").write_text(f"#!/bin/sh\n{commands}\n")
    Path("cc").chmod(0o755)


def run_program(code):
    """Returns once no process that the program started is left, as each inherits a pipe."""
    readable, writable = os.pipe()
    result = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SETUP + code],
        env=os.environ | {"PYTHONPATH": str(Path(fusile.__file__).parents[1])},
        pass_fds=[writable],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        timeout=100,
    )
    os.close(writable)
    subprocess.run(["cat"], stdin=readable, timeout=100, check=True)
    os.close(readable)
    assert not list(Path().glob("cache/fusile-build-*"))
    return result.returncode


def test_what_runs_long_is_compiled_at_low_priority_and_a_later_process_finds_it():
    write_compiler('nice >> calls; exec cc "$@"')
    for compiled in 1, 0:
        code = f"""
assert not run_is_compiled()
run_until(run_is_compiled)
assert fusile.stats()["kernels_compiled"] == {compiled}
model = fusile.load("add.onnx")
assert run_is_compiled()
model = fusile.load("add.onnx", compile="never")
assert not run_is_compiled()"""
        assert run_program(code) == 0
    assert Path("calls").read_text() == f"{min(os.nice(0) + 5, 19)}\n"


def test_a_first_run_touches_neither_the_compiler_nor_the_cache():
    write_compiler("touch called")
    assert run_program("assert not run_is_compiled()") == 0
    assert sorted(os.listdir()) == ["add.onnx", "cc"]


def test_a_failing_compiler_is_tried_once_and_costs_only_speed():
    write_compiler("echo >> calls; exit 1")
    code = """
run_until(lambda: os.path.exists("calls"))
assert not any(run_is_compiled() for _ in range(2000))"""
    assert run_program(code) == 0
    assert Path("calls").read_text() == "\n"


def test_wait_fails_until_there_is_a_compiler_that_works():
    model, x = fusile.load("add.onnx", compile="wait"), noise(4, 3)
    with pytest.raises(fusile.Error, match="cc' was not found, and the kernels are not in the"):
        model.run({"a": x, "b": x})
    write_compiler("echo no licence; exit 2")
    with pytest.raises(fusile.Error, match="failed with status 2:\nno licence"):
        model.run({"a": x, "b": x})
    write_compiler('exec cc "$@"')
    before = fusile.stats()["interpreted_ops"]
    np.testing.assert_array_equal(model.run({"a": x, "b": x})["sum"], x + x)
    assert fusile.stats()["interpreted_ops"] == before


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("FUSILE_COMPILE", "soon")
    with pytest.raises(fusile.Error, match=r"FUSILE_COMPILE.*expected background, wait or never"):
        fusile.load("add.onnx")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("os._exit(4)", 4),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("os.killpg(0, signal.SIGTERM)", -signal.SIGTERM),
        ("os.killpg(0, signal.SIGINT); time.sleep(100)", -signal.SIGINT),
        ("os.execv('/bin/true', ['true'])", 0),
    ],
)
def test_however_the_process_ends_a_build_leaves_nothing(ending, status):
    write_compiler("mktemp > /dev/null; touch started; sleep 1000; true")
    assert run_program(f"run_until(lambda: os.path.exists('started')); {ending}") == status


def test_a_build_outlasts_a_ctrl_c_that_the_program_survives():
    write_compiler('touch started; until test -e go; do sleep 0.01; done; exec cc "$@"')
    code = """
run_until(lambda: os.path.exists("started"))
signal.signal(signal.SIGINT, lambda *_: open("go", "w").close())
os.killpg(0, signal.SIGINT)
run_until(run_is_compiled)"""
    assert run_program(code) == 0


def test_fork_does_not_wait_for_a_build_and_the_child_makes_its_own():
    write_compiler('mkdir started 2> /dev/null && sleep 1000; exec cc "$@"')
    code = """
run_until(lambda: os.path.exists("started"))
if os.fork() == 0:
    sys.exit(run_until(run_is_compiled))
assert os.wait()[1] == 0"""
    assert run_program(code) == 0


def test_an_export_needs_no_compiler(cli):
    cli("export", "add.onnx", "--dim=rows=2", "-o", "out")
    assert "fus_add_f32" in Path("out/maps.c").read_text()
