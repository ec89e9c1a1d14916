"""Runs a TensorRT engine: chooses its profile, and moves tensors to and from the memory that it works on."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

import tensorrt as trt
from twinrun.workers import cuda, tensorrt_plans
from twinrun.workers.tensorrt_api import LOGGER
from twinrun.workers.tensorrt_profiles import Profile, Range, choose_profile
from twinrun.workers.wire import Array, InputError, StageError, Tensor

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


class Buffer(trt.IOutputAllocator):  # type: ignore[misc]
    """The memory of one input or output, which only grows. TensorRT asks it for room if a shape depends on the data.

    A context keeps every allocator that it was ever given alive, so each tensor has one buffer for all runs.
    """

    def __init__(self, device: cuda.Device, on_host: bool) -> None:
        trt.IOutputAllocator.__init__(self)
        self._device, self._on_host = device, on_host
        self.memory: cuda.Memory | cuda.HostMemory = cuda.HostMemory(0) if on_host else cuda.Memory(device, 0)
        self.shape: tuple[int, ...] | None = None

    def reserve(self, size: int) -> int:
        if size > self.memory.size:
            self.memory = cuda.HostMemory(size) if self._on_host else cuda.Memory(self._device, size)
        return self.memory.address

    def reallocate_output(self, name: str, memory: Any, size: int, alignment: int, stream: Any = None) -> int:
        return self.reserve(size)

    reallocate_output_async = reallocate_output

    def notify_shape(self, name: str, shape: Any) -> None:
        self.shape = tuple(shape)


class Profiler(trt.IProfiler):  # type: ignore[misc]
    """Collects each layer's time in the latest run, in milliseconds."""

    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self.times: dict[str, float] = {}

    def report_layer_time(self, name: str, milliseconds: float) -> None:
        self.times[name] = self.times.get(name, 0) + milliseconds


