"""A double of the CUDA driver, which counts device memory. Its functions have the C types of the real ones."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from types import SimpleNamespace

from bindings_double import record

INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 1, 2, 101
MESSAGES = {
    INVALID_VALUE: b"invalid argument",
    OUT_OF_MEMORY: b"out of memory",
    INVALID_DEVICE: b"invalid device ordinal",
}
# No process can read these addresses, and they do not fit 32 bits.
STREAM, FIRST_ADDRESS = 0x7F << 56, 0x7E << 56
driver = SimpleNamespace()
blocks = {}
# Work is done only when somebody waits for it.
queued = []
_state = SimpleNamespace(next_address=FIRST_ADDRESS, peak=0)


def function(*types):
    def add(body):
        setattr(driver, body.__name__, ctypes.CFUNCTYPE(c_int, *types)(lambda *arguments: body(*arguments) or 0))

    return add


def block(address, size):
    """Raises KeyError or ValueError where a kernel would touch memory that is not its own."""
    if size > len(blocks[address]):
        raise ValueError(f"{size} bytes do not fit a block of {len(blocks[address])}")
    return (ctypes.c_char * size).from_buffer(blocks[address])


@function(c_uint)
def cuInit(flags):
    return flags


@function(POINTER(c_int))
def cuDriverGetVersion(version):
    version[0] = 11040


@function(POINTER(c_int), c_int)
def cuDeviceGet(device, index):
    device[0] = index
    return INVALID_DEVICE if index else 0


@function(c_void_p, c_int, c_int)
def cuDeviceGetName(name, length, device):
    ctypes.memmove(name, b"Double\0", 7)


@function(POINTER(c_void_p), c_int)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = STREAM + 1


@function(c_void_p)
def cuCtxSetCurrent(context):
    return context != STREAM + 1


@function(POINTER(c_void_p), c_uint)
def cuStreamCreate(stream, flags):
    stream[0] = STREAM


@function(c_void_p)
def cuStreamDestroy_v2(stream):
    return stream != STREAM


@function(c_void_p)
def cuStreamSynchronize(stream):
    try:
        while queued and stream == STREAM:
            queued.pop(0)()
    except (KeyError, ValueError):
        return INVALID_VALUE
    return stream != STREAM


@function(c_int, POINTER(c_char_p))
def cuGetErrorString(status, text):
    text[0] = MESSAGES[status]


@function(POINTER(c_uint64), c_size_t)
def cuMemAlloc_v2(address, size):
    used = size + sum(map(len, blocks.values()))
    if size == 0 or used > int(os.environ.get("DOUBLE_MEMORY", 1 << 30)):
        return OUT_OF_MEMORY if size else INVALID_VALUE
    address[0] = _state.next_address
    blocks[address[0]] = bytearray(b"\xff" * size)
    _state.next_address += 1 << 32
    if used > _state.peak:
        _state.peak = used
        record(event="memory", bytes=used)
    return 0


@function(c_uint64)
def cuMemFree_v2(address):
    return blocks.pop(address, None) is None


@function(c_uint64, c_void_p, c_size_t)
def cuMemcpyHtoD_v2(address, host, size):
    if size > len(blocks.get(address, b"")):
        return INVALID_VALUE
    ctypes.memmove(block(address, size), host, size)
    return 0


@function(c_void_p, c_uint64, c_size_t)
def cuMemcpyDtoH_v2(host, address, size):
    if size > len(blocks.get(address, b"")):
        return INVALID_VALUE
    ctypes.memmove(host, block(address, size), size)
    return 0


def install():
    """The real TensorRT-RTX would find a file of the driver's name too, so only Python's loader gets this one."""
    real = ctypes.CDLL
    ctypes.CDLL = lambda name, *rest, **more: driver if name == "libcuda.so.1" else real(name, *rest, **more)
