"""The bundle of scripts/gpu-bundle, as far as it can go without a device."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BUNDLE = Path(__file__).parents[2] / "dist/gpu-bundle"


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a CUDA driver")
@pytest.mark.skipif(not BUNDLE.exists(), reason="scripts/gpu-bundle has not built it")
def test_each_part_gets_as_far_as_the_device(tmp_path):
    bundle = shutil.copytree(BUNDLE, tmp_path / "else where")
    reasons = {
        "graphs": "finds no CUDA driver",
        "torch": "PyTorch finds no CUDA device",
        "models": "PyTorch finds no CUDA device",
    }
    bare = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(tmp_path)}
    command = [bundle / "run", "results", *reasons]
    ended = subprocess.run(command, cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.splitlines()[-1]) == (1, "Failed: graphs torch models")
    for part, reason in reasons.items():
        assert reason in (tmp_path / "results" / f"{part}.log").read_text()

    libraries = subprocess.check_output(
        ["ldd", bundle / "bin/test_cuda_on_gpu"], env={"LD_LIBRARY_PATH": bundle / "lib"}, text=True
    )
    foreign = [x.split()[0] for x in libraries.splitlines() if "=>" in x and str(bundle) not in x]
    assert sorted(foreign) == ["libc.so.6", "libm.so.6"]
