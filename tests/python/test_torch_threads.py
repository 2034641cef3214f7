"""Compiled code runs on PyTorch's threads. Each test needs a process whose pool has no workers."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")

PRELUDE = """
import os, signal, torch
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

def own_workers():
    return [x.read_text() for x in Path("/proc/self/task").glob("*/comm")].count("fusile\\n")

def compiled_half():
    from fusile._torch import compile_module
    return torch.compile(lambda x: x * 0.5, backend=compile_module)

def in_child(work):
    if not (child := os.fork()):
        try:
            signal.alarm(120)
            os._exit(int(not work()))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0

def is_right(half):
    return (half(x).numpy().view("i4") == 1 << 20).all()

torch.set_num_threads(2)
torch.set_flush_denormal(True)  # Its workers inherit that.
x = torch.full([1 << 22], 1 << 21, dtype=torch.int32).view(torch.float32)  # Subnormal.
"""

SCRIPTS = {
    "borrows": """
half = compiled_half()
assert is_right(half) and own_workers() == 0
with ThreadPoolExecutor(3) as callers:
    assert all(callers.map(is_right, [half] * 30))
in_child(lambda: is_right(half))
""",
    "is imported after a fork": "in_child(lambda: is_right(compiled_half()))",
}


@pytest.mark.parametrize("case", SCRIPTS)
def test_the_backend(case):
    environment = {name: x for name, x in os.environ.items() if not name.startswith("OMP_")}
    script = PRELUDE + SCRIPTS[case]
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
