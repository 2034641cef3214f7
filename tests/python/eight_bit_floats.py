"""The 8-bit floats as oracles see them: ml_dtypes, and HiFloat8 from its bit fields."""

import ml_dtypes
import numpy as np

import fusile

E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2 = np.dtype(ml_dtypes.float8_e5m2)
E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
HIF8 = fusile.hifloat8
NUMBERS = {E4M3: 17, E5M2: 19, E8M0: 24, HIF8: 34}
CODES = np.arange(256, dtype=np.uint8)


def hif8_value(code):
    sign, bits = -1 if code & 0x80 else 1, f"{code & 0x7F:07b}"
    if code in (0x00, 0x80, 0x6F, 0xEF):
        return {0x00: 0.0, 0x80: np.nan}.get(code, sign * np.inf)
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits, 2) - 23)
    widths = {"0001": 0, "001": 1, "01": 2, "10": 3, "11": 4}
    prefix = next(prefix for prefix in widths if bits.startswith(prefix))
    field, mantissa = bits[len(prefix) :][: widths[prefix]], bits[len(prefix) + widths[prefix] :]
    exponent = (-1) ** int(field[0]) * int("1" + field[1:], 2) if field else 0
    return sign * 2.0**exponent * (1 + int(mantissa, 2) / 2 ** len(mantissa))


HIF8_VALUES = np.array([hif8_value(code) for code in range(256)])


def decode(array):
    """Any array's values, as float64."""
    with np.errstate(invalid="ignore"):
        return HIF8_VALUES[array.view("u1")] if array.dtype == HIF8 else array.astype(np.float64)


def encode_hif8(values):
    """By search among the values, in which infinity stands at 1.5 * 2^15."""
    codes = np.argsort(HIF8_VALUES[:128])
    sizes = np.minimum(HIF8_VALUES[codes], 49152)
    nearest = codes[np.searchsorted((sizes[:-1] + sizes[1:]) / 2, np.abs(values), side="right")]
    signed = np.where((values < 0) & (nearest != 0), nearest | 0x80, nearest)
    return np.where(np.isnan(values), 0x80, signed).astype("u1").view(HIF8)


def encode(values, dtype):
    with np.errstate(all="ignore"):
        return encode_hif8(values) if dtype == HIF8 else values.astype(dtype)


def boundaries(dtype, source):
    """Each value and tie of an 8-bit float, the `source` floats beside it, and the extremes."""
    values = decode(CODES.view(dtype))
    sizes = np.unique(np.abs(values[np.isfinite(values)]))
    ties = (sizes[:-1] + sizes[1:]) / 2
    beyond = sizes[-1] * np.array([1 + 1 / 28, 1 + 1 / 14, 1.25, 1.5, 1.99])
    limits = np.finfo(source)
    extremes = [0, limits.smallest_subnormal, limits.max, np.inf, np.nan]
    points = np.concatenate([sizes, ties, beyond, extremes]).astype(source)
    with np.errstate(over="ignore"):
        points = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, 0)])
    return np.concatenate([points, -points])


def assert_same_values(found, expected, message=""):
    """All NaNs count as one, but the signs of zeros differ."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), message
    if found.dtype.kind not in "biu":
        found, expected = decode(found), decode(expected)
        np.testing.assert_array_equal(
            np.signbit(found) & (found == 0), np.signbit(expected) & (expected == 0), message
        )
    np.testing.assert_array_equal(found, expected, message)
