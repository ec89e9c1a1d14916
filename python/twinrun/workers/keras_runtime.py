"""The Keras worker. It runs the model on PyTorch, where twinrun can add noise and see each layer."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

import torch

from twinrun.workers import torch_runtime
from twinrun.workers.wire import InputError, Request

os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="cpu")
keras: Any = importlib.import_module("keras")
if not hasattr(keras, "ops"):
    raise ImportError(f"Keras {keras.__version__} runs only on TensorFlow. Name a Python that has Keras 3 with python=")


class Network(torch.nn.Module):
    """Takes the inputs in their order, and gives each layer its own name."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._model = [model]
        self.layers = torch.nn.Module()
        for layer in model.layers:
            self.layers._modules[layer.name.replace(".", "_")] = layer

    def forward(self, *tensors: torch.Tensor) -> Any:
        [model] = self._model
        structure = getattr(getattr(model, "_functional", None) or model, "_inputs_struct", None)
        if structure is not None:
            return model(keras.tree.pack_sequence_as(structure, list(tensors)), training=False)
        return model(tensors[0] if len(tensors) == 1 else list(tensors), training=False)


def describe() -> dict[str, Any]:
    return {"version": keras.__version__, "settings": {"python": sys.executable, "torch": str(torch.__version__)}}


def _load_model(request: Request) -> Any:
    allow_code = request.option("allow_code") == "on"
    try:
        return keras.saving.load_model(request.text, compile=False, safe_mode=not allow_code)
    except (ValueError, TypeError, OSError, KeyError) as error:
        if "safe_mode" in str(error) and not allow_code:
            raise InputError(
                f"{request.text} has a Lambda layer, and loading it runs code. If you trust it, give --allow-code"
            ) from error
        raise InputError(
            f"Keras cannot load {request.text}: {str(error).strip().splitlines()[0][:300]} It takes a whole model from "
            "model.save(). One with layers of your own must be given to twinrun.compare() in Python, as a function"
        ) from error


def load(request: Request) -> torch_runtime.TorchSession:
    for count in request.values("threads"):
        torch.set_num_threads(int(count))
    model = _load_model(request)
    session = torch_runtime.TorchSession(Network(model).eval(), request)
    session.info["version"] = keras.__version__
    session.info["settings"].update(describe()["settings"])
    for name, dtype in (("fp16", "float16"), ("bf16", "bfloat16")):
        if any(layer.compute_dtype == dtype for layer in model.layers):
            session.info["settings"]["weights"] = name
    if inputs := getattr(model, "inputs", None):
        session.info["inputs"] = [
            {"name": each.name, "dtype": each.dtype, "shape": [-1 if size is None else size for size in each.shape]}
            for each in inputs
        ]
    return session
