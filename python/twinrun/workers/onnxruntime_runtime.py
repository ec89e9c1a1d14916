"""The ONNX Runtime worker for another machine. It takes the options of workers/onnxruntime, which serves this one."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from twinrun.workers import onnxruntime_plugins as plugins
from twinrun.workers.wire import InputError, Request, Tensor, check_type, from_array

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
SUFFIX = "ExecutionProvider"
BUILT_IN = ort.get_available_providers()  # Later, the list has the plugins too.
TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
TENSORRT_FLAGS = {"trt_int8_enable": "int8", "trt_bf16_enable": "bf16", "trt_fp16_enable": "fp16"}
BFLOAT16 = "tensor(bfloat16)"
ONNX_BFLOAT16 = 16
# The trace is meant to be JSON, but ONNX Runtime does not escape the names of nodes in it.
EVENT = re.compile(r'"dur" :(\d+),.*?"name" :"(.*?)","args" : \{(.*?)\}\}?,?$', re.MULTILINE | re.DOTALL)


def _available_providers() -> list[str]:
    return [name.replace(SUFFIX, "") for name in BUILT_IN]


def describe() -> dict[str, Any]:
    settings = {"python": sys.executable, "providers": ", ".join(_available_providers())}
    return {"version": ort.__version__, "settings": settings}


def _find_provider(asked: str) -> str:
    for name in (*_available_providers(), *plugins.PACKAGES):
        if asked.lower() in (name.lower(), (name + SUFFIX).lower()):
            return name
    raise RuntimeError(
        f"this ONNX Runtime has no execution provider '{asked}'; it has {', '.join(_available_providers())}. "
        "Install a build with that provider (onnxruntime-gpu for CUDA and TensorRT)"
    )


def _provider_options(provider: str, request: Request) -> dict[str, str]:
    options = request.prefixed("ep.")
    if provider == "CPU" and options:
        raise InputError("the CPU provider takes no ep.* options; name another with provider=")
    if request.option("precision") and provider == "CUDA":
        options["use_tf32"] = "0"
    if request.option("precision") and provider == "Tensorrt":
        options = {key: value for key, value in options.items() if key not in TENSORRT_FLAGS}
        os.environ[TF32_OVERRIDE] = "0"  # The TensorRT provider has no option for TF32.
    return options


def _precision(provider: str, options: dict[str, str]) -> str:
    def is_on(key: str, otherwise: str) -> bool:
        return options.get(key, otherwise).lower() in ("1", "true")

    for key, precision in TENSORRT_FLAGS.items():
        if provider == "Tensorrt" and is_on(key, "0"):
            return precision
    if plugins.computes_in_fp16(provider, options):
        return "fp16"
    takes_tf32 = provider == "Tensorrt" or (provider == "CUDA" and is_on("use_tf32", "1"))
    return "tf32" if takes_tf32 and os.environ.get(TF32_OVERRIDE) != "0" else ""


def _session_options(request: Request, provider: str) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[request.option("opt", "all")])
    options.intra_op_num_threads = int(request.option("threads", "0"))
    # Several workers share the cores, and a spinning thread would slow the others.
    entries = {"session.intra_op.allow_spinning": "0", **request.prefixed("config.")}
    if provider != "CPU":
        entries["session.record_ep_graph_assignment_info"] = "1"
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    for plugin in request.values("plugin"):
        options.register_custom_ops_library(plugin)
    options.enable_profiling = bool(request.option("profile"))
    options.profile_file_prefix = os.path.join(tempfile.gettempdir(), "profile")
    return options


def _describe_port(port: Any) -> dict[str, Any]:
    element = re.sub(r"^tensor\((\w+)\)$", r"\1", port.type)
    dtype = {"float": "float32", "double": "float64"}.get(element, element)
    check_type(port.name, dtype)
    return {"name": port.name, "dtype": dtype, "shape": [size if isinstance(size, int) else -1 for size in port.shape]}


def _to_value(tensor: Tensor) -> Any:
    if tensor.dtype == "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(tensor.array, ONNX_BFLOAT16)
    return ort.OrtValue.ortvalue_from_numpy(tensor.array)


def _from_value(name: str, value: Any) -> Tensor:
    if value.data_type() != BFLOAT16:
        return from_array(name, value.numpy().copy())
    bits = np.empty(value.shape(), np.uint16)
    ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return Tensor(name, "bfloat16", bits)


class OrtSession:
    """A model that is loaded in an ONNX Runtime session."""

    def __init__(self, request: Request) -> None:
        provider = _find_provider(request.option("provider", "CPU"))
        options = _provider_options(provider, request)
        providers = [(provider + SUFFIX, options)]
        if provider == "Tensorrt":
            providers.append(("CUDA" + SUFFIX, {}))
        if provider in ("CUDA", "Tensorrt") and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()
        session_options = _session_options(request, provider)
        is_plugin = provider + SUFFIX not in BUILT_IN
        if is_plugin:
            plugins.add(session_options, provider, options)
        self._session = ort.InferenceSession(request.text, session_options, None if is_plugin else providers)
        # The Python package goes on without a provider that fails, and the CPU would be tested in its name.
        self._session.disable_fallback()
        if provider + SUFFIX not in self._session.get_providers():
            raise RuntimeError(f"the {provider} provider could not be started")
        self._names = [port.name for port in self._session.get_outputs()]
        ports = [*self._session.get_inputs(), *self._session.get_outputs()]
        self._has_bfloat16 = any(port.type == BFLOAT16 for port in ports)
        if self._has_bfloat16 and not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise RuntimeError("bfloat16 inputs and outputs need release 1.20 or later of ONNX Runtime for Python")
        settings = {
            "python": sys.executable,
            "opt": request.option("opt", "all"),
            "threads": request.option("threads", "default"),
            **{f"ep.{key}": value for key, value in options.items()},
        }
        self.info = {
            "version": ort.__version__,
            "device": plugins.device_name(provider, options) + self._left_to_cpu(provider),
            "precision": _precision(provider, options),
            "settings": settings,
        }
        # twinrun reads the inputs of an ONNX model itself, and sends its names. It cannot read an .ort file.
        if not request.output_names:
            self.info["inputs"] = [_describe_port(port) for port in self._session.get_inputs()]

    def _left_to_cpu(self, provider: str) -> str:
        """Nodes that a provider does not support fall back to the CPU. Releases before 1.24 do not tell."""
        if provider == "CPU" or not hasattr(self._session, "get_provider_graph_assignment_info"):
            return ""
        nodes: Counter[str] = Counter()
        for part in self._session.get_provider_graph_assignment_info():
            nodes[part.ep_name.replace(SUFFIX, "")] += len(part.get_nodes())
        if nodes and provider not in nodes:
            raise RuntimeError(
                f"the {provider} provider took none of the model's nodes, so all of it would run on the CPU"
            )
        count = nodes["CPU"]
        return f" with {count} node{'' if count == 1 else 's'} on CPU" if count else ""

    def _bound(self, inputs: list[Tensor]) -> Callable[[], Any]:
        # NumPy has no bfloat16, so a model with that type takes and gives the runtime's own tensors.
        feed = {each.name: _to_value(each) if self._has_bfloat16 else each.array for each in inputs}
        run = self._session.run_with_ort_values if self._has_bfloat16 else self._session.run
        return lambda: run(self._names, feed)

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        convert = _from_value if self._has_bfloat16 else from_array
        return [convert(name, value) for name, value in zip(self._names, self._bound(inputs)())]

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], Any]]:
        yield self._bound(inputs)

    def profile(self, inputs: list[Tensor], runs: int) -> list[tuple[str, str, float]]:
        step = self._bound(inputs)
        for _ in range(runs + 1):
            step()
        path = Path(self._session.end_profiling())
        events = EVENT.findall(path.read_text(encoding="utf-8", errors="replace"))
        path.unlink()
        first_warm = [label for _, label, _ in events].index("model_run") + 1
        seconds: dict[tuple[str, str], float] = {}
        for microseconds, label, details in events[first_warm:]:
            name, suffix, rest = label.rpartition("_kernel_time")
            if suffix and not rest:
                layer = (re.findall(r'"op_name" : "(.*?)"', details)[0], name)
                seconds[layer] = seconds.get(layer, 0) + int(microseconds) * 1e-6 / runs
        return [(kernel, name, time) for (kernel, name), time in seconds.items()]


def load(request: Request) -> OrtSession:
    ort.disable_telemetry_events()
    return OrtSession(request)
