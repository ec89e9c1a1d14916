"""Reads the weights in a .pte file: those that were handed to XNNPACK, and those of the portable kernels.

executorch_file.py says where the numbers of the fields come from.
"""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.workers import executorch_file as pte
from twinrun.workers.executorch_file import Fields, Program
from twinrun.workers.weights import WeightedLayer, Weights, from_bfloat16, spread, unpacked
from twinrun.workers.wire import Array

# By their numbers in the union of XNNPACK's nodes: the name, and the field of the weights. The input's comes before
# it, and the bias's after it.
XNNPACK_LAYERS = {2: ("FullyConnected", 1), 7: ("Conv2d", 16), 13: ("DepthwiseConv2d", 16), 39: ("ConvTranspose2d", 16)}
PER_CHANNEL, PER_TENSOR, PER_GROUP = 1, 2, 4
TRANSPOSES_WEIGHTS = 1
INT4_ZERO_POINT = 8

# The role of a portable kernel's weights, and the places of those and of the bias among its arguments.
KERNELS = {
    "aten::convolution": ("product", 1, 2),
    "aten::addmm": ("product", 2, 0),
    "aten::mm": ("product", 1, None),
    "aten::embedding": ("table", 0, None),
    "aten::native_layer_norm": ("gains", 2, 3),
}


