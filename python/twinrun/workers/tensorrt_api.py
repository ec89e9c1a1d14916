"""What the TensorRT worker's parts share: the library, its log and its plugins.

TensorRT 8.5, 8.6, 10 and 11 and TensorRT-RTX differ in the names that they have, and the release number says little
about that, since TensorRT-RTX counts from 1. So the worker asks for names, and compares no numbers.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import tensorrt as trt
from twinrun.workers.wire import StageError


class Logger(trt.ILogger):  # type: ignore[misc]
    """Prints TensorRT's warnings and errors, and keeps the errors for use in messages."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.WARNING):
            print(message, file=sys.stderr)
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self.errors.append(message)


# TensorRT keeps using the first logger that it is given, so all sessions share this one. Each step that quotes its
# errors clears them first.
LOGGER = Logger()
_loaded_plugins: set[str] = set()


def require_named_tensors() -> None:
    if not hasattr(trt, "TensorIOMode"):
        raise StageError("start", f"this is TensorRT {trt.__version__}, and 8.5 or later is needed")


def load_plugins(paths: list[str]) -> None:
    """Registers NVIDIA's own plugins, which TensorRT-RTX lacks, and those in the given libraries."""
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(LOGGER, "")
    for path in paths:
        if path in _loaded_plugins:
            continue
        try:
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            advice = f"It must be built for this machine and for TensorRT {trt.__version__}"
            raise StageError("start", f"cannot load the plugin: {error}. {advice}") from error
        # Most libraries register their plugins as they are loaded. From 8.6 on, one may wait to be asked for them.
        if hasattr(library, "setLoggerFinder") and hasattr(trt.IPluginRegistry, "load_library"):
            trt.get_plugin_registry().load_library(path)
        _loaded_plugins.add(path)
