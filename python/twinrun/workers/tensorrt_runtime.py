"""The worker for TensorRT 10 and 11, which loads an engine or builds one from ONNX. It has never run on a GPU."""

from __future__ import annotations

import ctypes
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt as trt

from twinrun.workers import cuda, tensorrt_plans
from twinrun.workers.wire import Array, InputError, Request, StageError, Tensor

TYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "INT8": "int8",
    "INT32": "int32",
    "INT64": "int64",
    "UINT8": "uint8",
    "BOOL": "bool",
}


def describe(device: cuda.Device | None = None) -> dict[str, Any]:
    # A session passes its own device, since opening device 0 here would make that the current one.
    name = (device or cuda.Device(0)).name
    return {"version": trt.__version__, "device": name, "settings": {"python": sys.executable}}


class Logger(trt.ILogger):  # type: ignore[misc]
    """Prints TensorRT's warnings and errors, and keeps the errors for use in messages."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.WARNING):
            print(message, file=sys.stderr)
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self.errors.append(message)


class OutputAllocator(trt.IOutputAllocator):  # type: ignore[misc]
    """Allocates an output's GPU memory during the run, since an output's shape may depend on the data."""

    def __init__(self, device: cuda.Device) -> None:
        trt.IOutputAllocator.__init__(self)
        self._device = device
        self.memory = cuda.Memory(device, 0)
        self.shape: tuple[int, ...] | None = None

    def reallocate_output(self, name: str, memory: Any, size: int, alignment: int, stream: Any = None) -> int:
        if size > self.memory.size:
            self.memory = cuda.Memory(self._device, size)
        return self.memory.address

    reallocate_output_async = reallocate_output

    def notify_shape(self, name: str, shape: Any) -> None:
        self.shape = tuple(shape)


class Profiler(trt.IProfiler):  # type: ignore[misc]
    """Collects each layer's time in the latest run, in milliseconds."""

    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self.times: dict[str, float] = {}

    def report_layer_time(self, name: str, milliseconds: float) -> None:
        self.times[name] = milliseconds


LOGGER = Logger()  # TensorRT keeps using the first logger that it is given, so all sessions share this one.


