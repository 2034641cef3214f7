"""Runs a function under fusile.jit and in NumPy, and compares them."""

import warnings
from contextlib import contextmanager

import numpy as np

import fusile
from fusile._jit.recorder import Recorder


def leaves(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def expect_same(found, expected, ulps=0):
    """Sums and transcendentals get `ulps`, of each element or of 1."""
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    if expected.dtype.kind not in "fc" or not ulps:
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = ulps * float(np.finfo(expected.dtype).eps)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def count_traces(monkeypatch):
    """A list that grows by one for each trace. A function that counted them would be impure."""
    traces, record = [], Recorder.record
    monkeypatch.setattr(Recorder, "record", lambda *args: traces.append(1) or record(*args))
    return traces


@contextmanager
def left_to_numpy(calls):
    """Without this count, a test could compare NumPy with itself."""
    before = fusile.stats()["fallback_ops"]
    yield
    assert fusile.stats()["fallback_ops"] - before == calls


def agree(function, *arrays, ulps=0, **options):
    """The results must agree, and so must what the function leaves in its arguments."""
    ours, theirs = ([x.copy("K") for x in arrays] for _ in range(2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        expected = function(*theirs)
    with left_to_numpy(0):
        found = fusile.jit(function, **options)(*ours)
    for pair in zip(leaves(found) + ours, leaves(expected) + theirs, strict=True):
        expect_same(*pair, ulps)
    return found
