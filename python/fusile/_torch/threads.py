"""Models run on PyTorch's own threads, which would otherwise spin on the cores that ours need."""

import os
from pathlib import Path

import torch

from fusile import _native

_FORKED_WITHOUT_EXEC = 0x40


def _may_be_forked() -> bool:
    """If so, OpenMP may wait for threads that only the parent has. The pool sees later forks."""
    stat = Path("/proc/self/stat")
    return not stat.exists() or bool(
        int(stat.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC
    )


def share_threads() -> None:
    if not _may_be_forked():
        _native.find_openmp(os.fsencode(torch._C.__file__))
