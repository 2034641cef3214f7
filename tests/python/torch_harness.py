"""Comparing torch.compile's results with eager's."""

import copy
import logging
from contextlib import contextmanager

import pytest

import fusile

torch = pytest.importorskip("torch")

# A build directory on PYTHONPATH has no entry points.
if "fusile" not in torch.compiler.list_backends():
    from fusile._torch import compile_module

    torch._dynamo.register_backend(compile_module, name="fusile")


def compiled(function, **options):
    logging.getLogger("torch.__trace").handlers.clear()  # Pytest's have every graph printed.
    torch.compiler.reset()
    return torch.compile(function, backend="fusile", fullgraph=True, **options)


@contextmanager
def counting():
    """Yields a dict, which on leaving says by how much each total rose."""
    before, rises = fusile.stats(), {}
    yield rises
    rises.update({name: total - before[name] for name, total in fusile.stats().items()})


@contextmanager
def expect_fallbacks(count):
    with counting() as rises:
        yield
    assert (rises["fallback_ops"], rises["interpreted_ops"]) == (count, 0)


def check(function, *inputs, fallbacks=0, **comparison):
    """Results, their strides and the inputs afterwards must all be as in eager."""
    eager_inputs = copy.deepcopy(inputs)
    expected = function(*eager_inputs)
    with expect_fallbacks(fallbacks):
        actual = compiled(function)(*inputs)
    comparison = {"equal_nan": True, "check_stride": True, **comparison}
    torch.testing.assert_close((actual, inputs), (expected, eager_inputs), **comparison)
    return actual
