"""HFusion's functions of integers, against Python's unbounded ones."""

import operator

import numpy as np
import pytest

from fusile.hfusion import AtomicKind
from onnx_models import Graph


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


def remainder(a, b):
    return a - truncated(a, b) * b if b else -1


def ceiling(a, b):
    return -(-a // b) if b else -1


def power(a, b):
    return pow(a, b, 1 << 64) if b >= 0 else {0: -1, 1: 1, -1: 1 - 2 * (b % 2)}.get(a, 0)


def functions(width):
    """Those that read their operands as signed, and those that read them as unsigned."""
    signed = {
        **{name: getattr(operator, name) for name in ["abs", "neg", "add", "sub", "mul"]},
        **{f"v{name}": getattr(operator, name) for name in ["eq", "ne", "le", "lt", "ge", "gt"]},
        "absi": abs,
        "rec": lambda a: truncated(1, a),
        "relu": lambda a: max(a, 0),
        "square": lambda a: a * a,
        "vnot": operator.invert,
        "vand": operator.and_,
        "vor": operator.or_,
        "vxor": operator.xor,
        "max": max,
        "min": min,
        "div": truncated,
        "mod": remainder,
        "ceildivsi": ceiling,
        "floordivsi": lambda a, b: a // b if b else -1,
        "powi": power,
        "shrsi": lambda a, b: a >> min(b % (1 << width), width),
        "mulext": lambda a, b: (a * b, a * b >> width),
    }
    unsigned = {
        **{f"vu{name}": getattr(operator, name) for name in ["le", "lt", "ge", "gt"]},
        "maxui": max,
        "minui": min,
        "divui": truncated,
        "modui": remainder,
        "ceildivui": ceiling,
        "shli": lambda a, b: a << min(b, width),
        "shrui": lambda a, b: a >> min(b, width),
        "ctpop": int.bit_count,
        "ctlz": lambda a: width - a.bit_length(),
        "cttz": lambda a: (a & -a).bit_length() - 1 if a else width,
        "mulextui": lambda a, b: (a * b, a * b >> width),
        "addui_extended": lambda a, b: (a + b, a + b >= 1 << width),
    }
    return signed, unsigned


UNARY = {"abs", "absi", "neg", "rec", "relu", "square", "vnot", "ctpop", "ctlz", "cttz"}


def operands(width):
    """Every pair up to 8 bits. Above that, every pair of edges; at 16, every first operand too."""
    if width <= 8:
        edges = range(1 << width)
    else:
        sizes = [0, 1, 2, 3, 7, width - 1, width, width + 1, 1 << width // 2, 1 << width - 1]
        edges = {(s * n + d) % (1 << width) for n in sizes for s in (1, -1) for d in (0, -1)}
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.array(sorted(edges), "u8")] * 2))
    if width > 8:
        random = np.random.default_rng(width)
        count = 1 << 16 if width == 16 else 2000
        first, second = random.integers(0, 1 << width, (2, count), "u8")
        second >>= random.integers(0, width, count, "u8")
        a = np.concatenate([a, np.arange(count, dtype="u8") if width == 16 else first])
        b = np.concatenate([b, second])
    return a, b


def as_array(numbers, dtype, width):
    if isinstance(numbers[0], bool):
        return np.array(numbers)
    return (np.array(numbers, object) % (1 << width)).astype("u8").astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "int32", "int64", "uint8"])
def test_every_function(dtype):
    width = 1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize
    bits = operands(width)
    if dtype == "uint8":  # The dtype's sign plays no part, so a sample will do.
        bits = [x[::37] for x in bits]
    arrays = [x.astype(dtype) for x in bits]
    unsigned = [x.tolist() for x in bits]
    signed = [[n - (n >> width - 1 << width) for n in x] for x in unsigned]
    graph, expected = Graph(), []
    for table, numbers in zip(functions(width), (signed, unsigned), strict=True):
        for name, function in table.items():
            arity = 1 if name in UNARY else 2
            results = list(map(function, *numbers[:arity]))
            columns = list(zip(*results, strict=True)) if "ext" in name else [results]
            graph.add(f"hfusion.{name}", *arrays[:arity], results=len(columns))
            expected += [(name, as_array(column, dtype, width)) for column in columns]
    for found, (name, wanted) in zip(graph.run(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, name, strict=True)


def test_every_atomic_kind():
    old, value, expected = np.array([[-3, 5, 6], [2, -1, 3], [-3, 0, 6]], "i1")
    contents = {
        "none": [2, -1, 3],
        "add": [-1, 4, 9],
        "max": [2, 5, 6],
        "min": [-3, -1, 3],
        "and": [0, 5, 2],
        "or": [-1, -1, 7],
        "xor": [-1, -6, 5],
        "cas": [2, 5, 3],
        "xchg": [2, -1, 3],
        "umax": [-3, -1, 6],
        "umin": [2, 5, 3],
    }
    graph = Graph()
    for kind in AtomicKind:
        extra = [expected] if kind == AtomicKind.CAS else []
        graph.add("hfusion.atomic", old, value, *extra, atomic_kind=int(kind))
    found = {kind.mnemonic: y.tolist() for kind, y in zip(AtomicKind, graph.run(), strict=True)}
    assert found == contents
