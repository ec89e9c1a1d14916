"""Doubles one scale in a quantized .tflite file or IR, in its bytes. Each function returns the layer's name."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np


def double_litert_scale(model, target, layer):
    """Doubles the scales of the weights and the bias in the convolution with that place among all."""
    from ai_edge_litert import schema_py_generated as schema

    data = bytearray(Path(model).read_bytes())
    whole = schema.ModelT.InitFromPackedBuf(data, 0)
    graph, kinds = whole.subgraphs[0], (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)
    codes = [max(each.builtinCode, each.deprecatedBuiltinCode) for each in whole.operatorCodes]
    operator = [each for each in graph.operators if codes[each.opcodeIndex] in kinds][layer]
    for index in operator.inputs[1:]:
        if graph.tensors[index].quantization is not None and graph.tensors[index].quantization.scale is not None:
            graph.tensors[index].quantization.scale *= 2
    Path(target).write_bytes(data)
    return graph.tensors[operator.outputs[0]].name.decode()


def double_ir_scale(model, target, layer, of="weights"):
    """Doubles the scales of a convolution's weights, or with of="activations" what a FakeQuantize gives."""
    net = ElementTree.parse(model).getroot()
    layers = {each.get("id"): each for each in net.find("layers")}
    sources = {(each.get("to-layer"), int(each.get("to-port"))): each.get("from-layer") for each in net.find("edges")}

    def source(node, port):
        return layers[sources[node.get("id"), port]]

    kind = "Convolution" if of == "weights" else "FakeQuantize"
    blamed = [each for each in layers.values() if kind in each.get("type")][layer]
    scale = source(blamed, 1 if of == "weights" else 4)
    while scale.get("type") != "Const":
        scale = source(scale, 1 if scale.get("type") == "Multiply" else 0)
    # Equal constants share their bytes, so the doubled one goes to the end of the file.
    weights, place = Path(model).with_suffix(".bin").read_bytes(), scale.find("data")
    start = int(place.get("offset"))
    doubled = np.frombuffer(weights[start : start + int(place.get("size"))], np.float32) * 2
    place.set("offset", str(len(weights)))
    Path(target).with_suffix(".bin").write_bytes(weights + doubled.tobytes())
    ElementTree.ElementTree(net).write(target)
    return blamed.get("name")
