"""What fusile.jit computes, against NumPy. FUSILE_TEST_ALL=1 compiles every dtype's kernels."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import fusile
from fusile._jit import ufuncs
from numpy_harness import agree, expect_same, leaves, left_to_numpy
from switches import RUNS_ALL

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
UFUNCS = [getattr(np, name) for name in ufuncs._FORMULAS if hasattr(np, name) and name != "matmul"]
EXACT = "add subtract multiply divide sqrt floor_divide remainder fmod divmod nextafter square"


@pytest.fixture(autouse=True)
def every_call_is_compiled():
    with left_to_numpy(0):
        yield


@pytest.fixture
def engine():
    return {"compile": "wait" if RUNS_ALL else "never"}


def values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.array([0, -0.0, 0.2, -0.5, 1, 2, -3, 7.5, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array(
        [0, 1, 2, 7, 100, limits.max, *([-1, -7, limits.min] * (limits.min < 0))], dtype
    )


def second_operand(ufunc, x):
    """Leaves out what Fusile makes an error, and NumPy does or does not."""
    if np.dtype(x.dtype).kind == "f":
        return x
    if ufunc.__name__ in ("floor_divide", "remainder", "fmod", "divmod"):
        return x[x != 0]
    return x[x >= 0] if ufunc is np.power else x


def compare(ufunc, operands, engine):
    """NumPy's refusals must be Fusile's too."""
    arrays = [x for x in operands if isinstance(x, np.ndarray)]

    def function(*given):
        given = iter(given)
        return ufunc(*(next(given) if isinstance(x, np.ndarray) else x for x in operands))

    try:
        with np.errstate(all="ignore"):
            function(*arrays)
    except (TypeError, OverflowError) as refusal:
        with pytest.raises(TypeError if isinstance(refusal, TypeError) else OverflowError):
            fusile.jit(function, **engine)(*arrays)
    else:
        agree(function, *arrays, ulps=0 if ufunc.__name__ in EXACT.split() else 8, **engine)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_each_ufunc_on_each_dtype(ufunc, engine):
    for dtype in DTYPES[-3:] if ufunc is np.reciprocal else DTYPES:
        x = values(dtype)
        compare(ufunc, [x[:, None], second_operand(ufunc, x)][: ufunc.nin], engine)


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.less, np.not_equal, np.right_shift])
def test_promotion(ufunc, engine):
    for a, b in itertools.combinations(DTYPES, 2):
        compare(ufunc, [values(a)[:, None], values(b)], engine)
    for dtype, scalar in itertools.product(DTYPES, [True, 3, -1, 300, 0.1, np.float32(2)]):
        compare(ufunc, [values(dtype), scalar], engine)
        compare(ufunc, [scalar, values(dtype)], engine)


def test_where_with_an_integer_beyond_the_dtype(engine):
    compare(np.where, [values("?")[:, None], values("u1"), 300], engine)


def test_zeros_keep_their_signs(engine):
    x = values("f4")
    for function in np.remainder, np.floor_divide, lambda a, b: np.sign(a) * b**0.5:
        found = agree(function, x[:, None], x, **engine)
        with np.errstate(all="ignore"):
            assert (np.signbit(found) == np.signbit(function(x[:, None], x)))[found == 0].all()


def test_scipy_s_ufuncs(engine):
    special = pytest.importorskip("scipy.special")
    for ufunc in special.erf, special.erfc, special.expit:
        compare(ufunc, [values("f4")], engine)


# x is 3 x 4 x 5, m is 5 x 5, and i is 3 x 4 positions below 3.
EXPRESSIONS = """
x.sum(), x.sum(1), np.sum(x, axis=(0, -1), keepdims=True), x.sum(()), x.sum(0, "f8", initial=2)
x[:1, :2].prod(1), x.max(), np.amin(x, -1), x.min(0, keepdims=True), x[:0].max(0, initial=1)
x.any(1), np.all(x, (0, 2)), x[:0].all(0), x[:0].any(), np.count_nonzero(x, 1), x.sum(0, bool)
x.mean(), np.mean(x, 1, keepdims=True), x.var(0), np.std(x, (1, 2), ddof=1), x[0, 0, 0].sum(-1)
x.argmax(), x.argmin(1), np.argmax(x, -1, keepdims=True), x.argmin(keepdims=True)
x.cumsum(), np.cumsum(x, 1), x[:2].cumprod(0), np.add.accumulate(x, 2, bool), x[0, 0, 0].cumsum(0)
np.add.reduce(x), np.logical_and.reduce(x, None), np.multiply.outer(x[0], m), np.outer(m, x)
np.sort(x), np.sort(x, None), np.argsort(x, 1, kind="stable"), np.diff(x, 2, 1)
np.linalg.norm(x), np.linalg.norm(x, 1, 0), np.linalg.norm(m, np.inf, -1, True)
(x > x.mean(-1, keepdims=True)).sum(0) / (x.max(0) + 9.0), np.where(x > 1, x, 0.5)
np.where(m, 1, 2), m[0, 0] % 1.5, np.where(m, m, 100), x[-9::-1]
x.clip(1, 2), np.clip(x, None, m[0]), np.clip(x, -300, 300), np.clip(x, 0.5, 1), x.astype("i2")
x @ m, m[0] @ m, m @ m[0], m[0] @ m[1], x @ x.mT, x[:, :, :0] @ m[:0], np.dot(m, x.mT), x.dot(2)
np.einsum("bij,jk->bki", x, m), np.einsum("...j, kj", x, m), np.einsum("ii", m)
x.T, x.transpose(1, 0, 2), np.transpose(x, (2, 0, 1)), x.swapaxes(0, -1), np.moveaxis(x, 0, 2)
x.reshape(-1, 6), np.reshape(x.T, (2, 30)), x.T.ravel(), x.flatten(), x[:0].reshape(0, 7)
x[:1].squeeze(), np.expand_dims(x, (0, 2)), np.broadcast_to(m, (2, 5, 5)), np.atleast_2d(m[0])
x[1], x[-1, 2], x[0, 1, -1], x[..., 1], x[::-1, 1::2, -2::-3], x[:, None, 9:], x[0, 1, 2, ...]
x[i], x[:, i], x[i, i], x[:, i, 1], x[i, :, i], x[0, :, i], x[[0, -1], ..., None, [1]], x[i[0, 0]]
x[:, i, ..., i], x[None, :, [1], [2]], x[[]], np.take(x, i), np.take_along_axis(x, i[..., None], 2)
np.concatenate([x, i[..., None]], -1), np.concatenate([x, m], None), np.stack([m, m.T], 1)
np.hstack([m, m]), np.vstack([m, m[0]]), np.stack([m] * 40), m + [m[0, 0], 1, 2, 3, 4]
*np.split(x, 2, 1), *np.array_split(x, 2), *np.split(m, [1, 9]), *m
np.flip(x), np.flip(x, 1), np.roll(x, 7), np.roll(x, (1, -1), (0, 2)), np.tril(x, 1), np.triu(m[0])
np.pad(m, 1), np.pad(m, ((0, 1), (2, 3)), constant_values=1), np.pad(m, (7, 2), "reflect")
np.zeros_like(x), np.ones_like(m, "f4", shape=(2, 3)), np.full_like(m, 1), np.copy(x.T)
x + isinstance(x, np.ndarray), x + np.isscalar(x.sum()), x + isinstance(m[0, 0], np.floating)
np.round(x / 7, 2), (x * 9.0).round(-1), np.nan_to_num(1 / (x / 1)), x ** 3, 2.0 ** x
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_functions(expression, engine):
    # NumPy itself takes a view that is returned, so only its copy shows that ours is right.
    function = eval(f"lambda x, m, i: [z for y in ({expression}) for z in (y, y.copy())]")
    generator = np.random.default_rng(0)
    for dtype in "?", "u1", "i4", "f2", "f4", "f8":
        x, m = (generator.integers(0, 4, shape).astype(dtype) for shape in [(3, 4, 5), (5, 5)])
        agree(function, x, m, generator.integers(-3, 3, (3, 4)), ulps=4, **engine)


