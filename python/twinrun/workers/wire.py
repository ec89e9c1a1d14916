"""The worker's side of the protocol in docs/protocol.md. src/protocol implements twinrun's side."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import importlib
import json
import mmap
import os
import socket
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

PROTOCOL_VERSION = 1
PREFIX = struct.Struct("=4sI")
DESCRIPTOR = struct.Struct("=i")
MAGIC = b"TWIN"
ALIGNMENT = 64
# These are Linux's constants. A Python that was built against an old C library, as conda's is, defines neither them
# nor os.memfd_create.
MFD_CLOEXEC_AND_SEALABLE = 1 | 2
F_ADD_SEALS = 1033
SEAL_SIZE = 2 | 4
SEAL_SIZE_AND_CONTENT = SEAL_SIZE | 8
# Replies of such sizes come through the same memory again, since new pages cost several times as much as filling them.
REUSED_BYTES = range(4 << 20, 64 << 20)
TYPES = frozenset("float64 float32 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split())

if TYPE_CHECKING:
    Array = np.typing.NDArray[Any]
else:
    Array = np.ndarray  # The NumPy of older boards has no numpy.typing.


class InputError(Exception):
    """An error in what the user gave, as opposed to a failure of the runtime."""


class StageError(Exception):
    """A failure in a named stage of loading a model, such as "import" or "compile"."""

    def __init__(self, stage: str, message: str) -> None:
        super().__init__(message)
        self.stage = stage


@dataclass
class Tensor:
    """A named tensor in a message. NumPy has no bfloat16, so `array` holds that type's bits as uint16."""

    name: str
    dtype: str
    array: Array


@dataclass
class Request:
    """A message from twinrun to a worker."""

    type: str
    text: str = ""
    options: list[tuple[str, str]] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)
    # Of a load: how the session says that a long run has come so far, of so much.
    progress: Callable[[int, int], None] = field(default=lambda *_: None)

    def values(self, key: str) -> list[str]:
        return [value for name, value in self.options if name == key]

    def option(self, key: str, otherwise: str = "") -> str:
        return [otherwise, *self.values(key)][-1]

    def runs(self) -> Iterator[list[Tensor]]:
        """The inputs of each run of a "run_all"."""
        runs = int(self.option("runs"))
        each = len(self.tensors) // runs
        return (self.tensors[i * each : (i + 1) * each] for i in range(runs))

    def prefixed(self, prefix: str) -> dict[str, str]:
        """The options whose keys start with the prefix, by the rest of the key."""
        return {key[len(prefix) :]: value for key, value in self.options if key.startswith(prefix)}


def check_type(name: str, dtype: str) -> None:
    if dtype not in TYPES:
        raise InputError(f"'{name}' has type {dtype}; only floats of 16 to 64 bits, integers and bool can be compared")


def to_array(tensor: Tensor) -> Array:
    """Returns the tensor's array. bfloat16 needs ml_dtypes, which the runtimes that take such arrays depend on."""
    if tensor.dtype == "bfloat16":
        return tensor.array.view(importlib.import_module("ml_dtypes").bfloat16)
    return tensor.array


def _label_code(label: str) -> int:
    """The number that stands for a string label, as in src/graph/classical.h."""
    return int(hashlib.sha256(label.encode()).hexdigest()[:12], 16)


def from_array(name: str, value: Any) -> Tensor:
    if not isinstance(value, (np.ndarray, np.generic, int, float)):
        raise InputError(f"'{name}' is {type(value).__name__}; only tensors can be compared")
    array = np.asarray(value)
    if array.dtype.kind in "UO" and array.size > 0 and all(isinstance(each, str) for each in array.flat):
        array = np.vectorize(_label_code, otypes=[np.int64])(array)
    dtype = array.dtype.name
    check_type(name, dtype)
    return Tensor(name, dtype, array.view(np.uint16) if dtype == "bfloat16" else array.astype(dtype, copy=False))


def new_memory() -> int:
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"twinrun", MFD_CLOEXEC_AND_SEALABLE)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot make shared memory")
    return descriptor


def _text(value: str | list[int]) -> str:
    return value if isinstance(value, str) else os.fsdecode(bytes(value))


def read_message(prefix: bytes, read: Callable[[int], bytes]) -> dict[str, Any]:
    magic, length = PREFIX.unpack(prefix)
    message: dict[str, Any] = json.loads(read(length)) if magic == MAGIC else {}
    if message.get("protocol") != PROTOCOL_VERSION:
        raise RuntimeError("the twinrun program and its Python package are of different releases")
    return message


