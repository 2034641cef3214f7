"""Inputs whose memory is not simply their value, and DLPack's versions."""

import ctypes

import numpy as np
import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import fusile
import small_models as models

X = np.float32([1, -2, 3])
MODEL = fusile.load(models.identity("float32", None))
READERS = {"run": lambda x: MODEL.run({"x": x})["y"], "ops": fusile.ops.tensor_redirect}


@pytest.fixture(params=READERS)
def read(request):
    return READERS[request.param]


class Producer:
    def __init__(self, export):
        self.__dlpack__ = export
        self.__dlpack_device__ = lambda: (1, 0)


def read_only():
    return np.frombuffer(X.tobytes(), X.dtype)


@pytest.mark.parametrize(
    "array",
    [
        Producer(read_only().__dlpack__),
        Producer(lambda stream=None: X.__dlpack__()),
        Producer(lambda max_version: X.__dlpack__(max_version=max_version)),
        read_only().__dlpack__(max_version=(1, 0)),
        torch.complex(torch.zeros(3), torch.tensor(-X)).conj().imag,
        torch.nn.Parameter(torch.tensor(X), requires_grad=False),
        np.ma.masked_invalid(X),
    ],
    ids=["read-only", "unversioned", "versioned", "capsule", "negated", "parameter", "unmasked"],
)
def test_the_value_is_read(read, array):
    np.testing.assert_array_equal(read(array), X, strict=True)


def test_a_tensor_of_zeros_has_no_memory(read):
    assert read(torch._efficientzerotensor(3)).tolist() == [0, 0, 0]


def test_a_conjugate_is_resolved():
    z = torch.tensor([1 + 2j, 3 - 5j])
    assert fusile.ops.add_v2(z, z.conj()).tolist() == [2, 6]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda t: np.ma.masked_less(X, 0), "masked elements"),
        (lambda t: torch.nested.nested_tensor([t, t[:2]], layout=torch.jagged), "a nested tensor"),
        (lambda t: torch.nested.nested_tensor([t, t[:2]]), "a nested tensor"),
        (lambda t: TwoTensor(t, -t), "TwoTensor, which defines its own value"),
        (lambda t: torch.masked.masked_tensor(t, t > 0), "MaskedTensor, which defines"),
        (lambda t: t.to_sparse(), "layout other than torch.strided"),
        (lambda t: torch._to_functional_tensor(t), "inside a transform"),
    ],
)
def test_what_has_no_plain_value_is_refused(read, make, message):
    with pytest.raises(fusile.Error, match=f"input 'x'.*{message}"):
        read(make(torch.tensor(X)))


def test_a_batched_tensor_is_refused(read):
    with pytest.raises(fusile.UnsupportedError, match="inside a transform such as vmap"):
        torch.vmap(read)(torch.ones(2, 3))


def test_masked_scales_are_refused():
    with pytest.raises(fusile.UnsupportedError, match="'scale' is an array with masked"):
        fusile.ops.pack_scale(np.ma.masked_less(X, 0))


def test_an_output_must_take_what_is_written():
    with pytest.raises(fusile.Error, match="output 'y' must be writable"):
        MODEL._run_into((X, Producer(read_only().__dlpack__)))
    with pytest.raises(fusile.Error, match="output 'y' is a tensor whose value is pending"):
        MODEL._run_into((X, torch._neg_view(torch.zeros(3))))


def test_a_later_major_version_of_dlpack_is_refused(read):
    capsule = X.__dlpack__(max_version=(1, 0))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    ctypes.c_uint32.from_address(pointer(capsule, b"dltensor_versioned")).value = 2
    with pytest.raises(fusile.UnsupportedError, match="DLPack version 2; expected 1"):
        read(capsule)
