"""Reads what ExecuTorch's Python API does not tell about a .pte file: its kernels, delegates, types and names.

The numbers of the fields are those of schema/program.fbs and of the XNNPACK delegate's schema.fbs in ExecuTorch. A
flatbuffer's schema only ever gains fields at its end, so they hold for every release.
"""

from __future__ import annotations

import json
import mmap
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flatbuffers.table import Table

from twinrun.workers.wire import InputError

SCALAR_TYPES = {
    **dict(enumerate("uint8 int8 int16 int32 int64 float16 float32 float64".split())),
    **{11: "bool", 15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64"},
}
XNNPACK_TYPES = dict(
    enumerate("float32 float16 int8 uint8 int32 int8 int32 int4 int8 int4 int8 int32 float32 bfloat16".split(), 1)
)
# The members of the unions KernelTypes, InstructionArguments and XValueUnion that are read here.
NUMBER_FORMATS = {2: "q", 3: "?", 4: "d"}
TENSOR, STRING = 5, 6
KERNEL_CALL, DELEGATE_CALL = 1, 2
QUANTIZED_VALUE = 2


class Fields:
    """A table of a flatbuffer, whose fields are read by their numbers."""

    def __init__(self, data: Any, pointer: int) -> None:
        self._data = data
        self._table = Table(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def _place(self, number: int) -> int:
        offset: int = self._table.Offset(4 + 2 * number)
        return offset and offset + self._table.Pos

    def number(self, number: int, code: str) -> Any:
        place = self._place(number)
        return struct.unpack_from("<" + code, self._data if place else bytes(8), place)[0]

    def table(self, number: int) -> Fields:
        if not self._place(number):
            raise ValueError("a table is missing")
        return Fields(self._data, self._place(number))

    def has(self, number: int) -> bool:
        return self._place(number) != 0

    def vector(self, number: int) -> tuple[int, int]:
        """Where its items start, and how many there are."""
        offset = self._table.Offset(4 + 2 * number)
        start, count = (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)
        if start + count > len(self._data):
            raise ValueError("a list ends outside the file")
        return start, count

    def numbers(self, number: int, code: str) -> list[int]:
        start, count = self.vector(number)
        return list(struct.unpack_from(f"<{count}{code}", self._data, start))

    def text(self, number: int) -> str:
        return bytes(self.numbers(number, "B")).decode()

    def tables(self, number: int) -> list[Fields]:
        start, count = self.vector(number)
        return [Fields(self._data, start + 4 * i) for i in range(count)]


@dataclass
class Value:
    """An input or output. One that is no tensor has no type, and was fixed to `constant` at export."""

    name: str
    dtype: str = ""
    shape: list[int] = field(default_factory=list)  # If it is dynamic, these are upper bounds.
    dim_order: list[int] = field(default_factory=list)
    is_dynamic: bool = False
    constant: Any = None


@dataclass
class Method:
    """One entry point of a program."""

    inputs: list[Value]
    outputs: list[Value]
    kernels: Counter[str] = field(default_factory=Counter)
    delegates: Counter[str] = field(default_factory=Counter)
    types: set[str] = field(default_factory=set)  # Of all its tensors, and of those inside XNNPACK.
    is_quantized: bool = False
    needs_data_file: bool = False


def _leaf_paths(spec: dict[str, Any]) -> Iterator[list[Any]]:
    """The keys and places that lead to each leaf of a serialized pytree."""
    if spec["type"] is None:
        yield []
        return
    context = json.loads(spec["context"]) if str(spec["context"]).startswith("[") else []
    for index, child in enumerate(spec["children_spec"]):
        key = context[index] if len(context) == len(spec["children_spec"]) else index
        yield from ([key, *path] for path in _leaf_paths(child))


def _names(encoded: str, count: int, role: str) -> list[str]:
    """Names the values as the torch back end does. The file has names only for keyword arguments and keys."""
    paths = list(_leaf_paths(json.loads(encoded)[1])) if encoded.startswith("[") else []
    if len(paths) != count or paths == [[]]:
        paths = [[index] for index in range(count)]
    elif role == "input":
        paths = [path[1:] for path in paths]  # The first step chooses between positional and keyword arguments.
    return [
        ".".join(map(str, [f"{role}_{first}" if isinstance(first, int) else first, *rest])) for first, *rest in paths
    ]


def _value(name: str, value: Fields) -> Value:
    kind = value.number(0, "B")
    if kind == TENSOR:
        tensor = value.table(1)
        code = tensor.number(0, "b")
        dtype = SCALAR_TYPES.get(code, f"ScalarType {code}")
        return Value(name, dtype, tensor.numbers(2, "i"), tensor.numbers(3, "B"), tensor.number(8, "b") != 0)
    if kind in NUMBER_FORMATS:
        return Value(name, constant=value.table(1).number(0, NUMBER_FORMATS[kind]))
    return Value(name, constant=value.table(1).text(0) if kind == STRING else None)


class Program:
    """The bytes of a .pte file."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.root = Fields(data, 0)
        base = struct.unpack_from("<Q", data, 24)[0] if data[8:12] == b"eh00" else 0
        self.segments = [(base + each.number(0, "Q"), each.number(1, "Q")) for each in self.root.tables(4)]
        end = max((start + size for start, size in self.segments if size > 0), default=0)
        if end > len(data):
            raise ValueError(f"it has {len(data)} of its {end} bytes")
        self.named_segments = {each.text(0): each.number(1, "I") for each in self.root.tables(7)}
        self.plans = {plan.text(0): plan for plan in self.root.tables(1)}

    def xnnpack_graph(self, reference: Fields) -> tuple[Fields, int]:
        """The graph of a delegate, and where the constants start that lie with it."""
        index = reference.number(1, "I")
        is_segment = reference.number(0, "b") == 1
        start = self.segments[index][0] if is_segment else self.root.tables(3)[index].vector(0)[0]
        has_header = self.data[start + 4 : start + 8] == b"XH00"
        graph, _, constants = struct.unpack_from("<3I", self.data, start + 10) if has_header else (0, 0, 0)
        return Fields(self.data, start + graph), start + constants

    def _add_xnnpack(self, method: Method, reference: Fields) -> None:
        graph, _ = self.xnnpack_graph(reference)
        for value in graph.tables(2):
            is_quantized = value.number(0, "B") == QUANTIZED_VALUE
            tensor = value.table(1).table(0) if is_quantized else value.table(1)
            method.types.add(XNNPACK_TYPES.get(tensor.number(0, "h"), f"xnn_type_{tensor.number(0, 'h')}"))
            method.is_quantized |= is_quantized
        if {each.text(2) for each in graph.tables(8)} - self.named_segments.keys() - {""}:
            method.needs_data_file = True

    def method(self, name: str) -> Method:
        plan = self.plans[name]
        values = plan.tables(2)

        def ports(role: str, names_field: int, places_field: int) -> list[Value]:
            places = plan.numbers(places_field, "i")
            names = _names(plan.table(1).text(names_field) if plan.has(1) else "", len(places), role)
            return [_value(names[i], values[place]) for i, place in enumerate(places)]

        method = Method(ports("input", 0, 3), ports("output", 1, 4))
        for tensor in (value.table(1) for value in values if value.number(0, "B") == TENSOR):
            method.types.add(SCALAR_TYPES.get(tensor.number(0, "b"), ""))
            method.needs_data_file |= tensor.has(9) and tensor.table(9).number(2, "b") == 1
        kernels = [".".join(filter(None, (each.text(0), each.text(1)))) for each in plan.tables(6)]
        delegates = plan.tables(7)
        for instruction in (each for chain in plan.tables(5) for each in chain.tables(2)):
            if instruction.number(0, "B") == KERNEL_CALL:
                method.kernels[kernels[instruction.table(1).number(0, "i")]] += 1
            elif instruction.number(0, "B") == DELEGATE_CALL:
                method.delegates[delegates[instruction.table(1).number(0, "i")].text(0)] += 1
        method.is_quantized = any(kernel.startswith("quantized_decomposed::") for kernel in method.kernels)
        for delegate in delegates:
            if delegate.text(0) == "XnnpackBackend":
                self._add_xnnpack(method, delegate.table(1))
        return method


def read_method(path: Path, name: str) -> Method:
    with path.open("rb") as file:
        if file.read(6)[4:] != b"ET":
            raise InputError(f"{path} is no ExecuTorch program. Write to_executorch().buffer to a .pte file")
        try:
            program = Program(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            if name not in program.plans:
                raise InputError(
                    f"{path} has no method '{name}'; it has {', '.join(sorted(program.plans)) or 'none'}. "
                    "Name one with executorch:method="
                )
            return program.method(name)
        except (struct.error, ValueError, LookupError, TypeError) as error:
            reason = "an offset points outside it" if isinstance(error, (struct.error, TypeError)) else error
            raise InputError(f"{path} is damaged or cut short ({reason}). Copy or export it again") from error
