"""The parts of CUDA that the workers need: the driver API, and the TF32 setting. This has never run on a GPU."""

from __future__ import annotations

import ctypes
import os
import weakref

import numpy as np

from twinrun.workers.wire import Array, StageError


def precision_in_effect(asked: str) -> str:
    """The precision that is really used: fp32 in place of tf32 if the environment turns TF32 off.

    Reporting tf32 for such a run would let an error thousands of times larger than fp32's rounding pass.
    """
    return "fp32" if asked == "tf32" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" else asked


class Device:
    """One GPU, made current through the CUDA driver API, with a stream to run on."""

    def __init__(self, index: int) -> None:
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise StageError(
                "start", "TensorRT needs an NVIDIA GPU, and its driver (libcuda.so.1) was not found"
            ) from error
        device, context, name = ctypes.c_int(), ctypes.c_void_p(), ctypes.create_string_buffer(256)
        stream, version = ctypes.c_void_p(), ctypes.c_int()
        try:
            self.call("cuInit", 0)
            self.call("cuDeviceGet", ctypes.byref(device), index)
        except RuntimeError as error:
            raise StageError("start", f"the NVIDIA driver gives no GPU number {index}: {error}") from error
        self.call("cuDriverGetVersion", ctypes.byref(version))
        self.call("cuDeviceGetName", name, len(name), device)
        # The primary context is the one that TensorRT's own CUDA calls use.
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreate", ctypes.byref(stream), 0)
        weakref.finalize(self, self._driver.cuStreamDestroy_v2, stream)
        self.name, self.stream = name.value.decode(), stream.value
        self.driver_version = f"{version.value // 1000}.{version.value % 1000 // 10}"

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            text = ctypes.c_char_p()
            self._driver.cuGetErrorString(status, ctypes.byref(text))
            raise RuntimeError(f"{function} failed: {(text.value or b'').decode() or status}")

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", ctypes.c_void_p(self.stream))


class Memory:
    """A block of GPU memory, which is freed when this object is collected."""

    def __init__(self, device: Device, size: int) -> None:
        pointer = ctypes.c_uint64()
        # TensorRT wants an address even for an empty tensor.
        device.call("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(max(size, 1)))
        weakref.finalize(self, device.call, "cuMemFree_v2", pointer)
        self._device, self.address, self.size = device, pointer.value, size

    def write(self, array: Array) -> None:
        self._device.call(
            "cuMemcpyHtoD_v2",
            ctypes.c_uint64(self.address),
            ctypes.c_void_p(array.ctypes.data),
            ctypes.c_size_t(array.nbytes),
        )

    def read_into(self, array: Array) -> None:
        self._device.call(
            "cuMemcpyDtoH_v2",
            ctypes.c_void_p(array.ctypes.data),
            ctypes.c_uint64(self.address),
            ctypes.c_size_t(array.nbytes),
        )


class HostMemory:
    """A block of the host's memory that is used as Memory is, and is aligned as that is."""

    ALIGNMENT = 256

    def __init__(self, size: int) -> None:
        self._bytes = np.zeros(size + self.ALIGNMENT, np.uint8)
        self.address, self.size = self._bytes.ctypes.data + -self._bytes.ctypes.data % self.ALIGNMENT, size

    def write(self, array: Array) -> None:
        ctypes.memmove(self.address, array.ctypes.data, array.nbytes)

    def read_into(self, array: Array) -> None:
        ctypes.memmove(array.ctypes.data, self.address, array.nbytes)
