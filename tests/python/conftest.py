"""Fixtures for all Python tests. They test whichever fusile `import` finds, and its command."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

import fusile
from switches import IS_STRICT

# Where an in-tree build keeps its programs; see python/CMakeLists.txt.
BUILT_PROGRAMS = Path(fusile.__file__).parents[2] / "bin"


EXPECTED_SKIPS = re.compile(
    "no CUDA device|has a CUDA driver|instruction set|processor's extensions|HFusion corpus"
    "|FUSILE_TEST_ALL|scripts/test packages|corpus/triton|FUSILE_PTO|scripts/gpu-bundle"
)


def program(path):
    """Resolved at once, since tests change the working directory."""
    if not Path(path).is_file():
        raise pytest.UsageError(f"there is no program {path}")
    return Path(path).resolve()


def pytest_addoption(parser):
    parser.addoption("--cli", type=program, help="the fusile command, if not the package's own")
    parser.addoption("--c-example", type=program, help="the program built from examples/embed.c")


def fail_if_unexpected(report):
    if IS_STRICT and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not EXPECTED_SKIPS.search(reason):
            report.outcome, report.longrepr = "failed", f"Unexpectedly {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_unexpected((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_unexpected((yield))


@pytest.fixture
def fixed_machine(monkeypatch):
    """For a test of decisions: the same caches, cores and instruction set on every host."""
    for name, value in {"MACHINE": "typical", "NUM_THREADS": "2", "ISA": "generic"}.items():
        monkeypatch.setenv(f"FUSILE_{name}", value)


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keeps tests out of the user's cache, unless FUSILE_CACHE_DIR names one to reuse."""
    if "FUSILE_CACHE_DIR" not in os.environ:
        os.environ["FUSILE_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="session")
def cli_path(request):
    built = BUILT_PROGRAMS / "fusile"
    installed = Path(sysconfig.get_path("scripts")) / "fusile"
    return (request.config.getoption("--cli") or (built if built.exists() else installed)).resolve()


@pytest.fixture(scope="session")
def cli(cli_path):
    """cli("run", path, status=2, env={...}) runs the command and checks its exit status."""

    def run(*arguments, status=0, env=None, **options):
        result = subprocess.run(
            [cli_path, *map(str, arguments)],
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            **options,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def c_example(request):
    path = request.config.getoption("--c-example") or BUILT_PROGRAMS / "embed"
    if not path.exists():
        pytest.skip("needs --c-example, the program built from examples/embed.c")
    return path.resolve()


@pytest.fixture(scope="session")
def minilm_path():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


@pytest.fixture(params=["generic", "avx2", "avx512", "avx512-emulated", "neon"])
def isa(request):
    """Each instruction set that this build can run here."""
    try:
        fusile.load(b"", isa=request.param)  # Options are read before the model is.
    except fusile.Error as refusal:
        if "instruction set" in str(refusal):
            pytest.skip(str(refusal))
    return request.param


@pytest.fixture
def ascend(cli, tmp_path):
    """ascend("check", content, ...) runs a command for that target on ONNX bytes or MLIR text."""

    def run(command, content, *flags, status=0):
        is_text = isinstance(content, str)
        path = tmp_path / ("model.mlir" if is_text else "model.onnx")
        path.write_bytes(content.encode() if is_text else content)
        return cli(command, path, "--target", "ascend", *flags, status=status)

    return run
