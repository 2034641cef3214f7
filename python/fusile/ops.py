"""CANN's operators, on arrays. Keywords have the names of CANN's slots and attributes.

y = fusile.ops.conv2d(x, filter, strides=(1, 1, 1, 1), pad_mode="SAME")
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fusile import _native, _node
from fusile._arrays import dtype_named, plain_value
from fusile._node import Attribute

__all__ = [
    "add_v2",
    "conv2d",
    "extend_conv2d",
    "infer_dtype",
    "infer_shape",
    "pack_scale",
    "tensor_redirect",
]

_Array = NDArray[Any]
_Shape = tuple[int, ...]
_UNKNOWN_RANK = (-2,)


def add_v2(x1: object, x2: object) -> _Array:
    """AddV2: the sum of two arrays of one dtype, broadcast."""
    return _node.run("AddV2", {"x1": x1, "x2": x2}, {})[0]


def tensor_redirect(x: object) -> _Array:
    """TensorRedirect: a bit-exact copy."""
    return _node.run("TensorRedirect", {"x": x}, {})[0]


def conv2d(
    x: object, filter: object, bias: object = None, offset_w: object = None, **attributes: Attribute
) -> _Array:
    """Conv2DV2.

    It needs `strides`, and takes pads, dilations, groups, data_format, offset_x, pad_mode,
    enable_hf32, fixed_shift_value and nullptr_inputs_index.
    """
    slots = {"x": x, "filter": filter, "bias": bias, "offset_w": offset_w}
    return _node.run("Conv2DV2", slots, attributes)[0]


def extend_conv2d(
    x: object,
    filter: object,
    bias: object = None,
    offset_w: object = None,
    scale0: object = None,
    relu_weight0: object = None,
    clip_value0: object = None,
    scale1: object = None,
    relu_weight1: object = None,
    clip_value1: object = None,
    **attributes: Attribute,
) -> _Array | tuple[_Array, ...]:
    """ExtendConv2D. Returns y0, or (y0, y1) with `dual_output`.

    It takes the attributes of `conv2d`, and round_mode, enable_relu0, enable_relu1, dual_output,
    dtype0 and dtype1. The scales are words, as `pack_scale` makes them.
    """
    slots = {
        "x": x,
        "filter": filter,
        "bias": bias,
        "offset_w": offset_w,
        "scale0": scale0,
        "relu_weight0": relu_weight0,
        "clip_value0": clip_value0,
        "scale1": scale1,
        "relu_weight1": relu_weight1,
        "clip_value1": clip_value1,
    }
    outputs = _node.run("ExtendConv2D", slots, attributes, constants=("scale0", "scale1"))
    return outputs[0] if len(outputs) == 1 else outputs


def pack_scale(scale: ArrayLike, offset: ArrayLike = 0, *, round_mode: int = 0) -> _Array:
    """TransQuantParamV2: uint64 scale words, with at least one axis.

    A scale is cut to 19 bits, or with `round_mode=1` rounded to them.
    """
    scale, offset = plain_value("scale", scale), plain_value("offset", offset)
    slots = {"scale": np.array(scale, np.float32, ndmin=1), "offset": np.array(offset, np.float32)}
    return _node.run("TransQuantParamV2", slots, {"round_mode": round_mode})[0]


def infer_shape(
    op: str, *shapes: Sequence[int] | None, **attributes: Attribute
) -> _Shape | tuple[_Shape, ...]:
    """The shape of an operator's output, or with `dual_output` a pair.

    `shapes` are in the order of its slots, with None for an empty one. In a shape, -1 is an unknown
    dimension, and (-2,) is an unknown rank.
    """
    inputs = [("" if shape is None else str(slot), 0, None) for slot, shape in enumerate(shapes)]
    given = [_node.integers(f"{op}: a shape", () if shape is None else shape) for shape in shapes]
    found = _native.infer_shapes(
        _node.describe(op, inputs, attributes),
        tuple(None if shape == _UNKNOWN_RANK else shape for shape in given),
    )
    results = tuple(
        _UNKNOWN_RANK if shape is None else tuple(-1 if dim is None else dim for dim in shape)
        for shape in found
    )
    return results[0] if len(results) == 1 else results


def infer_dtype(
    op: str, *dtypes: DTypeLike | None, **attributes: Attribute
) -> np.dtype[Any] | tuple[np.dtype[Any], ...]:
    """The dtype of an operator's output, or with `dual_output` a pair.

    `dtypes` are in the order of its slots, with None for an empty one.
    """
    inputs = [
        ("", 0, None)
        if dtype is None
        else (str(slot), _native.dtype_number(str(slot), np.empty(0, dtype)), None)
        for slot, dtype in enumerate(dtypes)
    ]
    names = _native.infer_dtypes(_node.describe(op, inputs, attributes))
    results = tuple(map(dtype_named, names))
    return results[0] if len(results) == 1 else results
