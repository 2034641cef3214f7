"""Fusile: an operator-fusion tensor compiler.

model = fusile.load("model.onnx")
outputs = model.run({"x": x})
"""

import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing

from fusile import _native, hfusion, ops
from fusile._arrays import hifloat8
from fusile._errors import Error, UnsupportedError
from fusile._jit import jit
from fusile._model import Metadata, Model, Port, State, load
from fusile._session import InferenceSession, SessionOptions
from fusile._stats import stats

__all__ = [
    "Error",
    "InferenceSession",
    "Metadata",
    "Model",
    "Port",
    "SessionOptions",
    "State",
    "UnsupportedError",
    "hfusion",
    "hifloat8",
    "jit",
    "load",
    "ops",
    "stats",
]
__version__ = _native.version
_native.set_package_folders(b":".join(map(_os.fsencode, _sys.path)))

# These load on demand, because they need MPI and the package onnx.
if _typing.TYPE_CHECKING:
    from fusile import moe as moe
    from fusile import onnx_backend as onnx_backend
else:

    def __getattr__(name: str) -> object:
        if name in ("moe", "onnx_backend"):
            return _importlib.import_module(f"fusile.{name}")
        raise AttributeError(f"module 'fusile' has no attribute {name!r}")
