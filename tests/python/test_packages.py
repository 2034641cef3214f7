"""Each way to install the Python package, into a new environment outside the checkout.

Each builds all of Fusile, so these run only as `scripts/test packages`, which fills dist/ first.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(
    os.environ.get("FUSILE_TEST_PACKAGES") != "1", reason="needs `scripts/test packages`"
)

PROGRAM = """
import sys, fusile, numpy
outputs = fusile.load(sys.argv[1]).run(dict(numpy.load("inputs.npz")))
numpy.save("from_python", outputs["last_hidden_state"])
print(open("/proc/self/maps").read())
"""


def newest(pattern):
    return max(ROOT.glob(pattern), key=os.path.getmtime)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_installs_and_runs_minilm(source, minilm_path, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    pattern = {"wheel": "dist/*.whl", "sdist": "dist/*.tar.gz"}.get(source)
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
    run(*pip, "install", "--no-compile", newest(pattern) if pattern else f"git+{ROOT.as_uri()}")
    (package,) = tmp_path.glob("env/lib/*/site-packages/fusile")
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(package))
    assert (tmp_path / "env/share/man/man1/fusile.1").exists()

    ids = np.arange(100, 119)[None]
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    np.savez(tmp_path / "inputs", **inputs)
    mapped = run("env/bin/python", "-c", PROGRAM, minilm_path).split()
    run("env/bin/fusile", "run", minilm_path, "-o", ".", "--input", "inputs.npz")
    expected = onnxruntime.InferenceSession(minilm_path).run(None, inputs)[0]
    for name in "from_python", "last_hidden_state":
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), expected, atol=1e-4, rtol=0)

    if source == "wheel":
        assert "manylinux_2_28" in newest(pattern).name
        for library in "libprotobuf-c", "libsleef":
            assert {Path(word).parent.name for word in mapped if library in word} == {"fusile.libs"}
        for notice in "dlpack", "libzip", "openssl", "protobuf-c", "sleef", "xxhash":
            assert any(path.stat().st_size for path in (package / "_notices" / notice).iterdir())
