"""Maps give the same bits with and without compiled code, on tiles of many strips."""

import numpy as np
import pytest

import fusile
from numpy_harness import leaves, left_to_numpy
from onnx_models import noise

ARITHMETIC = [np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.remainder, np.less]
FUNCTIONS = [np.negative, np.abs, np.rint, np.floor, np.exp, np.tanh, np.sin]


def folds(x, y, rows):
    shared = x * y - 1
    return (
        x * 2 - y * x - (3 - np.exp(y)) / shared,
        np.clip(y * shared + x * rows + y[0], -0.5, 0.75),
        x * y - (np.maximum(shared, 0) + x),
        shared,
    )


def guards(x, y, rows):
    padded = np.pad(x * rows, ((2, 1), (1, 3)), constant_values=7)
    turned = np.concatenate([-y[:, 1:], y[:, :1]], 1)
    return padded[1:] + padded[:-1], turned * x, np.tril(x)


def totals(x, y, rows):
    squares = (x - rows) ** 2
    return squares.sum(0), x.max(0), (y > 2).any(0), np.cumsum(x * y, 0) + y, np.cumsum(y > 0, 1)


def narrow_and_wide(x, y, rows):
    small = (x * 40).astype(np.int8)
    return (
        small + small[::-1],
        x.astype(np.float16) * y.astype(np.float64),
        np.where(rows > 0, x, y),
    )


def gathers(x, y, rows):
    picks = (np.abs(y) * 9).astype(np.int64)
    return x[picks[:, 0] % len(x)] + 1, np.take_along_axis(x, picks % 3, 1), x[:, ::2] * rows


def each_operator(x, y, _):
    a, b = (x * 99).astype(np.int32), (y * 9).astype(np.int32) | 1
    results = [f(*pair) for f in ARITHMETIC for pair in [(x, y), (a, b)]]
    return results + [f(x) for f in FUNCTIONS]


def bits(function, inputs, **options):
    before = fusile.stats()["interpreted_ops"]
    with left_to_numpy(0):
        results = leaves(fusile.jit(function, **options)(*inputs))
    assert (fusile.stats()["interpreted_ops"] > before) == (options["compile"] == "never")
    return [y.tobytes() for y in results]


@pytest.mark.parametrize(
    "function", [folds, guards, totals, narrow_and_wide, gathers, each_operator]
)
@pytest.mark.parametrize("shape", [(701, 3), (301, 96), (5, 9001)], ids=str)
def test_both_kinds_of_code_agree(function, shape):
    x, y = noise(2, *shape)
    inputs = x, y, noise(shape[0], 1)
    assert bits(function, inputs, compile="never") == bits(function, inputs, compile="wait")
