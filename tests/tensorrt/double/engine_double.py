"""The double of TensorRT's runtime, engine and context. An engine is an ONNX model with a few facts, as JSON."""

import base64
import ctypes
import json
import math

import numpy as np
import onnx
import onnxruntime

import driver_double
from bindings_double import API, VERSION, like, record, trt
from graph_double import fused_layers, ports_of

MAGIC = b"ftrt"
# The layer's time that the profiler is told, by its type.
MILLISECONDS = {"CaskConvolution": 1.0, "Reformat": 0.25}


def make_plan(path, profiles=(), **facts):
    """A profile gives [min, opt, max] by input. `facts` are the keys that the classes below look for in `_plan`."""
    model = base64.b64encode(onnx.load(path).SerializeToString()).decode()
    return MAGIC + json.dumps({"model": model, "profiles": profiles, "version": VERSION, **facts}).encode()


def log_error(logger, message):
    logger.log(trt.ILogger.Severity.ERROR, message)


@like
class IPluginRegistry:
    def load_library(self, path):
        record(event="load_library")


@like
class Runtime:
    engine_host_code_allowed = False

    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, data):
        if data[:4] != MAGIC:
            return log_error(self._logger, "Serialization assertion magicTagRead == kMAGIC_TAG failed.")
        plan = json.loads(data[4:])
        if plan["version"] != VERSION:
            return log_error(self._logger, "Serialization assertion failed. Version tag does not match.")
        # A plugin counts as registered if a library with a symbol of its name has been loaded.
        if "plugin" in plan and not hasattr(ctypes.CDLL(None), plan["plugin"]):
            return log_error(self._logger, f"Cannot find plugin: {plan['plugin']}, version: 1, namespace:.")
        return ICudaEngine(plan, self._logger)


@like
class ICudaEngine:
    num_io_tensors = property(lambda self: len(self._ports))
    num_optimization_profiles = property(lambda self: max(len(self._plan["profiles"]), 1))
    has_implicit_batch_dimension = property(lambda self: self._plan.get("implicit_batch", False))

    def __init__(self, plan, logger):
        self._plan, self._logger = plan, logger
        model = onnx.load_from_string(base64.b64decode(plan["model"]))
        self._graph = model.graph
        self._ports = {port.name: port for port in ports_of(self._graph)}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def _range(self, name, index):
        return [tuple(each) for each in self._plan["profiles"][index][name]]

    def _is_hwc(self, name, index):
        return index in self._plan.get("hwc", {}).get(name, [])

    def get_tensor_name(self, index):
        return list(self._ports)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if self._ports[name].is_input else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self._ports[name].dtype

    def get_tensor_shape(self, name):
        return self._ports[name].shape

    def get_tensor_location(self, name):
        return trt.TensorLocation.HOST if self._ports[name].is_shape else trt.TensorLocation.DEVICE

    def is_shape_inference_io(self, name):
        return self._ports[name].is_shape

    def get_tensor_profile_shape(self, name, index):
        return self._range(name, index)

    def get_tensor_profile_values(self, index, name):
        return self._range(name, index)

    def get_profile_shape_input(self, index, name):
        return self._range(name, index)

    def get_tensor_format(self, name, index=0):
        return trt.TensorFormat.HWC if self._is_hwc(name, index) else trt.TensorFormat.LINEAR

    def get_tensor_vectorized_dim(self, name, index=0):
        return -1

    def get_tensor_components_per_element(self, name, index=0):
        return -1

    def create_engine_inspector(self):
        return EngineInspector(self)

    def create_execution_context(self):
        if "context_error" in self._plan:
            return log_error(self._logger, self._plan["context_error"])
        return IExecutionContext(self)

    def _layers(self):
        layers = [{"Name": "Reformatting CopyNode for Input Tensor 0 to a + b", "LayerType": "Reformat"}]
        for kind, nodes in fused_layers(self._graph):
            layers.append({"Name": " + ".join(nodes), "LayerType": kind})
            if not VERSION.startswith("8.5"):
                layers[-1]["Metadata"] = "\x1e".join(f"[ONNX Layer: {node}]" for node in nodes)
        return layers


