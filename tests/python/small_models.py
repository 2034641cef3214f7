"""Small ONNX models for the tests of the command and the Python package."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def port(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs, [output], **attributes)


def model(nodes, inputs, outputs, **constants):
    """The bytes of a model. `outputs` are names, whose types are left to inference."""
    graph = helper.make_graph(
        nodes,
        "test",
        inputs,
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def identity(dtype, shape):
    return model([node("Identity", ["x"], "y")], [port("x", dtype, shape)], ["y"])


def add():
    """sum = a + b, on float32[rows, 3]."""
    inputs = [port(name, "float32", ["rows", 3]) for name in "ab"]
    return model([node("Add", ["a", "b"], "sum")], inputs, ["sum"])


def absorbing_sum():
    """Gives zeros, unless a compiler reassociates it."""
    nodes = [node("Add", ["a", "big"], "more"), node("Sub", ["more", "big"], "y")]
    return model(nodes, [port("a", "float32", [4, 3])], ["y"], big=np.float32(2**30))


def lookup():
    """found = table[index], in a table of 5."""
    nodes = [node("Gather", ["table", "index"], "found")]
    table = np.arange(5, dtype=np.float32)
    return model(nodes, [port("index", "int64", ["n"])], ["found"], table=table)


def unsupported():
    inputs = [port("x", "float32", [2])]
    return model([node("StringNormalizer", ["x"], "y")], inputs, ["y"])


def distinct_values(dtype, shape):
    """Every byte order and every permutation of axes gives a different array."""
    values = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
    return np.asarray(values % 3 == 0 if dtype == "bool" else values).astype(dtype)


DTYPES = [
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64"),
]
