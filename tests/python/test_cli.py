"""The fusile command. Its .npy files and made-up inputs have test files of their own."""

import contextlib
import json
import os
import pty
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fusile
import small_models as models
from small_models import distinct_values, node, port

A = distinct_values("float32", (4, 3))
GIVEN = ["--input", "a=a.npy", "--input", "b=a.npy"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.onnx").write_bytes(models.add())
    Path("cut.onnx").write_bytes(models.add()[:30])
    Path("lookup.onnx").write_bytes(models.lookup())
    Path("unsupported.onnx").write_bytes(models.unsupported())
    np.save("a.npy", A)
    np.save("doubles.npy", A.astype(np.float64))
    np.save("index.npy", np.int64([1, 77]))


def with_outputs(names):
    """Output number i is a.npy + i."""
    nodes = [node("Add", ["a", f"c{i}"], name) for i, name in enumerate(names)]
    constants = {f"c{i}": np.float32(i) for i in range(len(names))}
    model = models.model(nodes, [port("a", "float32", [4, 3])], names, **constants)
    Path("named.onnx").write_bytes(model)
    return ["named.onnx", "--input", "a=a.npy"]


def test_version_is_the_packages(cli):
    assert cli("--version").stdout == f"fusile {fusile.__version__}\n"


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("run", "--output DIR"),
        ("check", "--dim NAME=N"),
        ("explain", "--html FILE"),
        ("bench", "--runs N"),
        ("cache", "--clear"),
        ("export", "--flatten-mode MODE  tidy"),
        ("calibrate", "--threads N"),
    ],
)
def test_each_command_has_help(cli, command, flag):
    assert f"\n  {command} " in cli("--help").stdout
    text = cli(command, "--help").stdout
    assert f"Usage: fusile {command} " in text
    assert flag in text


def test_run_shows_the_first_values_and_nothing_else(cli):
    result = cli("run", "add.onnx", *GIVEN)
    assert result.stdout == "sum: float32 [4, 3] = 2, 4, 6, 8, 10, 12, ...\n"
    assert result.stderr == ""


def test_an_axis_may_be_sized_apart_from_its_label(cli):
    result = cli("run", "add.onnx", "--dim", "rows=1", "--dim", "b.0=5")
    assert result.stdout.startswith("sum: float32 [5, 3]")


def test_run_writes_files_and_reports_them(cli):
    report = json.loads(cli("run", "--json", "-o", "new dir/out", *GIVEN, "--", "add.onnx").stdout)
    file = "new dir/out/sum.npy"
    assert report["outputs"] == [{"name": "sum", "dtype": "float32", "shape": [4, 3], "file": file}]
    assert report["stats"].keys() == fusile.stats().keys() - {"fallback_ops"}  # PyTorch's own.
    assert (np.load(file) == A + A).all()


def test_names_and_paths_may_hold_equals_signs(cli):
    model = models.model([node("Neg", ["k=v"], "y")], [port("k=v", "float32", [4, 3])], ["y"])
    Path("m.onnx").write_bytes(model)
    np.save("lr=1.npy", A)
    assert "= -1, -2," in cli("run", "m.onnx", "--input", "k=v=lr=1.npy").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "no command is given"),
        ("walk", 2, "unknown command 'walk'"),
        ("run", 2, "no model is given"),
        ("run add.onnx a.npy", 2, "unexpected argument 'a.npy'"),
        ("run add.onnx --source", 2, "unknown flag '--source'"),
        ("run add.onnx --json=1", 2, "--json takes no value"),
        ("run add.onnx -o", 2, "--output needs a value: DIR"),
        ("run add.onnx --threads x", 2, "option 'threads': found 'x'"),
        ("run add.onnx --target gpu", 2, "expected cpu, cuda or ascend"),
        ("run absent.onnx", 2, "absent.onnx"),
        ("run cut.onnx", 2, "cut.onnx"),
        ("run unsupported.onnx", 3, "StringNormalizer"),
        ("run add.onnx", 2, "leaves open 'rows': use --dim NAME=N, --default-dim N"),
        ("run add.onnx --dim row=2", 2, "unknown dimension 'row'; the model leaves open 'rows'"),
        ("run add.onnx --dim rows", 2, "expected NAME=N"),
        ("run add.onnx --dim rows=-1", 2, "'-1' is not a whole number from 0 up"),
        ("run add.onnx --dim rows=99999999999999999999", 2, "is too large"),
        ("run add.onnx --dim rows=4611686018427387904", 2, "the limit is 2^56 elements"),
        ("run add.onnx --dim rows=2 --input a=a.npy", 2, "'rows' 2, but in input 'a' it is 4"),
        ("run add.onnx --input a.npy", 2, "expected NAME=FILE"),
        ("run add.onnx --input c=a.npy", 2, "unknown input 'c'; the model takes 'a', 'b'"),
        ("run add.onnx --input a=a.npy --input a=a.npy", 2, "input 'a' is given twice"),
        ("run add.onnx --input a=absent.npy", 2, "input 'a': absent.npy: No such file"),
        ("run add.onnx --input a=.", 2, "input 'a': .: not a regular file"),
        ("run add.onnx --input a=doubles.npy", 2, "float64"),
        ("run add.onnx --input a=a.npy -o a.npy", 2, "cannot write a.npy/sum.npy: Not a directory"),
        ("run lookup.onnx --input index=index.npy -o out", 2, "77"),
        ("bench add.onnx --input a=a.npy --runs 0", 2, "from 1 up"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, arguments, status, message):
    before = set(Path().iterdir())
    result = cli(*arguments.split(), status=status)
    assert result.stdout == ""
    assert result.stderr.startswith("fusile: error: ")
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
    assert set(Path().iterdir()) == before


