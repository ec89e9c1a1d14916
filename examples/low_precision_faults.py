"""Plants the faults that converters to int8, int4 and fp16 really make, for the tests and the benchmarks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

Change = Callable[[NDArray[Any]], Any]
LAYERS = ("Conv", "MatMul", "Gemm")


@dataclass(frozen=True)
class Fault:
    text: str
    nodes: set[str]  # Blaming any of these is right.


class Editor:
    """Changes a constant input of one node, without touching other nodes that share it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.makers = {output: node for node in self.graph.node for output in node.output}
        self._readers: dict[str, list[onnx.NodeProto]] = {}
        for node in self.graph.node:
            for name in set(node.input):
                self._readers.setdefault(name, []).append(node)

    def change(self, node: onnx.NodeProto, index: int, change: Change) -> None:
        value = numpy_helper.to_array(self.constants[node.input[index]])
        node.input[index] += f" of {node.output[0]}"
        changed = numpy_helper.from_array(np.asarray(change(value.copy())).astype(value.dtype), node.input[index])
        self.graph.initializer.append(changed)

    def readers(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        return self._readers.get(node.output[0], [])

    def has_constant(self, node: onnx.NodeProto, index: int) -> bool:
        return index < len(node.input) and node.input[index] in self.constants

    def size_of(self, name: str) -> int:
        return int(np.prod(self.constants[name].dims))


def possible_faults(
    editor: Editor, size: float, random: np.random.Generator
) -> dict[str, list[Callable[[], set[str]]]]:
    """For each kind, a function for each place, which plants the fault there and returns the nodes at fault."""
    found: dict[str, list[Callable[[], set[str]]]] = {}

    def offer(kind: str, edits: list[tuple[onnx.NodeProto, int]], change: Change, *others: onnx.NodeProto) -> None:
        def plant() -> set[str]:
            for node, index in edits:
                editor.change(node, index, change)
            return {node.name for node in [*(node for node, _ in edits), *others]}

        found.setdefault(kind, []).append(plant)

    def times(value: NDArray[Any]) -> Any:
        return value * (1 + size)

    def disturbed(value: NDArray[Any]) -> Any:
        moved = value + size * value.astype(np.float64).std() * random.standard_normal(value.shape)
        return np.clip(np.round(moved), -127, 127) if value.dtype == np.int8 else moved

    for node in editor.graph.node:
        readers = editor.readers(node)
        if node.op_type == "DequantizeLinear" and editor.has_constant(node, 0):
            is_bias = editor.constants[node.input[0]].data_type == onnx.TensorProto.INT32
            offer("bias scale" if is_bias else "weight scale", [(node, 1)], times, *readers)
            if not is_bias:
                offer("other weights", [(node, 0)], disturbed, *readers)
            if not is_bias and editor.size_of(node.input[1]) > 1:
                offer("reversed scales", [(node, 1)], lambda value: value[::-1], *readers)
        elif node.op_type == "DequantizeLinear":
            quantize = editor.makers[node.input[0]]
            if quantize.op_type != "QuantizeLinear":
                continue
            offer("dequantize scale", [(node, 1)], times, quantize)
            steps = 1 + round(40 * min(size, 1))
            offer("zero point", [(node, 2)], lambda zero, n=steps: int(zero) + (n if zero < 80 else -n), quantize)  # type: ignore[misc]
            pairs = [(each, 1) for each in [quantize, *editor.readers(quantize)]]
            offer("small range", pairs, lambda scale: scale / (3 + 10 * size))
        elif node.op_type == "MatMulNBits":
            offer("block scales", [(node, 2)], lambda scale: scale * (1 + 3 * size))
            offer("swapped nibbles", [(node, 1)], lambda packed: (packed >> 4) | (packed << 4))
        elif node.op_type == "MatMulInteger" and editor.has_constant(node, 1):
            offer("other weights", [(node, 1)], disturbed)
        elif node.op_type == "Mul" and node.name.endswith("_scales_mul") and editor.has_constant(node, 1):
            offer("weight scale", [(node, 1)], times)
        elif node.op_type in LAYERS and editor.has_constant(node, 1):
            offer("float weight scale", [(node, 1)], lambda weight: weight * (1 + size / 10))
            offer("other float weights", [(node, 1)], lambda weight: weight + (disturbed(weight) - weight) / 10)
    return found


def plant_fault(
    model: onnx.ModelProto, random: np.random.Generator, kind: str | None = None, largest: float = 1
) -> Fault:
    """A fault of a random kind, place and size."""
    size = float(np.exp(random.uniform(np.log(0.1), np.log(largest))))
    offers = possible_faults(Editor(model), size, random)
    kind = kind or str(random.choice(sorted(offers)))
    nodes = offers[kind][random.integers(len(offers[kind]))]()
    return Fault(f"{kind} of size {size:.2f} at {min(nodes)}", nodes)
