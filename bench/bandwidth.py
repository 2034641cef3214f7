"""The least time in which this machine can read and write a given number of bytes."""

import ctypes
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from bench.machine import build_native
from bench.timing import Timer

BYTES_PER_SAMPLE = 64 << 20  # Enough that starting the threads does not show.


@cache
def _stream() -> Any:
    library = build_native("stream", "-shared", "-fPIC", "-pthread")
    function = ctypes.CDLL(str(library)).stream_seconds
    function.restype = ctypes.c_double
    function.argtypes = [np.ctypeslib.ndpointer(np.uint8), *[ctypes.c_int64] * 6]
    return function


def limit_timer(read_bytes: int, written_bytes: int, threads: int) -> Timer:
    """Times the fastest of a few loops that move these bytes and compute nothing."""
    memory = np.ones(read_bytes + written_bytes + (16 << 10), np.uint8)
    passes = max(1, BYTES_PER_SAMPLE // memory.size)
    loops: list[Timer] = [
        partial(_stream(), memory, read_bytes, written_bytes, threads, passes, ways, bypass_cache)
        for ways, bypass_cache in product([1, 4], [False, True])
    ]
    return min(loops, key=lambda loop: min(loop(), loop()))
