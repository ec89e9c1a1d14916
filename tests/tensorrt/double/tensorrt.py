"""A double of TensorRT that computes with ONNX Runtime. It has only the names of the release that it stands for."""

import driver_double
from bindings_double import API, VERSION, checked, public_types
from builder_double import Builder, OnnxParser
from engine_double import IPluginRegistry, Runtime

driver_double.install()
__version__ = VERSION
globals().update(
    public_types(), Builder=Builder, OnnxParser=OnnxParser, Runtime=Runtime, IPluginRegistry=IPluginRegistry
)
get_plugin_registry = checked(API["get_plugin_registry"], IPluginRegistry)
if "init_libnvinfer_plugins" in API:
    init_libnvinfer_plugins = checked(API["init_libnvinfer_plugins"], lambda logger, namespace: True)
