"""Lets the twinrun program run "live" models: modules and callables that exist only in the caller's process.

The caller's process acts as a worker, and speaks the same protocol as any other.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.samples import Samples
from twinrun.workers.function import FunctionSession
from twinrun.workers.serve import Session
from twinrun.workers.token_calls import call_on_tokens
from twinrun.workers.trees import flatten, to_wire
from twinrun.workers.wire import Request, Tensor, to_array


def is_module(model: Any) -> bool:
    """Whether the model is a torch.nn.Module, or a bound method of one."""
    return "torch" in sys.modules and isinstance(getattr(model, "__self__", model), sys.modules["torch"].nn.Module)


def socket_name(scratch: Path) -> Path:
    return scratch / "live"


def _torch_runtime() -> Any:
    return importlib.import_module("twinrun.workers.torch_runtime")


def _without_gradients() -> AbstractContextManager[Any]:
    """A callable may wrap a PyTorch model. Its gradients would cost time, and make .numpy() fail."""
    return sys.modules["torch"].no_grad() if "torch" in sys.modules else nullcontext()


class ArraySession:
    """A session that runs a callable on NumPy arrays."""

    def __init__(self, model: Callable[..., Any], samples: Samples | None, contiguous: bool) -> None:
        self._model, self._samples, self._contiguous = model, samples, contiguous
        self.info: dict[str, Any] = {"settings": {}}

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        with _without_gradients():
            if self._samples is None:
                result = self._model(*map(to_array, inputs))
            else:
                result = self._samples.call(self._model, self._samples.restore(inputs, None, self._contiguous))
        return [to_wire(name, value) for name, value in flatten(result)]


class TokenSession:
    """A session that runs a callable on the tokens so far, as NumPy arrays."""

    def __init__(self, model: Callable[..., Any]) -> None:
        self._model = model
        self.info: dict[str, Any] = {"settings": {}}

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        with _without_gradients():
            result = call_on_tokens(self._model, {each.name: np.array(to_array(each)) for each in inputs})
        return [to_wire(name, value) for name, value in flatten(result)]


class LiveObjects:
    """The modules and callables of one API call, presented to the twinrun program as a runtime that can load them."""

    def __init__(self, samples: Samples | None) -> None:
        self._samples = samples
        self.objects: list[Callable[..., Any]] = []

    def add(self, model: Callable[..., Any], scratch: Path) -> str:
        """Registers a model, and returns the back end spec by which the twinrun program can reach it."""
        label = "torch" if is_module(model) else "Python"
        torch = "on" if self.takes_torch(model) else "off"
        self.objects.append(model)
        return f'live:socket="{socket_name(scratch)}",object={len(self.objects) - 1},torch={torch},name={label}'

    def takes_torch(self, model: Any) -> bool:
        leaves = self._samples.leaves if self._samples is not None else []
        return is_module(model) or any(leaf.device is not None for leaf in leaves)

    def preserving(self, model: Any) -> AbstractContextManager[None]:
        context: AbstractContextManager[None] = (
            importlib.import_module("twinrun.workers.torch_state").preserved(getattr(model, "__self__", model))
            if is_module(model)
            else nullcontext()
        )
        return context

    def describe(self) -> dict[str, Any]:
        return {}

    def load(self, request: Request) -> Session:
        model, samples = self.objects[int(request.option("object"))], self._samples
        if request.option("role"):
            return FunctionSession(model, request.option("role"))
        contiguous = request.option("contiguous") == "on"
        session: Any = TokenSession(model) if request.option("tokens") else ArraySession(model, samples, contiguous)
        if self.takes_torch(model):
            session = _torch_runtime().TorchSession(model, request)
            if samples is not None:
                device = session.device if is_module(model) else None
                # An engine would read a tensor on the CPU as if it were on the GPU, where a module would raise.
                moves = _torch_runtime().torch_devices.holds_engine(getattr(model, "__self__", model))
                session.prepare_inputs = lambda inputs: samples.restore(inputs, device, contiguous, moves)
                session.call = lambda values: samples.call(model, values)
        if not is_module(model):
            # A plain callable may use any library, so PyTorch's version would be misleading.
            session.info["version"] = ""
        if samples is not None and samples.strides_text and not contiguous:
            session.info["settings"]["strides"] = samples.strides_text
        served: Session = session
        return served
