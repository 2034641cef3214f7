"""Models in the domain "cann", and an oracle for its convolutions built on PyTorch and NumPy."""

import numpy as np
import torch
from ml_dtypes import bfloat16, float8_e4m3fn
from onnx import TensorProto, helper

import fusile
from eight_bit_floats import HIF8, decode, encode

CODES = {np.float32: 0, np.float16: 1, np.int8: 2, bfloat16: 27, HIF8: 34, float8_e4m3fn: 36}
LARGEST = {np.float16: 65504, HIF8: 32768, float8_e4m3fn: 448}
ONES = (1, 1, 1, 1)


def onnx_dtype(dtype):
    return 34 if dtype == HIF8 else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def cann_node(op, inputs, outputs, **attributes):
    node = helper.make_node(op, inputs, outputs, domain="cann")
    for name, value in attributes.items():
        kind = helper.AttributeProto.INTS if isinstance(value, list | tuple) else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return node


def cann_model(nodes, inputs, constants=None, outputs=("y",)):
    """The bytes of a model. `inputs` and `constants` map names to arrays."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(n, onnx_dtype(a.dtype), a.shape) for n, a in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [
            TensorProto(name=n, data_type=onnx_dtype(a.dtype), dims=a.shape, raw_data=a.tobytes())
            for n, a in (constants or {}).items()
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("cann", 1)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString()


def count_kernels(model, inputs):
    model.run(inputs)
    before = fusile.stats()["kernels_run"]
    model.run(inputs)
    return fusile.stats()["kernels_run"] - before


def same_padding(size, kernel, stride, dilation, pad_mode):
    total = max((-(-size // stride) - 1) * stride + dilation * (kernel - 1) + 1 - size, 0)
    small, large = total // 2, total - total // 2
    return (large, small) if pad_mode == "SAME_LOWER" else (small, large)


def accumulate(x, filter, bias, *, strides, dilations, pads, pad_mode, groups, offset_x):
    """For NCHW, in float64, which is exact for the values that the tests draw."""
    if pad_mode == "VALID":
        pads = (0, 0, 0, 0)
    elif pad_mode != "SPECIFIC":
        axes = zip(x.shape[2:], filter.shape[2:], strides[2:], dilations[2:], strict=True)
        pads = [pad for axis in axes for pad in same_padding(*axis, pad_mode)]
    padded = np.pad(decode(x), [(0, 0), (0, 0), pads[:2], pads[2:]], constant_values=offset_x)
    operands = [padded, decode(filter), None if bias is None else decode(bias)]
    operands = [None if array is None else torch.from_numpy(array) for array in operands]
    return torch.conv2d(*operands, strides[2:], 0, dilations[2:], groups).numpy()


def top_bits(bits):
    return (bits.astype(np.uint32) & 0xFFFFE000).view(np.float32).reshape(-1, 1, 1)


def requantize(sums, dtype, words, has_relu, relu_weight):
    words = np.uint64([0x3F800000]) if words is None else words.view(np.uint64)
    below = above = top_bits(words)
    if has_relu:
        below = np.float32(0) if relu_weight is None else top_bits(relu_weight.view(np.uint32))
    sums = sums.astype(np.float32)
    scaled = (sums * np.where(sums < 0, below, above)).astype(np.float64)
    if dtype == np.int8:
        field = (words >> 37 & 0x1FF).astype(np.int64).reshape(-1, 1, 1)
        offset = np.where(field > 255, field - 512, field)
        return np.clip(np.clip(np.rint(scaled), -256, 255) + offset, -128, 127).astype(dtype)
    largest = LARGEST.get(dtype, np.inf)
    return encode(np.clip(scaled, -largest, largest), dtype)