def _mapped(path: Path) -> Any:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _numbers(data: Any, start: int, kind: str, count: int) -> Array:
    if kind == "int4":
        return unpacked(np.frombuffer(data, np.uint8, -(-count // 2), start), 4, count, False) - INT4_ZERO_POINT
    if kind == "bfloat16":
        return from_bfloat16(np.frombuffer(data, np.uint16, count, start))
    return np.frombuffer(data, kind, count, start)


def _scale_of(value: Fields) -> float | None:
    has_one = value.number(0, "B") == pte.QUANTIZED_VALUE and value.table(1).number(1, "B") == PER_TENSOR
    return float(value.table(1).table(2).number(0, "f")) if has_one else None


class PteWeights:
    """The weights of one method. `data_file` is its .ptd file, if it has one."""

    def __init__(self, path: Path, method: str, data_file: Path | None) -> None:
        self._program = program = Program(_mapped(path))
        self._plan = program.plans[method]
        self._named = {key: (program.data, program.segments[each][0]) for key, each in program.named_segments.items()}
        if data_file is not None:
            data = _mapped(data_file)
            root, base = Fields(data, 0), struct.unpack_from("<Q", data, 32)[0]
            starts = [base + each.number(0, "Q") for each in root.tables(1)]
            self._named.update((each.text(0), (data, starts[each.number(1, "I")])) for each in root.tables(2))

    def _xnnpack_buffer(self, graph: Fields, constants: int, index: int) -> tuple[Any, int]:
        entry = graph.tables(8)[index]
        return self._named[entry.text(2)] if entry.text(2) else (self._program.data, constants + entry.number(0, "Q"))

    def _xnnpack_value(self, graph: Fields, constants: int, value: Fields | None) -> Weights | None:
        if value is None:
            return None
        is_quantized = value.number(0, "B") == pte.QUANTIZED_VALUE
        tensor = value.table(1).table(0) if is_quantized else value.table(1)
        kind, shape = pte.XNNPACK_TYPES.get(tensor.number(0, "h")), tuple(tensor.numbers(2, "I"))
        if kind is None or tensor.number(3, "I") == 0:
            return None
        buffer = partial(self._xnnpack_buffer, graph, constants)
        codes = _numbers(*buffer(tensor.number(3, "I")), kind, math.prod(shape)).reshape(shape).astype(np.float32)
        if not is_quantized:
            return Weights(codes, kind)
        scheme, parameters = value.table(1).number(1, "B"), value.table(1).table(2)
        if scheme == PER_TENSOR:
            scale = np.array(parameters.number(0, "f"))
            return Weights((codes - parameters.number(1, "i")) * scale, kind, scale)
        if scheme not in (PER_CHANNEL, PER_GROUP):
            return None
        field, stored = (2, "float32") if scheme == PER_CHANNEL else (4, "bfloat16")
        scales = np.array(parameters.numbers(0, "f"), np.float32)
        if parameters.number(field, "I"):
            scales = _numbers(*buffer(parameters.number(field, "I")), stored, parameters.number(field + 1, "I"))
        scales = spread(
            scales.reshape(shape[0], -1) if scheme == PER_GROUP else scales, shape, parameters.number(1, "i")
        )
        return Weights(codes * scales, kind, scales)

    def _xnnpack_weights(
        self, graph: Fields, constants: int, node: Fields, values: dict[int, Fields]
    ) -> Weights | None:
        kind, field = XNNPACK_LAYERS[node.number(0, "B")]
        read, stored, bias = (values.get(node.table(1).number(each, "I")) for each in (field - 1, field, field + 1))
        weights = self._xnnpack_value(graph, constants, stored)
        if weights is None:
            return None
        # A convolution has its input channels last, and a depthwise one its output channels.
        is_transposed = kind == "FullyConnected" and node.table(1).number(4, "I") & TRANSPOSES_WEIGHTS
        moved = weights.rearranged(lambda each: np.moveaxis(each, -1, 0 if is_transposed or "Depthwise" in kind else 1))
        absent = Weights(np.zeros(len(moved.values), np.float32), "float32")
        added = absent if bias is None else self._xnnpack_value(graph, constants, bias)
        return moved.with_summed_bias(added, None if read is None else _scale_of(read))

    def _xnnpack_layers(self, number: int, delegate: Fields) -> Iterator[WeightedLayer]:
        graph, constants = self._program.xnnpack_graph(delegate.table(1))
        values = {}
        for value in graph.tables(2):
            tensor = value.table(1).table(0) if value.number(0, "B") == pte.QUANTIZED_VALUE else value.table(1)
            values[tensor.number(6, "I")] = value
        for place, node in enumerate(graph.tables(1)):
            if node.number(0, "B") in XNNPACK_LAYERS:
                name = f"{XNNPACK_LAYERS[node.number(0, 'B')][0]} {place} of delegate {number}"
                yield WeightedLayer(
                    name, name, "product", partial(self._xnnpack_weights, graph, constants, node, values)
                )

    def _constant(self, value: Fields) -> Weights | None:
        tensor = value.table(1) if value.number(0, "B") == pte.TENSOR else None
        if tensor is None or tensor.has(6) or pte.SCALAR_TYPES.get(tensor.number(0, "b"), "").count("float") == 0:
            return None
        if tensor.has(9) and tensor.table(9).number(2, "b") == 1:
            data, start = self._named[tensor.table(9).text(1)]
        elif tensor.number(5, "I") > 0 and self._program.root.has(5):
            offsets = self._program.root.table(5)
            data = self._program.data
            start = self._program.segments[offsets.number(0, "I")][0] + offsets.numbers(1, "Q")[tensor.number(5, "I")]
        else:
            return None
        kind, shape, order = pte.SCALAR_TYPES[tensor.number(0, "b")], tensor.numbers(2, "i"), tensor.numbers(3, "B")
        stored = _numbers(data, start, kind, math.prod(shape)).reshape([shape[axis] for axis in order])
        return Weights(stored.transpose(np.argsort(order)).astype(np.float32), kind)

    def _kernel_weights(self, kernel: str, arguments: list[Fields], is_transposed: bool) -> Weights | None:
        _, place, bias = KERNELS[kernel]
        weights = self._constant(arguments[place])
        if weights is None or (kernel == "aten::convolution" and arguments[6].table(1).number(0, "?")):
            return None
        if kernel.endswith("mm") and not is_transposed:
            weights = weights.rearranged(np.transpose)
        return weights.with_bias(None if bias is None else self._constant(arguments[bias]))

    def layers(self) -> list[WeightedLayer]:
        values, delegates = self._plan.tables(2), self._plan.tables(7)
        kernels = [each.text(0) for each in self._plan.tables(6)]
        transposed: dict[int, int] = {}  # A linear layer is a transposition of its weights, and a matrix product.
        layers: list[WeightedLayer] = []
        for place, instruction in enumerate(each for chain in self._plan.tables(5) for each in chain.tables(2)):
            if instruction.number(0, "B") not in (pte.KERNEL_CALL, pte.DELEGATE_CALL):
                continue
            number, arguments = instruction.table(1).number(0, "i"), instruction.table(1).numbers(1, "i")
            if instruction.number(0, "B") == pte.DELEGATE_CALL:
                if delegates[number].text(0) == "XnnpackBackend":
                    layers += self._xnnpack_layers(number, delegates[number])
            elif kernels[number] == "aten::permute_copy":
                transposed[arguments[-1]] = arguments[0]
            elif kernels[number] in KERNELS:
                role, stored, _ = KERNELS[kernels[number]]
                is_transposed = arguments[stored] in transposed
                given = [values[transposed.get(each, each)] for each in arguments]
                name = f"{kernels[number]}, instruction {place}"
                layers.append(
                    WeightedLayer(
                        name, name, role, partial(self._kernel_weights, kernels[number], given, is_transposed)
                    )
                )
        return layers
