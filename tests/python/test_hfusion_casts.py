"""HFusion's conversions, against a search for the two neighbours of each exact value."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from eight_bit_floats import E4M3, E5M2, HIF8, assert_same_values, boundaries, decode, encode
from fusile.hfusion import RoundMode
from onnx_models import Graph, dtype_number

F16, BF16, F32, F64 = map(np.dtype, ["f2", ml_dtypes.bfloat16, "f4", "f8"])
FLOATS = [E4M3, E5M2, F16, BF16, F32, F64]
INTEGERS = [np.dtype(f"i{size}") for size in (1, 2, 4, 8)]
MODES = [mode.mnemonic for mode in RoundMode]
EXACT = np.longdouble  # It holds every 64-bit integer.
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


def exact(x):
    return x.astype(EXACT) if x.dtype.kind in "iu" else decode(x).astype(EXACT)


def pick(x, inner, outer, inner_is_odd, mode):
    """Of the two sizes that enclose that of x."""
    below, above = abs(x) - inner, outer - abs(x)
    goes_out = {
        "rint": (below > above) | ((below == above) & inner_is_odd),
        "round": below >= above,
        "floor": x < 0,
        "ceil": x > 0,
        "odd": ~inner_is_odd,
    }.get(mode, False)
    return np.copysign(np.where(goes_out & (below > 0), outer, inner), x)


def to_integral(x, mode):
    inner = np.floor(abs(x))
    return pick(x, inner, inner + 1, inner % 2 == 1, mode)


def to_float(x, dtype, mode, saturates=False):
    bits = np.dtype(f"u{dtype.itemsize}")
    top = np.array([ml_dtypes.finfo(dtype).max], dtype).view(bits)
    largest, next_largest = exact(np.concatenate([top, top - 1]).view(dtype))
    size = np.minimum(np.nan_to_num(abs(x)), largest)
    code = encode(size.astype("f8"), dtype).view(bits)
    code = code - (exact(code.view(dtype)) > size)
    outer = np.where(code == top, 2 * largest - next_largest, exact((code + 1).view(dtype)))
    result = pick(x, exact(code.view(dtype)), outer, code % 2 == 1, mode)
    if saturates or mode == "odd":
        result = np.clip(result, -largest, largest)
    keeps_infinity = dtype != E4M3 or not saturates
    result = np.where(np.isnan(x) | (np.isinf(x) & keeps_infinity), x, result)
    return encode(result.astype("f8"), dtype)


def to_integer(x, dtype, mode, saturates=False, unsigned=False):
    target = np.dtype(f"u{dtype.itemsize}") if unsigned else dtype
    limits = np.iinfo(target if saturates or target == "u8" else "i8")
    whole = np.clip(np.nan_to_num(to_integral(x, mode)), EXACT(limits.min), EXACT(limits.max))
    return whole.astype(limits.dtype).astype(dtype)


def samples(dtype):
    """Values that tie, or nearly tie, or overflow, in some narrower type."""
    if dtype.itemsize == 1:
        return np.arange(256, dtype="u1").view(dtype)
    random = np.random.default_rng(dtype.itemsize)
    digits = random.choice([2, 3, 4, 8, 11, 24, 53], 500).tolist()
    ties = [1 << n | int(random.integers(1 << n)) | 1 for n in digits]
    if dtype.kind == "i":
        numbers = [
            tie << int(random.integers(65 - tie.bit_length())) % (dtype.itemsize * 4) * 2
            for tie in ties
        ]
        numbers += [1 << n for n in range(64)]
        x = np.array([n % 2**64 for n in numbers], "u8").astype(dtype)
        return np.concatenate([x, x + 1, x - 1, -x])
    sizes = np.ldexp(
        ties, random.choice([-160, -135, -26, -12, -1, 0, 5, 8, 15, 40, 127], 500) - digits
    )
    edges = [0, 0.5, 1.2, 2.5, 3.5, 127.5, 464, 61440, 65520, 2.0**31, 2.0**63, 2.0**64, np.inf]
    x = encode(np.concatenate([sizes, edges, [np.nan, ml_dtypes.finfo(dtype).max]]), dtype)
    bits = x.view(f"u{dtype.itemsize}")
    return np.concatenate([x, (bits + 1).view(dtype), (bits - 1).view(dtype), -x])


def expected_cast(x, dtype, mode, saturates=False, signs="si2si"):
    source = x.view(f"u{x.itemsize}") if x.dtype.kind == "i" and signs[0] == "u" else x
    if dtype.kind != "i":
        is_same = x.dtype == dtype
        return to_float(
            to_integral(exact(x), mode) if is_same else exact(source),
            dtype,
            mode,
            saturates and not is_same,
        )
    if x.dtype.kind == "i" and not saturates:
        return source.astype(dtype)
    return to_integer(exact(source), dtype, mode, saturates, signs[3] == "u")


def check(x, cases, folded):
    graph = Graph(folded)
    for dtype, mode, saturates, signs in cases:
        options = {"round_mode": mode, "enable_saturate": saturates, "unsigned_mode": signs}
        graph.add("hfusion.cast", x, to=dtype_number(dtype), **options)
    for found, case in zip(graph.run(), cases, strict=True):
        assert_same_values(found, expected_cast(x, *case), str(case))


@pytest.mark.parametrize("source", FLOATS + INTEGERS, ids=str)
def test_every_target_mode_and_rule_in_the_reference(source):
    is_integer = source.kind == "i"
    signs = ["si2si", "ui2si"] if is_integer else ["si2si"]
    cases = list(itertools.product(FLOATS, MODES[:6], [False, True], signs))
    signs = ["si2si", "si2ui", "ui2si", "ui2ui"] if is_integer else ["si2si", "si2ui"]
    cases += itertools.product(INTEGERS, MODES[:1] if is_integer else MODES, [False, True], signs)
    check(samples(source), cases, folded=True)


@pytest.mark.parametrize("source", FLOATS + INTEGERS, ids=str)
def test_every_narrow_input_in_kernels(source):
    """Each target takes the next mode and rule, starting elsewhere for each source."""
    start = (FLOATS + INTEGERS).index(source)
    cases = [
        (dtype, MODES[turn % 6], turn % 4 == 0, "ui2ui" if turn % 5 == 0 else "si2si")
        for turn, dtype in enumerate(FLOATS + INTEGERS, start)
    ]
    x = np.arange(1 << 16, dtype="u2").view(source) if source.itemsize == 2 else samples(source)
    check(x, cases, folded=False)


def test_hifloat8_rounds_in_any_direction():
    x = boundaries(HIF8, np.float32)
    x = x[abs(x) <= 32768]
    grid = np.unique(decode(np.arange(256, dtype="u1").view(HIF8)))
    graph = Graph()
    for mode in ("floor", "ceil"):
        graph.add("hfusion.cast", x, to=dtype_number(HIF8), round_mode=mode)
    below, above = map(decode, graph.run())
    np.testing.assert_array_equal(below, grid[np.searchsorted(grid, x, "right") - 1])
    np.testing.assert_array_equal(above, grid[np.searchsorted(grid, x, "left")])


REALS = np.array([2.5, -2.5, 3.5, -1.2], "f4")
EXAMPLES = [
    ("cast", REALS, "i4", {}, [2, -2, 4, -1]),
    ("cast", REALS, "i4", {"round_mode": "round"}, [3, -3, 4, -1]),
    ("cast", REALS, "i4", {"round_mode": "FLOOR"}, [2, -3, 3, -2]),
    ("cast", REALS, "f4", {"round_mode": int(RoundMode.CEIL)}, [3, -2, 4, -1]),
    ("cast", REALS, "f4", {"round_mode": "odd"}, [3, -3, 3, -1]),
    ("cast", np.int32([300]), "i1", {}, [44]),
    ("cast", np.int32([300]), "i1", {"enable_overflow": 0}, [127]),
    ("cast", np.int32([300]), "i1", {"enable_overflow": 0, "round_mode": MODES[6]}, [44]),
    ("cast", np.int32([-5]), "i1", {"unsigned_mode": "si2ui", "enable_saturate": 1}, [0]),
    ("cast", np.int8([-5]), "f4", {"cast": "cast_unsigned"}, [251]),
    ("cast", np.int8([-5]), "i4", {"cast": "cast_unsigned", "unsigned_mode": "si2ui"}, [-5]),
    ("cast", np.uint8([251]), "i4", {}, [251]),
    ("cast", np.float32([np.nan, 2, -0.0, 0.25]), "?", {}, [1, 1, 0, 1]),
    ("cast", np.array([True, False]), "f2", {}, [1, 0]),
    ("cast", np.float32([1]), "i4", {"cast": "bitcast"}, [0x3F800000]),
    ("bitcast", np.int16([0x3C00]), "f2", {}, [1]),
    ("convert", np.array([True, False]), "f4", {}, [-1, 0]),
    ("convert", np.array([True, False]), "i8", {"cast": "cast_unsigned"}, [1, 0]),
    ("convert", np.int32([2, 3, -1]), "?", {}, [0, 1, 1]),
    ("convert", np.int8([-5]), "i8", {}, [-5]),
    ("convert", np.int8([-5]), "f8", {"cast": "cast_unsigned"}, [251]),
    ("convert", np.float32([-1.9, 300.5, np.nan]), "i1", {}, [-1, 44, 0]),
    ("convert", np.float32([1.5 * 2**63]), "i8", {"cast": "cast_unsigned"}, [-(2**62)]),
    ("convert", REALS[:3], "f4", {}, [2.5, -2.5, 3.5]),
]


def test_worked_examples():
    graph = Graph()
    for op, x, dtype, options, _ in EXAMPLES:
        graph.add(f"hfusion.{op}", x, to=dtype_number(np.dtype(dtype)), **options)
    for found, example in zip(graph.run(), EXAMPLES, strict=True):
        assert (found.dtype, found.tolist()) == (example[2], example[4]), example
