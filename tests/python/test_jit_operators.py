"""What fusile.jit computes, against NumPy. FUSILE_TEST_ALL=1 compiles every dtype's kernels."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import fusile
from fusile._jit.rules import ufuncs
from fusile._jit.rules.special import FORMULAS
from numpy_harness import agree, expect_same, leaves, left_to_numpy
from switches import RUNS_ALL

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
UFUNCS = [getattr(np, name) for name in ufuncs._FORMULAS if hasattr(np, name)]
UFUNCS = [ufunc for ufunc in UFUNCS if ufunc.signature is None]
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


@pytest.mark.parametrize("exponent", [-1.5, 1.5])
def test_powers_of_three_halves(exponent, engine):
    x = np.r_[values("f8"), 1e206, 1e-206, 3e-308, -1e-320, -1.7e308]
    found = agree(lambda x: x**exponent, x, ulps=4, **engine)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, x**exponent, rtol=1e-14)


def test_scipy_s_ufuncs(engine):
    special = pytest.importorskip("scipy.special")
    for name, dtype in itertools.product(["erf", "erfc", *FORMULAS], ["f4", "f8"]):
        ufunc, x = getattr(special, name), values(dtype)
        compare(ufunc, [x[:, None], x][: ufunc.nin], engine)
    x = np.stack([values("f8")[:8], np.r_[values("f8")[4:10], 1, 2], np.full(8, -np.inf)])
    agree(lambda x: [special.logsumexp(x, 1), special.logsumexp(x[0])], x, ulps=8, **engine)
    agree(lambda x: [special.softmax(x), special.log_softmax(x, 1)], x[:1], ulps=8, **engine)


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
np.array([m, m]), np.asarray(x), np.array([[m[0, 0], 1]], "f4"), np.array(m, ndmin=3)
np.arange(9)[i], np.full((2, 5), m[0]), np.full(2, m[0, 0]), np.ascontiguousarray(m.T)
*np.meshgrid(m[0], i[0]), *np.meshgrid(m[0], m, [1], indexing="ij"), *np.broadcast_arrays(m, 1)
np.tile(m, 2), np.tile(m, (2, 1, 3)), np.repeat(m, 2), x.repeat(3, 1), np.repeat(x, [2, 0, 1], 0)
np.dstack([m, m]), np.column_stack([m, m[0]]), np.block([[m, m], [m, m]]), np.append(m, 1)
np.sum([m, m]), np.eye(5) * m, np.hstack([m[0], 1]), np.indices((5, 5)) * m
np.c_[m[0], m], np.delete(x, [1, 2], 2), np.rot90(x), np.rot90(x, 3, (2, 0)), np.fliplr(x)
*np.hsplit(x, 2), *np.vsplit(x, 3), *np.dsplit(x, 5), np.rollaxis(x, 2), np.flipud(m)
np.diag(m), np.diag(m[0], 1), np.diag(m[0], -2), x.diagonal(1), np.diagonal(x, -1, 2, 0), m.trace()
np.pad(x[..., :3], [(1, 2), (2, 1), (0, 0)], "edge"), x.astype("f8")[1:, ::-2], np.pad(x, 1, "wrap")
np.pad(m, (7, 2), "symmetric"), np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 1))
np.tensordot(x, m, 1), np.tensordot(x, x, ([0, 2], [0, 2])), np.inner(x, m), np.vdot(m, m)
np.kron(m, i), np.kron(m[0], m), np.linalg.matrix_power(m[:2, :2], 3), m[np.ix_(i[0], i[1])]
np.isclose(x, 1), np.isclose(m, m.T + 1e-9), np.select([m > 2, m > 0], [m, 0.5], 9), np.isin(x, m)
np.choose(i % 2, [i, x[..., 0]]), np.isin(x, [1, 9], invert=True), *np.unravel_index(i + 3, (2, 3))
x.sum(1, where=x > 1), x.max(where=m[0] > 0, initial=0), x.all(0, where=i[..., None] > 0)
x.mean(2, where=[True, False, True, True, False]), x.std(where=x > 0), np.average(x, 2, m[0] + 1.0)
x[x > 1].sum(), x[x > 0].max(), x[x > 0].mean(), x[i > 0].sum(0), x[i < 0].min(1).sum()
(x[x > 0] * 2.0).std(), np.where(m[m > 0] > 1, m[m > 0], 0).sum(), x[i > 0, 1:].astype("f8").mean(0)
x[[True, False, True]], x[:, np.arange(4) > 1, 0], m[np.eye(5) > 0], m[np.zeros(5, bool)]
np.array([m, m.T]) * x[:2, :1] + m[0], np.stack([m[0], m[1]]) < x[:1, 0], (np.array([m, m]) * 2)[-1]
np.stack([m[0], m[1]]) + x[:, :2], np.tile(m, 30).max(), np.tile(x, 30).min(keepdims=True)
np.maximum.accumulate(x, 1), np.minimum.accumulate(m), np.take(x, i * 9, 1, mode="wrap")
np.searchsorted(np.sort(m[0]), x), np.sort(m[0]).searchsorted(2, "right"), np.digitize(x, [1, 2])
np.bincount(i.ravel() + 3, minlength=7), np.bincount(i[0] + 3, m[0, :4], 6), np.vander(m[0], 3)
np.interp(x / 2, [0, 0.5, 1.25], m[0, :3]), np.interp(x, [1, 2], [5, 7], -1, 9), np.polyval(m[0], x)
np.convolve(m.ravel(), m[0, :4], "same"), np.convolve(m[0], x.ravel()), np.correlate(m[0], m[1])
np.correlate(m[0, :2], m[1], "same"), np.correlate(m[0], m[1, :4], "full"), np.diff(m, prepend=1)
(2 * x.T + m[0, :3]).sum(1), (x.T * x.T).max((0, 2), keepdims=True), (m.T + m).mean(0), m.T @ m[0]
(x[:, :1, :3] * x[1, :, 2:]).sum(-1), (x[:, :1, :2] * i[..., None] + m[0, :2]).sum(0, keepdims=True)
np.where(x[:, :1, :3] > x[1, :, 2:], m[0, 0], 2).sum(), (x[:, :1, :4] + i[..., None]).sum((1, 2))
np.cov(m), np.cov(m, m, False, ddof=0), np.cov(m.ravel()), np.corrcoef(x.reshape(3, 20))
np.linalg.norm(m, 1), np.linalg.norm(m, -np.inf), np.linalg.norm(x, 3, 1), np.linalg.norm(m[0], 0)
"""

