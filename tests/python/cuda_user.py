"""A program that uses arrays on a device, run by test_cuda.py under the mock driver."""

import ctypes
import sys

import numpy as np
import pytest

import fusile

driver = ctypes.CDLL("libcuda.so.1")
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0


def copy(to, source, size):
    call("cuMemcpyAsync", *map(ctypes.c_uint64, (to, source, size, 0)))
    call("cuCtxSynchronize")


class OnDevice:
    """NumPy's own DLPack tensor, with the address and the device changed."""

    def __init__(self, array):
        self.array, self.address, self.streams = array, ctypes.c_uint64(), []
        call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(array.nbytes))
        copy(self.address.value, array.ctypes.data, array.nbytes)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        tensor = capsule_pointer(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor).value = self.address.value
        ctypes.c_int32.from_address(tensor + 8).value = 2
        return capsule

    def fetch(self):
        copy(self.array.ctypes.data, self.address.value, self.array.nbytes)
        return self.array


context, stream = ctypes.c_void_p(), ctypes.c_void_p()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxPushCurrent_v2", context)
call("cuStreamCreate", ctypes.byref(stream), 1)

on_host = {"table": np.sin(np.arange(320, dtype="f")).reshape(5, 64), "picks": np.array([4, 0, 2])}
inputs = {name: OnDevice(array) for name, array in on_host.items()}
cpu, cuda = fusile.load(sys.argv[1]), fusile.load(sys.argv[1], target="cuda")
expected = cpu.run(on_host)["y"]
np.testing.assert_allclose(cuda.run(on_host)["y"], expected, 1e-6)
np.testing.assert_allclose(cuda.run(inputs)["y"], expected, 1e-6)

y = OnDevice(np.zeros_like(expected))
cuda.enqueue(inputs, {"y": y}, stream.value)
cuda.synchronize(stream.value)
np.testing.assert_allclose(y.fetch(), expected, 1e-6)
assert inputs["picks"].streams == [1, stream.value]

with pytest.raises(fusile.Error, match="index 5 is out of range"):
    cuda.enqueue(inputs | {"picks": OnDevice(np.array([0, 5, 1]))}, {"y": y}, stream.value)
with pytest.raises(fusile.Error, match="output 'y' is missing"):
    cuda.enqueue(inputs, {})
with pytest.raises(fusile.Error, match="there is no input 'pick'"):
    cuda.enqueue({"pick": y}, {"y": y})
for table in (inputs["table"], inputs["table"].__dlpack__()):
    with pytest.raises(fusile.UnsupportedError, match="expected host memory, or target='cuda'"):
        cpu.run(on_host | {"table": table})
