"""A sample has the same bits alone as in a batch of any size, on whichever axis that lies."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import helper, numpy_helper, parser

import fusile
from onnx_models import noise

N = None  # The batch.


def einsum(equation):
    return f'y = Einsum<equation = "{equation}">(x, w)'


# The nodes, the shapes of inputs and of weights, and the batch's axis in the result.
CASES = {
    "one column": ("y = MatMul(x, w)", {"x": (N, 300)}, {"w": (300, 1)}, 0),
    "one given column": ("y = MatMul(x, w)", {"x": (N, 300), "w": (300, 1)}, {}, 0),
    "a vector": ("y = MatMul(x, w)", {"x": (N, 300)}, {"w": (300,)}, 0),
    "samples as columns": ("y = MatMul(w, x)", {"x": (300, N)}, {"w": (1, 300)}, 1),
    "a column for each head": ("y = MatMul(x, w)", {"x": (21, N, 200), "w": (21, 200, 1)}, {}, 1),
    "dot products": ("y = MatMul(x, z)", {"x": (N, 1, 333), "z": (N, 333, 1)}, {}, 0),
    "einsum": ('y = Einsum<equation = "bk,bk->b">(x, z)', {"x": (N, 99), "z": (N, 99)}, {}, 0),
    "einsum by a vector": (einsum("nk,k->n"), {"x": (N, 200), "w": (200,)}, {}, 0),
    "einsum by a column": (einsum("nk,kc->nc"), {"x": (N, 200)}, {"w": (200, 1)}, 0),
    "einsum by heads": (einsum("hnk,hk->hn"), {"x": (3, N, 200), "w": (3, 200)}, {}, 1),
    "einsum that broadcasts": (einsum("nk,nk->n"), {"x": (N, 200), "w": (1, 200)}, {}, 0),
    "einsum that sums first": (einsum("tn,c->nc"), {"x": (500, N), "w": (3,)}, {}, 0),
    "a deep product": ("y = MatMul(x, w)", {"x": (N, 70000)}, {"w": (70000, 1)}, 0),
    "linear": ("y = Gemm<transB = 1>(x, w)", {"x": (N, 900)}, {"w": (130, 900)}, 0),
    "given linear": ("y = Gemm<transB = 1>(x, w)", {"x": (N, 900), "w": (130, 900)}, {}, 0),
    "long columns": ("y = ReduceSum<axes = [1]>(x)", {"x": (N, 17000, 8)}, {}, 0),
    "time first": ("y = ReduceMean<axes = [0]>(x)", {"x": (500, N)}, {}, 1),
    "around the batch": ("y = ReduceSum<axes = [0, 2]>(x)", {"x": (50, N, 70)}, {}, 1),
    "global pool": ("y = GlobalAveragePool(x)", {"x": (N, 1, 9, 9)}, {}, 0),
    "global pool of pixels": (
        "t = Conv(x, w)  y = GlobalAveragePool(t)", {"x": (N, 3, 9, 20)}, {"w": (24, 3, 1, 1)}, 0),
    "softmax over time": ("y = LogSoftmax<axis = 0>(x)", {"x": (100, N)}, {}, 1),
    "instance norm": (
        "y = InstanceNormalization(x, g, b)", {"x": (N, 3, 50)}, {"g": (3,), "b": (3,)}, 0),
    "small image": (
        "y = Conv<pads = [1, 1, 1, 1]>(x, w)", {"x": (N, 64, 6, 6)}, {"w": (96, 64, 3, 3)}, 0),
    "rows as samples": ("y = Conv(x, w)", {"x": (1, 24, N, 40), "w": (48, 24, 1, 5)}, {}, 2),
    "pixels as samples": ("y = Conv(x, w)", {"x": (1, 200, 20, N), "w": (48, 200, 1, 1)}, {}, 3),
    "one pixel": ("y = Conv(x, w)", {"x": (N, 40, 3, 3)}, {"w": (1, 40, 3, 3)}, 0),
    "layers": (
        """a = Conv<pads = [1, 1, 1, 1]>(x, u)  b = Conv<pads = [1, 1, 1, 1]>(a, v)
           c = Conv<group = 64>(b, d)  e = Conv(c, w)  y = GlobalAveragePool(e)""",
        {"x": (N, 3, 14, 14), "w": (5, 64, 2, 2)},
        {"u": (64, 3, 3, 3), "v": (64, 64, 3, 3), "d": (64, 1, 3, 3)}, 0),
    "transposed": (
        "y = ConvTranspose<strides = [2, 2]>(x, w)", {"x": (N, 64, 5, 5)},
        {"w": (64, 16, 6, 6)}, 0),
    "recurrence": (
        "s, y = GRU<hidden_size = 1>(x, w, r)", {"x": (3, N, 64)},
        {"w": (1, 3, 64), "r": (1, 3, 1)}, 1),
    "a constant for each sample": (
        """s = Shape(x)  e = Expand(q, s)  p = MatMul(e, w)  t = Softmax<axis = 2>(p)
           y = Add(t, x)""", {"x": (N, 20, 48)}, {"q": (1, 20, 48), "w": (48, 48)}, 0),
}  # fmt: skip


def load(nodes, inputs, weights, dtype, **options):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    opset = 13 if "Softmax" in nodes or "MatMul" in nodes or "Gemm" in nodes else 12
    model = parser.parse_model(f'<opset_import: ["": {opset}]> g() => () {{ {nodes} }}')
    model.ir_version = 8
    model.graph.output.append(helper.make_empty_tensor_value_info("y"))
    for name, shape in inputs.items():
        model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
    for name, shape in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(dtype(noise(*shape) / 8), name))
    return fusile.load(model.SerializeToString(), **options)


def assert_samples_stay_apart(case, dtype=np.float32, sizes=(1, 2, 7, 40), **options):
    nodes, shapes, weights, axis = case
    model, random = load(nodes, shapes, weights, dtype, **options), np.random.default_rng(0)
    inputs = {
        name: dtype(random.standard_normal([size or sizes[-1] for size in shape]))
        for name, shape in shapes.items()
    }
    whole = model.run(inputs)["y"]
    for size in sizes[:-1]:
        for first in 0, sizes[-1] - size:
            chosen = range(first, first + size)
            part = {
                name: x.take(chosen, shapes[name].index(N)) if N in shapes[name] else x
                for name, x in inputs.items()
            }
            assert model.run(part)["y"].tobytes() == whole.take(chosen, axis).tobytes(), size


@pytest.mark.parametrize("name", CASES)
def test_a_sample_does_not_depend_on_its_batch(name):
    assert_samples_stay_apart(CASES[name])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16])
@pytest.mark.parametrize("name", ["one given column", "a column for each head", "dot products"])
def test_narrow_products_have_one_order_on_each_instruction_set(name, dtype, isa):
    assert_samples_stay_apart(CASES[name], dtype, (1, 3, 40), isa=isa)


def test_a_batch_too_large_to_transform_at_once_goes_in_parts():
    conv = "y = Conv<pads = [1, 1, 1, 1]>(x, w)", {"x": (N, 64, 256, 256)}, {"w": (64, 64, 3, 3)}, 0
    assert_samples_stay_apart(conv, sizes=(1, 4))


@pytest.mark.parametrize("op", ["Sin", "Cos", "Tan"])
def test_an_angle_is_reduced_alike_beside_a_huge_one(op, isa):
    text = f'<ir_version: 10, opset_import: ["" : 21]> main (float[N] x) => (y) {{ y = {op}(x) }}'
    model = fusile.load(parser.parse_model(text).SerializeToString(), isa=isa)
    alone = noise(20_000) * 20
    mixed = np.stack([alone, np.full_like(alone, 1e30)], 1).ravel()
    np.testing.assert_array_equal(model.run({"x": mixed})["y"][::2], model.run({"x": alone})["y"])
