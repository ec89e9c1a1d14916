"""Faults of the kinds that exporters and optimisers really make, to plant in an ONNX model."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def set_attribute(node: onnx.NodeProto, name: str, value: Any) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def find_node(model: onnx.ModelProto, op: str, within: str = "") -> onnx.NodeProto:
    """The first with that operator whose name holds `within`."""
    node: onnx.NodeProto = next(node for node in model.graph.node if node.op_type == op and within in node.name)
    return node


def flip_kernel(model: onnx.ModelProto, convolution: onnx.NodeProto) -> None:
    """Turns the correlation that networks use into a true convolution."""
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == convolution.input[1])
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight)[:, :, ::-1, ::-1].copy(), weight.name))


def add_padded_pool(model: onnx.ModelProto, after: onnx.NodeProto) -> list[str]:
    """Adds a zero Pad and a MaxPool that keep the shape, and returns their names.

    The model is sound. ONNX Runtime 1.24 folds the Pad into the pool's own padding, which acts as minus infinity.
    """
    scope = after.name.rpartition("/")[0]
    pad, pool, result = f"{scope}/Pad", f"{scope}/MaxPool", after.output[0]
    after.output[0] = f"{result}_unpadded"
    model.graph.initializer.append(numpy_helper.from_array(np.array([0, 0, 1, 1, 0, 0, 1, 1]), f"{pad}_sizes"))
    place = list(model.graph.node).index(after) + 1
    model.graph.node.insert(place, helper.make_node("MaxPool", [f"{pad}_out"], [result], pool, kernel_shape=[3, 3]))
    model.graph.node.insert(place, helper.make_node("Pad", [after.output[0], f"{pad}_sizes"], [f"{pad}_out"], pad))
    return [pad, pool]
