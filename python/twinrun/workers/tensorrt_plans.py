"""The parts of the TensorRT worker that run without TensorRT: engine files, tensor formats and fp16 conversion."""

from __future__ import annotations

import importlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twinrun.workers.wire import Array, StageError


def without_prefix(data: bytes) -> bytes:
    """Strips the header that Ultralytics puts before an engine: a 4-byte length, then that many bytes of JSON."""
    length = int.from_bytes(data[:4], "little")
    try:
        has_prefix = 0 < length <= len(data) - 4 and isinstance(json.loads(data[4 : 4 + length]), dict)
    except ValueError:
        has_prefix = False
    return data[4 + length :] if has_prefix else data


def explain_refusal(messages: list[str], version: str) -> str:
    """Explains why an engine did not load, from the messages that TensorRT logged."""
    logged = " ".join(messages)
    if "magic" in logged.lower():
        why = "the file is not a TensorRT engine, or is damaged, or is from a much older release"
    elif "hostcode" in logged.lower().replace(" ", ""):
        why = "it carries code for the CPU, as version-compatible engines do; if you trust it, give host_code=on"
    elif "version" in logged.lower():
        why = f"it was built by another release than {version}, and an engine loads only in the release that built it"
    elif "plugin" in logged.lower():
        why = "it needs a plugin; name that library with plugin="
    else:
        why = "an engine loads only on the kind of GPU and system that built it"
    advice = "Give the ONNX model, and twinrun builds one here"
    return f"TensorRT refuses the engine: {why}. {advice}. TensorRT said: {logged or 'nothing'}"


class Layout(NamedTuple):
    """The memory layout of a tensor in one of TensorRT's formats.

    A vectorized format groups `components` elements along `vector_axis` into a vector, and counts strides in vectors.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    vector_axis: int = -1
    components: int = 1

    def _offsets(self) -> Array:
        width = self.components if self.vector_axis >= 0 else 1
        offsets = np.zeros(self.shape, np.int64)
        for axis, (index, stride) in enumerate(zip(np.indices(self.shape, sparse=True), self.strides, strict=True)):
            offsets += (
                index // width * stride * width + index % width if axis == self.vector_axis else index * stride * width
            )
        return offsets

    def pack(self, array: Array) -> Array:
        """Copies an array into a flat buffer with this layout, with zeros in the padding."""
        width = self.components if self.vector_axis >= 0 else 1
        offsets = self._offsets()
        lengths = [-(-size // width) if axis == self.vector_axis else size for axis, size in enumerate(self.shape)]
        padded = width * max((length * stride for length, stride in zip(lengths, self.strides, strict=True)), default=1)
        memory = np.zeros(max(padded, offsets.max(initial=0) + 1), array.dtype)
        memory[offsets] = array
        return memory

    def unpack(self, memory: Array) -> Array:
        return np.asarray(memory[self._offsets()])


def to_half(source: Path, target: Path) -> Path:
    """Converts an ONNX model to fp16, since TensorRT 11 has no flag for that. Inputs and outputs stay float32."""
    try:
        converter = importlib.import_module("onnxruntime.transformers.float16")
    except ImportError as error:
        raise StageError(
            "import", "fp16 on TensorRT 11 needs a converted graph: pip install onnxruntime, or give an fp16 model"
        ) from error
    onnx = importlib.import_module("onnx")
    onnx.save(
        converter.convert_float_to_float16(onnx.load(source), keep_io_types=True), target, save_as_external_data=True
    )
    return target
