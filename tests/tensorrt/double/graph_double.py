"""What TensorRT makes of an ONNX graph: its tensors' names, types and places, and its fused layers."""

import numpy as np
import onnx

from bindings_double import IS_8, trt

TYPES = {"float32": "FLOAT", "float16": "HALF", "int8": "INT8", "int32": "INT32", "uint8": "UINT8", "bool": "BOOL"}
TYPES.update(int64="INT32" if IS_8 else "INT64", float64="FLOAT")
if not IS_8:
    TYPES["bfloat16"] = "BF16"
STORED_AS = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "INT32": "i4", "INT64": "i8", "UINT8": "u1", "BOOL": "?"}
STORED_AS["BF16"] = "u2"


class Port:
    def __init__(self, value, graph, is_input):
        self.onnx_name, self.is_input = value.name, is_input
        is_both = is_input and any(each.name == value.name for each in graph.output)
        self.name = "__" + value.name if is_both else value.name
        self.onnx_type = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        self.dtype = getattr(trt.DataType, TYPES[self.onnx_type.name])
        self.stored = np.dtype(STORED_AS[self.dtype.name])
        if self.dtype.name == "BF16":
            # ONNX Runtime's Python API takes no such array, so the double can only move the bits about.
            self.onnx_type, value.type.tensor_type.elem_type = self.stored, onnx.TensorProto.UINT16
        self.shape = tuple(each.dim_value or -1 for each in value.type.tensor_type.shape.dim)
        makers = [node.op_type for node in graph.node if value.name in node.output]
        self.is_shape = makers == ["Shape"] or (
            is_input and any(node.op_type == "Reshape" and node.input[1] == value.name for node in graph.node)
        )
        self.depends_on_data = makers == ["NonZero"]


def ports_of(graph):
    """Raises KeyError for a type that the double lacks."""
    weights = {each.name for each in graph.initializer}
    inputs = [Port(each, graph, True) for each in graph.input if each.name not in weights]
    return inputs + [Port(each, graph, False) for each in graph.output]


def fused_layers(graph):
    """Each layer's type and nodes. A Conv takes in the nodes that quantize its weights, and the Relu that follows."""
    layers, weights = {}, {each.name for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in weights:
            layers[node.output[0]] = ("Constant", [node.name])
        elif node.op_type == "Conv":
            layers[node.output[0]] = ("CaskConvolution", [*layers.pop(node.input[1], ("", []))[1], node.name])
        elif node.op_type == "Relu" and layers.get(node.input[0], ("",))[0] == "CaskConvolution":
            layers[node.output[0]] = ("CaskConvolution", [*layers.pop(node.input[0])[1], node.name])
        else:
            layers[node.output[0]] = ("PointWiseV2", [node.name or node.output[0]])
    return list(layers.values())
