"""Seeded convolutions of every dtype row, against PyTorch and NumPy, on every instruction set."""

from functools import cache

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

import fusile
from cann_models import CODES, accumulate, cann_model, cann_node, requantize
from eight_bit_floats import HIF8, decode, encode

F32, F16, I8, E4M3 = np.float32, np.float16, np.int8, float8_e4m3fn

# The operator, the dtype of x, and those of the outputs.
ROWS = [
    *[("Conv2DV2", x, [x]) for x in (F16, bfloat16, F32, HIF8)],
    *[("ExtendConv2D", I8, y) for y in ([F16], [I8], [I8, F16], [F16, I8], [I8, I8])],
    *[("ExtendConv2D", F16, y) for y in ([F16], [I8], [F16, F16], [F16, I8], [I8, F16], [I8, I8])],
    *[("ExtendConv2D", x, [y]) for x in (HIF8, E4M3) for y in (F32, F16, bfloat16, x)],
    *[("ExtendConv2D", x, [x, x]) for x in (HIF8, E4M3)],
]
INTEGER_ROWS = [row for row in ROWS if row[1] == I8]
PAD_MODES = ["SPECIFIC", "SPECIFIC", "VALID", "SAME", "SAME_UPPER", "SAME_LOWER"]


def draw_values(rng, shape, dtype):
    """Floats are small multiples of 1/4, so that their sums are exact in any order."""
    if dtype == I8:
        return rng.integers(-128, 128, shape, I8)
    return encode(rng.integers(-8, 9, shape) / 4, dtype)


def draw_geometry(rng, dtype):
    return {
        "strides": (1, 1, *rng.integers(1, 4, 2).tolist()),
        "dilations": (1, 1, *rng.integers(1, 3, 2).tolist()),
        "pads": tuple(rng.integers(0, 4, 4).tolist()),
        "pad_mode": str(rng.choice(PAD_MODES)),
        "groups": int(rng.choice([1, 1, 2, 3])),
        "offset_x": int(rng.integers(-128, 128)) if dtype == I8 else 0,
    }


def draw_words(rng, count, typical_sum):
    """The bits that a reader must ignore are random."""
    scales = F32(rng.choice([-1, 1, 1, 1], count) * rng.uniform(20, 200, count) / typical_sum)
    words = rng.integers(0, 2**64, count, np.uint64) & ~np.uint64(0xFFFFFFFF) | scales.view("u4")
    return words.view(rng.choice([np.uint64, np.int64]))


def draw_case(rng, op, dtype, results):
    """The operands by slot, the attributes, and the expected outputs."""
    geometry = draw_geometry(rng, dtype)
    group_size = int(rng.choice([1, 3, 8, 17]))
    outputs = geometry["groups"] * int(rng.choice([1, 2, 7, 20]))
    shape = (rng.integers(1, 3), geometry["groups"] * group_size, *rng.integers(7, 20, 2))
    x = draw_values(rng, shape, dtype)
    filter = draw_values(rng, (outputs, group_size, *rng.integers(1, 5, 2)), dtype)
    bias = draw_values(rng, outputs, F32 if dtype in (HIF8, E4M3) else dtype)
    bias = None if rng.random() < 0.3 else bias * np.int32(99) if dtype == I8 else bias
    sums = accumulate(x, filter, bias, **geometry)

    operands, attributes, expected = [x, filter, bias, None], dict(geometry), []
    for index, result in enumerate(results):
        words, has_relu, weight = None, False, None
        if op == "ExtendConv2D":
            words = draw_words(rng, rng.choice([1, outputs]), sums.std() + 1)
            has_relu = bool(rng.integers(2))
            weight = F32(rng.uniform(0, 9, outputs) / (sums.std() + 1)) if rng.integers(2) else None
            operands += [words, weight, None]
            attributes |= {f"enable_relu{index}": has_relu, f"dtype{index}": CODES[result]}
            attributes |= {"dual_output": index, "round_mode": ["rint", "round"][dtype == HIF8]}
        expected.append(requantize(sums, result, words, has_relu, weight))

    if dtype not in (HIF8, E4M3) and rng.integers(2):
        operands[:2] = x.transpose(0, 2, 3, 1).copy(), filter.transpose(2, 3, 1, 0).copy()
        attributes |= {name: (1, *geometry[name][2:], 1) for name in ("strides", "dilations")}
        attributes["data_format"] = "NHWC"
        expected = [array.transpose(0, 2, 3, 1) for array in expected]
    return operands, attributes, expected


@cache
def draw_model(seed, only_integers):
    """One model of many convolutions, so that the C compiler starts only once."""
    rng = np.random.default_rng(seed)
    nodes, inputs, constants, expected = [], {}, {}, {}
    for case, (op, dtype, results) in enumerate(INTEGER_ROWS * 2 if only_integers else ROWS):
        operands, attributes, outputs = draw_case(rng, op, dtype, results)
        names = ["" if array is None else f"{case}.{slot}" for slot, array in enumerate(operands)]
        holder = constants if rng.integers(2) else inputs
        holder |= {name: a for name, a in zip(names[1:], operands[1:], strict=True) if name}
        inputs[names[0]] = operands[0]
        named = {f"{case}.y{index}": array for index, array in enumerate(outputs)}
        nodes.append(cann_node(op, names, list(named), **attributes))
        expected |= named
    return cann_model(nodes, inputs, constants, list(expected)), inputs, expected


def check(seed, only_integers, **options):
    model, inputs, expected = draw_model(seed, only_integers)
    for name, found in fusile.load(model, **options).run(inputs).items():
        assert found.dtype == expected[name].dtype, name
        np.testing.assert_array_equal(decode(found), decode(expected[name]), name, strict=True)


def test_every_dtype_row():
    check(0, only_integers=False)


def test_integers_on_every_instruction_set(isa):
    check(1, only_integers=True, isa=isa)
