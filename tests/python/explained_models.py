"""Models whose kernels are known, for the tests of `fusile explain`."""

import numpy as np
from onnx import helper

from small_models import model, node, port

AWKWARD_NAME = 'a "b" \\ </script><img src=x onerror=alert(1)><!-- */ %s é\nsecond line'


def unary(op, shape, **attributes):
    return model([node(op, ["x"], "y", **attributes)], [port("x", "float32", shape)], ["y"])


def binary(op, left, right):
    inputs = [port("a", "float32", left), port("b", "float32", right)]
    return model([node(op, ["a", "b"], "y")], inputs, ["y"])


def sum_over(axis, shape):
    nodes = [node("ReduceSum", ["x", "axes"], "y")]
    return model(nodes, [port("x", "float32", shape)], ["y"], axes=[axis])


def decomposed_layer_norm():
    nodes = [
        node("ReduceMean", ["x", "last"], "mean"),
        node("Sub", ["x", "mean"], "centred"),
        node("Mul", ["centred", "centred"], "square"),
        node("ReduceMean", ["square", "last"], "variance"),
        node("Add", ["variance", "epsilon"], "padded"),
        node("Sqrt", ["padded"], "deviation"),
        node("Div", ["centred", "deviation"], "y"),
    ]
    inputs = [port("x", "float32", [64, 256])]
    return model(nodes, inputs, ["y"], last=[-1], epsilon=np.float32(1e-5))


def residual_layers():
    """y = softmax(x) @ w @ w + x, in three kernels. The first and the last both read x."""
    nodes = [
        node("Softmax", ["x"], "weights", name="normalize"),
        node("MatMul", ["weights", "w"], "hidden", name="first"),
        node("MatMul", ["hidden", "w"], "product", name="second"),
        node("Add", ["product", "x"], "y", name="residual"),
    ]
    inputs = [port("x", "float32", [64, 128])]
    return model(nodes, inputs, ["y"], w=np.eye(128, dtype=np.float32))


def awkwardly_named():
    source, result = f"in {AWKWARD_NAME}", f"out {AWKWARD_NAME}"
    nodes = [helper.make_node("Relu", [source], [result], name=AWKWARD_NAME)]
    return model(nodes, [port(source, "float32", [100])], [result])
