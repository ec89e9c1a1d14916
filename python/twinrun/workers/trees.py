"""Helpers for tensors that are nested in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from twinrun.workers.traces import LAYER_PREFIX
from twinrun.workers.wire import InputError, Tensor, check_type, from_array


@dataclasses.dataclass
class WithLayers:
    """A model's result together with its inner tensors, by name and in the order in which they were computed."""

    outputs: Any
    layers: Mapping[str, Any]


def is_torch(value: Any) -> bool:
    """Whether the value is a torch.Tensor. It cannot be one unless PyTorch is loaded, so this never imports it."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_tensor(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) or is_torch(value)


def to_wire(name: str, value: Any) -> Tensor:
    if not is_torch(value):
        return from_array(name, value)
    value = value.detach().cpu()
    if value.is_quantized:
        value = value.dequantize()
    dtype = str(value.dtype).replace("torch.", "")
    check_type(name, dtype)
    return Tensor(
        name, dtype, (value.view(sys.modules["torch"].int16) if dtype == "bfloat16" else value).numpy(force=True)
    )


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each tensor with a name made of its keys and fields, joined by dots.

    The items of a plain tuple or list at the top level are named output_0, output_1, and so on.
    """
    if is_tensor(value) or isinstance(value, (int, float)):
        yield path or "output_0", value
        return
    if isinstance(value, WithLayers):
        yield from flatten(value.outputs, path)
        yield from flatten(value.layers, LAYER_PREFIX.rstrip("."))
        return
    if isinstance(value, Mapping):
        items = list(value.items())
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, (tuple, list)):
        keys = getattr(value, "_fields", [index if path else f"output_{index}" for index in range(len(value))])
        items = list(zip(keys, value))
    elif hasattr(value, "layers") and type(value).__name__.endswith("Cache"):  # A Hugging Face key-value cache.
        items = [(index, {"key": layer.keys, "value": layer.values}) for index, layer in enumerate(value.layers)]
    elif value is None:
        items = []
    else:
        raise InputError(
            f"output '{path or 'output_0'}' is {type(value).__name__}; return tensors, or tuples or dicts of them"
        )
    for key, inner in items:
        yield from flatten(inner, f"{path}.{key}" if path else str(key))


def map_tensors(change: Callable[[str, Any], Any], value: Any, path: str = "") -> Any:
    """Returns the same structure with each tensor replaced by `change(name, tensor)`. Other values are kept."""

    def inner(key: object, item: Any) -> Any:
        return map_tensors(change, item, f"{path}.{key}" if path else str(key))

    if is_tensor(value):
        return change(path, value)
    if isinstance(value, Mapping):
        return {key: inner(key, item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [inner(index, item) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
