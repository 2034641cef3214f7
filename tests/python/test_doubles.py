"""Products of float64, on each instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile


@pytest.mark.parametrize("depth", [1, 3, 50, 131, 900])
def test_a_column_has_the_same_bits_alone_as_in_a_matrix(isa, depth):
    generator = np.random.default_rng(depth)
    a, b = generator.normal(size=(53, depth)), generator.normal(size=(depth, 83))
    product = fusile.jit(np.matmul, isa=isa, fallback=False)
    whole = product(a, b)
    assert_allclose(whole, a @ b, rtol=0, atol=1e-12)
    assert_array_equal(product(a, b[:, 5].copy()), whole[:, 5])
    assert_array_equal(product(a[7:8], np.asfortranarray(b)), whole[7:8])
    assert_array_equal(product(np.asfortranarray(a), np.asfortranarray(b)), whole)


def test_a_vector_times_a_large_matrix():
    generator = np.random.default_rng(0)
    x, a = generator.normal(size=1303), generator.normal(size=(1303, 1201))
    assert_allclose(fusile.jit(np.matmul, fallback=False)(x, a), x @ a, rtol=0, atol=1e-11)
