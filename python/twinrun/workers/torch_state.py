"""What a PyTorch module holds between calls: how to put it back, and which of it a call has changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

# Larger parameters are weights, which would be costly to copy for each run.
LARGEST_STATE = 1 << 16


def _modules(model: Any) -> list[tuple[str, torch.nn.Module]]:
    return list(model.named_modules()) if isinstance(model, torch.nn.Module) else []


def _reset_attributes(module: torch.nn.Module, saved: dict[str, Any]) -> None:
    vars(module).clear()
    vars(module).update(saved)


def _may_be_state(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from module.named_buffers(recurse=False)
    for name, parameter in module.named_parameters(recurse=False):
        if type(parameter) is torch.nn.Parameter and not parameter.requires_grad and parameter.numel() <= LARGEST_STATE:
            yield name, parameter


def _put_back(tensor: torch.Tensor, data: torch.Tensor, values: torch.Tensor) -> None:
    tensor.data = data
    data.copy_(values)


def snapshot(model: Any) -> Callable[[], None]:
    """Returns a function that restores each module's mode, buffers and attributes. It can be called again."""
    steps: list[Callable[[], None]] = []
    for _, module in _modules(model):
        steps.append(partial(setattr, module, "training", module.training))
        for name, tensor in _may_be_state(module):
            steps.append(partial(setattr, module, name, tensor))
            is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
            if is_plain and 0 not in tensor.stride() and not tensor.is_inference():
                steps.append(partial(_put_back, tensor, tensor.data, tensor.detach().clone()))
        steps.append(partial(_reset_attributes, module, dict(vars(module))))

    def restore() -> None:
        for step in steps:
            step()

    return restore


@contextmanager
def preserved(model: Any, mode: str = "") -> Iterator[None]:
    """Restores the modules on exit. `mode` sets "train" or "eval" until then."""
    restore = snapshot(model)
    try:
        for _, module in _modules(model) if mode else ():
            module.training = mode == "train"
        yield
    finally:
        restore()


def held_tensors(model: Any) -> dict[str, list[torch.Tensor]]:
    """A copy of each small tensor that the modules hold. An attribute may hold several, as an LSTM's state does."""
    held = {}
    for path, module in _modules(model):
        for name, value in [*vars(module).items(), *_may_be_state(module)]:
            values = value if isinstance(value, (list, tuple)) else [value]
            small = [
                each
                for each in values
                if type(each) in (torch.Tensor, torch.nn.Parameter) and each.numel() <= LARGEST_STATE
            ]
            if small and not name.startswith("_flat_weights"):
                held[f"{path}.{name}".lstrip(".")] = [each.detach().clone() for each in small]
    return held


def changed_since(model: Any, before: dict[str, list[torch.Tensor]]) -> list[str]:
    def are_same(old: list[torch.Tensor], new: list[torch.Tensor]) -> bool:
        return len(old) == len(new) and all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(old, new))

    return [name for name, now in held_tensors(model).items() if not are_same(before.get(name, []), now)]
