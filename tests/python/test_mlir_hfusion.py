"""Each operator of the hfusion dialect, from text to compiled kernels, against NumPy or PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import torch

import fusile
from mlir_text import expect, program, run

NAN, INF = np.nan, np.inf
ONE_TO_ONE = "ins(%a : !A) outs(%b : !B) -> !R"
TWO_TO_ONE = "ins(%a, %b : !A, !B) outs(%c : !C) -> !R"
THREE_TO_ONE = "ins(%a, %b, %c : !A, !B, !C) outs(%d : !D) -> !R"


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype("f4")


def integers(low, high, *shape, dtype="i4", seed=1):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


X, Y, Z = (floats(3, 40, seed=seed) for seed in range(3))
I, J = (integers(-99, 99, 3, 40, seed=seed) for seed in range(2))  # noqa: E741
SPECIAL = np.array([NAN, INF, -INF, -0.0, 0.0, -1.5, 2.5], "f4")


@pytest.mark.parametrize(
    "attributes",
    ["", "{fun = #hfusion.unary_fn<sqrt>}", "{unary_fn = <SQRT>}", "unary_fn = <sqrt>", "{rsqrt}"],
)
def test_unary_in_every_spelling(attributes):
    expect(f"%r = hfusion.elemwise_unary {attributes} {ONE_TO_ONE}", [abs(X), X], np.sqrt(abs(X)))


def test_binary():
    expect(f"%r = hfusion.elemwise_binary {TWO_TO_ONE}", [I, J, I], I & J)
    body = f"%r = hfusion.elemwise_binary {{fun = #hfusion.binary_fn<mod>}} {TWO_TO_ONE}"
    expect(body, [I, J | 1, I], np.fmod(I, J | 1))


@pytest.mark.parametrize(("cast", "reading"), [("cast_signed", "i1"), ("cast_unsigned", "u1")])
def test_inputs_are_converted_before_the_function(cast, reading):
    attributes = f"{{fun = #hfusion.binary_fn<maxf>, cast = #hfusion.type_fn<{cast}>}}"
    small, scalar = I.astype("i1"), np.array(7, "f2")
    expected = np.maximum(small.view(reading), 7).astype("f4")
    expect(f"%r = hfusion.elemwise_binary {attributes} {TWO_TO_ONE}", [small, scalar, X], expected)


def test_ternary_compare_and_select():
    fused = (X.astype(float) * Y + Z).astype("f4")
    expect(f"%r = hfusion.elemwise_ternary {THREE_TO_ONE}", [X, Y, Z, X], fused)
    for op in ("select", "elemwise_ternary {fun = #hfusion.ternary_fn<select>}"):
        expect(f"%r = hfusion.{op} {THREE_TO_ONE}", [X > 0, Y, Z, X], np.where(X > 0, Y, Z))
    body = f"%r = hfusion.compare {{compare_fn = #hfusion.compare_fn<vult>}} {TWO_TO_ONE}"
    expect(body, [I, J, I > 0], I.view("u4") < J.view("u4"))


@pytest.mark.parametrize(
    ("attributes", "x", "expected"),
    [
        ("", X * 9, np.rint(X * 9).astype("i4")),
        ("round_mode = <FLOOR>", X * 9, np.floor(X * 9)),
        ("enable_saturate = true", I * 3, np.clip(I * 3, -128, 127).astype("i1")),
        (
            "enable_overflow = false, hfusion.unsigned_mode = #hfusion.unsigned_mode<si2ui>",
            I * 3,
            np.clip(I * 3, 0, 255).astype("u1").view("i1"),
        ),
    ],
)
def test_cast(attributes, x, expected):
    expect(f"%r = hfusion.cast {{{attributes}}} {ONE_TO_ONE}", [x, expected * 0], expected)


def test_bitcast_load_and_store():
    expect(f"%r = hfusion.bitcast {ONE_TO_ONE}", [X, I], X.view("i4"))
    expect(f"%r = hfusion.load {ONE_TO_ONE}", [X, Y], X)
    expect(f"%r = hfusion.store {ONE_TO_ONE}", [I, Y], I.astype("f4"))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("add", I + J),
        ("max", np.maximum(I, J)),
        ("umin", np.minimum(I.view("u4"), J.view("u4")).view("i4")),
        ("xor", I ^ J),
        ("xchg", I),
    ],
)
def test_atomic_store(kind, expected):
    body = f"%r = hfusion.store {{atomic_kind = #hfusion.atomic_kind<{kind}>}} {ONE_TO_ONE}"
    expect(body, [I, J], expected)


def test_other_atomics_return_the_old_contents():
    expect(
        "%r = hfusion.atomic_rmw ins(%a : !A) outs(%b : !B) atomic_kind = <add> -> !R", [I, J], J
    )
    expect(f"%r = hfusion.atomic_cas {TWO_TO_ONE}", [J, I, J], J)
    body = "%r = hfusion.atomic_xchg ins(%a : !A) outs(%b : !B) mask(%c : !C) -> !R"
    expect(body, [I, J, I > 0], J)


def test_functions_with_a_syntax_of_their_own():
    for name in ("isnan", "isinf", "isfinite"):
        expect(f"%r = hfusion.{name} %a : !A -> !R", [SPECIAL], getattr(np, name)(SPECIAL))
    for dtype in (bool, "i1"):
        expect(
            '%r = "hfusion.signbit"(%a) : (!A) -> !R', [SPECIAL], np.signbit(SPECIAL).astype(dtype)
        )
    expect("%r = hfusion.nextafter %a, %b : !A, !B -> !R", [X, Y], np.nextafter(X, Y))
    norm = np.hypot(np.hypot(X, Y), Z)
    expect("%r = hfusion.hypot %a, %b, %c : !A, !B, !C -> !R", [X, Y, Z], norm, tolerance=1e-6)
    for name, function in (("erfinv", torch.erfinv), ("cyl_bessel_i0", torch.i0)):
        expect(f"%r = hfusion.{name} %a : !A -> !R", [X], function(torch.tensor(X)), tolerance=1e-6)


@pytest.mark.parametrize(("name", "reading"), [("mulext", "i4"), ("mulextui", "u4")])
def test_wide_products(name, reading):
    a, b = I << 20, J << 19
    product = a.view(reading).astype("i8") * b.view(reading).astype("i8")
    low, high = product.astype("i4"), (product >> 32).astype("i4")
    expect(f"%r:2 = hfusion.{name} %a, %b : !A", [a, b], low, high)


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize(
    ("kind", "x", "key", "pick"),
    [
        ("max", np.where(Y > 0.9, NAN, np.rint(X * 3)), "f4", np.argmax),
        ("min", I // 40, "i4", np.argmin),
        ("maxui", (I // 40).astype("i1"), "u1", np.argmax),
    ],
)
def test_reduce_with_index(kind, x, key, pick, left):
    position = pick(x.view(key), 1) if left else 39 - pick(x.view(key)[:, ::-1], 1)
    body = f"""%v = tensor.empty() : !R
        %i = tensor.empty() : !S
        %r:2 = hfusion.reduce_with_index {{tie_break_left = {str(left).lower()}}} <{kind}>
            ins(%a : !A) outs(%v, %i : !R, !S) dimensions = [1] -> !R, !S"""
    expect(body, [x], x[range(3), position], position.astype("i4"))


def test_reduce_with_index_puts_outs_first_and_takes_given_indices():
    values, indices = np.vstack([Y[:1], X]), np.vstack([J[:1], I])
    best = values.argmax(0), range(40)
    body = """%r:2 = hfusion.reduce_with_index <max> ins(%a, %b : !A, !B) outs(%c, %d : !C, !D)
        dimensions = [0] -> !R, !S"""
    expect(body, [X, I, Y[0], J[0]], values[best], indices[best])


@pytest.mark.parametrize(
    ("name", "attributes", "x", "function"),
    [
        ("cumsum", "", I, np.add),
        ("cumprod", "", I.astype("i1") | 1, np.multiply),
        ("cummax", "", np.where(Y > 0.5, NAN, X), np.maximum),
        ("cummin", "{propagate_nan = false}", np.where(Y > 0, NAN, X), np.fmin),
    ],
)
@pytest.mark.parametrize(("axis", "reverse"), [(0, "false"), (1, "true")])
def test_scans(name, attributes, x, function, axis, reverse):
    flips = [axis] if reverse == "true" else []
    expected = np.flip(function.accumulate(np.flip(x, flips), axis, x.dtype), flips)
    body = f"%r = hfusion.{name} %a {attributes} : !A cum_dims = [{axis}] reverse = {reverse} -> !R"
    expect(body, [x], expected)


def test_cumsum_widens_before_it_adds():
    x = np.full(5, 2**31 - 1, "i4")
    expect(
        "%r = hfusion.cumsum %a : !A cum_dims = [0] reverse = false -> !R", [x], x.cumsum(0, "i8")
    )


@pytest.mark.parametrize("descending", [False, True])
def test_sort(descending):
    x = np.where(Y > 0.8, NAN, np.rint(X * 3))
    values, positions = torch.sort(torch.tensor(x), stable=True, descending=descending)
    body = f"""%r:2 = hfusion.sort ins(%a : !A) descending = {str(descending).lower()}
        sort_axis = -1 -> !R, !S"""
    expect(body, [x], values, positions.int())


def test_flip_interleave_and_deinterleave():
    expect("%r = hfusion.flip %a : !A flip_axis = 0 -> !R", [X], X[::-1])
    pairs = np.stack([X, Y], -1).reshape(3, 80)
    expect("%r = hfusion.interleave %a, %b : !A, !B -> !R", [X, Y], pairs)
    expect("%r = hfusion.deinterleave %a channel<1> : !A -> !R", [pairs], Y)
    expect("%r:2 = hfusion.deinterleave %a channel<all> : !A -> !R, !S", [pairs], X, Y)


def test_arange():
    body = """%o = arith.constant 5 : index
        %s = arith.constant -100 : index
        %t = arith.constant 3 : index
        %r = hfusion.arange offset[%o] strides[%s, %t] outs(%a : !A) -> !R"""
    rows, columns = np.indices((3, 40))
    expect(body, [I.astype("i1")], (5 - 100 * rows + 3 * columns).astype("i1"))


def test_gather_keeps_outs_where_the_index_is_bad():
    index = integers(-5, 45, 3, 17)
    taken = np.take_along_axis(X, index.clip(0, 39), 1)
    expected = np.where((index >= 0) & (index < 40), taken, Y[:, :17])
    body = "%r = hfusion.gather ins(%a, %b : !A, !B) outs(%c : !C) axis = 1 -> !R"
    expect(body, [X, index, Y[:, :17]], expected)


def test_histogram():
    x, mask = integers(-3, 12, 200), integers(0, 3, 200, dtype="i1", seed=2)
    counted = (x >= 0) & (x < 8)
    expect("%r = hfusion.histogram %a, 8 : !A -> !R", [x], np.bincount(x[counted]))
    expected = np.bincount(x[counted & (mask != 0)]).astype("i4")
    expect("%r = hfusion.histogram %a, 8, %b : !A, !B -> !R", [x, mask], expected)


def test_gather_mask():
    mask, expected = Z[0] > 0, Y[0].copy()
    expected[: mask.sum()] = X[0][mask]
    body = "%r:2 = hfusion.gather_mask ins(%a, %b : !A, !B) outs(%c, %d : !C, !D) -> (!R, !S)"
    expect(body, [X[0], mask, Y[0], I[0, :1]], expected, np.array([mask.sum()], "i4"))


def test_scatter_store():
    base, offsets, mask = floats(5, 6), integers(0, 30, 3, 40, dtype="i8"), Z > 0.5
    offsets[~mask] = 99
    expected = base.copy()
    expected.put(offsets[mask], X[mask])
    body = """%n = arith.constant 1 : i64
        %r = hfusion.scatter_store ins(%a : !A, %b : !B, %n : i64, %c : !C) outs(%d : !D) -> !R"""
    inputs = [offsets, X, mask, base]
    expect(body, inputs, expected)
    with pytest.raises(fusile.Error, match="offset 99 is out of range: expected 0 to 29"):
        run(program(body, inputs, [base]), offsets, X, ~mask, base)


@pytest.mark.parametrize(
    ("image", "kernel", "settings"),
    [
        ((4, 19), (6, 2, 3), {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}),
        ((2, 3, 9, 8), (4, 3, 3, 2), {"stride": [2, 1], "padding": [1, 0]}),
        ((1, 2, 5, 6, 7), (3, 2, 2, 3, 1), {"padding": [1, 2, 3], "dilation": [1, 2, 1]}),
    ],
)
def test_convolutions(image, kernel, settings):
    name = f"conv{len(kernel) - 2}d"
    inputs = [floats(*image), floats(*kernel, seed=1), floats(kernel[0], seed=2)]
    expected = getattr(torch.nn.functional, name)(*map(torch.tensor, inputs), **settings).numpy()
    attributes = ", ".join(f"{key} = {value}" for key, value in settings.items())
    body = f"%r = hfusion.{name} {{{attributes}}} {THREE_TO_ONE}"
    expect(body, [*inputs, expected + 1], expected, tolerance=1e-5)


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        (None, ml_dtypes.float8_e4m3fn),
        (1, ml_dtypes.float8_e5m2),
        (2, ml_dtypes.float8_e4m3fn),
        (3, ml_dtypes.float4_e2m1fn),
    ],
)
def test_matmul_mx(number, dtype):
    a, b = (floats(3, 40) * 4).astype(dtype), (floats(40, 5, seed=1) * 4).astype(dtype)
    scales = [integers(125, 131, rows, 2, dtype="u1", seed=rows) for rows in (3, 5)]
    left, right = (np.exp2(s - 127.0).repeat(32, 1)[:, :40] for s in scales)
    start = floats(3, 5)
    expected = start + (a.astype(float) * left) @ (b.astype(float) * right.T)
    formats = f"{{lhsFormat = {number} : i32, rhsFormat = {number} : i32}}" if number else ""
    data = [a.view("i1"), b.view("i1")] if number else [a, b]
    body = (
        f"%r = hfusion.matmul_mx {formats} ins(%a, %b, %c, %d : !A, !B, !C, !D) outs(%e : !E) -> !R"
    )
    inputs = [*data, *(s.view("i1") for s in scales), start]
    expect(body, inputs, expected.astype("f4"), tolerance=1e-6)


def test_assert_print_and_barrier():
    body = """hfusion.print "x" {hex = false} %a : !A
        hfusion.barrier
        hfusion.assert "needs positives" %b : !B
        %r = arith.negf %a : !A"""
    expect(body, [X, X > -2], -X)
    with pytest.raises(fusile.Error, match="needs positives"):
        run(program(body, [X, X > 0], [X]), X, X > 0)
