"""Models for the Ascend target, with odd sizes. Each gives the bytes of an ONNX file."""

import numpy as np
from ml_dtypes import bfloat16
from onnx import TensorProto, helper, numpy_helper

from small_models import node, port

CHIPS = ["910b", "950"]


def model(nodes, inputs, outputs=("y",), **constants):
    """`inputs` maps names to shapes, or to (dtype, shape) if they are not float32."""
    ports = [
        port(name, *(kind if isinstance(kind, tuple) else ("float32", kind)))
        for name, kind in inputs.items()
    ]
    values = [
        numpy_helper.from_array(np.float32(a) if isinstance(a, float) else np.asarray(a), name)
        for name, a in constants.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("cann", 1)]
    graph = helper.make_graph(nodes, "test", ports, results, values)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def noise(dtype, *shape):
    generator = np.random.default_rng(shape)
    if np.dtype(dtype).kind in "iu":
        return generator.integers(-128, 128, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


def vector_workloads(rows=37, width=301):
    """What the benchmark's ten compute."""
    matrix, weight, half = [rows, width], noise("float32", width), 33
    add = node("Add", ["x", "residual"], "sum")
    return {
        "bias_gelu": model(
            [node("Add", ["x", "bias"], "t"), node("Gelu", ["t"], "y")], {"x": matrix}, bias=weight
        ),
        "swiglu": model(
            [
                node("Sigmoid", ["g"], "s"),
                node("Mul", ["g", "s"], "t"),
                node("Mul", ["t", "u"], "y"),
            ],
            {"g": matrix, "u": matrix},
        ),
        "add_layer_norm": model(
            [add, node("LayerNormalization", ["sum", "w", "b"], "y")],
            {"x": matrix, "residual": matrix},
            w=weight,
            b=weight[::-1].copy(),
        ),
        "add_rms_norm": model(
            [add, node("RMSNormalization", ["sum", "w"], "y")],
            {"x": matrix, "residual": matrix},
            w=weight,
        ),
        "masked_softmax": model(
            [
                node("Mul", ["scores", "scale"], "t"),
                node("Where", ["mask", "t", "low"], "u"),
                node("Softmax", ["u"], "y"),
            ],
            {"scores": [3, *matrix], "mask": ("bool", matrix)},
            scale=0.125,
            low=-1e9,
        ),
        "short_softmax": model([node("Softmax", ["x"], "y")], {"x": [1001, 10]}),
        "rotary": model(
            [
                helper.make_node("Split", ["x"], ["low", "high"], axis=2, num_outputs=2),
                node("Neg", ["high"], "negated"),
                node("Concat", ["negated", "low"], "turned", axis=2),
                node("Mul", ["x", "cos"], "a"),
                node("Mul", ["turned", "sin"], "b"),
                node("Add", ["a", "b"], "y"),
            ],
            {"x": [3, rows, 2 * half], "cos": [rows, 2 * half], "sin": [rows, 2 * half]},
        ),
        "quantize_rows": model(
            [
                node("Abs", ["x"], "size"),
                node("ReduceMax", ["size", "last"], "largest"),
                node("Div", ["largest", "top"], "scales"),
                node("Div", ["x", "scales"], "steps"),
                node("Round", ["steps"], "whole"),
                node("Clip", ["whole", "bottom", "top"], "kept"),
                node("Cast", ["kept"], "y", to=TensorProto.INT8),
            ],
            {"x": matrix},
            ["y", "scales"],
            last=[-1],
            top=127.0,
            bottom=-127.0,
        ),
        "column_moments": model(
            [
                node("ReduceMean", ["x", "first"], "mean"),
                node("Sub", ["x", "mean"], "centred"),
                node("Mul", ["centred", "centred"], "squares"),
                node("ReduceMean", ["squares", "first"], "variance"),
            ],
            {"x": [width, width + 2]},
            ["mean", "variance"],
            first=[0],
        ),
        "add_transposed": model(
            [node("Transpose", ["b"], "t"), node("Add", ["a", "t"], "u"), node("Relu", ["u"], "y")],
            {"a": matrix, "b": [width, rows]},
        ),
    }


ADD_DTYPES = [
    "float32",
    "float16",
    bfloat16,
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "complex64",
]
REDIRECT_DTYPES = [*ADD_DTYPES[:-1], "uint16", "uint32", "uint64"]


def add_v2(dtype, first=(37, 1, 19), second=(5, 19)):
    add = node("AddV2", ["a", "b"], "y", domain="cann")
    return model([add], {"a": (dtype, first), "b": (dtype, second)})


def redirect(dtype, shape=(37, 301)):
    return model([node("TensorRedirect", ["x"], "y", domain="cann")], {"x": (dtype, shape)})


def matmul(dtype, tail=(), m=67, k=301, n=45):
    """relu(x @ w + bias), and then the unary operators in `tail`."""
    first = node("Gemm", ["x", "w", "bias"], "t0")
    ops = ["Relu", *tail]
    rest = [node(op, [f"t{i}"], f"t{i + 1}") for i, op in enumerate(ops)]
    return model(
        [first, *rest],
        {"x": (dtype, [m, k])},
        [f"t{len(ops)}"],
        w=(noise("float32", k, n) / 8).astype(dtype),
        bias=noise(dtype, n),
    )


CONVOLUTIONS = {
    "Conv2D": [],
    "Conv2DBias": ["bias"],
    "Conv2DOffset": ["offset_w"],
    "Conv2DOffsetBias": ["bias", "offset_w"],
    "ExtendConv2D": [],
    "ExtendConv2DBias": ["bias"],
    "ExtendConv2DScale": ["scale0"],
    "ExtendConv2DBiasScale": ["bias", "scale0"],
}


def convolution(op, layout="NCHW", side=3, groups=1, has_tail=True, **attributes):
    """One of the eight nodes, and then y = abs(that) * other."""
    slots, outputs, channels = CONVOLUTIONS[op], 38, 6
    dtype = "int8" if "scale0" in slots else "float16"
    is_last = layout == "NHWC"
    sizes = [outputs, channels // groups, side, side]
    scales = np.abs(noise("float32", outputs)) / 512
    constants = {
        "filter": noise(dtype, *(sizes[::-1] if is_last else sizes)),
        "bias": noise("int32" if dtype == "int8" else dtype, outputs),
        "scale0": scales.view(np.uint32).astype(np.uint64) & 0xFFFFE000 | 1 << 46,
    }
    inputs = {"x": (dtype, [2, 9, 11, channels] if is_last else [2, channels, 9, 11])}
    inputs |= {"offset_w": ("int8", [outputs])} if "offset_w" in slots else {}
    inputs |= {"other": ("float16", [1, 1, 1, 1])} if has_tail else {}
    attributes = {"strides": [1, 1, 1, 1], "pads": [side // 2] * 4} | attributes
    first = node(
        op,
        ["x", "filter", *slots],
        "t" if has_tail else "y",
        domain="cann",
        data_format=layout,
        groups=groups,
        **attributes,
    )
    tail = [node("Abs", ["t"], "u"), node("Mul", ["u", "other"], "y")] if has_tail else []
    used = {name: value for name, value in constants.items() if name in first.input}
    return model([first, *tail], inputs, **used)


def convolutions():
    """Each node in both layouts. Between them they stride, dilate, pad with a value and group."""
    for op, slots in CONVOLUTIONS.items():
        extras = {"enable_relu0": 1, "offset_x": -3} if "scale0" in slots else {}
        yield f"{op}-NCHW", convolution(op, strides=[1, 1, 2, 1], groups=2, **extras)
        yield f"{op}-NHWC", convolution(op, "NHWC", dilations=[1, 1, 2, 1])


def plain_convolution(x, filter, before=(), **attributes):
    """relu(conv(x) + bias), with the unary operators in `before` applied to x first."""
    names = ["x", *(f"x{i}" for i in range(len(before)))]
    nodes = [node(op, [names[i]], names[i + 1]) for i, op in enumerate(before)]
    nodes += [node("Conv", [names[-1], "w", "b"], "t", **attributes), node("Relu", ["t"], "y")]
    return model(nodes, {"x": x}, w=noise("float32", *filter), b=noise("float32", filter[0]))


def convolution_shapes():
    """Windows as the fuser leaves them: guarded or not, with axes dropped or merged."""
    plain, last = plain_convolution, {"op": "Conv2DBias", "layout": "NHWC"}
    return {
        "stem": plain([2, 3, 20, 21], [20, 3, 7, 7], strides=[2, 2], pads=[3] * 4),
        "unpadded": plain([2, 9, 8, 10], [5, 9, 3, 2], strides=[2, 3]),
        "one_side": plain([1, 4, 8, 9], [5, 4, 3, 3], pads=[2, 0, 0, 1], dilations=[2, 1]),
        "patches": plain([2, 3, 8, 12], [17, 3, 4, 4], strides=[4, 4]),
        "pointwise": plain([3, 10, 4, 5], [6, 10, 1, 1]),
        "downsample": plain([2, 10, 7, 9], [6, 10, 1, 1], strides=[2, 2]),
        "one_channel": plain([1, 1, 9, 9], [4, 1, 3, 3], pads=[1] * 4),
        "one_output": plain([2, 5, 6, 6], [1, 5, 3, 3], pads=[1] * 4),
        "one_pixel": plain([3, 12, 1, 1], [7, 12, 3, 3], pads=[1] * 4),
        "one_axis": plain([3, 20, 50], [6, 20, 5], pads=[2, 2]),
        "many_planes": plain([1, 300, 5, 5], [20, 300, 3, 3], pads=[1] * 4),
        "after_cheap_work": plain([1, 6, 9, 7], [8, 6, 3, 3], ["Neg"], pads=[1] * 4),
        "last_unpadded": convolution(**last, pads=[0] * 4),
        "last_strided": convolution(**last, pads=[0] * 4, strides=[1, 2, 2, 1]),
        "last_downsample": convolution(**last, side=1, strides=[1, 2, 2, 1]),
        "last_grouped": convolution(**last, groups=2),
    }


def ordered():
    """Gathers, scatters, scans and sorts."""
    table, picks = noise("float32", 50, 24), np.int64([[3, -1, 49], [0, 3, -50]])
    places = np.int64([[4, 0, 4], [1, 1, -1]])

    def scatter(**attributes):
        update = node("ScatterElements", ["x", "at", "new"], "y", axis=1, **attributes)
        return model([update], {"x": [2, 5], "new": [2, 3]}, at=places)

    def running_sum(dtype, axis):
        return model([node("CumSum", ["x", "axis"], "y")], {"x": (dtype, [7, 19])}, axis=axis)

    def top(dtype):
        largest = helper.make_node("TopK", ["x", "k"], ["y", "at"])
        return model([largest], {"x": (dtype, [3, 41])}, ["y", "at"], k=[5])

    return {
        "embedding": model([node("Gather", ["w", "i"], "y")], {"i": ("int64", [3, 7])}, w=table),
        "rows": model([node("Gather", ["x", "i"], "y")], {"x": ("float16", [50, 24])}, i=picks),
        "columns": model(
            [node("Gather", ["x", "i"], "y", axis=1)], {"x": ("int64", [9, 50])}, i=picks
        ),
        "reflect": model(
            [node("Pad", ["x", "pads"], "y", mode="reflect")], {"x": [5, 9]}, pads=[2, 3, 1, 0]
        ),
        "scatter": scatter(),
        "scatter_add": scatter(reduction="add"),
        "scatter_max": scatter(reduction="max"),
        "sum_down": running_sum("float32", 0),
        "sum_across": running_sum("int64", 1),
        "top_floats": top("float32"),
        "top_integers": top("int64"),
    }


def combine(mode, row_bytes, hidden=256, slots=4):
    inputs = {"rows": ("uint8", ["n", slots, row_bytes]), "expert_scales": ["n", slots]}
    attributes = {"domain": "cann", "hidden": hidden, "comm_quant_mode": mode}
    return model([node("MoeCombineRows", list(inputs), "y", **attributes)], inputs)