class TensorRtSession:
    """A TensorRT engine. An ONNX model is built into one on the first run, and again when the input shapes change."""

    def __init__(self, request: Request) -> None:
        self._request, self._path = request, Path(request.text)
        self._device = cuda.Device(int(request.option("device", "0")))
        self._precision = cuda.precision_in_effect(request.option("precision", "tf32"))
        self.info = describe(self._device)
        trt.init_libnvinfer_plugins(LOGGER, "")
        for plugin in request.values("plugin"):
            if hasattr(ctypes.CDLL(plugin, ctypes.RTLD_GLOBAL), "setLoggerFinder"):
                trt.get_plugin_registry().load_library(plugin)
        self._runtime = trt.Runtime(LOGGER)
        self._runtime.engine_host_code_allowed = request.option("host_code") == "on"
        self._engine_shapes: object = None
        self._shape_inputs: list[str] = []
        if self._path.suffix == ".onnx":
            self.info["precision"] = self._precision
            # Parsing here reports a bad model at load time. The build must wait until the input shapes are known.
            self._parse(self._path)
            return
        if request.option("precision"):
            raise InputError("precision= cannot change an engine. State what it was built for with --precision")
        self._load_engine(tensorrt_plans.without_prefix(self._path.read_bytes()))
        shapes = {name: list(self._engine.get_tensor_shape(name)) for name in self._names(trt.TensorIOMode.INPUT)}
        self.info["inputs"] = [
            {"name": name, "dtype": self._dtype(name), "shape": shape} for name, shape in shapes.items()
        ]

    def _parse(self, path: Path, typed: bool = True) -> tuple[Any, Any, Any]:
        builder = trt.Builder(LOGGER)
        network = builder.create_network(typed << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, LOGGER)
        if not parser.parse_from_file(str(path)):
            raise StageError("import", "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
        self._shape_inputs = [
            each.name for each in map(network.get_input, range(network.num_inputs)) if each.is_shape_tensor
        ]
        return builder, network, parser

    def _build(self, inputs: dict[str, Array]) -> bytes:
        uses_fp16_flag = self._precision == "fp16" and hasattr(trt.BuilderFlag, "FP16")
        with tempfile.TemporaryDirectory() as scratch:
            converts = self._precision == "fp16" and not uses_fp16_flag
            path = tensorrt_plans.to_half(self._path, Path(scratch, "half.onnx")) if converts else self._path
            builder, network, _weights_owner = self._parse(path, typed=not uses_fp16_flag)
            config, profile = builder.create_builder_config(), builder.create_optimization_profile()
            config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
            if uses_fp16_flag:
                config.set_flag(trt.BuilderFlag.FP16)
            if self._precision == "fp32":
                config.clear_flag(trt.BuilderFlag.TF32)
            for tensor in map(network.get_input, range(network.num_inputs)):
                if tensor.is_shape_tensor:
                    profile.set_shape_input(tensor.name, *[inputs[tensor.name].ravel().tolist()] * 3)
                else:
                    profile.set_shape(tensor.name, *[inputs[tensor.name].shape] * 3)
            config.add_optimization_profile(profile)
            plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise StageError("compile", "TensorRT could not build an engine: " + " ".join(LOGGER.errors[-3:]))
        return bytes(plan)

    def _build_for(self, inputs: dict[str, Array]) -> None:
        from twinrun.workers import compiled_cache  # It needs onnx, which a machine that only runs engines may lack.

        sizes = {name: array.tolist() if name in self._shape_inputs else array.shape for name, array in inputs.items()}
        if sizes == self._engine_shapes:
            return
        if self._request.option("cache") == "off":
            self._load_engine(self._build(inputs))
        else:
            files = [*compiled_cache.model_files(self._path), *map(Path, self._request.values("plugin"))]
            build_settings = ["tensorrt", trt.__version__, self._device.name, self._precision, sizes]
            self._load_engine(compiled_cache.fetch(files, build_settings, lambda: self._build(inputs))[0])
        self._engine_shapes = sizes

    def _load_engine(self, plan: bytes) -> None:
        LOGGER.errors.clear()
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise StageError("load", tensorrt_plans.explain_refusal(LOGGER.errors, trt.__version__))
        self._context = self._engine.create_execution_context()
        self._profiler = Profiler()
        if self._request.option("profile"):
            self._context.profiler = self._profiler

    def _names(self, mode: Any) -> list[str]:
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        return [name for name in names if self._engine.get_tensor_mode(name) == mode]

    def _dtype(self, name: str) -> str:
        kind = self._engine.get_tensor_dtype(name).name
        if kind not in TYPES:
            raise InputError(f"'{name}' has TensorRT type {kind}, which cannot be compared")
        return TYPES[kind]

    def _layout(self, name: str, shape: tuple[int, ...]) -> tensorrt_plans.Layout | None:
        if self._engine.get_tensor_format(name) == trt.TensorFormat.LINEAR:
            return None
        vectors = self._engine.get_tensor_vectorized_dim(name), self._engine.get_tensor_components_per_element(name)
        return tensorrt_plans.Layout(shape, tuple(self._context.get_tensor_strides(name)), *vectors)

    def _check(self, done: bool, what: str) -> None:
        if not done:
            raise RuntimeError(f"TensorRT refuses {what}: {' '.join(LOGGER.errors[-2:])}")

    def _set_input(self, tensor: Tensor) -> object:
        """Sets one input's address, and returns the buffer, which the caller must keep alive during the run."""
        name, array = tensor.name, tensor.array
        if self._dtype(name) != tensor.dtype:
            raise RuntimeError(f"input '{name}' is {tensor.dtype}, and the engine takes {self._dtype(name)}")
        if self._engine.get_tensor_location(name) == trt.TensorLocation.HOST:
            self._check(self._context.set_tensor_address(name, array.ctypes.data), f"input '{name}'")
            return array
        layout = self._layout(name, array.shape)
        packed = array if layout is None else layout.pack(array)
        memory = cuda.Memory(self._device, packed.nbytes)
        memory.write(packed)
        self._check(self._context.set_tensor_address(name, memory.address), f"input '{name}'")
        return memory

    def _read_output(self, name: str, output: OutputAllocator) -> Tensor:
        shape = tuple(self._context.get_tensor_shape(name)) if output.shape is None else output.shape
        dtype = np.dtype(self._dtype(name).replace("bfloat16", "uint16"))
        memory = np.frombuffer(output.memory.read().data, dtype, output.memory.size // dtype.itemsize)
        layout = self._layout(name, shape)
        return Tensor(
            name,
            self._dtype(name),
            memory[: int(np.prod(shape))].reshape(shape) if layout is None else layout.unpack(memory),
        )

    def _write_profile(self, milliseconds: float) -> None:
        layers = self._engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
        report = {
            "schema_version": 1,
            "run_ms": milliseconds,
            "layer_ms": self._profiler.times,
            "engine": json.loads(layers),
        }
        Path(self._request.option("profile")).write_text(json.dumps(report, indent=1), encoding="utf-8")

    def _prepare(self, inputs: list[Tensor]) -> tuple[list[object], dict[str, OutputAllocator]]:
        """Sets up a run. Returns the input buffers, which must stay alive during it, and the outputs' allocators."""
        if self._path.suffix == ".onnx":
            self._build_for({tensor.name: tensor.array for tensor in inputs})
        taken = [tensor for tensor in inputs if tensor.name in self._names(trt.TensorIOMode.INPUT)]
        for tensor in taken:
            self._check(self._context.set_input_shape(tensor.name, tensor.array.shape), f"the shape of '{tensor.name}'")
        alive = [self._set_input(tensor) for tensor in taken]
        outputs = {name: OutputAllocator(self._device) for name in self._names(trt.TensorIOMode.OUTPUT)}
        for name, output in outputs.items():
            self._check(self._context.set_output_allocator(name, output), f"output '{name}'")
        self._device.synchronize()
        return alive, outputs

    def _execute(self) -> None:
        self._check(self._context.execute_async_v3(self._device.stream.value), "to run")
        self._device.synchronize()

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], None]]:
        _alive = self._prepare(inputs)
        yield self._execute

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        _alive, outputs = self._prepare(inputs)
        start = time.perf_counter()
        self._execute()
        if self._request.option("profile"):
            self._write_profile((time.perf_counter() - start) * 1000)
        return [self._read_output(name, output) for name, output in outputs.items()]


def load(request: Request) -> TensorRtSession:
    return TensorRtSession(request)
