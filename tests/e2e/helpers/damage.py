"""Ways to get one node wrong, for fake runtimes and for faulty exports."""

import numpy as np
from onnx import helper, numpy_helper

from faults import set_attribute

# An operator to apply to the node's result, and its second operand.
AFTERWARDS = {
    "scale": ("Mul", 1.03),
    "offset": ("Add", 0.02),
    "clamp": ("Min", 0.1),
    "ceiling": ("Min", 6),
    "nan": ("Mul", np.nan),
    "zero": ("Mul", 0),
}
ATTRIBUTES = {
    "LeakyRelu": ("alpha", 0.15),
    "AveragePool": ("count_include_pad", 1),
    "Softmax": ("axis", -2),
    "BatchNormalization": ("epsilon", 0.01),
    "InstanceNormalization": ("epsilon", 0.01),
    "LayerNormalization": ("epsilon", 0.01),
}
LOOKALIKES = {"Tanh": "Softsign", "Erf": "Tanh", "Sigmoid": "HardSigmoid", "Relu": "Elu", "Softsign": "Tanh"}


def kinds_for(op):
    return ["scale", "offset", *["attribute"] * 2 * (op in ATTRIBUTES), *["lookalike"] * 2 * (op in LOOKALIKES)]


def damage(model, name, kind):
    """Returns the name of the node that is now wrong, or None if the model has no such node."""
    return _damage_in(model.graph, name, kind)


def _damage_in(graph, name, kind):
    for body in (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        if damaged := _damage_in(body, name, kind):
            return damaged
    place = next((index for index, node in enumerate(graph.node) if node.name == name), None)
    if place is None:
        return None
    node = graph.node[place]
    if kind == "attribute":
        set_attribute(node, *ATTRIBUTES[node.op_type])
    elif kind == "lookalike":
        node.op_type = LOOKALIKES[node.op_type]
    else:
        op, operand = AFTERWARDS[kind]
        result, node.output[0], name = node.output[0], f"{name}:right", f"{name}:wrong"
        graph.initializer.append(numpy_helper.from_array(np.float32(operand), f"{name}:operand"))
        graph.node.insert(place + 1, helper.make_node(op, [node.output[0], f"{name}:operand"], [result], name))
    return name
