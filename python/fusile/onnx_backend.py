"""ONNX's standard backend interface. It needs the `onnx` package.

outputs = fusile.onnx_backend.prepare(model).run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import fusile
from fusile import _native
from fusile._containers import arrays_for, declared_by

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Array = np.ndarray[Any, Any]
_Inputs = _Array | Sequence[_Array] | Mapping[str, _Array]


def _by_name(inputs: _Inputs, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
    if len(arrays) != len(names):
        raise fusile.Error(f"found {len(arrays)} inputs, expected {len(names)}: {', '.join(names)}")
    return {
        name: x if x is None or isinstance(x, list) else np.asarray(x)
        for name, x in zip(names, arrays, strict=True)
    }


class _Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, model: fusile.Model) -> None:
        self._model = model
        self._inputs, self._outputs = declared_by(model.inputs), declared_by(model.outputs)
        self._required = [name for name, it in self._inputs.items() if not it.port.optional]
        self._tuple = base.namedtupledict("Outputs", list(self._outputs))

    def run(self, inputs: _Inputs) -> Any:
        """Takes arrays by name, or in order for the inputs that have no initializer.

        Returns a tuple that may also be indexed by name.
        """
        results = self._model.run(arrays_for(self._inputs, _by_name(inputs, self._required)))
        return self._tuple(*(it.value_in(results) for it in self._outputs.values()))


def supports_device(device: str) -> bool:
    """Only "CPU" is supported."""
    return device.partition(":")[0] == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """Loads the model. The options are those of `fusile.load`."""
    if not supports_device(device):
        raise fusile.UnsupportedError(f'found device "{device}", expected "CPU"')
    # ONNX's test runner passes a case's tolerances to the backend too.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(fusile.load(model.SerializeToString(), **options))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether Fusile has the device, and all of the model's operators and dtypes."""
    try:
        prepare(model, device, **options)
    except fusile.UnsupportedError:
        return False
    return True


def run_model(model: onnx.ModelProto, inputs: _Inputs, device: str = "CPU", **options: Any) -> Any:
    """Prepares the model and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: _Inputs,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> Any:
    """Runs one node, at the newest opset that Fusile and `onnx` both have, unless another is given.

    `outputs_info` is ignored, as Fusile infers dtypes and shapes.
    """
    del outputs_info
    helper = onnx.helper
    arrays = _by_name(inputs, [name for name in node.input if name])
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    newest = min(onnx.defs.onnx_opset_version(), _native.newest_opset)
    opset = helper.make_opsetid(node.domain, opset_version or newest)
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)
