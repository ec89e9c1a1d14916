"""The worker for TensorRT, which loads an engine or builds one from ONNX. It has never run on a GPU."""

from __future__ import annotations

import importlib.util
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorrt as trt
from twinrun.workers import cuda, tensorrt_api, tensorrt_layers, tensorrt_plans, torch2trt_files
from twinrun.workers.wire import Array, InputError, Request, Tensor

tensorrt_api.require_named_tensors()  # The next modules cannot even be imported without them.

from twinrun.workers.tensorrt_builder import Network, build  # noqa: E402
from twinrun.workers.tensorrt_engine import Engine  # noqa: E402


def describe(device: cuda.Device | None = None) -> dict[str, Any]:
    # A session passes its own device, since opening device 0 here would make that the current one.
    device = device or cuda.Device(0)
    settings = {"python": sys.executable, "cuda_driver": device.driver_version}
    return {"version": trt.__version__, "device": device.name, "settings": settings}


class TensorRtSession:
    """A TensorRT engine. An ONNX model is built into one on the first run, and again when the input shapes change."""

    def __init__(self, request: Request) -> None:
        self._request, self._path = request, Path(request.text)
        self._device = cuda.Device(int(request.option("device", "0")))
        self._precision = cuda.precision_in_effect(request.option("precision", "tf32"))
        self.info = describe(self._device)
        tensorrt_api.load_plugins(request.values("plugin"))
        self._engine: Engine | None = None
        self._engine_sizes: object = None
        self._shape_inputs: list[str] = []
        self._output_order: list[str] = []
        self._builds = self._path.suffix.lower() == ".onnx"
        if self._builds:
            self.info["precision"] = self._precision
            # Parsing here reports a bad model at load time. The build must wait until the input shapes are known.
            self._shape_inputs = Network(self._path).shape_inputs
        elif request.option("precision"):
            raise InputError("precision= cannot change an engine. State what it was built for with --precision")
        else:
            self._open_engine_file()

    def _load(self, plan: bytes) -> Engine:
        times_layers = bool(self._request.option("profile") or self._request.option("layer_times"))
        return Engine(plan, self._device, self._request.option("host_code") == "on", times_layers)

    def _open_engine_file(self) -> None:
        state = torch2trt_files.read_state(self._path)
        self._engine = self._load(state["engine"] if state else tensorrt_plans.without_prefix(self._path.read_bytes()))
        self.info["inputs"] = self._engine.ports()
        if state:
            # Tensors are paired by position with the module's, whose order the engine need not keep.
            self.info["inputs"].sort(key=lambda port: state["input_names"].index(port["name"]))
            self._output_order = state["output_names"]

    def _plan_for(self, inputs: dict[str, Array], sizes: object) -> bytes:
        def build_plan() -> bytes:
            return build(self._path, inputs, self._precision)

        # The cache needs onnx to find a model's external weights, and a board may have only TensorRT.
        if self._request.option("cache") == "off" or importlib.util.find_spec("onnx") is None:
            return build_plan()
        from twinrun.workers import compiled_cache

        files = [*compiled_cache.model_files(self._path), *map(Path, self._request.values("plugin"))]
        build_settings = ["tensorrt", trt.__version__, self._device.name, self._precision, sizes]
        return compiled_cache.fetch(files, build_settings, build_plan)[0]

    def _bound(self, inputs: list[Tensor]) -> Engine:
        arrays = {tensor.name: tensor.array for tensor in inputs}
        sizes = {name: array.tolist() if name in self._shape_inputs else array.shape for name, array in arrays.items()}
        if self._engine is None or (self._builds and sizes != self._engine_sizes):
            self._engine = None  # The build needs the GPU's memory.
            self._engine, self._engine_sizes = self._load(self._plan_for(arrays, sizes)), sizes
        self._engine.bind(inputs)
        return self._engine

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], None]]:
        yield self._bound(inputs).execute

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        engine = self._bound(inputs)
        start = time.perf_counter()
        engine.execute()
        if self._request.option("profile"):
            report = {
                "schema_version": 1,
                "run_ms": (time.perf_counter() - start) * 1000,
                "layer_ms": engine.profiler.times,
                "engine": engine.layers(),
            }
            Path(self._request.option("profile")).write_text(json.dumps(report, indent=1), encoding="utf-8")
        outputs = {tensor.name: tensor for tensor in engine.outputs()}
        return [outputs[name] for name in self._output_order or outputs]

    def profile(self, inputs: list[Tensor], runs: int) -> list[tuple[str, str, float]]:
        engine = self._bound(inputs)
        engine.execute()  # The first run loads the kernels.
        seconds: dict[str, float] = defaultdict(float)
        for _ in range(runs):
            engine.execute()
            for name, milliseconds in engine.profiler.times.items():
                seconds[name] += milliseconds / 1000 / runs
        return tensorrt_layers.layer_times(seconds, engine.layers())


def load(request: Request) -> TensorRtSession:
    return TensorRtSession(request)