def test_any_output_name_gets_a_file_of_its_own_inside_the_directory(cli):
    names = ["../up", "/absolute", "a/b", "a%2Fb", "..", "a\nb", "é:0", "n" * 300, "n" * 301]
    outputs = json.loads(cli("run", *with_outputs(names), "-o", "out", "--json").stdout)["outputs"]
    assert [output["name"] for output in outputs] == names
    assert {Path(output["file"]) for output in outputs} == set(Path("out").iterdir())
    for i, output in enumerate(outputs):
        assert (np.load(output["file"]) == A + i).all()
    assert Path("out/é:0.npy").exists()


def test_control_characters_do_not_reach_the_terminal(cli):
    arguments = with_outputs(["\x1b[2J\r\n\x9b"])
    assert cli("run", *arguments).stdout.startswith(r"\x1b[2J\x0d\x0a\xc2\x9b: float32")
    assert r"'\x1b[2J'" in cli("run", "add.onnx", "--input", "\x1b[2J=a.npy", status=2).stderr


def test_no_file_is_replaced_unless_all_can_be(cli):
    Path("out/second.npy").mkdir(parents=True)
    Path("out/first.npy").write_text("old")
    result = cli("run", *with_outputs(["first", "second"]), "-o", "out", status=2)
    assert "cannot write out/second.npy: Is a directory" in result.stderr
    assert sorted(os.listdir("out")) == ["first.npy", "second.npy"]
    assert Path("out/first.npy").read_text() == "old"


