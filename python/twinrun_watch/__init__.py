"""Records a Python program's calls into its runtimes, for `twinrun apps` and `twinrun watch`.

This runs inside the user's program, so it imports little, and works from Python 3.8 on.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each runtime's module, the module of this package that has its hooks.
HOOKS = {
    "torch": "torch_hooks",
    "onnxruntime": "onnxruntime_hooks",
    "openvino": "openvino_hooks",
    "cv2": "opencv_hooks",
    "ncnn": "ncnn_hooks",
    "ai_edge_litert.interpreter": "litert_hooks",
    "ai_edge_litert.compiled_model": "litert_hooks",
    "tflite_runtime.interpreter": "litert_hooks",
    "tensorflow.lite.python.interpreter": "litert_hooks",
}
_waiting = set(HOOKS)


def _hook(name: str) -> None:
    importlib.import_module(f"{__name__}.{HOOKS[name]}").watch(sys.modules[name])


class _HookingLoader:
    """Stands in for a module's loader until that has run the module, and then puts the hooks in."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        # cv2 imports a second module under its own name.
        _waiting.discard(name)
        self._loader.exec_module(module)
        _hook(name)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for finder in sys.meta_path if name in _waiting else ():
            find = None if finder is self else getattr(finder, "find_spec", None)
            spec: Any = find(name, path, target) if find else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _HookingLoader(spec.loader)
                return spec  # type: ignore[no-any-return]
        return None


def install() -> None:
    """Hooks each runtime, now or when it is imported. The hooks record only while TWINRUN_WATCH names a folder."""
    if not any(isinstance(each, _Finder) for each in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    for name in _waiting & set(sys.modules):
        _waiting.discard(name)
        _hook(name)