STATEMENTS = """
x[1:] = x[:-1]; x[0, ::-2] = 7; x[..., 1] += x[..., 2]
v = x[1].T; x *= 2; y = v + 1; v[1:3] = m[0, :4]; x -= y.T
r = x.reshape(4, 15); r[2] = 0; y = x.sum(0); x[0] = m[None, :1]; y = y + r[0, :5]
y = x.sum(); s = y; s += 1; e = x[0, 0, 0]; x.fill(3); y = y + e
x[x > 1] = 0; m[m[:, 0] > 1] = 9; y = x[0].copy(); y[i[0], i[1]] = m[0, :4]; y[[0, 0]] += 1
y = np.zeros_like(m); np.add(m, 1, out=y); np.maximum(y[0], 2, out=y[1]); y @= m; y[3:1] = 0
y = m.copy(); v = y[0]; y += 1; y = v + m.ravel()[:5]; m.ravel()[0] = 9
x[m[0, :3].argmax()][1] = 9; v = x[1:, i[0, 0], ::2]; x *= 2; y = v + 1; v -= 5
k = i[0, 1]; e = x[k, k, k]; z = x[k, k, k, ...]; c = x[i[0, 1, ...]]; z += 1; c += 1; y = e + c
c = np.ones(5, "f4"); y = m + c; c[0] = 5; y *= c
s = x.max(); a = s[None]; b = s.reshape(1, 1); c = s[...]; a += 1; b -= 2; c *= 3; y = s + a + b + c
s = m[0, 0]; s.fill(9); np.expand_dims(s, 0)[0] = 7; s.ravel()[0] = 8; t = s.T; t += 1; y = s + t
c = np.copy(m.sum()); d = c; c += 1; s = m.sum().copy(); t = s; s += 1; y = d * t
y = m.T.copy(); y.ravel()[1] = 9; y.reshape(-1)[2] += 1; y = y + x.T.flatten().reshape(12, 5)[0]
y = np.copy(m.T, order="C").reshape(25); y[3] = 9; x.T.sum((0, 1)).reshape(3, 1)[1] = 9
y = np.einsum("ij->i", m); y += 1; m *= 2; np.roll(m, 0, ())[0] = 9
"""