def request_from(message: dict[str, Any], tensors: list[Tensor]) -> Request:
    options = [(_text(key), _text(value)) for key, value in message.get("options", [])]
    outputs, inputs = ([_text(name) for name in message.get(key, [])] for key in ("output_names", "input_names"))
    return Request(message["type"], _text(message.get("text", "")), options, tensors, outputs, inputs)


def frame(fields: dict[str, Any]) -> bytes:
    text = json.dumps({"protocol": PROTOCOL_VERSION, **fields}, ensure_ascii=False).encode(errors="replace")
    return PREFIX.pack(MAGIC, len(text)) + text


def empty_tensor(entry: dict[str, Any]) -> Tensor:
    stored = "uint16" if entry["dtype"] == "bfloat16" else entry["dtype"]
    return Tensor(_text(entry["name"]), entry["dtype"], np.empty(entry["shape"], stored))


def _read_tensor(entry: dict[str, Any], memory: int | None) -> Tensor:
    # The bytes are copied out of the shared file, since a model may write to its inputs.
    tensor = empty_tensor(entry)
    rest, offset = tensor.array.reshape(-1).view(np.uint8).data, entry["offset"]
    while memory is not None and len(rest):
        count = os.preadv(memory, [rest], offset)
        if count == 0:
            raise EOFError("a tensor lies outside its memory")
        rest, offset = rest[count:], offset + count
    return tensor


class ReplyMemory:
    """Memory that stays mapped, and takes one reply after another."""

    def __init__(self, size: int) -> None:
        self.descriptor = new_memory()
        # A page that cannot be had would otherwise end the process as it is touched.
        os.posix_fallocate(self.descriptor, 0, size)
        fcntl.fcntl(self.descriptor, F_ADD_SEALS, SEAL_SIZE)
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)

    def __del__(self) -> None:
        os.close(self.descriptor)


class Channel:
    """Receives requests and sends replies on a Unix socket. The tensors' bytes travel in an attached file."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._free: ReplyMemory | None = None
        self._lent: ReplyMemory | None = None
        self._was_released = False

    def _read(self, count: int, descriptors: list[int]) -> bytes:
        data = bytearray()
        while len(data) < count:
            part, control, _, _ = self._socket.recvmsg(count - len(data), socket.CMSG_LEN(DESCRIPTOR.size))
            if not part:
                raise EOFError
            data += part
            descriptors += [DESCRIPTOR.unpack(rights)[0] for _, _, rights in control]
        return bytes(data)

    def receive(self) -> Request:
        """Waits for the next request. Raises EOFError if twinrun has closed the connection."""
        descriptors: list[int] = []
        try:
            message = read_message(self._read(PREFIX.size, descriptors), lambda count: self._read(count, descriptors))
            self._was_released = message.get("released", False)
            self._free, self._lent = (self._lent if self._was_released else None) or self._free, None
            memory = descriptors[0] if descriptors else None
            return request_from(message, [_read_tensor(entry, memory) for entry in message.get("tensors", [])])
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _send(self, fields: dict[str, Any], memory: int | None) -> None:
        message = frame(fields)
        rights = [] if memory is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, DESCRIPTOR.pack(memory))]
        self._socket.sendmsg([message[: PREFIX.size]], rights)
        self._socket.sendall(message[PREFIX.size :])

    def send(self, fields: dict[str, Any], tensors: list[Tensor]) -> None:
        entries, size = [], 0
        placed: dict[object, tuple[Array, int]] = {}
        for tensor in tensors:
            array = tensor.array
            # Views of the same bytes are sent once.
            key = (array.ctypes.data, array.nbytes) if array.flags.c_contiguous else id(array)
            if key not in placed:
                placed[key] = array, size + -size % ALIGNMENT
                size = placed[key][1] + array.nbytes
            entries.append({"name": tensor.name, "dtype": tensor.dtype, "shape": array.shape, "offset": placed[key][1]})
        fields = {**fields, "tensors": entries}
        if size in REUSED_BYTES and (self._free or self._was_released):
            self._lent = self._free if self._free and self._free.bytes.size >= size else ReplyMemory(size)
            self._free = None
            for array, offset in placed.values():
                np.ndarray(array.shape, array.dtype, self._lent.bytes, offset)[...] = array
            self._send(fields, self._lent.descriptor)
            return
        with open(new_memory(), "wb") as memory:
            for array, offset in placed.values():
                memory.write(bytes(offset - memory.tell()))
                memory.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            memory.flush()
            fcntl.fcntl(memory, F_ADD_SEALS, SEAL_SIZE_AND_CONTENT)
            self._send(fields, memory.fileno() if size else None)
