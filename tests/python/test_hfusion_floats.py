"""HFusion's functions of floats, against NumPy and PyTorch in float64."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch

from eight_bit_floats import E4M3, E5M2, assert_same_values, decode, encode
from onnx_models import Graph

F16, BF16, F32, F64 = map(np.dtype, ["f2", ml_dtypes.bfloat16, "f4", "f8"])
each_float = pytest.mark.parametrize("dtype", [E4M3, E5M2, F16, BF16, F32, F64], ids=str)
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


def in_torch(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


def signed_extreme(extreme, sign):
    """NumPy leaves the order of zeros open."""

    def apply(a, b):
        zero = np.where(np.signbit(a) == (sign < 0), a, b)
        return np.where((a == 0) & (b == 0), zero, extreme(a, b))

    return apply


def scaled(x, y):
    whole = np.clip(np.nan_to_num(np.trunc(y)), -5000, 5000)
    fraction = np.where(np.isfinite(y), y - np.trunc(y), y)
    return np.ldexp(x * np.exp2(fraction.astype("g")), whole.astype("i4")).astype("f8")


EXACT = {
    **{name: getattr(np, name) for name in ["abs", "ceil", "floor", "trunc", "sqrt", "square"]},
    **{name: getattr(np, name) for name in ["isnan", "isinf", "isfinite"]},
    "neg": np.negative,
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x.astype("g") + np.copysign(0.5, x)).astype("f8"),
    "rec": np.reciprocal,
    "relu": lambda x: np.where(x <= 0, 0, x),
    "ilogb": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log(abs(x))),
}
CLOSE = {
    **{name: getattr(np, name) for name in ["exp", "exp2", "expm1", "log", "log2", "log10"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan"]},
    **{f"a{name}h": getattr(np, f"arc{name}h") for name in ["sin", "cos", "tan"]},
    **{name: in_torch(getattr(torch, name)) for name in ["erf", "erfc", "erfinv", "lgamma"]},
    "log1p": np.log1p,
    "cbrt": np.cbrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cyl_bessel_i0": lambda x: np.where(np.isinf(x), np.inf, in_torch(torch.i0)(x)),
}
EXACT_PAIRS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    **dict.fromkeys(["div", "divfhp"], np.divide),
    **dict.fromkeys(["mod", "modui"], np.fmod),
    **dict.fromkeys(["max", "maxf"], signed_extreme(np.maximum, 1)),
    **dict.fromkeys(["min", "minf"], signed_extreme(np.minimum, -1)),
    "maxnumf": signed_extreme(np.fmax, 1),
    "minnumf": signed_extreme(np.fmin, -1),
    "copysign": np.copysign,
    "veq": np.equal,
    "vne": np.not_equal,
    "vle": np.less_equal,
    "vlt": np.less,
    "vge": np.greater_equal,
    "vgt": np.greater,
}
CLOSE_PAIRS = {"powf": np.power, "atan2": np.arctan2, "hypot": np.hypot, "ldexp": scaled}


def edges(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 3, 100, limits.smallest_subnormal, limits.tiny, limits.max, np.inf]
    return encode(np.array([sign * float(x) for x in sizes for sign in (1, -1)] + [np.nan]), dtype)


def values(dtype):
    """All of a narrow float; of a wide one, the edges and a sample."""
    bits = f"u{dtype.itemsize}"
    if dtype.itemsize <= 2:
        return np.arange(1 << 8 * dtype.itemsize, dtype=bits).view(dtype)
    random = np.random.default_rng(1)
    anywhere = np.frombuffer(random.bytes(2000 * dtype.itemsize), dtype)
    return np.concatenate([edges(dtype), anywhere, random.normal(0, 3, 2000).astype(dtype)])


def pairs(dtype):
    """Every pair of 8-bit floats. Otherwise every pair of edges, and each value with another."""
    x = values(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(*[x if dtype.itemsize == 1 else edges(dtype)] * 2))
    return np.concatenate([a, x]), np.concatenate([b, np.random.default_rng(2).permutation(x)])


def exactly(x):
    """As float64, with every NaN quiet."""
    return np.where(np.isnan(decode(x)), np.copysign(np.nan, decode(x)), decode(x))


def assert_rounds_close_value(found, expected, name):
    """`found` is the rounding of something that is within the bound of the type that computed it.

    In float64, the bound also allows for the error of the oracle.
    """
    slack = 2.0**-46 if found.dtype == F64 else 2.0**-21
    least = 2.0**-1022 if found.dtype == F64 else 2.0**-147
    margin = np.where(np.isfinite(expected) & (expected != 0), abs(expected) * slack + least, 0)
    low, high = (decode(encode(expected + side * margin, found.dtype)) for side in (-1, 1))
    value = decode(found)
    is_right = (low <= value) & (value <= high) | (value == low) | (value == high)
    is_right |= np.isnan(value) & (np.isnan(low) | np.isnan(high))
    is_right &= (expected != 0) | (np.signbit(value) == np.signbit(expected))
    assert is_right.all(), f"{name}: {value[~is_right][:5]}, not {expected[~is_right][:5]}"


def check(exact, close, *operands):
    graph = Graph()
    for name in exact | close:
        graph.add(f"hfusion.{name}", *operands)
    for (name, function), found in zip((exact | close).items(), graph.run(), strict=True):
        expected = function(*map(exactly, operands))
        if name in close:
            assert found.dtype == operands[0].dtype
            assert_rounds_close_value(found, expected, name)
        else:
            dtype = bool if expected.dtype == bool else operands[0].dtype
            assert_same_values(found, encode(expected, np.dtype(dtype)), name)


@each_float
def test_every_function_of_one_operand(dtype):
    tiny = float(ml_dtypes.finfo(dtype).tiny)
    classes = {"signbit": np.signbit, "isnormal": lambda x: np.isfinite(x) & (abs(x) >= tiny)}
    check(EXACT | classes, CLOSE, values(dtype))


@each_float
def test_every_function_of_two_operands(dtype):
    a, b = pairs(dtype)
    # In NumPy, as in C, the step toward an equal value gives the second operand.
    step = {"nextafter": lambda x, y: np.where(x == y, y, decode(np.nextafter(a, b)))}
    check(EXACT_PAIRS | step, CLOSE_PAIRS, a, b)


def test_every_predicate():
    a, b = pairs(F32)
    is_unordered = np.isnan(a) | np.isnan(b)
    orders = {"eq": a == b, "gt": a > b, "ge": a >= b, "lt": a < b, "le": a <= b}
    orders["ne"] = (a < b) | (a > b)
    expected = {f"o{name}": holds for name, holds in orders.items()}
    expected |= {f"u{name}": holds | is_unordered for name, holds in orders.items()}
    expected |= {"uno": is_unordered, "ord": ~is_unordered, "false": a < a, "true": ~(a < a)}
    graph = Graph()
    for predicate in expected:
        graph.add("hfusion.cmpf", a, b, predicate=predicate)
    for found, (predicate, holds) in zip(graph.run(), expected.items(), strict=True):
        np.testing.assert_array_equal(found, holds, predicate, strict=True)


def fused_multiply_add(a, b, c, dtype):
    if not all(map(math.isfinite, (a, b, c))) or Fraction(a) * Fraction(b) + Fraction(c) == 0:
        return a * b + c
    exact, limits = Fraction(a) * Fraction(b) + Fraction(c), ml_dtypes.finfo(dtype)
    exponent = max(math.frexp(exact)[1] - 1, limits.minexp)
    unit = Fraction(2) ** int(exponent - limits.nmant)
    return math.copysign(round(exact / unit) * unit, exact)


@pytest.mark.parametrize("dtype", [E4M3, E5M2, F16, BF16, F32], ids=str)
def test_fma_rounds_once(dtype):
    """A product with 1.5 is often a tie, which the least of addends must break."""
    random = np.random.default_rng(3)
    a, b, c = (random.choice(x, 3000) for x in (values(dtype), edges(dtype), edges(dtype)))
    b[:1000], c[2000:] = 1.5, random.choice(values(dtype), 1000)
    graph = Graph()
    graph.add("hfusion.fma", a, b, c)
    triples = zip(*(decode(x).tolist() for x in (a, b, c)), strict=True)
    expected = np.array([fused_multiply_add(*triple, dtype) for triple in triples])
    assert_same_values(graph.run()[0], encode(expected, dtype))


def test_whole_powers_and_norms_of_three():
    graph = Graph()
    bases = np.array([-2, -2, -0.0, np.nan, -1, 3], "f4")
    graph.add("hfusion.fpowi", bases, np.array([3, -2, -1, 0, 2**53 + 1, 5]))
    graph.add("hfusion.hypot", *np.array([[2, 3e30, np.nan], [3, 4e30, 1], [6, 0, -np.inf]], "f4"))
    powers, norms = graph.run()
    assert powers.tolist() == [-8, 0.25, -np.inf, 1, -1, 243]
    np.testing.assert_allclose(norms, [7, 5e30, np.inf], rtol=2e-7)
