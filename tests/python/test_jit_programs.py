"""The programs of the NumPy benchmark agree with NumPy, and nearly all need no step of its."""

import copy

import pytest

import fusile
from bench import science
from bench.runners import as_arrays

WITH_STEPS = ("poisson", "ridge")


@pytest.mark.parametrize("name", science.data.NAMES)
def test_a_program(name, caplog):
    pytest.importorskip("scipy")
    function, arguments = science.program(name), science.data.arguments(name)
    expected = as_arrays(function(*copy.deepcopy(arguments)))
    compiled = fusile.jit(function, compile="never", fallback=name in WITH_STEPS)
    science.tolerance_for(expected).check(name, as_arrays(compiled(*arguments)), expected)
    assert "runs in NumPy" not in caplog.text
