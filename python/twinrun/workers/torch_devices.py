"""What the PyTorch worker needs to know about devices: where a model runs, how to wait for it, and TF32."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


def holds_engine(model: Any) -> bool:
    """Whether the model is or holds a torch2trt module. That has no parameters, and reads any pointer as the GPU's."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return any(kind.__name__ == "TRTModule" for module in modules for kind in type(module).__mro__)


def device_of(model: Any) -> torch.device:
    """Where the model's inputs belong."""
    tensors = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    device = tensors[0].device if tensors else torch.device("cpu")
    return torch.device("cuda") if holds_engine(model) and device.type != "cuda" else device


def wait_for(devices: Iterable[torch.device]) -> None:
    """Waits for the work on these devices, and on the current GPU: a callable may use it without any sign."""
    for device in devices:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        elif device.type != "cpu":
            torch.accelerator.synchronize(device)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def _precision_settings() -> list[Any]:
    """From PyTorch 2.9 on, the objects that have `fp32_precision`. Once that is set, reading `allow_tf32` may raise."""
    cudnn: Any = torch.backends.cudnn
    return [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn] if hasattr(torch.backends, "fp32_precision") else []


def uses_tf32() -> bool:
    if settings := _precision_settings():
        return any(each.fp32_precision == "tf32" for each in settings)
    return bool(torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)


def _restore_precision(setting: Any, value: str) -> None:
    # An inherited value reads like one that was set. It should go on following its parent.
    setting.fp32_precision = "none"
    if setting.fp32_precision != value:
        setting.fp32_precision = value


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Allows or forbids TF32 on CUDA devices, and restores the user's settings on exit."""
    with ExitStack() as stack:
        for setting in _precision_settings():
            if (setting.fp32_precision == "tf32") != allowed:
                stack.callback(_restore_precision, setting, setting.fp32_precision)
                setting.fp32_precision = "tf32" if allowed else "ieee"
        flags: Any
        for flags in () if _precision_settings() else (torch.backends.cuda.matmul, torch.backends.cudnn):
            stack.callback(setattr, flags, "allow_tf32", flags.allow_tf32)
            flags.allow_tf32 = allowed
        yield
