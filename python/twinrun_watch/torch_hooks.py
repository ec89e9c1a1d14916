"""PyTorch. A call is that of the outermost module that has weights."""

from __future__ import annotations

import copy
import dataclasses
import importlib
import inspect
import itertools
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch

from twinrun_watch.calls import Call, folder, inside

Change = Callable[[str, torch.Tensor], torch.Tensor]

# The names of the networks in each run's folder, by their ids. The references tell an id that was used again.
_names: dict[tuple[str, int], tuple[Any, str]] = {}
_counts: Counter[tuple[str, str]] = Counter()


def changed(value: Any, change: Change, path: str = "") -> Any:
    """The same structure, with `change` applied to each tensor. It is the very same object if none has changed."""
    if isinstance(value, torch.Tensor):
        return change(path, value)
    items: list[tuple[Any, Any]]
    if isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, (tuple, list)):
        items = list(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
    else:
        return value
    new = {key: changed(item, change, f"{path}.{key}".lstrip(".")) for key, item in items}
    if all(new[key] is item for key, item in items):
        return value
    if isinstance(value, (tuple, list)):
        return type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(new.values())
    result: Any = copy.copy(value)
    for key, item in new.items():
        (result.__setitem__ if isinstance(value, Mapping) else result.__setattr__)(key, item)
    return result


def changed_arguments(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], change: Change) -> Any:
    try:
        parameters = inspect.signature(module.forward).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    names = itertools.chain(
        (each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD), itertools.repeat("")
    )
    return [changed(each, change, name) for name, each in zip(names, arguments)], changed(keywords, change)


def _is_network(module: torch.nn.Module) -> bool:
    """Transforms are modules too, and have no parameters. Nor has a model that was frozen or quantized."""
    if next(module.parameters(), None) is not None:
        return True
    is_frozen = isinstance(module, torch.jit.ScriptModule) and not hasattr(module, "training")
    is_quantized = any(type(each).__module__.startswith("torch.ao.") for each in module.modules())
    return is_frozen or is_quantized or (isinstance(module, torch.fx.GraphModule) and bool(module.state_dict()))


def _is_traced() -> bool:
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
    return bool(is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def _name_of(module: torch.nn.Module) -> str:
    known = _names.get((folder(), id(module)))
    if known is None or known[0]() is not module:
        kind = getattr(module, "original_name", type(module).__name__)
        _counts[folder(), kind] += 1
        count = _counts[folder(), kind]
        known = _names[folder(), id(module)] = weakref.ref(module), f"{kind} {count}" if count > 1 else kind
    return known[1]


def _recorder(record: Any) -> Change:
    def change(name: str, tensor: torch.Tensor) -> torch.Tensor:
        values = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach()
        try:
            array = (values.float() if values.dtype == torch.bfloat16 else values).cpu().numpy()
        except (TypeError, RuntimeError):
            array = None
        given = record(name, array)
        return tensor if given is None else torch.from_numpy(given).to(values.device, values.dtype)

    return change


def watch(_: Any) -> None:
    real = torch.nn.Module.__call__

    def call_module(module: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if _is_traced() or not folder() or not _is_network(module):
            return real(module, *arguments, **keywords)
        name = _name_of(module)
        if os.path.exists(os.path.join(folder(), "serve")):
            importlib.import_module("twinrun_watch.torch_serving").serve_if_asked(name, module, arguments, keywords)
        call = Call("torch", network=name)
        if sys._getframe(1).f_code.co_name == "forward":
            call.note(is_part="yes")
        given, named = changed_arguments(module, arguments, keywords, _recorder(call.input))
        with inside():
            result = real(module, *given, **named)
        return changed(result, _recorder(call.output))

    torch.nn.Module.__call__ = call_module  # type: ignore[method-assign]
