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
        self.stream = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), index)
        self.call("cuDeviceGetName", name, len(name), device)
        # The primary context is the one that TensorRT's own CUDA calls use.
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 0)
        self.name = name.value.decode()

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            text = ctypes.c_char_p()
            self._driver.cuGetErrorString(status, ctypes.byref(text))
            raise RuntimeError(f"{function} failed: {(text.value or b'').decode() or status}")

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", self.stream)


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

    def read(self) -> Array:
        array = np.empty(self.size, np.uint8)
        self._device.call(
            "cuMemcpyDtoH_v2",
            ctypes.c_void_p(array.ctypes.data),
            ctypes.c_uint64(self.address),
            ctypes.c_size_t(self.size),
        )
        return array