# These leave bools and float16 to NumPy.
OF_NUMBERS = """
np.median(x), np.median(x, 1), np.median(x, (0, 2), keepdims=True), np.nanmedian(x, -1)
np.percentile(x, 30), np.quantile(x, [0, 0.6, 1], 1), np.nanpercentile(x, [25], 0, keepdims=True)
*np.histogram(x, 3), *np.histogram(x, 5, (0.5, 3)), *np.histogram(x, [0, 1, 3], density=True)
*np.gradient(x), np.gradient(m, 0.5, axis=1, edge_order=2), np.cross(x[..., :3], m[0, 2:])
np.fft.fft(x), np.fft.ifft(x, 7, 1, "ortho"), np.fft.rfft(x, axis=1), np.fft.irfft(x)
np.fft.ifftn(x), np.fft.irfftn(np.fft.rfftn(x), x.shape, (0, 1, 2)), np.fft.fftshift(x)
np.fft.fft2(m), np.sinc(x / 7)
"""

# z and w are complex.
OF_COMPLEX_NUMBERS = """
z + w, z - 1, -z, z * w, z * 2j, z / w, 1 / w, z**2, z**3, np.exp(z), abs(z), z.conj(), np.angle(z)
z.real, z.imag, z.real + 1j * w.imag, z == w, z != 0, np.isnan(z), z.astype("c8"), z.astype(bool)
z.sum(0), z.mean(), z.var(1), z.cumsum(1), z @ w.T, np.vdot(z, w), np.linalg.norm(z)
z[z.real > 0].sum(), np.tril(z)
z.T, z[::-1, 1], z[[0, 2]], np.stack([z, w.real]), np.where(z.real > 0, z, 1), np.pad(z, 1)
np.fft.ifft2(z), np.fft.irfft(z, 7), np.convolve(z[0], w[0]), np.correlate(z[0, :3], w[0], "full")
"""


def with_copies(parameters, expression):
    """NumPy itself takes a view that is returned, so only its copy shows that ours is right."""
    return eval(f"lambda {parameters}: [v for y in ({expression}) for v in (y, y.copy())]")


@pytest.mark.parametrize("expression", (EXPRESSIONS + OF_NUMBERS[1:]).strip().splitlines())
def test_functions(expression, engine):
    function, generator = with_copies("x, m, i", expression), np.random.default_rng(0)
    for dtype in ["?", "f2"] * (expression in EXPRESSIONS) + ["u1", "i4", "f4", "f8"]:
        x, m = (generator.integers(0, 4, shape).astype(dtype) for shape in [(3, 4, 5), (5, 5)])
        ulps = 64 if "fft" in expression else 4
        agree(function, x, m, generator.integers(-3, 3, (3, 4)), ulps=ulps, **engine)


