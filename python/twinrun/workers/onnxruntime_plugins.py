"""ONNX Runtime's providers that pip installs as plugins, and what they run on. As in workers/onnxruntime."""

from __future__ import annotations

import ctypes
import importlib
import platform
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

PACKAGES = {"WebGpu": "onnxruntime-ep-webgpu", "QNN": "onnxruntime-qnn"}
IS_NPU_SIMULATED = platform.machine() == "x86_64"


@lru_cache(maxsize=None)
def register(provider: str) -> str:
    """Gives the library's path. A worker loads many models, and a library can be registered only once."""
    try:
        package = importlib.import_module(PACKAGES[provider].replace("-", "_"))
    except ImportError:
        raise RuntimeError(
            f"this ONNX Runtime has no execution provider '{provider}'. Install {PACKAGES[provider]} beside it"
        ) from None
    library: str = package.get_library_path()
    ort.register_execution_provider_library(package.get_ep_name(), library)
    return library


def add(session_options: Any, provider: str, options: dict[str, str]) -> None:
    """Adds to `options` those without which the plugin would not run."""
    library = register(provider)
    backend = Path(library).with_name("libQnnHtp.so")
    if provider == "QNN" and "backend_type" not in options and backend.exists():
        options.setdefault("backend_path", str(backend))
    devices = [each for each in ort.get_ep_devices() if each.ep_name == f"{provider}ExecutionProvider"]
    if not devices:
        raise RuntimeError(f"{library} offers no provider '{provider}' for a device of this machine")
    session_options.add_provider_for_devices(devices[:1], options)


def _qnn_backend(options: dict[str, str]) -> str:
    """'htp' is Qualcomm's NPU, and the default."""
    stem = Path(options.get("backend_path", "htp")).stem.lower()
    return options.get("backend_type", stem[len("libqnn") :] if stem.startswith("libqnn") else stem).lower()


def computes_in_fp16(provider: str, options: dict[str, str]) -> bool:
    """The NPU has no fp32. Its simulator has, until it is told which chip to play."""
    names_chip = options.get("soc_model", "0") != "0"
    return provider == "QNN" and _qnn_backend(options) == "htp" and (names_chip or not IS_NPU_SIMULATED)


def _vulkan_devices() -> list[str]:
    """The WebGPU provider does not say which one it took."""
    try:
        loader = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    instance, count, devices = ctypes.c_void_p(), ctypes.c_uint32(64), (ctypes.c_void_p * 64)()
    request = (ctypes.c_uint64 * 8)(1)  # VkInstanceCreateInfo, with no layer and no extension.
    if loader.vkCreateInstance(request, None, ctypes.byref(instance)) != 0:
        return []
    is_listed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) == 0
    names, properties = [], (ctypes.c_uint64 * 256)()
    for device in devices[: count.value if is_listed else 0]:
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        names.append(bytes(properties)[20:].partition(b"\0")[0].decode(errors="replace"))
    loader.vkDestroyInstance(instance, None)
    return names


def device_name(provider: str, options: dict[str, str]) -> str:
    if provider == "QNN":
        backend = _qnn_backend(options)
        return f"QNN ({backend}{' simulator' if backend == 'htp' and IS_NPU_SIMULATED else ''})"
    devices = _vulkan_devices() if provider == "WebGpu" else []
    return f"{provider} ({' or '.join(devices)})" if devices else provider
