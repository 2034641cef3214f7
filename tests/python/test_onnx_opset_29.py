"""What opsets 28 and 29 added, beyond the sizes and values of ONNX's own cases."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import fusile
from onnx_models import noise, run_node, single_node


@pytest.mark.parametrize("spread", [1, 3, 7])
def test_grouped_products_however_the_choices_fall(spread):
    x, weights, bias = noise(23, 16), noise(7, 5, 16), noise(7, 5)
    choices = 6 - np.random.default_rng(spread).integers(0, spread, (23, 2))
    expected = np.einsum("mk,msnk->msn", x, weights[choices]) + bias[choices]
    found = run_node("GroupedMatMul", x, weights, choices, bias, transB=1, opset=29)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_running_log_sum_spans_any_range():
    x = noise(300) + np.linspace(-3000, 3000, 300, dtype=np.float32)
    x[:2] = -np.inf
    found = run_node("LogCumSumExp", x, opset=29)
    np.testing.assert_allclose(found, np.logaddexp.accumulate(x.astype(np.float64)), 1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
@pytest.mark.parametrize("end", ["min", "max"])
def test_the_mean_of_integers_does_not_overflow(dtype, end):
    values = [getattr(np.iinfo(dtype), end) ^ n for n in (0, 1, 5, 2)]
    data, updates = np.array(values[:1], dtype), np.array(values[1:], dtype)
    found = run_node("ScatterElements", data, [0, 0, -1], updates, reduction="mean", opset=29)
    assert found.tolist() == [sum(values) // 4]


@pytest.mark.parametrize(("radix", "size"), [(4, 1), (32, 1), (3, 5), (3, 39), (256, 4)])
@pytest.mark.parametrize("word", [2, 12])
def test_codes_are_packed_and_unpacked(radix, size, word):
    codes = np.random.default_rng(radix).integers(0, radix, (83, 3), np.uint8)
    layout = {"radix": radix, "group_size": size, "axis": 0, "opset": 29}
    model, feed = single_node("Pack", codes, output_type=word, **layout)
    words = ReferenceEvaluator(model).run(None, feed)[0]
    np.testing.assert_array_equal(run_node("Pack", codes, output_type=word, **layout), words)
    np.testing.assert_array_equal(run_node("Unpack", words, 83, **layout), codes, strict=True)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Pack", [np.uint8([1, 9])], {"bits": 3}, "code 9"),
        ("Pack", [np.uint8([1])], {"bits": 3, "radix": 3}, 'expected either "bits", or'),
        ("Pack", [np.uint8([1])], {"radix": 3, "group_size": 40}, "radix 3 exceed int64"),
        ("Unpack", [np.uint8([1]), 3], {"bits": 3}, r"found shape \[1\], expected \[2\]"),
        ("GroupedMatMul", [noise(1, 2), noise(3, 2, 2), np.int64([[3]])], {}, "group 3"),
        ("SwiGLU", [noise(2, 3), noise(3)], {}, r"found shape \[3\], expected \[2, 3\]"),
    ],
)
def test_bad_input(op, operands, attributes, message):
    with pytest.raises(fusile.Error, match=message):
        run_node(op, *operands, opset=29, **attributes)
