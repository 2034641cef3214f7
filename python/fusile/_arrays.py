"""The uncommon ways in which an array arrives. The native module reads the common ones itself."""

import sys
from typing import Any, NoReturn

import ml_dtypes  # noqa: F401  (teaches NumPy names such as "bfloat16")
import numpy as np
from numpy.typing import NDArray

from fusile._errors import Error, UnsupportedError

_DLPACK_HOST = (1, 3)  # Plain, and page-locked.
_DLPACK_CUDA = (2, 13)  # Plain, and managed.
_DLPACK_DEFAULT_STREAM = 1
_DLPACK_VERSION = (1, 1)  # The first with 8-bit floats.

hifloat8: np.dtype[Any] = np.dtype([("hifloat8", "u1")])
"""The dtype of HiFloat8 arrays. NumPy has no such number, so each element is a record of a code."""

_numbers: dict[np.dtype[Any], int] = {}
_max_rank = 0


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy's dtype for one of the library's."""
    return hifloat8 if name == "hifloat8" else np.dtype(name)


def register(names: dict[int, str], max_rank: int) -> tuple[np.dtype[Any] | None, ...]:
    """Learns the library's dtypes and limit, and returns NumPy's dtypes indexed by its numbers."""
    global _max_rank
    _max_rank = max_rank
    _numbers.update({dtype_named(name): number for number, name in names.items()})
    return tuple(dtype_named(names[n]) if n in names else None for n in range(max(names) + 1))


def refuse_device(name: str, takes_device: bool) -> NoReturn:
    expected = "host or CUDA memory" if takes_device else "host memory, or target='cuda'"
    raise UnsupportedError(f"input {name!r} is on another device; expected {expected}")


def plain_value(name: str, array: Any, is_output: bool = False) -> Any:
    """Returns an array whose memory holds this one's value, which is all that a kernel sees."""
    torch, masked = sys.modules.get("torch"), sys.modules.get("numpy.ma")
    if torch and isinstance(array, torch.Tensor):
        obstacle = _obstacle_in_tensor(torch, array)
        if not obstacle and (array.is_neg() or array.is_conj() or array._is_zerotensor()):
            if array.is_cpu and not is_output:
                return array.clone()
            obstacle = "a tensor whose value is pending; pass its clone()"
    elif masked and isinstance(array, masked.MaskedArray) and masked.is_masked(array):
        obstacle = "an array with masked elements; pass its filled(value)"
    else:
        obstacle = None
    if obstacle:
        raise UnsupportedError(f"{'output' if is_output else 'input'} {name!r} is {obstacle}")
    return array


def _obstacle_in_tensor(torch: Any, tensor: Any) -> str | None:
    if tensor.is_nested:
        return "a nested tensor; pass its values(), or pad it"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"a {type(tensor).__name__}, which defines its own value; pass a plain tensor"
    functorch = torch._C._functorch
    if (
        functorch.is_functorch_wrapped_tensor(tensor)
        or functorch.is_legacy_batchedtensor(tensor)
        or torch._is_functional_tensor(tensor)
    ):
        return "a tensor inside a transform such as vmap; call the model outside it"
    return None


def _capsule(array: Any, **keywords: int) -> object:
    """Only a versioned capsule can hold a read-only array. Older producers lack the keyword."""
    try:
        return array.__dlpack__(max_version=_DLPACK_VERSION, **keywords)
    except TypeError:
        return array.__dlpack__(**keywords)


def export_dlpack(name: str, array: Any, takes_device: bool, stream: int) -> object:
    """Returns a capsule. The owner of an array on a device makes it ready on the stream."""
    if not hasattr(array, "__dlpack__"):
        raise Error(f"input {name!r} is a {type(array).__name__}; expected an array")
    try:
        device = array.__dlpack_device__()[0]
        if device in _DLPACK_HOST:
            return _capsule(array)
        if takes_device and device in _DLPACK_CUDA:
            return _capsule(array, stream=stream or _DLPACK_DEFAULT_STREAM)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"input {name!r}: {error}") from error
    refuse_device(name, takes_device)


def normalize(name: str, array: Any, is_output: bool = False) -> tuple[NDArray[Any], int]:
    """Returns the array's bits as aligned, native unsigned integers, and the number of its dtype.

    It copies only if the array is misaligned or has a foreign byte order. Complex numbers stay as
    they are, because each half has an order of its own.
    """
    try:
        values = np.asarray(array)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UnsupportedError(f"input {name!r}: {error}") from error
    dtype = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")
    if dtype not in _numbers:
        raise UnsupportedError(f"input {name!r} has dtype {dtype}, which is not supported")
    if values.ndim > _max_rank:
        raise UnsupportedError(f"input {name!r} has rank {values.ndim}; the limit is {_max_rank}")
    bits = dtype if dtype.kind == "c" else np.dtype(f"u{dtype.itemsize}")
    values = values.view(bits if values.dtype.isnative else bits.newbyteorder())
    is_misaligned = any(n % bits.itemsize for n in (values.ctypes.data, *values.strides))
    needs_copy = is_misaligned or values.dtype != bits
    if is_output and (needs_copy or not values.flags.writeable):
        raise Error(f"output {name!r} must be writable, aligned and in native byte order")
    return values.astype(bits, order="C") if needs_copy else values, _numbers[dtype]