@pytest.mark.parametrize("statements", STATEMENTS.strip().splitlines())
def test_writes_act_in_program_order(statements):
    scope = {"np": np}
    exec(f"def function(x, m, i): y = x; {statements}; return y", scope)
    generator = np.random.default_rng(0)
    x, m = (generator.integers(0, 4, shape).astype("f4") for shape in [(3, 4, 5), (5, 5)])
    agree(scope["function"], x, m, generator.integers(0, 3, (3, 4)))


@pytest.mark.parametrize(
    "expression",
    [
        "x + m",
        "m @ x",
        "x.reshape(7)",
        "x.sum(3)",
        "x[3]",
        "x[0, 0, 0, 0]",
        "x[:0].max(0)",
        "x[:0].argmax()",
        "x.transpose(0, 0, 1)",
        "np.concatenate([x, m])",
        "np.diff(x, -1)",
        "x.astype(int) ** -1",
        "x & x",
        "operator.setitem(x.sum(), ..., 1)",
        "x.copy('Z')",
        "x[m]",
        "len(x.sum())",
        "x.astype(int).__iadd__(0.5)",
        "np.broadcast_to(m, (2, 5, 5)).fill(0)",
    ],
)
def test_mistakes_raise_what_numpy_raises(expression):
    function = eval(f"lambda x, m: {expression}", {"np": np, "operator": operator})
    arguments = np.ones((3, 4, 5)), np.ones((5, 5))
    with pytest.raises((ValueError, IndexError, TypeError)) as theirs:
        function(*arguments)
    with pytest.raises(
        next(k for k in (IndexError, ValueError, TypeError) if theirs.errisinstance(k))
    ):
        fusile.jit(function)(*arguments)


OF_RANK_0 = """
np.copy(a), a.copy(), a[...], a[()], a.T, a.reshape(()), a.squeeze(), np.flip(a), np.roll(a, 1)
np.broadcast_to(a, ()), a.astype("f8"), a.clip(0, 1), np.nan_to_num(a), a.round(), a.real, +a
np.zeros_like(a), np.where(a, a, a), np.take(a, 0), np.dot(a, a), np.einsum("", a), a.ravel()
"""


@pytest.mark.parametrize("expression", OF_RANK_0.strip().splitlines())
@pytest.mark.parametrize("a", ["z", "z[()]"])
def test_scalars_and_arrays_of_rank_0_stay_apart(expression, a, engine):
    agree(eval(f"lambda z: (lambda a: ({expression}))({a})"), np.array(2.5, "f4"), **engine)


# y is x + 1, f is in Fortran's order, and k is an index that data decides.
SHARING = """
x, x[1], x[:, ::-2], x.T, x.reshape(-1), x[None], x.ravel(), x.flatten(), x.copy(), x[[0]], x[0, 0]
y, y[1:], y.T, y[0].reshape(2, 2), y.T.ravel(), np.flip(y), y + 0, *np.split(y, 2, 1)
x[k], y[k, 1:], y, x[:, k, None], np.broadcast_to(x, (2, 3, 4)), np.broadcast_to(y[0], (2, 4))
f.ravel(), f.T.ravel(), f.reshape(2, 6), np.einsum("ij->ji", f), np.einsum("ij->i", f), f[0]
x.astype("f4", copy=False), x.astype("f4"), np.diff(x, 0), np.roll(x, 0), np.pad(x, 0), +x, x.real
np.concatenate([x]), x.clip(None, None), x.sum(()), np.nan_to_num(x), np.sort(x[0]), x.squeeze()
(c := np.arange(4.0)), c, x
"""


@pytest.mark.parametrize("expression", SHARING.strip().splitlines())
def test_results_share_memory_as_in_numpy(expression, engine):
    function = eval(f"lambda x, f: (lambda y, k: ({expression}))(x + 1, x[:, 0].argmax())")
    compiled = fusile.jit(function, **engine)

    def sharing(function):
        x = np.arange(12, dtype="f4").reshape(3, 4)
        f = np.asfortranarray(x)
        arrays = [x, f, *function(x, f), *function(x, f)]
        shared = [[np.shares_memory(a, b) for b in arrays] for a in arrays]
        return shared, [(a.tolist(), a.flags.writeable) for a in arrays]

    assert sharing(compiled) == sharing(function)


def test_a_long_chain_compiles_to_the_same_bits():
    def function(x, n):
        y = (x * 0.3 - n) / (np.abs(x) + 1)
        return np.where(n % 3 == 0, np.sqrt(y * y), y // 0.25).astype("f2"), (n << 2) // 7

    generator = np.random.default_rng(0)
    x, n = generator.normal(size=(37, 129)).astype("f4"), generator.integers(-99, 99, 129, "i2")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for pair in zip(leaves(fusile.jit(function)(x, n)), function(x, n), strict=True):
            expect_same(*pair)
