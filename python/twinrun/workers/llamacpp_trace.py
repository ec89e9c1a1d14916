"""One run of llama.cpp in which each node's result is read, and may be replaced or given rounding noise."""

from __future__ import annotations

import numpy as np

from twinrun.workers import noise
from twinrun.workers.gguf_file import GgufFile
from twinrun.workers.llamacpp_api import Library
from twinrun.workers.llamacpp_graph import VIEWS, WRITES, Graph, Node
from twinrun.workers.traces import LAYER_PREFIX, LayerTrace
from twinrun.workers.weights import substitutes_in
from twinrun.workers.wire import Array, Tensor

# These call functions whose kernels have an absolute error.
INEXACT = {"SOFT_MAX", "ROPE", "SWIGLU", "GEGLU", "SILU", "GELU", "TANH", "SIGMOID", "FLASH_ATTN_EXT"}
TYPES = {0: np.float32, 26: np.int32}


def _reordered(values: Array, order: Array | None) -> Array:
    return values if order is None else values.reshape(-1, len(order))[:, order].reshape(values.shape)


class WatchedRun:
    """`inputs` has the substitutes and the noise. `graph` is from an earlier run on as many tokens. If nothing is to
    be changed it may be empty, and is then filled in."""

    def __init__(self, library: Library, file: GgufFile, graph: Graph, inputs: list[Tensor], traces: bool) -> None:
        self._library, self._file, self._graph, self._traces = library, file, graph, traces
        self._given = {each.name: each.array for each in inputs}
        rounding = self._given.get(noise.NOISE_INPUT)
        self._rounding = noise.Rounding(*rounding.tolist()) if rounding is not None and rounding[1] > 0 else None
        layers = graph.weighted()
        self._others = {(*layers[layer], part): values for (layer, part), values in substitutes_in(inputs).items()}
        self._changed = {index for index, _, _ in self._others}
        self._moves_weights = self._rounding is not None and self._rounding.unit > noise.FP32_UNIT
        self._index = -1
        self._operands: list[Array] = []
        self._values: dict[int, Array] = {}

    def _read(self, address: int) -> Array:
        tensor = self._library.tensor_at(address)
        data = np.empty(self._library.ggml_nbytes(address), np.uint8)
        self._library.ggml_backend_tensor_get(address, data.ctypes.data, 0, data.size)
        return np.ndarray(list(tensor.ne)[::-1], TYPES[tensor.type], data, strides=list(tensor.nb)[::-1])

    def _is_other_kernel(self, node: Node) -> bool:
        """Integer kernels round what they read, and each build and device does so in its own way. The noise of a whole
        model must hold that. A layer's gets it from the trace's record."""
        is_quantized = node.role == "product" and self._file.tensors[node.weight].format.startswith("int")
        return is_quantized and self._rounding is not None and not self._traces

    def watch(self, address: int, is_question: bool) -> bool:
        """llama.cpp asks whether a node is wanted, and calls again once that has run."""
        (self._before if is_question else self._after)(address)
        return True

    def _before(self, address: int) -> None:
        """All nodes before it have run. It may overwrite what it reads."""
        self._index += 1
        if self._index == len(self._graph.nodes):
            self._graph.add(address)
        node = self._graph.nodes[self._index]
        self._operands = []
        if (
            self._index in self._changed
            or (node.role == "product" and self._moves_weights)
            or self._is_other_kernel(node)
        ):
            sources = list(filter(None, self._library.tensor_at(address).src))
            self._operands = [self._read(each) for each in (sources[:1] if node.role == "gains" else sources[1:])]

    def _change_by_weights(self, node: Node, result: Array, expert: int | None) -> Array:
        weights = self._graph.weights_of(self._index, expert)
        if weights is None:
            raise RuntimeError(f"ggml cannot dequantize {node.weight}")
        own = weights.values
        other = self._others.get((self._index, expert, "values"), own).reshape(own.shape)
        if self._rounding is not None and self._moves_weights:
            site = noise.NoiseSite(
                len(self._graph.nodes) * (2 + (expert or 0)) + self._index, role=noise.Role.WEIGHTS_BY_FIRST_AXIS
            )
            other = noise.perturb(np.asarray(other), "float32", self._rounding, site, {})
        read = self._operands[0]
        if node.role != "product":
            change = other - own
            moved = read * change if node.role == "gains" else change[read.ravel()].reshape(result.shape)
        elif self._is_other_kernel(node):
            moved = _reordered(read @ other.T, node.stored_order) - result
        else:
            moved = _reordered(read @ (other - own).T, node.stored_order)
        if (bias := self._others.get((self._index, expert, "bias"))) is not None and weights.bias is not None:
            moved = moved + _reordered(bias - weights.bias, node.stored_order)
        return np.asarray(
            moved if expert is None else moved * (self._operands[1] == expert).reshape(*result.shape[:-1], 1)
        )

    def _after(self, address: int) -> None:
        node = self._graph.nodes[self._index]
        if not node.has_values:
            return
        result = computed = self._read(address)
        if self._operands:
            experts = np.unique(self._operands[1]).tolist() if node.operator == "MUL_MAT_ID" else [None]
            result = result + sum(self._change_by_weights(node, computed, each) for each in experts)
        if self._rounding is not None:
            terms = self._library.tensor_at(self._library.tensor_at(address).src[0]).ne[0]
            site = noise.NoiseSite(self._index, terms if "MUL_MAT" in node.operator else 0, node.operator in INEXACT)
            result = noise.perturb(result, "float32", self._rounding, site, {})
        if self._traces:
            self._values[self._index] = result
        if (
            substitute := self._given.get(f"{LAYER_PREFIX}{self._index}")
        ) is not None and substitute.size == result.size:
            result = _reordered(substitute, node.stored_order)
        if result is not computed:
            result = np.ascontiguousarray(result, np.float32)
            self._library.ggml_backend_tensor_set(address, result.ctypes.data, 0, result.nbytes)

    def trace(self, output: str) -> list[Tensor]:
        if not self._graph.nodes:
            raise self._library.refusal("it never calls cb_eval")
        trace = LayerTrace()
        trace.add_layer("input_ids", "input", [], ["input"])
        listed = set()
        for index, node in enumerate(self._graph.nodes):
            reads: list[object] = [each for each in self._graph.reads_of(node) if each in listed]
            if node.operator in VIEWS | WRITES or not (reads or node.role == "table"):
                continue
            stored = self._file.tensors[node.weight].format if node.role else "float32"
            steps = stored if stored.startswith("int") else 0
            name = node.weight if node.weight and node.operator != "ROPE" else f"{node.name} ({node.operator})"
            trace.add_layer(
                name, self._graph.description_of(node), reads or ["input"], [index], node.role == "product", steps
            )
            listed.add(index)
            if index in self._values:
                order = None if node.stored_order is None else np.argsort(node.stored_order)
                trace.add_value(index, _reordered(self._values[index], order)[0])
        trace.add_output(output, max(listed))
        return trace.tensors()