class Engine:
    """A loaded engine and its one context. Inputs go by the model's names."""

    def __init__(self, plan: bytes, device: cuda.Device, allows_host_code: bool, times_layers: bool) -> None:
        LOGGER.errors.clear()
        self._device, self._runtime = device, trt.Runtime(LOGGER)
        if hasattr(self._runtime, "engine_host_code_allowed"):
            self._runtime.engine_host_code_allowed = allows_host_code
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise StageError("load", tensorrt_plans.explain_refusal(LOGGER.errors, trt.__version__))
        if (
            not hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")
            and self._engine.has_implicit_batch_dimension
        ):
            raise StageError(
                "load", "the engine has an implicit batch axis. Build it from ONNX, or with EXPLICIT_BATCH"
            )
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise StageError("load", tensorrt_plans.explain_missing_context(LOGGER.errors))
        self.profiler = Profiler()
        if times_layers:
            self._context.profiler = self.profiler
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self._outputs = [name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
        self._inputs = {
            tensorrt_plans.model_input_name(name, self._outputs): name for name in names if name not in self._outputs
        }
        self._buffers = {name: Buffer(device, self._is_on_host(name)) for name in names}
        self._profiles = [self._read_profile(index) for index in range(self._engine.num_optimization_profiles)]
        self._active_profile = 0
        self._allocating: set[str] = set()

    def _is_on_host(self, name: str) -> bool:
        return bool(self._engine.get_tensor_location(name) == trt.TensorLocation.HOST)

    def _read_profile(self, index: int) -> Profile:
        profile = {}
        for given, name in self._inputs.items():
            shape = tuple(self._engine.get_tensor_shape(name))
            if self._engine.is_shape_inference_io(name):
                is_new = hasattr(self._engine, "get_tensor_profile_values")
                read = self._engine.get_tensor_profile_values if is_new else self._engine.get_profile_shape_input
                low, best, high = map(tuple, read(index, name))
                profile[given] = Range(low, best, high, of_values=True)
            else:
                shapes = self._engine.get_tensor_profile_shape(name, index) if -1 in shape else [shape] * 3
                low, best, high = map(tuple, shapes)
                profile[given] = Range(low, best, high)
        return profile

    def _dtype(self, name: str) -> str:
        kind = self._engine.get_tensor_dtype(name).name
        if kind not in TYPES:
            raise InputError(f"'{name}' has TensorRT type {kind}, which cannot be compared")
        return TYPES[kind]

    def ports(self) -> list[dict[str, Any]]:
        """The inputs as the protocol describes them, with the first profile's range on each axis."""
        ports = []
        for given, name in self._inputs.items():
            shape, first = list(self._engine.get_tensor_shape(name)), self._profiles[0][given]
            ports.append({"name": given, "dtype": self._dtype(name), "shape": shape})
            if not first.of_values:
                ports[-1]["ranges"] = [[first.min[i], first.opt[i], first.max[i]] for i in range(len(shape))]
        return ports

    def layers(self) -> Any:
        """The inspector's account of the layers."""
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context  # It then describes the profile that is in use.
        return json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))

    def _layout(self, name: str, shape: tuple[int, ...]) -> tensorrt_plans.Layout:
        # A format may differ between profiles. Release 8.5, which has no plugin libraries either, cannot be asked so.
        where = (name, self._active_profile) if hasattr(trt.IPluginRegistry, "load_library") else (name,)
        if self._engine.get_tensor_format(*where) == trt.TensorFormat.LINEAR:
            return tensorrt_plans.Layout(shape)
        axis = self._engine.get_tensor_vectorized_dim(*where)
        components = self._engine.get_tensor_components_per_element(*where) if axis >= 0 else 1
        return tensorrt_plans.Layout(shape, tuple(self._context.get_tensor_strides(name)), axis, components)

    def _check(self, done: bool, what: str) -> None:
        if not done:
            raise RuntimeError(f"TensorRT refuses {what}: {' '.join(LOGGER.errors[-2:])}")

    def _in_engine_type(self, name: str, tensor: Tensor) -> Array:
        dtype = self._dtype(name)
        if dtype == tensor.dtype:
            return tensor.array
        # TensorRT 8 has no int64, and its parser puts int32 in its place.
        if (tensor.dtype, dtype) != ("int64", "int32"):
            raise StageError("import", f"input '{tensor.name}' is {tensor.dtype}, and TensorRT takes it as {dtype}")
        narrow = tensor.array.astype(np.int32)
        if not np.array_equal(narrow, tensor.array):
            raise RuntimeError(f"input '{tensor.name}' holds values beyond int32, which this engine takes it as")
        return narrow

    def _place_output(self, name: str) -> None:
        buffer, shape = self._buffers[name], tuple(self._context.get_tensor_shape(name))
        buffer.shape = None if -1 in shape else shape
        if buffer.shape is not None:
            size = self._layout(name, shape).length() * tensorrt_plans.storage_type(self._dtype(name)).itemsize
            self._check(self._context.set_tensor_address(name, buffer.reserve(size)), f"output '{name}'")
        elif name not in self._allocating:
            self._check(self._context.set_output_allocator(name, buffer), f"output '{name}'")
            self._allocating.add(name)

    def bind(self, inputs: list[Tensor]) -> None:
        """Copies the inputs in, and makes room for the outputs. Inputs that the engine does not take are left out."""
        LOGGER.errors.clear()
        given = {tensor.name: tensor for tensor in inputs}
        if missing := [name for name in self._inputs if name not in given]:
            raise InputError(f"the engine takes '{missing[0]}', and {', '.join(given) or 'nothing'} came")
        arrays = {each: self._in_engine_type(name, given[each]) for each, name in self._inputs.items()}
        index = choose_profile(self._profiles, arrays)
        if index != self._active_profile:
            self._check(self._context.set_optimization_profile_async(index, self._device.stream), f"profile {index}")
            self._active_profile = index
        for each, name in self._inputs.items():
            if -1 in tuple(self._engine.get_tensor_shape(name)):
                self._check(self._context.set_input_shape(name, arrays[each].shape), f"the shape of '{each}'")
        for each, name in self._inputs.items():
            packed, buffer = self._layout(name, arrays[each].shape).pack(arrays[each]), self._buffers[name]
            self._check(self._context.set_tensor_address(name, buffer.reserve(packed.nbytes)), f"input '{each}'")
            buffer.memory.write(packed)
        # The outputs' shapes are known only now, since they may depend on the values of inputs on the host.
        for name in self._outputs:
            self._place_output(name)
        self._device.synchronize()

    def execute(self) -> None:
        """Runs on the inputs that are bound, and waits for the end."""
        self.profiler.times.clear()
        self._check(self._context.execute_async_v3(self._device.stream), "to run")
        self._device.synchronize()

    def _read_output(self, name: str) -> Tensor:
        buffer, dtype = self._buffers[name], self._dtype(name)
        if buffer.shape is None:
            raise RuntimeError(f"TensorRT did not tell the shape of output '{name}'")
        layout = self._layout(name, buffer.shape)
        flat = np.empty(layout.length(), tensorrt_plans.storage_type(dtype))
        buffer.memory.read_into(flat)
        return Tensor(name, dtype, layout.unpack(flat))

    def outputs(self) -> list[Tensor]:
        return [self._read_output(name) for name in self._outputs]
