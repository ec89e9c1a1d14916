"""Weights that stay in their safetensors files. To a model they are float32 tensors, and each use reads them anew."""

from __future__ import annotations

import json
import math
import mmap
import os
import struct
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from twinrun.workers.wire import Array, InputError

aten = torch.ops.aten
FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "F64": torch.float64}
OTHERS = {"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8}
TYPES = {**FLOATS, **OTHERS, "BOOL": torch.bool}
# A tensor with three axes and shorter rows is a convolution's, and not a stack of experts.
SHORTEST_ROW = 32
ROW_BITS = 32
# The operators that can pick or join whole rows, each with the place of its axis among the arguments.
ALONG_AXIS = {
    **dict.fromkeys((aten.select.int, aten.slice.Tensor, aten.unbind.int, aten.cat.default, aten.stack.default), 1),
    **dict.fromkeys((aten.split.Tensor, aten.split_with_sizes.default), 2),
}


class Stored(NamedTuple):
    """Where a tensor lies."""

    descriptor: int
    offset: int
    dtype: torch.dtype
    columns: int

    def rows(self, first: int, count: int) -> torch.Tensor:
        """Their pages are given back once the tensor is gone."""
        size = self.columns * torch.empty(0, dtype=self.dtype).element_size()
        start = self.offset + first * size
        skipped = start % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(self.descriptor, skipped + count * size, access=mmap.ACCESS_COPY, offset=start - skipped)
        return torch.frombuffer(pages, dtype=self.dtype, offset=skipped).view(count, self.columns)


class Change(NamedTuple):
    """What a perturbed run does to weights. `apply` gets some rows, a number that stands for them, and room."""

    key: Hashable
    apply: Callable[[Array, int, Array], Array]


@dataclass(frozen=True)
class Rows:
    """Some rows of a checkpoint. Each is named by the index of its tensor, and its own index in that."""

    checkpoint: Checkpoint
    names: torch.Tensor  # It has the weights' shape, with 1 for the last axis.
    columns: int
    is_transposed: bool = False
    change: Change | None = None

    def read(self, names: Array, out: torch.Tensor) -> torch.Tensor:
        """Fills `out` with the first columns of those rows, as they are stored."""
        starts = [0, *(np.flatnonzero(np.diff(names) != 1) + 1).tolist(), len(names)]
        for start, end in zip(starts, starts[1:]) if len(names) else ():
            tensor, first = divmod(int(names[start]), 1 << ROW_BITS)
            out[start:end] = self.checkpoint.stored[tensor].rows(first, end - start)[:, : out.shape[1]]
        return out


class MappedWeights(torch.Tensor):
    """A product with them, or a lookup, never holds them whole. Any other operator gets a copy for its own time."""

    rows: Rows
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, rows: Rows) -> MappedWeights:
        shape = [*rows.names.shape[:-1], rows.columns]
        layout: dict[str, Any] = {"strides": [1, rows.columns]} if rows.is_transposed else {}
        made: MappedWeights = torch.Tensor._make_wrapper_subclass(
            cls, shape[::-1] if rows.is_transposed else shape, dtype=torch.float32, **layout
        )
        made.rows = rows
        return made

    def __repr__(self) -> str:  # type: ignore[override]
        return f"MappedWeights{list(self.shape)}"

    def changed_by(self, change: Change) -> MappedWeights:
        """Only a product takes notice of that."""
        return MappedWeights(replace(self.rows, change=change))

    def part(self, picked: Any, columns: int) -> torch.Tensor:
        names = self.rows.names[picked]
        values = self.rows.read(names.numpy().ravel(), torch.empty(names.numel(), columns))
        return values.view(*names.shape[:-1], columns)

    def loaded(self) -> torch.Tensor:
        values = self.part(..., self.rows.columns)
        return values.T if self.rows.is_transposed else values

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not kwargs and (result := _without_loading(func, args)) is not None:
            return result
        if func._schema.is_mutable and isinstance(args[0], cls):
            raise InputError(f"the model changes its weights as it runs, in {func}. Give --ref torch:stream=off")
        args, kwargs = tree_map_only(cls, cls.loaded, (args, kwargs or {}))
        return func(*args, **kwargs)


