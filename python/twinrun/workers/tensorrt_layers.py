"""Traces the layers of a TensorRT engine, which are fused and renamed, back to the nodes of the model."""

from __future__ import annotations

import re
from typing import Any


def source_nodes(name: str, metadata: str) -> list[str]:
    """The nodes that a layer was made from, in order. A layer of TensorRT's own making stands for itself."""
    # From 8.6 on, the ONNX parser leaves records such as "[ONNX Layer: /conv1/Conv]", with control characters between.
    nodes = re.findall(r"\[ONNX Layer: ([^\x1e\x1f]*?)\](?=[\x1e\x1f]|\[ONNX |$)", metadata)
    if nodes or name.startswith("Reformatting "):
        return nodes or [name]
    # Otherwise the name tells: "conv + relu", "PWN(sigmoid, mul)", or "{ForeignNode[first...last]}".
    parts = re.split(r" \+ | \|\| |PWN\(|\{ForeignNode\[|\.\.\.|\]\}|, |\)+(?=$|,| \+)", name)
    return [part for part in parts if part] or [name]


def layer_times(seconds: dict[str, float], engine_information: Any) -> list[tuple[str, str, float]]:
    """Kernels, nodes and seconds. A layer's time goes to its first node, and its other nodes follow with none."""
    # An engine that was built without DETAILED verbosity lists only its layers' names.
    described = {each["Name"]: each for each in engine_information.get("Layers", []) if isinstance(each, dict)}
    entries = []
    for name, time in seconds.items():
        layer = described.get(name, {})
        for place, node in enumerate(source_nodes(name, layer.get("Metadata", ""))):
            entries.append((layer.get("LayerType", "layer"), node, 0.0 if place else time))
    return entries
