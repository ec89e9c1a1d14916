"""PyTorch models that Inductor compiles: by torch.compile when they run, or ahead of time into a .pt2 package."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from twinrun.workers.wire import InputError, StageError


def eager() -> AbstractContextManager[Any]:
    """Inside this context nothing runs compiled, even if the model's own code calls torch.compile."""
    may_compile = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    context: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager") if may_compile else nullcontext()
    return context


class Compilation:
    """Has a model compiled at its first run. PyTorch quietly runs eagerly what it cannot compile, which would compare
    the eager model with itself. Here that is an error."""

    def __init__(self) -> None:
        self._dynamo = importlib.import_module("torch._dynamo")
        self._dynamo.reset()
        self._dynamo.utils.counters.clear()
        self._dynamo.config.suppress_errors = False
        self._dynamo.config.fail_on_recompile_limit_hit = True

    def apply(self, model: Callable[..., Any]) -> Callable[..., Any]:
        if isinstance(model, torch.jit.ScriptModule):
            raise InputError("compile=on cannot compile TorchScript. Give a .pt2 file, or file.py:function")
        forward = getattr(model, "forward", model)

        # Dynamo starts only at a function outside torch.nn, and would pass over the forward of an nn.Sequential.
        def call(*arguments: Any, **keywords: Any) -> Any:
            return forward(*arguments, **keywords)

        compiled = functools.wraps(forward, updated=())(torch.compile(call))
        if not isinstance(model, torch.nn.Module):
            return compiled
        model.forward = compiled
        return model

    def check_compiled(self) -> None:
        if self._dynamo.utils.counters["stats"]["unique_graphs"] == 0:
            raise StageError(
                "compile",
                "torch.compile compiled no part of the model, so all of it ran eagerly. "
                "Unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE, or see why with TORCH_LOGS=graph_breaks",
            )


def holds_package(path: Path, prefer_compiled: bool) -> bool:
    """Whether a .pt2 file is to be run as AOTInductor's package. It may hold the exported program as well."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = ["/" + name for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged, or is no .pt2 archive. Copy or export it again") from error
    has_program = any("/models/" in name and name.endswith(".json") for name in names)
    return any("/data/aotinductor/" in name for name in names) and (prefer_compiled or not has_program)


class Package:
    """AOTInductor's compiled model, which takes its tensors as a flat list. It has names only for keyword arguments."""

    def __init__(self, path: Path) -> None:
        # Without this, the compiled code reads any tensor as if it had the type and shape that it was compiled for.
        os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
        importlib.import_module("torch._inductor.codecache")  # PyTorch 2.10 uses it below, and does not import it.
        try:
            self._loader = importlib.import_module("torch._inductor").aoti_load_package(str(path)).loader
        except RuntimeError as error:
            raise RuntimeError(
                f"AOTInductor's package {path} does not load: {error}. "
                "It needs the release of PyTorch and the kind of machine that compiled it"
            ) from error
        pytree = importlib.import_module("torch.utils._pytree")
        inputs, self._outputs = map(pytree.treespec_loads, self._loader.get_call_spec())
        _, keywords = inputs.unflatten(range(inputs.num_leaves))
        self._keywords = [key for key, place in keywords.items() if isinstance(place, int)]
        self.device = self._loader.get_metadata().get("AOTI_DEVICE_KEY", "cpu")

    def run(self, inputs: dict[str, torch.Tensor]) -> Any:
        names = list(inputs)
        if set(self._keywords) <= set(names):
            names = [name for name in names if name not in self._keywords] + self._keywords
        return self(*(inputs[name] for name in names))

    def __call__(self, *tensors: torch.Tensor) -> Any:
        return self._outputs.unflatten(self._loader.boxed_run(list(tensors)))