def loaded(tensor: Any) -> Any:
    return tensor.loaded() if isinstance(tensor, MappedWeights) else tensor


def _rearranged(func: Any, args: tuple[Any, ...]) -> Any:
    """Transformers joins the experts of a layer as it loads them, and picks one as it runs."""
    weights = tree_leaves(args[0])
    if not all(isinstance(each, MappedWeights) and not each.rows.is_transposed for each in weights):
        return None
    rank = weights[0].ndim + (func is aten.stack.default)
    axis = args[ALONG_AXIS[func]] if len(args) > ALONG_AXIS[func] else 0
    if axis % rank == rank - 1 or len({each.shape[-1] for each in weights}) > 1:
        return None
    names = func(*tree_map_only(MappedWeights, lambda each: each.rows.names, args))
    return tree_map_only(torch.Tensor, lambda each: MappedWeights(replace(weights[0].rows, names=each)), names)


def _without_loading(func: Any, args: tuple[Any, ...]) -> Any:
    """None for what needs all the values at once."""
    if func in ALONG_AXIS:
        return _rearranged(func, args)
    if func in (aten.mm.default, aten.addmm.default):
        if not isinstance(args[-1], MappedWeights) or not args[-1].rows.is_transposed:
            return None
        product = args[-1].rows.checkpoint.multiply(loaded(args[-2]), args[-1].rows)
        return product if func is aten.mm.default else product.add_(args[0])
    if not isinstance(args[0], MappedWeights):
        return None
    rows = args[0].rows
    if func in (aten.detach.default, aten.alias.default):
        return MappedWeights(rows)
    if func is aten.embedding.default and not rows.is_transposed:
        return args[0].part(args[1], rows.columns)
    if args[0].ndim == 2 and (func is aten.t.default or (func is aten.permute.default and list(args[1]) == [1, 0])):
        return MappedWeights(replace(rows, is_transposed=not rows.is_transposed))
    return None


class Checkpoint:
    """The tensors of a folder. `multiply` gives inputs times the transpose of some rows."""

    def __init__(self, folder: Path, multiply: Callable[[torch.Tensor, Rows], torch.Tensor]) -> None:
        self.multiply = multiply
        self.stored: list[Stored] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self._descriptors: list[int] = []
        names = ["model.safetensors"]
        if not (folder / names[0]).exists():
            names = sorted(set(json.loads((folder / f"{names[0]}.index.json").read_bytes())["weight_map"].values()))
        for name in names:
            self._add(folder / name)

    def __del__(self) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)

    def _add(self, path: Path) -> None:
        """The library safetensors maps a file whole, which fails for one that is larger than the memory. twinrun has
        checked the header before it starts a worker."""
        descriptor = os.open(path, os.O_RDONLY)
        self._descriptors.append(descriptor)
        [length] = struct.unpack("<Q", os.pread(descriptor, 8, 0))
        for name, entry in json.loads(os.pread(descriptor, length, 8)).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] not in TYPES:
                raise InputError(f"{path} stores {name} as {entry['dtype']}. Give --ref torch:stream=off")
            shape, dtype = entry["shape"], TYPES[entry["dtype"]]
            offset, count = 8 + length + entry["data_offsets"][0], math.prod(shape)
            if count == 0:
                self.tensors[name] = torch.empty(shape, dtype=dtype)
            elif entry["dtype"] in FLOATS and len(shape) in (2, 3) and shape[-1] >= SHORTEST_ROW:
                names = torch.arange(count // shape[-1]).view(*shape[:-1], 1) + (len(self.stored) << ROW_BITS)
                self.stored.append(Stored(descriptor, offset, dtype, shape[-1]))
                self.tensors[name] = MappedWeights(Rows(self, names, shape[-1]))
            else:
                self.tensors[name] = Stored(descriptor, offset, dtype, count).rows(0, 1).reshape(shape).clone()
