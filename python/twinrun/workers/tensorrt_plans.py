"""The parts of the TensorRT worker that run without TensorRT: engine files, messages, formats and fp16 conversion."""

from __future__ import annotations

import importlib
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twinrun.workers.wire import Array, StageError

OUT_OF_MEMORY = "the GPU has too little free memory. End what else runs on it, or test one engine at a time"


def without_prefix(data: bytes) -> bytes:
    """Strips the header that Ultralytics puts before an engine: a 4-byte length, then that many bytes of JSON."""
    length = int.from_bytes(data[:4], "little")
    try:
        has_prefix = 0 < length <= len(data) - 4 and isinstance(json.loads(data[4 : 4 + length]), dict)
    except ValueError:
        has_prefix = False
    return data[4 + length :] if has_prefix else data


def model_input_name(name: str, outputs: list[str]) -> str:
    """TensorRT has no tensor that is both an input and an output, so its ONNX parser puts "__" before such an input."""
    return name[2:] if name.startswith("__") and name[2:] in outputs else name


def _missing_plugin(logged: str) -> str:
    """What to say about a plugin that TensorRT did not find. Empty if the log speaks of none."""
    named = re.search(r"(?:cannot|could not) find plugin:? ([^\s,]+)", logged, re.IGNORECASE)
    if not named and not re.search(r"plugin(creator)? not found|cannot deserialize plugin", logged, re.IGNORECASE):
        return ""
    return f"it needs {'the plugin ' + named[1] if named else 'a plugin'}; name that library with plugin="


def explain_parser_errors(errors: list[str]) -> str:
    logged = "; ".join(errors)
    advice = ". TensorRT has no such operator; if a plugin has it, name that library with plugin="
    return logged + advice if _missing_plugin(logged) else logged


def explain_refusal(messages: list[str], version: str) -> str:
    """Explains why an engine did not load, from the messages that TensorRT logged."""
    logged = " ".join(messages)
    advice = ". Give the ONNX model, and twinrun builds one here"
    # The message about a plugin names the plugin's version, so it is looked for first.
    if _missing_plugin(logged):
        why, advice = _missing_plugin(logged), ""
    elif "magic" in logged.lower():
        why = "the file is not a TensorRT engine, or is damaged, or is from a much older release"
    elif "hostcode" in logged.lower().replace(" ", ""):
        why = "it carries code for the CPU, as version-compatible engines do; if you trust it, give host_code=on"
    elif re.search(r"version tag|version of tensorrt|library version|serialized engine version", logged, re.IGNORECASE):
        why = f"it was built by another release than {version}, and an engine loads only in the release that built it"
    elif _is_out_of_memory(logged):
        why, advice = OUT_OF_MEMORY, ""
    else:
        why = "an engine loads only in the release, and on the kind of GPU and system, that built it"
    return f"TensorRT refuses the engine: {why}{advice}. TensorRT said: {logged or 'nothing'}"


def _is_out_of_memory(logged: str) -> bool:
    return "outofmemory" in logged.lower().replace(" ", "")


def explain_missing_context(messages: list[str]) -> str:
    logged = " ".join(messages)
    why = _missing_plugin(logged) or (OUT_OF_MEMORY if _is_out_of_memory(logged) else "")
    reason = f": {why}" if why else ""
    return f"TensorRT loads the engine, but makes no context to run it in{reason}. TensorRT said: {logged or 'nothing'}"


def storage_type(dtype: str) -> np.dtype[Any]:
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


class Layout(NamedTuple):
    """The memory layout of a tensor in one of TensorRT's formats. Without strides it is the linear one.

    A vectorized format groups `components` elements along `vector_axis` into a vector, and counts strides in vectors.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()
    vector_axis: int = -1
    components: int = 1

    def _offsets(self) -> Array:
        width = self.components
        offsets = np.zeros(self.shape, np.int64)
        for axis, index in enumerate(np.indices(self.shape, sparse=True)):
            step = self.strides[axis] * width
            offsets += index // width * step + index % width if axis == self.vector_axis else index * step
        return offsets

    def length(self) -> int:
        """The number of elements in memory, with the padding."""
        if not self.strides or 0 in self.shape:
            return math.prod(self.shape)
        counts = [-(-size // self.components) if i == self.vector_axis else size for i, size in enumerate(self.shape)]
        return self.components * max(count * self.strides[axis] for axis, count in enumerate(counts))

    def pack(self, array: Array) -> Array:
        """The array as a flat buffer with this layout, with zeros in the padding."""
        if not self.strides:
            return array.ravel()
        memory = np.zeros(self.length(), array.dtype)
        memory[self._offsets()] = array
        return memory

    def unpack(self, memory: Array) -> Array:
        return np.asarray(memory[self._offsets()]) if self.strides else memory.reshape(self.shape)


def to_half(source: Path, target: Path) -> Path:
    """Converts an ONNX model to fp16, for the releases that have no flag for that. Inputs and outputs stay float32."""
    try:
        converter = importlib.import_module("onnxruntime.transformers.float16")
    except ImportError as error:
        raise StageError(
            "import", "fp16 on this release needs a converted graph: pip install onnxruntime, or give an fp16 model"
        ) from error
    onnx = importlib.import_module("onnx")
    onnx.save(
        converter.convert_float_to_float16(onnx.load(source), keep_io_types=True), target, save_as_external_data=True
    )
    return target
