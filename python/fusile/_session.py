"""ONNX Runtime's Python interface, so that a program written for it changes one name."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fusile import _native
from fusile._containers import Declared, arrays_for, declared_by
from fusile._errors import Error, UnsupportedError
from fusile._model import Metadata, Model, load
from fusile._node import Node

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FLUSHES_SUBNORMALS = "session.set_denormal_as_zero"
_SELECTIONS_KEPT = 16

_Provider = str | tuple[str, Mapping[str, Any]]

# ONNX's names, where they are not NumPy's without underscores.
_TYPE_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1"}
_TYPES = {
    "": "{}",
    "sequence": "seq({})",
    "optional": "optional({})",
    "optional_sequence": "optional(seq({}))",
}


@dataclass
class SessionOptions:
    """Other attributes may be set too. Those that tune ONNX Runtime's own workings are ignored."""

    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, declared: Declared) -> "NodeArg":
        port = declared.port
        dtype = port.dtype.name if port.dtype is not None else "undefined"
        name = _TYPE_NAMES.get(dtype, dtype.replace("_", ""))
        shape = [] if declared.kind else list(port.shape or ())
        return cls(declared.name, _TYPES[declared.kind].format(f"tensor({name})"), shape)


def _refuse_what_is_lacking(options: Any) -> None:
    if options.optimized_model_filepath:
        raise UnsupportedError("Fusile does not support optimized_model_filepath")
    with contextlib.suppress(RuntimeError):  # That is how ONNX Runtime says that it is not set.
        if options.get_session_config_entry(_FLUSHES_SUBNORMALS) == "1":
            raise UnsupportedError(f"Fusile does not support {_FLUSHES_SUBNORMALS}")


@functools.cache
def _has_cuda() -> bool:
    try:
        x = np.zeros(1, np.float32)
        node = Node("Neg", (("x", _native.dtype_number("x", x), None),), ("y",), ())
        Model((node,), node.outputs, {b"target": b"cuda"}).run({"x": x})
    except Error:
        return False
    return True


def _choose_provider(providers: Sequence[_Provider]) -> str:
    """As in ONNX Runtime, one that is not there is passed over, and the CPU is the last resort."""
    names = (provider if isinstance(provider, str) else provider[0] for provider in providers)
    return next((name for name in names if name == _CPU or (name == _CUDA and _has_cuda())), _CPU)


class InferenceSession:
    """A model behind the methods of `onnxruntime.InferenceSession`. Threads may share it."""

    __module__ = "fusile"

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[_Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: Sequence[str] = (),
        enable_fallback: bool = True,
        precision: str | None = None,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        _refuse_what_is_lacking(self._options)
        self._provider = _choose_provider(providers or ())
        self.model: Model = load(
            path_or_bytes,
            threads=self._options.intra_op_num_threads or None,
            precision=precision,
            target="cuda" if self._provider == _CUDA else "cpu",
        )
        self._inputs, self._outputs = (
            declared_by(self.model.inputs),
            declared_by(self.model.outputs),
        )
        self._all_outputs = frozenset(self._outputs)
        self._selections: dict[frozenset[str], Model] = {}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: Any = None,
    ) -> list[Any]:
        """Computes the named outputs, or else all.

        A tensor may be given as a nested list. A sequence is a list, and an empty optional None.
        """
        if run_options is not None and run_options.terminate:
            raise Error("the run options say to terminate")
        names = output_names or self._outputs
        model = self._model_for(frozenset(output_names)) if output_names else self.model
        arrays = model.run(arrays_for(self._inputs, input_feed))
        return [self._outputs[name].value_in(arrays) for name in names]

    def _model_for(self, outputs: frozenset[str]) -> Model:
        model = self.model if outputs == self._all_outputs else self._selections.get(outputs)
        if model is None:
            model = self.model.select(
                port
                for name in sorted(outputs)
                for port in (self._outputs[name].ports if name in self._outputs else [name])
            )
            newest = [*self._selections.items(), (outputs, model)][-_SELECTIONS_KEPT:]
            self._selections = dict(newest)
        return model

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(it) for it in self._inputs.values() if not it.port.optional]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg.of(it) for it in self._inputs.values() if it.port.optional]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(it) for it in self._outputs.values()]

    def get_modelmeta(self) -> Metadata:
        return self.model.metadata

    def get_providers(self) -> list[str]:
        return [*dict.fromkeys([self._provider, _CPU])]

    def get_session_options(self) -> Any:
        return self._options
