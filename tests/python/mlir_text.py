"""Small MLIR programs around NumPy arrays."""

import ml_dtypes
import numpy as np

import fusile

ELEMENTS = {
    np.dtype(dtype): name
    for dtype, name in [
        (bool, "i1"),
        (np.int8, "i8"),
        (np.int16, "i16"),
        (np.int32, "i32"),
        (np.int64, "i64"),
        (np.float16, "f16"),
        (ml_dtypes.bfloat16, "bf16"),
        (np.float32, "f32"),
        (np.float64, "f64"),
        (ml_dtypes.float8_e4m3fn, "f8E4M3FN"),
        (ml_dtypes.float8_e5m2, "f8E5M2"),
    ]
}


def type_of(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{ELEMENTS[array.dtype]}>"


def program(body, inputs, results):
    """`body` has inputs %a, %b, ... of types !A, !B, ..., and gives %r of types !R and !S."""
    aliases = [*zip("ABCDE", inputs, strict=False), *zip("RS", results, strict=False)]
    arguments = ", ".join(f"%{name.lower()}: !{name}" for name in "ABCDE"[: len(inputs)])
    types = ", ".join(f"!{name}" for name in "RS"[: len(results)])
    values = ", ".join(f"%r#{i}" for i in range(len(results)))
    return "\n".join(
        [
            *(f"!{name} = {type_of(array)}" for name, array in aliases),
            f"func.func @f({arguments}) -> ({types}) {{",
            f"  {body}",
            f"  return {values} : {types}",
            "}",
        ]
    )


def run(text, *inputs, **options):
    model = fusile.load(text.encode(), **options)
    return list(model.run({f"arg{i}": array for i, array in enumerate(inputs)}).values())


def expect(body, inputs, *results, tolerance=0):
    results = [np.asarray(result) for result in results]
    for found, expected in zip(run(program(body, inputs, results), *inputs), results, strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if tolerance:
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        elif found.dtype.kind in "bi":
            np.testing.assert_array_equal(found, expected)
        else:
            np.testing.assert_array_equal(found.astype(float), expected.astype(float))
