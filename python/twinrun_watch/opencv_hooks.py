"""The dnn module of cv2."""

from __future__ import annotations

import ctypes
import gc
from typing import Any

import numpy as np

from twinrun_watch.calls import Call, folder, model_path, or_own

# By the ids of the nets. The first holds them too, so that no id is used again.
_models: dict[int, tuple[Any, str]] = {}
_open_calls: dict[int, Call] = {}


def _set_method(kind: type, name: str, method: Any) -> None:
    """cv2's types refuse new attributes. A wrapper around each net would not be taken by cv2's own functions."""
    gc.get_referents(vars(kind))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _watch_reader(dnn: Any, name: str) -> None:
    real = getattr(dnn, name)

    def read(*arguments: Any, **keywords: Any) -> Any:
        net = real(*arguments, **keywords)
        source = next(iter([*arguments, *keywords.values()]))
        if folder():
            is_onnx_bytes = isinstance(source, np.ndarray) and name.endswith("ONNX")
            _models[id(net)] = net, model_path(source.tobytes() if is_onnx_bytes else source, ".onnx")
        return net

    setattr(dnn, name, read)


def watch(cv2: Any) -> None:
    if not hasattr(cv2, "dnn"):
        return
    kind = type(cv2.dnn.Net() if hasattr(cv2.dnn, "Net") else cv2.dnn_Net())
    real_set_input, real_forward = kind.setInput, kind.forward

    def set_input(net: Any, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> Any:
        if folder():
            if id(net) not in _open_calls:
                _open_calls[id(net)] = Call("opencv", _models.get(id(net), (net, ""))[1])
            fed = blob
            if isinstance(blob, np.ndarray) and blob.ndim == 4 and (scalefactor != 1 or np.any(mean)):
                means = np.concatenate([np.ravel(mean), np.zeros(blob.shape[1])])[: blob.shape[1], None, None]
                fed = ((blob - means) * scalefactor).astype(np.float32)
            if (given := _open_calls[id(net)].input(name, fed)) is not None:
                return real_set_input(net, given, name)
        return real_set_input(net, blob, name, scalefactor, mean)

    def forward(net: Any, *arguments: Any, **keywords: Any) -> Any:
        call = _open_calls.pop(id(net), None)
        result = real_forward(net, *arguments, **keywords)
        if call is None:
            return result
        asked = next(iter([*arguments, *keywords.values()]), "")
        if not isinstance(result, (tuple, list)):
            return or_own(call.output(asked if isinstance(asked, str) else "", result), result)
        are_named = isinstance(asked, (tuple, list)) and len(asked) == len(result) and isinstance(asked[0], str)
        names = asked if are_named else [""] * len(result)
        return type(result)(or_own(call.output(name, each), each) for name, each in zip(names, result))

    _set_method(kind, "setInput", set_input)
    _set_method(kind, "forward", forward)
    for name in [each for each in dir(cv2.dnn) if each.startswith("readNet")]:
        _watch_reader(cv2.dnn, name)
