"""A GGUF file's metadata and tensors. ggml reads the header, and dequantizes."""

from __future__ import annotations

import ctypes
import os
import re
import resource
import signal
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

import numpy as np

from twinrun.workers.llamacpp_api import POOLING_RANK, GgufParams, Library
from twinrun.workers.weights import Weights
from twinrun.workers.wire import Array, InputError

STRING, ARRAY = 8, 9
NUMBERS = dict(enumerate(["u1", "i1", "u2", "i2", "u4", "i4", "f4", "?", "", "", "u8", "i8", "f8"]))
FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}
# Longer lists are the vocabulary's, which libllama reads by itself.
LONGEST_LIST = 1024
# The header of a model with 260,000 tokens takes 40 MB and a fifth of a second.
MOST_HEADER_BYTES = 1 << 30
MOST_HEADER_SECONDS = 30
BLOCK_SIZE = 32
SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


@dataclass
class StoredTensor:
    library: Library
    path: Path
    offset: int
    size: int
    type_code: int
    type_name: str
    shape: tuple[int, ...]

    @property
    def format(self) -> str:
        """Its row in the table of number formats. A quantized type has its bits in its name, as q4_K and iq2_xs do."""
        bits = re.fullmatch(r"(?:[it]?q|[a-z]+fp)([1-8])(_\w+)?", self.type_name)
        return f"int{bits[1]}" if bits else FLOATS.get(self.type_name, self.type_name)

    def weights(self, expert: int | None = None, rows: slice | Array | None = None, columns: int = 0) -> Weights | None:
        """A vector is one row. None for a type that ggml cannot turn into floats."""
        traits = self.library.type_traits(self.type_code)
        if not traits.to_float and self.type_name != "f32":
            return None
        length, columns = self.shape[-1], columns or self.shape[-1]
        stored = np.memmap(self.path, np.uint8, "r", self.offset, self.size).view(np.ndarray)
        stored = stored if expert is None else stored.reshape(self.shape[0], -1)[expert]
        stored = stored.reshape(-1, length // traits.blck_size, traits.type_size)
        blocks = np.ascontiguousarray(stored[slice(None) if rows is None else rows, : -(-columns // traits.blck_size)])
        if traits.to_float:
            values = np.empty((len(blocks), blocks.shape[1] * traits.blck_size), np.float32)
            traits.to_float(blocks.ctypes.data, values.ctypes.data, values.size)
        else:
            values = blocks.view(np.float32)[..., 0]
        # Every type spreads its levels over the values of a block, whatever its scales and codebooks look like.
        block_size = np.array(BLOCK_SIZE) if self.format.startswith("int") else None
        return Weights(values[:, :columns], self.format, block_size=block_size)


def _damaged(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is no whole GGUF file: {reason}. Download or convert it again")


def _require_harmless_header(library: Library, path: Path) -> None:
    """On a damaged header ggml may abort, or ask for any amount of memory. So a child process tries it first."""
    child = os.fork()
    if child == 0:
        try:
            in_use = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            hard = resource.getrlimit(resource.RLIMIT_AS)[1]
            if hard == resource.RLIM_INFINITY or hard > in_use + MOST_HEADER_BYTES:
                resource.setrlimit(resource.RLIMIT_AS, (in_use + MOST_HEADER_BYTES, hard))
            signal.alarm(MOST_HEADER_SECONDS)
            # Without this, ggml starts a debugger as it aborts.
            os.environ["GGML_NO_BACKTRACE"] = "1"
            is_read = library.gguf_init_from_file(bytes(path), GgufParams(True, ctypes.pointer(ctypes.c_void_p())))
            os._exit(0 if is_read else 1)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1] != 0:
        with path.open("rb") as file:
            start = file.read(4)
        raise _damaged(
            path,
            f"it starts with {start!r}"
            if start != b"GGUF"
            else "its header is damaged or cut short, or has a type of tensor that this build of llama.cpp lacks",
        )


class GgufFile:
    """Of a split model, the metadata of the first file and the tensors of all."""

    def __init__(self, library: Library, path: Path) -> None:
        self.path, self._library = path, library
        self.tensors: dict[str, StoredTensor] = {}
        self.metadata = self._read(path)
        split = SPLIT.fullmatch(path.name)
        if self.metadata.get("split.no", 0) != 0 or (self.metadata.get("split.count", 1) > 1 and not split):
            raise InputError(f"{path} is a part of a split model. Name the file that ends in -00001-of-NNNNN.gguf")
        for number in range(2, int(split[3]) + 1) if split else ():
            self._read(path.with_name(f"{split[1]}-{number:05}-of-{split[3]}.gguf"))  # type: ignore[index]
        if not isinstance(self.metadata.get("general.architecture"), str) or not self.tensors:
            raise _damaged(path, "it names no architecture, or has no tensors")
        self.architecture: str = self.metadata["general.architecture"]

    def _read(self, path: Path) -> dict[str, Any]:
        if not path.is_file():
            raise InputError(f"{self.path} is split, and its part {path.name} is missing. Put that beside it")
        library, tensors = self._library, ctypes.c_void_p()
        _require_harmless_header(library, path)
        header = library.gguf_init_from_file(bytes(path), GgufParams(True, ctypes.pointer(tensors)))
        try:
            for index in range(library.gguf_get_n_tensors(header)):
                name, code = library.gguf_get_tensor_name(header, index), library.gguf_get_tensor_type(header, index)
                sizes = list(library.tensor_at(library.ggml_get_tensor(tensors, name)).ne)
                while len(sizes) > 1 and sizes[-1] == 1:
                    sizes.pop()
                offset = library.gguf_get_data_offset(header) + library.gguf_get_tensor_offset(header, index)
                size = library.gguf_get_tensor_size(header, index)
                if offset + size > path.stat().st_size:
                    raise _damaged(
                        path, f"it is cut short, with {path.stat().st_size} bytes of at least {offset + size}"
                    )
                self.tensors[name.decode(errors="replace")] = StoredTensor(
                    library, path, offset, size, code, library.ggml_type_name(code).decode(), tuple(sizes[::-1])
                )
            keys = (library.gguf_get_key(header, index) for index in range(library.gguf_get_n_kv(header)))
            return {key.decode(errors="replace"): self._value(header, index) for index, key in enumerate(keys)}
        finally:
            library.gguf_free(header)
            library.ggml_free(tensors)

    def _value(self, header: int, index: int) -> Any:
        library = self._library

        def numbers(address: int, kind: int, count: int) -> Any:
            dtype = np.dtype(NUMBERS[kind])
            return np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype).tolist()

        kind = library.gguf_get_kv_type(header, index)
        if kind == STRING:
            return library.gguf_get_val_str(header, index).decode(errors="replace")
        if kind != ARRAY:
            return numbers(library.gguf_get_val_data(header, index), kind, 1)[0]
        count, kind = library.gguf_get_arr_n(header, index), library.gguf_get_arr_type(header, index)
        if not 0 < count <= LONGEST_LIST:
            return None
        if kind == STRING:
            return [library.gguf_get_arr_str(header, index, each).decode(errors="replace") for each in range(count)]
        return numbers(library.gguf_get_arr_data(header, index), kind, count)

    def setting(self, key: str) -> Any:
        return self.metadata.get(f"{self.architecture}.{key}")

    @property
    def output(self) -> str:
        """What the model is for: "logits" of tokens, "scores" of a text, or the tokens' "embeddings"."""
        pooling = self.setting("pooling_type")
        if pooling == POOLING_RANK or {"cls.weight", "cls.output.weight"} & set(self.tensors):
            return "scores"
        return "embeddings" if pooling or self.setting("attention.causal") is False else "logits"

    def type_counts(self) -> dict[str, int]:
        return dict(Counter(each.type_name for each in self.tensors.values()))

    def formats(self, has_fp16_table: Callable[[], bool]) -> dict[str, str]:
        """As a session's settings. A product with narrow floats rounds what it reads to their type, and one with
        integers to blocks whose scales are fp16."""
        stored = {each.format for each in self.tensors.values()}
        narrow = sorted(stored & {"float16", "bfloat16"})
        if not narrow and (stored != {"float32"} or has_fp16_table()):
            narrow = ["float16"]
        return {"file.weights": ", ".join(sorted(stored)), "file.activations": ", ".join(["float32", *narrow])}
