"""The ExecuTorch worker, which runs a .pte file on the runtime in the user's executorch package."""

from __future__ import annotations

import importlib
import importlib.metadata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

# executorch.runtime wraps this module, and cannot load a .ptd file or set the number of threads.
from executorch.extension.pybindings import portable_lib

from twinrun.workers.executorch_file import Method, Value, read_method
from twinrun.workers.executorch_weights import PteWeights
from twinrun.workers.torch_runtime import to_torch
from twinrun.workers.trees import to_wire
from twinrun.workers.weights import WeightedLayer
from twinrun.workers.wire import InputError, Request, StageError, Tensor, check_type, from_array

# The name that write_tensor_data_to_file gives to weights that have no tag.
DEFAULT_DATA_FILE = "_default_external_constant.ptd"
USUAL_THREADS = portable_lib._threadpool_get_thread_count()


def describe() -> dict[str, Any]:
    delegates = ", ".join(portable_lib._get_registered_backend_names())
    return {"version": importlib.metadata.version("executorch"), "device": "CPU", "settings": {"delegates": delegates}}


def _data_file(path: Path, request: Request) -> Path:
    named = request.option("weights")
    for file in [Path(named)] if named else [path.with_suffix(".ptd"), path.with_name(DEFAULT_DATA_FILE)]:
        if file.is_file():
            return file
    raise InputError(
        f"{path} keeps its weights in a .ptd file, and neither {path.stem}.ptd nor {DEFAULT_DATA_FILE} lies beside it. "
        "Copy that file there, or name it with executorch:weights=FILE"
    )


def _check_runnable(path: Path, method: Method, request: Request) -> None:
    """The runtime answers each of these with no more than a number, and only at the first run."""
    if method.delegates and request.option("delegate") == "off":
        raise InputError(
            f"delegate=off cannot change {path}: its layers were handed to {', '.join(method.delegates)} at export, "
            "and the file holds no other form of them. Export it again with no partitioner, and compare that file"
        )
    present = portable_lib._get_registered_backend_names()
    if missing := sorted(set(method.delegates) - set(present)):
        raise StageError(
            "load",
            f"{path} was lowered to {', '.join(missing)}, and this executorch has only {', '.join(present)}. Name a "
            "build that has it with python=, run the file on its device with exec:, or export it for XNNPACK",
        )
    if any(kernel.startswith("quantized_decomposed::") for kernel in method.kernels):
        importlib.import_module("executorch.kernels.quantized")
    if missing := sorted(set(method.kernels) - set(portable_lib._get_operator_names())):
        raise StageError(
            "load",
            f"this executorch has no kernel for {', '.join(missing)}, which {path} calls. Load a library that "
            "registers it with plugin=, name another build with python=, or decompose or delegate it at export",
        )


