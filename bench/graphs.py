"""Synthetic ONNX models of any size. Each maps a float32 input "x" to an output "y"."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.runners import Array

WIDTH = 32
HEADS = 2
TOKENS = ("batch", "length", WIDTH)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.generator = np.random.default_rng(0)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, value: Array) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value, name))
        return name

    def weight(self, *shape: int) -> str:
        """Random, so that no two parts of a graph can be merged."""
        return self.constant(self.generator.standard_normal(shape, np.float32) * 0.2)

    def finish(self, shape: tuple[int | str, ...] = TOKENS) -> onnx.ModelProto:
        """The latest node gives the output, which has the input's shape."""
        self.nodes[-1].output[0] = "y"
        x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shape) for n in "xy")
        graph = helper.make_graph(self.nodes, "synthetic", [x], [y], self.constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])


def tiny(length: int) -> onnx.ModelProto:
    graph = Builder()
    graph.node("Relu", graph.node("Add", "x", graph.weight(length)))
    return graph.finish((length,))


def chain(nodes: int) -> onnx.ModelProto:
    graph, x = Builder(), "x"
    for _ in range(nodes // 2):
        x = graph.node("Tanh", graph.node("Add", x, graph.weight(WIDTH)))
    return graph.finish()


def fan_out(nodes: int) -> onnx.ModelProto:
    """One value with very many users, whose results are summed."""
    graph = Builder()
    total = shared = graph.node("Tanh", "x")
    branches = [
        graph.node("Softmax", graph.node("Mul", shared, graph.weight(WIDTH)))
        for _ in range(nodes // 3)
    ]
    for branch in branches:
        total = graph.node("Add", total, branch)
    return graph.finish()


def diamonds(nodes: int) -> onnx.ModelProto:
    """Every value forks and joins again, so the paths through the graph double each time."""
    graph, x = Builder(), "x"
    for _ in range(nodes // 5):
        left = graph.node("Add", graph.node("ReduceMax", x, graph.constant(np.array([-1]))), x)
        x = graph.node("Mul", graph.node("Tanh", left), graph.node("Sigmoid", x))
    return graph.finish()


def encoder(layers: int) -> onnx.ModelProto:
    graph, x = Builder(), "x"
    for _ in range(layers):
        x = _add_and_normalize(graph, x, _attention(graph, x))
        hidden = graph.node("Gelu", _linear(graph, x, WIDTH, 4 * WIDTH))
        x = _add_and_normalize(graph, x, _linear(graph, hidden, 4 * WIDTH, WIDTH))
    return graph.finish()


def transformer(nodes: int) -> onnx.ModelProto:
    return encoder(max(1, nodes // len(encoder(1).graph.node)))


STRUCTURES: dict[str, Callable[[int], onnx.ModelProto]] = {
    "chain": chain,
    "fan-out": fan_out,
    "diamonds": diamonds,
    "transformer": transformer,
}


def _linear(graph: Builder, x: str, inputs: int, outputs: int) -> str:
    product = graph.node("MatMul", x, graph.weight(inputs, outputs))
    return graph.node("Add", product, graph.weight(outputs))


def _add_and_normalize(graph: Builder, x: str, update: str) -> str:
    total = graph.node("Add", x, update)
    return graph.node("LayerNormalization", total, graph.weight(WIDTH), graph.weight(WIDTH))


def _attention(graph: Builder, x: str) -> str:
    def heads(order: list[int]) -> str:
        split = graph.constant(np.array([0, 0, HEADS, WIDTH // HEADS]))
        projected = graph.node("Reshape", _linear(graph, x, WIDTH, WIDTH), split)
        return graph.node("Transpose", projected, perm=order)

    scores = graph.node("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    scale = graph.constant(np.array((WIDTH // HEADS) ** -0.5, np.float32))
    weights = graph.node("Softmax", graph.node("Mul", scores, scale))
    mixed = graph.node("MatMul", weights, heads([0, 2, 1, 3]))
    by_token = graph.node("Transpose", mixed, perm=[0, 2, 1, 3])
    merged = graph.node("Reshape", by_token, graph.node("Shape", x))
    return _linear(graph, merged, WIDTH, WIDTH)