def test_a_replaced_file_stays_private(cli):
    Path("sum.npy").touch(0o600)
    cli("run", "add.onnx", *GIVEN, "-o", ".", umask=0o022)
    assert (np.load("sum.npy") == A + A).all()
    assert Path("sum.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("command", ["run", "export"])
def test_a_directory_that_cannot_be_made_is_named(cli, command):
    result = cli(command, "add.onnx", *GIVEN, "-o", "a.npy/inner/most", status=2)
    assert "cannot make the directory a.npy/inner: Not a directory" in result.stderr


def test_a_full_disk_leaves_no_partial_file(cli):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    arguments = ["run", "add.onnx", "--dim", "rows=100000", "-o", "out"]
    result = cli(*arguments, status=2, preexec_fn=limit_files)
    assert "cannot write out/sum.npy: File too large" in result.stderr
    assert os.listdir("out") == []


def test_a_terminal_sees_progress_and_then_a_clean_line(cli_path):
    ours, theirs = pty.openpty()
    command = [cli_path, "run", "add.onnx", *GIVEN]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert b"Running..." in shown
    assert shown.endswith(b"Running...\r" + b" " * len("Running...") + b"\r")


def test_check_passes_right_kernels(cli):
    assert cli("check", "add.onnx", *GIVEN).stdout.endswith("\npassed\n")
    report = json.loads(cli("check", "add.onnx", *GIVEN, "--json").stdout)
    assert (report["passed"], report["elements"], report["differences"]) == (True, A.size, [])


def test_the_users_flags_do_not_change_a_result(cli):
    Path("m.onnx").write_bytes(models.absorbing_sum())
    assert cli("check", "m.onnx", env={"FUSILE_CC": "cc -ffast-math"}).stdout.endswith("passed\n")


def test_check_catches_a_compiler_that_miscompiles(cli, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\nexec cc "$@" -ffast-math -fno-finite-math-only\n')
    compiler.chmod(0o755)
    Path("m.onnx").write_bytes(models.absorbing_sum())
    env = {"FUSILE_CACHE_DIR": "cache", "FUSILE_CC": str(compiler)}
    assert "\nFAILED" in cli("check", "m.onnx", status=1, env=env).stdout
    report = json.loads(cli("check", "m.onnx", "--json", status=1, env=env).stdout)
    assert not report["passed"]
    assert report["differences"][0]["wrong_elements"] == A.size


def test_explain_as_text_and_json(cli):
    arguments = ["explain", "add.onnx", *GIVEN]
    text = cli(*arguments).stdout
    assert "Add" in text
    assert "for (" not in text
    assert "for (" in cli(*arguments, "--source").stdout
    assert len(json.loads(cli(*arguments, "--json", "--measure").stdout)["kernels"]) == 1
    assert "exclude each other" in cli(*arguments, "--html", "x", "--json", status=2).stderr


def test_explain_as_a_page(cli):
    assert cli("explain", "add.onnx", *GIVEN, "--html", "page.html").stdout == ""
    assert Path("page.html").read_text().lower().startswith("<!doctype html>")


def test_bench_reports_ordered_times(cli):
    arguments = ["bench", "add.onnx", *GIVEN, "--runs", "20", "--threads", "1"]
    report = json.loads(cli(*arguments, "--json").stdout)
    assert (report["runs"], report["threads"]) == (20, 1)
    assert 0 <= report["min_seconds"] <= report["median_seconds"] <= report["p90_seconds"]
    assert "\nmedian " in cli(*arguments).stdout


def test_the_cache_fills_serves_without_a_compiler_and_clears(cli, tmp_path):
    env = {"FUSILE_CACHE_DIR": str(tmp_path / "cache"), "FUSILE_COMPILE": "wait"}

    def report(*arguments):
        return json.loads(cli(*arguments, "--json", env=env).stdout)

    assert report("cache")["libraries"] == 0
    assert report("run", "add.onnx", *GIVEN)["stats"]["kernels_compiled"] > 0
    assert report("cache")["libraries"] > 0
    assert report("run", "add.onnx", *GIVEN)["stats"]["kernels_compiled"] == 0
    assert cli("cache", "--clear", env=env).stdout.startswith(f"{tmp_path}/cache\nlibraries: 0;")


def test_later_plans_use_a_calibration(cli, tmp_path):
    env = {"FUSILE_CACHE_DIR": str(tmp_path / "cache")}

    def report(*arguments):
        return json.loads(cli(*arguments, "--json", env=env).stdout)

    before = report("explain", "add.onnx", *GIVEN)["limits"]
    calibration = report("calibrate")
    assert all(figure > 0 for figure in calibration["figures"].values())
    limits = report("explain", "add.onnx", *GIVEN)["limits"]
    assert limits != before
    assert limits["bytes_per_ns"]["memory"] <= 1 / calibration["figures"]["memory_read"]
    (tmp_path / "cache" / calibration["path"]).unlink()
    assert report("explain", "add.onnx", *GIVEN)["limits"] == before


def test_calibrating_needs_a_compiler(cli):
    env = {"FUSILE_CACHE_DIR": "cache", "FUSILE_CC": "no-such-compiler"}
    assert "compiler 'no-such-compiler' was not found" in cli("calibrate", status=2, env=env).stderr


@pytest.mark.parametrize("command", ["run", "check", "bench --runs=1", "explain --measure"])
def test_no_command_on_a_model_needs_a_compiler(cli, command):
    env = {"FUSILE_CACHE_DIR": "cache", "FUSILE_CC": "no-such-compiler"}
    assert cli(*command.split(), "add.onnx", *GIVEN, env=env).stderr == ""


@pytest.mark.parametrize("command", ["run", "check", "bench --runs=1", "explain --measure"])
def test_a_failing_compiler_warns_whoever_waits_for_it(cli, command):
    env = {"FUSILE_CACHE_DIR": "cache", "FUSILE_CC": "false"}
    warning = "fusile: warning: kernels run without compiled code: the C compiler 'false' failed"
    printed = cli(*command.split(), "add.onnx", *GIVEN, env=env).stderr
    assert printed == ("" if command == "run" else f"{warning} with status 1\n")
    assert cli(*command.split(), "add.onnx", *GIVEN, "--compile=never", env=env).stderr == ""