class ExecuTorchSession:
    """One method of a loaded program."""

    def __init__(self, request: Request) -> None:
        self._path, self._name = Path(request.text), request.option("method", "forward")
        self._method = method = read_method(self._path, self._name)
        _check_runnable(self._path, method, request)
        self._data = _data_file(self._path, request) if method.needs_data_file else None
        if request.option("weights") and self._data is None:
            raise InputError(f"weights= cannot change {self._path}, which holds its own weights")
        try:
            self._module = portable_lib._load_for_executorch(str(self._path), self._data and str(self._data))
            self._module.method_meta(self._name)
        except RuntimeError as error:
            raise InputError(f"{self._files()} is damaged, or is for another release of ExecuTorch: {error}") from error
        self._weighted: list[WeightedLayer] | None = None
        self._input_scales, self._output_scales = (self._scales(role) for role in ("input", "output"))
        self.info = {
            **describe(),
            "inputs": [self._port(i, each) for i, each in enumerate(method.inputs) if each.dtype],
            "operators": method.kernels + method.delegates,
            "settings": self._settings(),
        }

    def _files(self) -> str:
        return f"{self._path} or {self._data}" if self._data else str(self._path)

    def _scales(self, role: str) -> dict[int, list[Any]]:
        """The passes QuantizeInputs and QuantizeOutputs store their figures as methods that return a constant."""
        names, scales = self._module.method_names(), {}
        for i in range(len(self._method.inputs if role == "input" else self._method.outputs)):
            for start in (f"{self._name}_{role}{i}_", f"{role}{i}_"):
                keys = [start + key for key in ("scale", "zp", "quant_min", "quant_max")]
                if i not in scales and set(keys) <= set(names):
                    scales[i] = [self._module.run_method(key, [])[0] for key in keys]
        return scales

    def _port(self, index: int, value: Value) -> dict[str, Any]:
        check_type(value.name, value.dtype)
        # The file gives upper bounds, and does not say which axes may be smaller.
        shape = [-1 if value.is_dynamic and size != 1 else size for size in value.shape]
        return {"name": value.name, "dtype": "float32" if index in self._input_scales else value.dtype, "shape": shape}

    def _settings(self) -> dict[str, str]:
        method = self._method
        settings = {
            "delegates": ", ".join(method.delegates) or "none",
            "threads": str(portable_lib._threadpool_get_thread_count()),
        }
        floats = "bf16" if "bfloat16" in method.types else "fp16" if "float16" in method.types else "fp32"
        settings["file.activations"] = "int8" if method.is_quantized else floats
        narrow = {each for each in method.types if each == "int4" or each.startswith("xnn_type")}
        settings["file.weights"] = ", ".join(sorted({settings["file.activations"], *narrow}))
        if self._data:
            settings["data"] = str(self._data)
        scaled = [method.inputs[i].name for i in self._input_scales]
        scaled += [method.outputs[i].name for i in self._output_scales]
        if scaled:
            settings["adapted"] = f"{', '.join(scaled)}: converted from and to float32, by the file's own scales"
        return settings

    def _argument(self, index: int, value: Value, tensor: Tensor) -> torch.Tensor:
        shape = list(tensor.array.shape)
        if any(size > value.shape[axis] for axis, size in enumerate(shape)):
            raise InputError(
                f"input '{value.name}' of {self._path} was exported for at most {value.shape}, and {shape} came. "
                "Give --inputs or --shape within that, or export it with a higher max in its Dim"
            )
        if index in self._input_scales:
            scale, zero, lowest, highest = self._input_scales[index]
            levels = np.rint(tensor.array * np.float32(1 / scale)) + zero
            tensor = from_array(value.name, np.clip(levels, lowest, highest).astype(value.dtype))
        # The runtime takes the bytes as they lie, whatever order the strides say that they have.
        return torch.empty_permuted(shape, value.dim_order, dtype=getattr(torch, value.dtype)).copy_(to_torch(tensor))

    def _arguments(self, inputs: list[Tensor]) -> list[Any]:
        given = {tensor.name: tensor for tensor in inputs}
        return [
            self._argument(i, each, given[each.name]) if each.dtype else each.constant
            for i, each in enumerate(self._method.inputs)
        ]

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], object]]:
        yield partial(self._module.run_method, self._name, self._arguments(inputs))

    def weights(self, _: list[Tensor]) -> list[WeightedLayer]:
        if self._weighted is None:
            self._weighted = PteWeights(self._path, self._name, self._data).layers()
        return self._weighted

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        try:
            results = self._module.run_method(self._name, self._arguments(inputs))
        except RuntimeError as error:
            # 0x22 to 0x25 are the codes for a program or weights that cannot be read.
            if str(error).endswith(("0x20", "0x22", "0x23", "0x24", "0x25")):
                raise InputError(f"{self._files()} is damaged, or the weights are another model's: {error}") from error
            raise
        for i, (scale, zero, _, _) in self._output_scales.items():
            results[i] = (results[i].float() - zero) * scale
        return [to_wire(self._method.outputs[i].name, each) for i, each in enumerate(results) if each is not None]


def load(request: Request) -> ExecuTorchSession:
    portable_lib._unsafe_reset_threadpool(int(request.option("threads", str(USUAL_THREADS))))
    for plugin in request.values("plugin"):
        torch.ops.load_library(plugin)  # type: ignore[no-untyped-call]
    return ExecuTorchSession(request)
