"""numpy.fft, as DFT along one axis at a time."""

import math
from typing import Any

import numpy as np

from fusile._graph.pairs import dtype_of_parts, join_in_last_axis, split_last_axis
from fusile._graph.value import resized
from fusile._jit.dispatch import rule
from fusile._jit.obstacles import Lacking
from fusile._jit.promotion import cast, is_complex, real
from fusile._jit.rules.complexes import joined
from fusile._jit.tracer import Tracer, axes_of, axis_of


def _transform(a: Tracer, n: Any, axis: int, norm: Any, is_inverse: bool, is_half: bool) -> Tracer:
    along, gives_reals = axis_of(a, axis), is_inverse and is_half
    size = a.shape[along]
    length = int(n) if n is not None else 2 * (size - 1) if gives_reals else size
    if length < 1 or not a.size or a.dtype == np.float16:
        raise Lacking
    spectral = np.fft.fft(np.ones(1, a.dtype)).dtype
    x = cast(a, spectral if is_complex(a) or gives_reals else dtype_of_parts(spectral))
    signal = join_in_last_axis((real(x) if is_half and not is_inverse else x).symbolic)
    count = length // 2 + 1 if is_half and not is_inverse else length
    shape = resized(a.shape, along, count)
    operands = signal.builder.constant(length), signal.builder.constant(along)
    found = signal.apply(
        "DFT", *operands, shape=(*shape, 2 - gives_reals), inverse=is_inverse, onesided=is_half
    )
    result = Tracer(found.reshape(*shape) if gives_reals else split_last_axis(found), a)
    factor = {None: 1, "backward": 1, "ortho": math.sqrt(length), "forward": length}[norm]
    if factor == 1:
        return result
    factor = factor if is_inverse else 1 / factor
    return result * factor if gives_reals else joined(result.real * factor, result.imag * factor)


def _family(name: str, is_inverse: bool, is_half: bool) -> None:
    @rule(f"fft.{name}")
    def along_one(a: Tracer, n: Any = None, axis: int = -1, norm: Any = None) -> Tracer:
        return _transform(a, n, axis, norm, is_inverse, is_half)

    @rule(f"fft.{name}n")
    def along_many(a: Tracer, s: Any = None, axes: Any = None, norm: Any = None) -> Tracer:
        listed = axes_of(a, axes)
        if not listed or (s is not None and (axes is None or min(s) < 1)):
            raise Lacking
        *others, last = zip([None] * len(listed) if s is None else s, listed, strict=True)
        if not (is_inverse and is_half):  # Real numbers meet the last axis.
            a = along_one(a, *last, norm)
        for n, axis in reversed(others):
            a = _transform(a, n, axis, norm, is_inverse, False)
        return along_one(a, *last, norm) if is_inverse and is_half else a

    rule(f"fft.{name}2")(lambda a, s=None, axes=(-2, -1), norm=None: along_many(a, s, axes, norm))


_family("fft", is_inverse=False, is_half=False)
_family("ifft", is_inverse=True, is_half=False)
_family("rfft", is_inverse=False, is_half=True)
_family("irfft", is_inverse=True, is_half=True)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    listed = axes_of(x, axes)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in listed], listed)


rule("fft.fftshift")(lambda x, axes=None: _shifted(x, axes, 1))
rule("fft.ifftshift")(lambda x, axes=None: _shifted(x, axes, -1))