@like
class EngineInspector:
    execution_context = None

    def __init__(self, engine):
        self._engine = engine

    def get_engine_information(self, form):
        layers = self._engine._layers()
        return json.dumps(
            {"Layers": layers if self._engine._plan.get("detailed", True) else [x["Name"] for x in layers]}
        )


@like
class IExecutionContext:
    profiler = None

    def __init__(self, engine):
        self._engine, self._profile = engine, 0
        self._shapes, self._addresses, self._allocators = {}, {}, {}
        self._kept_alive = []

    def _refuse(self, message):
        log_error(self._engine._logger, message)
        return False

    def set_optimization_profile_async(self, index, stream):
        record(event="profile", index=index)
        self._profile, self._shapes = index, {}
        return stream == driver_double.STREAM

    def set_input_shape(self, name, shape):
        least, _, most = self._engine._range(name, self._profile)
        if len(shape) != len(least) or not all(least[i] <= size <= most[i] for i, size in enumerate(shape)):
            return self._refuse(f"Set dimension {list(shape)} for tensor {name} does not satisfy the profile")
        self._shapes[name] = tuple(shape)
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return address % 256 == 0 or self._refuse(f"The address of {name} is not aligned")

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        self._kept_alive.append(allocator)  # As py::keep_alive does in the real bindings.
        return True

    def get_tensor_shape(self, name):
        port = self._engine._ports[name]
        if port.is_input or port.depends_on_data:
            return self._shapes.get(name, port.shape)
        return self._compute()[name].shape

    def get_tensor_strides(self, name):
        _, channels, height, width = self.get_tensor_shape(name)
        return (channels * height * width, 1, width * channels, channels)

    def _view(self, port, address, shape):
        size = math.prod(shape) * port.stored.itemsize
        if port.is_shape and address >= driver_double.FIRST_ADDRESS:
            raise ValueError(f"{port.name} lies on the host, and got an address on the device")
        memory = (ctypes.c_char * size).from_address(address) if port.is_shape else driver_double.block(address, size)
        flat = np.frombuffer(memory, port.stored)
        if self._engine._is_hwc(port.name, self._profile):
            return flat.reshape([shape[axis] for axis in (0, 2, 3, 1)]).transpose(0, 3, 1, 2)
        return flat.reshape(shape)

    def _compute(self):
        ports = self._engine._ports.values()
        inputs = {
            port.onnx_name: self._view(port, self._addresses[port.name], self.get_tensor_shape(port.name)).astype(
                port.onnx_type, order="C"
            )
            for port in ports
            if port.is_input
        }
        return {
            port.name: self._engine._session.run([port.onnx_name], inputs)[0] for port in ports if not port.is_input
        }

    def _run(self):
        for name, value in self._compute().items():
            port, address = self._engine._ports[name], self._addresses.get(name)
            if name in self._allocators:
                allocator, arguments = (
                    self._allocators[name],
                    [name, address or 0, value.size * port.stored.itemsize, 256],
                )
                is_old = "reallocate_output" in API["IOutputAllocator"]["members"]
                address = (
                    allocator.reallocate_output(*arguments)
                    if is_old
                    else allocator.reallocate_output_async(*arguments, driver_double.STREAM)
                )
                allocator.notify_shape(name, value.shape)
            self._view(port, address, value.shape)[...] = value
        for layer in self._engine._layers() if self.profiler else []:
            self.profiler.report_layer_time(layer["Name"], MILLISECONDS.get(layer["LayerType"], 0.125))

    def execute_async_v3(self, stream):
        for port in self._engine._ports.values():
            if port.name not in self._allocators and (port.depends_on_data or port.name not in self._addresses):
                return self._refuse(f"Neither address or allocator is set for tensor {port.name}")
        driver_double.queued.append(self._run)
        return stream == driver_double.STREAM
