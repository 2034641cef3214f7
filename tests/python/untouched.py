"""Tells how much of an array a program has read or written, with no clock."""

import ctypes
import math
import mmap

import numpy as np


def untouched_zeros(shape, dtype=np.float32):
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def share_touched(array):
    """Of the pages of such an array."""
    flags = np.zeros(-(-array.nbytes // mmap.PAGESIZE), np.uint8)
    start, listed = ctypes.c_void_p(array.ctypes.data), ctypes.c_void_p(flags.ctypes.data)
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(array.nbytes), listed) == 0
    return (flags & 1).mean()
