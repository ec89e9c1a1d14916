"""The graph that llama.cpp builds for a model, as its callback shows it: the nodes, their wiring and their weights."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from twinrun.workers.gguf_file import GgufFile
from twinrun.workers.llamacpp_api import Library
from twinrun.workers.weights import WeightedLayer, Weights
from twinrun.workers.wire import Array

VIEWS = {"VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"}
WRITES = {"SET_ROWS", "CPY"}
ROLES = {"MUL_MAT": "product", "MUL_MAT_ID": "product", "GET_ROWS": "table", "MUL": "gains"}
# What may lie between a projection and its RoPE, and treats the channels one by one or all alike.
KEEPS_CHANNELS = {"RESHAPE", "ADD", "SCALE", "CLAMP"}
# Projections that read one tensor, in the order in which PyTorch's models run them. Builds differ in theirs.
SIBLINGS = [["attn_q", "attn_k", "attn_v"], ["ffn_gate", "ffn_up"]]
ROPE_OF_NEIGHBOURS = 0
# The scheduler names its copy of a tensor for another device so.
COPY = re.compile(r"[^#]*#(.*)#\d+")


@dataclass
class Node:
    name: str
    operator: str
    shape: tuple[int, ...]
    has_values: bool  # It computes floats, which lie in order.
    weight: str = ""
    sources: list[int] = field(default_factory=list)
    # For channels that RoPE rotates with their neighbours: where each lies if a head is taken as two halves.
    stored_order: Array | None = None

    @property
    def role(self) -> str:
        return ROLES.get(self.operator, "") if self.weight else ""


def _order_of_pairs(heads: int, size: int, rotated: int) -> Array:
    within = np.concatenate([np.arange(rotated).reshape(2, -1).T.ravel(), np.arange(rotated, size)])
    return np.asarray(within + size * np.arange(heads)[:, None]).ravel()


class Graph:
    def __init__(self, library: Library, file: GgufFile) -> None:
        self._library, self._file = library, file
        self.nodes: list[Node] = []
        # By address, or for a copy by name, the node that has last written a tensor. That wires the cache too.
        self._writers: dict[int | str, int] = {}

    def add(self, address: int) -> None:
        library = self._library
        tensor = library.tensor_at(address)
        operator = library.ggml_op_desc(address).decode()
        has_values = tensor.type == 0 and operator not in VIEWS | WRITES and library.ggml_is_contiguous(address)
        sizes = list(tensor.ne)
        node = Node(tensor.name.decode(errors="replace"), operator, tuple(sizes[::-1]), has_values)
        for source in filter(None, tensor.src):
            name = library.tensor_at(source).name.decode(errors="replace")
            copied = COPY.fullmatch(name)
            if (original := copied[1] if copied else name) in self._file.tensors:
                node.weight = node.weight or original
            elif (writer := self._writers.get(original if copied else source)) is not None:
                node.sources.append(writer)
        self._writers[address] = self._writers[node.name] = len(self.nodes)
        if operator in WRITES and tensor.view_src:
            self._writers[tensor.view_src] = len(self.nodes)
        self.nodes.append(node)
        if operator == "ROPE" and tensor.op_params[2] == ROPE_OF_NEIGHBOURS:
            self._mark_rotated(node, _order_of_pairs(sizes[1], sizes[0], tensor.op_params[1]))

    def _mark_rotated(self, rope: Node, order: Array) -> None:
        chain = [rope]
        while chain[-1].sources and (chain[-1] is rope or chain[-1].operator in KEEPS_CHANNELS):
            chain.append(self.nodes[chain[-1].sources[0]])
        # Where the projection is not the RoPE's alone, its rows stay as they are stored.
        if chain[-1].role == "product" and chain[-1].shape[-1] == len(order):
            for node in chain:
                node.stored_order = order

    def reads_of(self, node: Node) -> list[int]:
        """The nodes that compute what it reads, behind any views."""
        found: list[int] = []
        for index in node.sources:
            source = self.nodes[index]
            found += self.reads_of(source) if source.operator in VIEWS | WRITES else [index]
        return found

    def bias_after(self, index: int) -> int | None:
        """The node that adds a bias to that one's result."""
        later = range(index + 1, min(index + 4, len(self.nodes)))
        adds = (each for each in later if self.nodes[each].operator == "ADD" and self.nodes[each].weight)
        return next((each for each in adds if self.reads_of(self.nodes[each]) == [index]), None)

    def description_of(self, node: Node) -> str:
        stored = self._file.tensors.get(node.weight)
        weights = f"{stored.type_name}[{','.join(map(str, stored.shape))}]" if stored else ""
        return f"{node.operator}({weights}) -> {node.name}"

    def weighted(self) -> list[tuple[int, int | None]]:
        """The nodes that have weights, each once or with each of its experts."""
        first_of_family: dict[tuple[str, int], int] = {}

        def place(index: int) -> tuple[int, int]:
            block, _, kind = self.nodes[index].weight.rpartition(".")[0].rpartition(".")
            for family, kinds in enumerate(SIBLINGS):
                if (plain := re.sub("_(sh)?exps?$", "", kind)) in kinds:
                    return first_of_family.setdefault((block + kind[len(plain) :], family), index), kinds.index(plain)
            return index, 0

        listed: list[tuple[int, int | None]] = []
        for index in sorted((index for index, node in enumerate(self.nodes) if node.role), key=place):
            shape = self._file.tensors[self.nodes[index].weight].shape
            listed += [(index, expert) for expert in range(shape[0])] if len(shape) == 3 else [(index, None)]
        return listed

    def weights_of(self, index: int, expert: int | None, rows: slice | None = None, columns: int = 0) -> Weights | None:
        node = self.nodes[index]
        stored, rows = self._file.tensors[node.weight], rows or slice(None)
        order = None if node.stored_order is None else np.argsort(node.stored_order)
        weights = stored.weights(expert, rows if order is None else order[rows], columns)
        if weights is None:
            return None
        weights.stored_order = node.stored_order
        if (place := self.bias_after(index)) is not None and node.role != "table":
            bias = self._file.tensors[self.nodes[place].weight].weights()
            weights.bias = None if bias is None else bias.values.ravel()[slice(None) if order is None else order]
        elif node.role == "product" and expert is None:
            weights.bias = np.zeros(stored.shape[0] if len(stored.shape) > 1 else 1, np.float32)
        return weights.of_rows(rows)

    def _shape_for_parts(self, node: Node) -> tuple[int, ...]:
        shape = self._file.tensors[node.weight].shape
        return shape[-2:] if len(shape) in (2, 3) and node.role != "gains" else ()

    def weighted_layers(self) -> list[WeightedLayer]:
        return [
            WeightedLayer(
                node.weight,
                f"{node.weight}: {self.description_of(node)}" + ("" if expert is None else f", expert {expert}"),
                node.role,
                partial(self.weights_of, index, expert),
                shape=self._shape_for_parts(node),
            )
            for index, expert in self.weighted()
            for node in [self.nodes[index]]
        ]
