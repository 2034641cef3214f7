"""Small ONNX models, made from arrays."""

import numpy as np
from onnx import helper, numpy_helper

import fusile


def port(name, array):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


def model_of(nodes, inputs, constants=None, outputs=("y",), opset=21):
    """`inputs` and `constants` map names to arrays."""
    graph = helper.make_graph(
        nodes,
        "test",
        [port(name, array) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def single_node(op, *operands, opset=21, outputs=("y",), **attributes):
    """A model and its inputs. An array is an input, None an empty slot, and all else a constant."""
    names = ["" if value is None else f"x{slot}" for slot, value in enumerate(operands)]
    given = {name: value for name, value in zip(names, operands, strict=True) if name}
    inputs = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    constants = {name: np.asarray(value) for name, value in given.items() if name not in inputs}
    node = helper.make_node(op, names, outputs, name="it", **attributes)
    return model_of([node], inputs, constants, outputs, opset), inputs


def run_node(op, *operands, **options):
    """The node's output, or a list if it has several."""
    model, inputs = single_node(op, *operands, **options)
    results = list(fusile.load(model.SerializeToString()).run(inputs).values())
    return results[0] if len(results) == 1 else results