@pytest.mark.parametrize("expression", OF_COMPLEX_NUMBERS.strip().splitlines())
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_numbers(expression, dtype, engine):
    z, w = (np.random.default_rng(0).normal(size=(2, 3, 5, 2)) @ [1, 1j]).astype(dtype)
    agree(with_copies("z, w", expression), z, w, ulps=16, **engine)


def test_complex_numbers_near_the_ends_of_the_range(engine):
    z = np.array([3e300 + 4e300j, 3e-310 + 4e-310j, 1e-170j, complex(np.inf, np.nan), 0, -2])
    found = agree(lambda z: [abs(z), z[[0, 2]] / z[[0, 2]], abs(1 / z[4:])], z, ulps=2, **engine)
    np.testing.assert_allclose(found[0], abs(z), rtol=1e-13)


def test_functions_that_pass_over_nan(engine):
    x = np.array([[1, np.nan, 4, -2], [np.nan] * 4, [np.nan, 3, np.nan, np.nan], [0, 2, 5, 1]])
    for name in "sum prod cumsum cumprod mean var std max min median".split():  # noqa: SIM905
        function = getattr(np, f"nan{name}")
        agree(lambda x, f=function: [f(x), f(x, 1), f(x, axis=0)], x, ulps=4, **engine)
    agree(lambda x: [np.nanvar(x, 1, ddof=1), np.nanargmax(x, 0), np.nanargmin(x)], x, ulps=4)
    agree(lambda x: [np.nanquantile(x, [0.3, 1], 1), np.quantile(x, 0.3, 1)], x, ulps=4, **engine)
    agree(lambda x: [np.median(x, 1), np.interp(x, [0, 1, 4], [0, np.inf, 2])], x, ulps=4, **engine)


@pytest.mark.skipif(np.__version__ < "2.2", reason="NumPy lacks these")
def test_names_of_the_array_api(engine):
    expression = """*np.unstack(x, axis=1), np.vecdot(x, x), np.matvec(x, x[0, 0]), np.trapezoid(x),
        np.vecmat(x[0, :, 0], x), np.cumulative_sum(x, axis=1, include_initial=True),
        np.linalg.vector_norm(x, axis=(0, 1), ord=1), np.linalg.matrix_norm(x), np.linalg.trace(x),
        np.matrix_transpose(x), np.trapezoid(x, x[0, :, 0], axis=1), np.var(x, correction=1)"""
    agree(with_copies("x", expression), np.arange(24.0).reshape(2, 3, 4), ulps=4, **engine)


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
y = np.zeros(5); y[1:] = m[0, :4]; e = np.empty((2, 5)); e[0] = y; e[-1] = e[0] * 2; y = e
y = np.linspace(0, 1, 5); v = y[::2]; y += m[0]; t = np.arange(4); t[i[0, 0]] = 7; y[:3] *= v + t[1]
y = np.asarray(m); y[0] = 1; c = np.array(m); c[1] = 2; y = c + np.fromfunction(np.add, (5, 5))
y = np.ones((5, 5)); y[1] = m[2]; v = y[:, 1]; y[:, 2] = v; y[1, 1:] += y[1, :-1]; y[3][0] = y[1, 3]
y = (m.T @ m).reshape(-1); y[0] = 9; t = (m.T * 2).reshape(-1); v = t[1:]; t[2] = 9; y[1:] += v
k = x > 1; x[k] = np.sqrt(x[k]) + x[k]; x[x < 1] += 5; m[m[:, 0] > 1] *= m[0]; x[i > 0, 2] -= 1
y = x.copy(); k = x > 1; s = x[k]; x += 1; y[k] = s; k[0] = False
m[:, m[0] > 1] = 7; i[i > 0] //= i[i > 0]
np.add(x, 1, out=x, where=x > 1); np.copyto(m, 9, where=m < 1); np.sum(x, 0, out=m[:4]); m[0].sort()
np.add.at(m, i, 1); np.maximum.at(x, (i, i), m[0]); np.subtract.at(m[0], [1, 1], m[1, :2])
m[np.eye(5) > 0] = x[0, 0]; np.fill_diagonal(m, 7); np.put_along_axis(x, i[..., None], 9, 2)
y = m * 1j; y.real = 2; y.imag[0] += 1; y[1] = y[1].real; y[2].imag[...] = y[3].imag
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
