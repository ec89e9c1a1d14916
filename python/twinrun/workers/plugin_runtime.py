"""The worker for the back ends that other packages add through twinrun.plugin."""

from __future__ import annotations

import importlib.metadata
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from twinrun.plugin import Backend, Model, Source
from twinrun.workers.serve import serve
from twinrun.workers.wire import Request, StageError, Tensor, from_array, to_array

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "int8")


class PluginSession:
    """A plugin's model, on the wire's tensors."""

    def __init__(self, model: Model, version: str, options: Mapping[str, str]) -> None:
        self._model = model
        self.info: dict[str, Any] = {"version": version, "device": str(model.device), "settings": options}
        if model.precision is not None:
            if model.precision not in PRECISIONS:
                raise ValueError(f"the model's precision is {model.precision!r}; it takes {', '.join(PRECISIONS)}")
            self.info["precision"] = model.precision
        if model.inputs is not None:
            self.info["inputs"] = [
                {"name": each.name, "dtype": str(each.dtype), "shape": [int(size) for size in each.shape]}
                for each in model.inputs
            ]

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], object]]:
        yield partial(self._model.run, {tensor.name: to_array(tensor) for tensor in inputs})

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        with self.bind(inputs) as step:
            outputs = step()
        if not isinstance(outputs, Mapping):
            raise TypeError(f"run() returned {type(outputs).__name__}; it should return a dict of arrays by name")
        return [from_array(str(name), value) for name, value in outputs.items()]


class PluginRuntime:
    """The back end that an entry point names. `target` is the entry point's value, as in "package:Class"."""

    def __init__(self, target: str) -> None:
        try:
            found = importlib.metadata.EntryPoint("", target, "").load()
            if not (isinstance(found, type) and issubclass(found, Backend)):
                raise TypeError("it is no subclass of twinrun.plugin.Backend")
            self._backend = backend = found()
            # Anything that the class gets wrong here is reported as its own fault, and not as a broken worker.
            self._declared = {
                "takes_onnx": bool(backend.takes_onnx),
                "options": {str(key): [str(each) for each in values] for key, values in backend.options.items()},
                "file": inspect.getfile(found),
            }
            for role in ("full_precision", "no_optimizer"):
                if getattr(backend, role) is not None:
                    key, value = getattr(backend, role)
                    if key not in backend.options:
                        raise ValueError(f"its {role} has the key '{key}', which is not among its options")
                    self._declared[role] = [key, str(value)]
        except Exception as error:
            raise StageError("start", f"{target} cannot be used: {type(error).__name__}: {error}") from error

    def describe(self) -> dict[str, Any]:
        return {"version": str(self._backend.version), "settings": {"declared": json.dumps(self._declared)}}

    def load(self, request: Request) -> PluginSession:
        options = {key: value for key, value in request.options if key in self._backend.options}
        model = self._backend.load(Source(Path(request.text), options, request.input_names, request.output_names))
        if not isinstance(model, Model):
            raise TypeError(f"load() returned {type(model).__name__}; it should return a twinrun.plugin.Model")
        return PluginSession(model, str(self._backend.version), options)


def main(target: str) -> None:
    serve(lru_cache(maxsize=None)(partial(PluginRuntime, target)))
