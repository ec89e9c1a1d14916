"""PyTorch: exported programs, TorchScript, and models that a function builds."""

from __future__ import annotations

import dataclasses
import inspect
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twinrun.workers import noise, torch_loading
from twinrun.workers.torch_noise import NoiseMode
from twinrun.workers.wire import InputError, Tensor, check_type

NARROW_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def describe() -> dict[str, Any]:
    return {"version": str(torch.__version__), "settings": {"python": sys.executable}}


def _seed() -> None:
    """Every run draws the same numbers, so that randomness is never taken for rounding noise."""
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002 - the global generator is the one that models use
    random.seed(0)


def _to_torch(tensor: Tensor) -> torch.Tensor:
    if tensor.dtype == "bfloat16":
        return torch.from_numpy(tensor.array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(tensor.array)


def _from_torch(name: str, value: torch.Tensor) -> Tensor:
    value = value.detach().cpu()
    if value.is_quantized:
        value = value.dequantize()
    dtype = str(value.dtype).removeprefix("torch.")
    check_type(name, dtype)
    return Tensor(name, dtype, (value.view(torch.int16) if dtype == "bfloat16" else value).numpy(force=True))


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Keys and fields become names, joined by dots. Places in a plain tuple are output_0, output_1, ..."""
    if isinstance(value, (torch.Tensor, np.ndarray, np.generic, int, float)):
        yield path or "output_0", torch.as_tensor(value)
        return
    if isinstance(value, Mapping):
        items = list(value.items())
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, (tuple, list)):
        keys = getattr(value, "_fields", [index if path else f"output_{index}" for index in range(len(value))])
        items = list(zip(keys, value, strict=True))
    elif value is None:
        items = []
    else:
        raise InputError(
            f"output '{path or 'output_0'}' is {type(value).__name__}; return tensors, or tuples or dicts of them"
        )
    for key, inner in items:
        yield from flatten(inner, f"{path}.{key}" if path else str(key))


def _parameter_names(model: torch_loading.Model) -> list[str]:
    forward = getattr(model, "forward", model)
    if hasattr(forward, "schema"):
        return [argument.name for argument in forward.schema.arguments[1:]]
    try:
        parameters = inspect.signature(forward).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


class TorchSession:
    def __init__(self, path: str, options: dict[str, str]) -> None:
        self._device = torch.device(options.get("device", "cpu"))
        self._autocast = NARROW_TYPES.get(options.get("precision", ""))
        self.info = {**describe(), "device": str(self._device).upper()}
        _seed()
        self._model = self._load(path, options)
        self._parameters = _parameter_names(self._model)
        self._describe_state(options)
        self.info["operators"] = torch_loading.count_operators(self._model)

    def _load(self, path: str, options: dict[str, str]) -> torch_loading.Model:
        source, is_source, function = path.rpartition(".py:")
        if is_source or path.endswith(".py"):
            model = torch_loading.build_from_source(
                Path(source + ".py" if is_source else path), function * bool(is_source)
            )
        elif path.endswith(".pt2"):
            model, self.info["inputs"] = torch_loading.load_exported(Path(path))
        else:
            model = torch_loading.load_script(Path(path))
        if "weights" in options:
            torch_loading.load_weights(model, Path(options["weights"]))
        if not isinstance(model, torch.nn.Module):
            return model
        # A model that is put together here is put in eval mode. One that comes whole is run as it is.
        mode = options.get("mode", "eval" if "weights" in options else None)
        if isinstance(model, torch_loading.ExportedModel):
            if "mode" in options:
                raise InputError("mode= cannot change a .pt2 file: its mode was fixed at export")
        elif mode is not None:
            model.train(mode == "train")
        return model.to(self._device) if "device" in options else model

    def _describe_state(self, options: dict[str, str]) -> None:
        asked = options.get("precision")
        if asked is not None:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = asked == "tf32"
        modules = list(self._model.modules()) if isinstance(self._model, torch.nn.Module) else []
        stored = {weight.dtype for module in modules[:1] for weight in module.parameters()}
        narrow = [name for name, dtype in NARROW_TYPES.items() if dtype in stored]
        if narrow:
            self.info["settings"]["weights"] = narrow[-1]
        if self._autocast is not None:
            self.info["precision"] = asked
        elif self._device.type == "cuda" and (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32):
            self.info["precision"] = "tf32"
        self.info["settings"]["threads"] = str(torch.get_num_threads())
        if modules and not isinstance(self._model, torch_loading.ExportedModel):
            training = any(getattr(module, "training", False) for module in modules)
            self.info["settings"]["mode"] = "train" if training else "eval"

    def _call(self, inputs: dict[str, torch.Tensor]) -> Any:
        if inputs and set(inputs) <= set(self._parameters):
            return self._model(**inputs)
        named = [name for name in inputs if name in self._parameters]
        if any(self._parameters.index(name) != list(inputs).index(name) for name in named):
            raise InputError(
                f"the model takes {', '.join(self._parameters)}, and {', '.join(inputs)} came. "
                "Use its names for all inputs, or give them in its order"
            )
        return self._model(*inputs.values())

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        given = {tensor.name: _to_torch(tensor).to(self._device) for tensor in inputs}
        rounding = given.pop(noise.NOISE_INPUT, None)
        _seed()
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if self._autocast is not None:
                stack.enter_context(torch.autocast(self._device.type, self._autocast))
            if rounding is not None:
                self._enter_noise(stack, noise.Rounding(*rounding.tolist()), list(given.values()))
            outputs = list(flatten(self._call(given)))
        return [_from_torch(name, value) for name, value in outputs]

    def _enter_noise(self, stack: ExitStack, rounding: noise.Rounding, inputs: list[torch.Tensor]) -> None:
        # A perturbed run must leave no trace in running statistics or other state.
        for buffer in self._model.buffers() if isinstance(self._model, torch.nn.Module) else ():
            if 0 not in buffer.stride():
                stack.callback(buffer.copy_, buffer.clone())
        stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        mode = NoiseMode(rounding)
        for tensor in inputs:
            mode.admit(tensor)
        stack.enter_context(mode)


def load(path: str, options: list[tuple[str, str]]) -> TorchSession:
    for key, value in options:
        if key == "threads":
            torch.set_num_threads(int(value))
        elif key == "plugin":
            torch.ops.load_library(value)  # type: ignore[no-untyped-call]
    return TorchSession(path, dict(options))
