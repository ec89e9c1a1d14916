"""The double of TensorRT's parser and builder, with the rules of the real ones that the worker must keep to."""

import onnx

from bindings_double import API, IS_8, like, record, trt
from engine_double import log_error, make_plan
from graph_double import ports_of

LAYER_TYPES = {"QuantizeLinear": "QUANTIZE", "DequantizeLinear": "DEQUANTIZE"}


@like
class ITensor:
    name = dtype = is_shape_tensor = None

    def __init__(self, name, dtype, is_shape):
        self.name, self.dtype, self.is_shape_tensor = name, dtype, is_shape


@like
class ILayer:
    type = None
    num_outputs = 1

    def __init__(self, node):
        self.type = getattr(trt.LayerType, LAYER_TYPES.get(node.op_type, "IDENTITY"))
        self._is_half = node.op_type == "Cast" and node.attribute[0].i == onnx.TensorProto.FLOAT16

    def get_output(self, index):
        return ITensor("", trt.DataType.HALF if self._is_half else trt.DataType.FLOAT, False)


@like
class INetworkDefinition:
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    num_layers = property(lambda self: len(self._layers))

    def __init__(self, flags):
        self._flags = {each.name for each in trt.NetworkDefinitionCreationFlag if flags >> int(each) & 1}

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def get_layer(self, index):
        return self._layers[index]


@like
class OnnxParser:
    num_errors = property(lambda self: len(self._errors))

    def __init__(self, network, logger):
        self._network, self._errors = network, []

    def get_error(self, index):
        return self._errors[index]

    def parse_from_file(self, path):
        network, graph = self._network, onnx.load(path).graph
        if IS_8 and "EXPLICIT_BATCH" not in network._flags:
            self._errors.append(
                "This version of the ONNX parser only supports networks with an explicit batch dimension"
            )
        try:
            ports = ports_of(graph)
        except KeyError as error:
            self._errors.append(f"Unsupported ONNX data type: {error}")
            return False
        network._path, network._layers = path, [ILayer(node) for node in graph.node]
        network._inputs = [ITensor(port.name, port.dtype, port.is_shape) for port in ports if port.is_input]
        network._outputs = [ITensor(port.name, port.dtype, port.is_shape) for port in ports if not port.is_input]
        return not self._errors


@like
class IOptimizationProfile:
    def __init__(self):
        self._ranges = {}

    def set_shape(self, name, least, best, most):
        self._ranges[name] = [least, best, most]

    def set_shape_input(self, name, least, best, most):
        self._ranges[name] = [least, best, most]


@like
class IBuilderConfig:
    profiling_verbosity = None

    def __init__(self):
        self._flags, self._profiles = {"TF32"}, []

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._ranges)


@like
class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags=0):
        return INetworkDefinition(flags)

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        is_typed = "STRONGLY_TYPED" in network._flags or "FP16" not in API["BuilderFlag"]["values"]
        record(event="build", flags=sorted(config._flags), strongly_typed=is_typed)
        if is_typed and config._flags & {"FP16", "INT8"}:
            return log_error(self._logger, "Precision flags cannot be set for a strongly typed network")
        if not is_typed and "INT8" not in config._flags and any("QUANT" in each.type.name for each in network._layers):
            return log_error(self._logger, "Int8 precision has been set, but int8 is not configured in the builder")
        if not is_typed and "FP16" not in config._flags and any(each._is_half for each in network._layers):
            return log_error(self._logger, "fp16 precision has been set, but fp16 is not configured in the builder")
        detailed = config.profiling_verbosity == trt.ProfilingVerbosity.DETAILED
        return make_plan(network._path, config._profiles, detailed=detailed)
