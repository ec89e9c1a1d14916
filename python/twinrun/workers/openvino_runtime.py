"""The OpenVINO worker for another machine. It takes the options of workers/openvino, which serves this one."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from twinrun.workers.wire import InputError, Request, Tensor

# Importing the converter is slow, and reports the import to its makers.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
ov: Any = importlib.import_module("openvino")

PRECISION_HINT = "INFERENCE_PRECISION_HINT"
# From the finest to the coarsest.
PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "u8": "int8", "i8": "int8", "u4": "int4"}
DTYPES = {
    "boolean": "bool",
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def describe() -> dict[str, Any]:
    settings = {"python": sys.executable, "devices": ", ".join(ov.Core().available_devices)}
    return {"version": ov.get_version(), "settings": settings}


def _properties(request: Request) -> dict[str, str]:
    properties = {}
    for key, value in request.options:
        if key == "threads":
            properties["INFERENCE_NUM_THREADS"] = value
        if key.startswith("config."):
            properties[key.partition(".")[2]] = value
        if key == "precision":
            properties[PRECISION_HINT] = next(name for name, each in PRECISIONS.items() if each == value)
        # The precision hint alone leaves the 8-bit cache and the dynamic quantization of activations on.
        if (key, value) == ("precision", "fp32"):
            properties["EXECUTION_MODE_HINT"] = "ACCURACY"
    return properties


def _property(get: Callable[..., Any], *key: str) -> str:
    """The property as text. Empty if there is none of that name."""
    try:
        value = get(*key)
    except RuntimeError:
        return ""
    if isinstance(value, ov.Type):
        return str(value.get_type_name())
    return " ".join(value) if isinstance(value, list) else str(value)


def _port_names(ports: list[Any], onnx_names: list[str]) -> list[str]:
    """OpenVINO may merge several ONNX tensors into one that has all their names, so ONNX's names go by position."""
    if len(onnx_names) == len(ports):
        return onnx_names
    return [port.get_any_name() if port.get_names() else "" for port in ports]


def _describe_port(name: str, port: Any) -> dict[str, Any]:
    described: dict[str, Any] = {"name": name}
    if port.get_element_type().get_type_name() in DTYPES:
        described["dtype"] = DTYPES[port.get_element_type().get_type_name()]
    shape = port.get_partial_shape()
    if shape.rank.is_static:
        described["shape"] = [axis.get_length() if axis.is_static else -1 for axis in shape]
    return described


def _to_openvino(tensor: Tensor, earlier: Any) -> Any:
    """Refills the earlier tensor if it fits, since some kernels go on reading the address that they first read."""
    kind, shape = getattr(ov.Type, TYPE_NAMES[tensor.dtype]), ov.Shape(tensor.array.shape)
    fits = earlier is not None and earlier.element_type == kind and earlier.shape == shape
    made = earlier if fits else ov.Tensor(kind, shape)
    if tensor.array.size:
        made.data.view(tensor.array.dtype)[...] = tensor.array
    return made


def _from_openvino(name: str, tensor: Any) -> Tensor:
    type_name = tensor.element_type.get_type_name()
    if type_name not in DTYPES:
        raise InputError(f"'{name}' has OpenVINO element type {type_name}; the types read are {', '.join(TYPE_NAMES)}")
    stored = "uint16" if type_name == "bf16" else DTYPES[type_name]
    array = tensor.data.view(stored).copy() if tensor.size else np.empty(tuple(tensor.shape), stored)
    return Tensor(name, DTYPES[type_name], array)


class OpenVinoSession:
    """A model that OpenVINO has compiled for one device."""

    def __init__(self, request: Request) -> None:
        # Each model gets its own core, so that the plugins loaded for one model do not affect the next.
        self._core = ov.Core()
        self._properties = _properties(request)
        self._stateful = bool(request.option("stateful"))
        device = request.option("device", "CPU")
        for plugin in request.values("plugin"):
            self._core.add_extension(plugin)
        self._compiled = self._compile(self._core.read_model(request.text), device)
        self._request = self._compiled.create_infer_request()
        self._is_lent = False
        self._buffers: dict[str, Any] = {}
        names = _port_names(self._compiled.inputs, request.input_names)
        self._inputs = [name or f"input_{index}" for index, name in enumerate(names)]
        self._outputs = _port_names(self._compiled.outputs, request.output_names)

        device = _property(self._compiled.get_property, "EXECUTION_DEVICES") or device
        settings = {"python": sys.executable}
        for key in ("INFERENCE_NUM_THREADS", "DYNAMIC_QUANTIZATION_GROUP_SIZE"):
            if value := _property(self._compiled.get_property, key):
                settings[key] = value
        used = []
        for key in (PRECISION_HINT, "KV_CACHE_PRECISION") if self._stateful else (PRECISION_HINT,):
            for value in self._values_in_effect(key, device):
                settings[key] = value
                used.append(value)
        self.info = {
            "version": ov.get_version(),
            "device": device,
            "precision": ["", *(each for name, each in PRECISIONS.items() if name in used)][-1],
            "inputs": [_describe_port(name, port) for name, port in zip(self._inputs, self._compiled.inputs)],
            "settings": settings,
        }

    def _compile(self, model: Any, device: str) -> Any:
        try:
            return self._core.compile_model(model, device, self._properties)
        except RuntimeError as error:
            if device in self._core.available_devices:
                raise
            devices = ", ".join(self._core.available_devices)
            raise RuntimeError(f"cannot compile for device '{device}'; that machine has {devices}. {error}") from error

    def _values_in_effect(self, key: str, devices: str) -> list[str]:
        """AUTO and HETERO do not answer for the devices that they hand the model to, so those are asked."""
        if value := _property(self._compiled.get_property, key) or self._properties.get(key):
            return [value]
        if self._properties.get("EXECUTION_MODE_HINT") == "ACCURACY":
            return []
        values = [_property(self._core.get_property, device, key) for device in re.findall(r"[^ ,()]+", devices)]
        return list(filter(None, values))

    def _set_inputs(self, request: Any, inputs: list[Tensor]) -> None:
        given = {tensor.name: tensor for tensor in inputs}
        for index, name in enumerate(self._inputs):
            self._buffers[name] = _to_openvino(given[name], self._buffers.get(name))
            request.set_input_tensor(index, self._buffers[name])

    def reset(self) -> None:
        if self._stateful:
            self._request = self._compiled.create_infer_request()

    def step(self, inputs: list[Tensor]) -> list[Tensor]:
        self._set_inputs(self._request, inputs)
        self._request.infer(share_outputs=True)
        return [_from_openvino(name, self._request.get_output_tensor(i)) for i, name in enumerate(self._outputs)]

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        self.reset()
        return self.step(inputs)

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], Any]]:
        # The session's request is already warm. Runs that are in flight together each need their own.
        was_lent, self._is_lent = self._is_lent, True
        try:
            request = self._compiled.create_infer_request() if was_lent else self._request
            self._set_inputs(request, inputs)
            yield lambda: request.infer(share_outputs=True)
        finally:
            self._is_lent = was_lent

    def profile(self, inputs: list[Tensor], runs: int) -> list[tuple[str, str, float]]:
        with self.bind(inputs) as step:
            for _ in range(runs + 1):
                step()
        # OpenVINO's counters already hold the mean over all runs so far.
        layers = self._request.profiling_info
        return [(each.node_type, each.node_name, each.real_time.total_seconds()) for each in layers]


def load(request: Request) -> OpenVinoSession:
    return OpenVinoSession(request)
