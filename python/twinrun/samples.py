"""Passes the caller's input samples to the twinrun program, and back to the caller's own modules and callables."""

from __future__ import annotations

import hashlib
import sys
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.results import InputError
from twinrun.workers import trees, wire


@dataclass(frozen=True)
class Leaf:
    """The name and device of one tensor in a sample. `device` is None for a NumPy array."""

    name: str
    device: Any


def _fingerprint(index: int, tensor: wire.Tensor) -> tuple[int, tuple[int, ...], bytes]:
    return index, tensor.array.shape, hashlib.sha256(tensor.array.tobytes()).digest()


def _noncontiguous_strides(value: Any) -> tuple[int, ...] | None:
    """The strides in elements, or None if the tensor is contiguous."""
    if trees.is_torch(value):
        return None if value.is_contiguous() else tuple(value.stride())
    return None if value.flags.c_contiguous else tuple(stride // value.itemsize for stride in value.strides)


def with_strides(value: Any, strides: tuple[int, ...]) -> Any:
    """Copies `value` into memory with the given strides, counted in elements.

    A model gets such a copy in place of the caller's own tensor, since it may write to its inputs.
    """
    shape = tuple(value.shape)
    before = sum(-stride * (size - 1) for size, stride in zip(shape, strides, strict=True) if stride < 0)
    after = sum(stride * (size - 1) for size, stride in zip(shape, strides, strict=True) if stride > 0)
    # Code that ignores the strides should read wrong values, but must not read past the end of the buffer.
    length = before + max(after + 1, int(np.prod(shape)))
    if trees.is_torch(value):
        view = value.new_zeros(length).as_strided(shape, strides)
    else:
        view = np.lib.stride_tricks.as_strided(
            np.zeros(length, value.dtype)[before:], shape, [stride * value.itemsize for stride in strides]
        )
    # Along an axis of stride 0 all elements share their memory, so only the first is written.
    distinct = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in strides)
    view[distinct] = value[distinct]
    return view


class Samples:
    """The caller's samples, written to a folder of .npz files for the twinrun program.

    The files hold contiguous arrays. This object remembers the nesting, devices and strides, so that a live model can
    be called with arguments like the caller's.
    """

    def __init__(self, inputs: Any, folder: Path) -> None:
        """A tensor, a tuple of arguments or a dict of them is one sample. Any other iterable yields several."""
        is_one = trees.is_tensor(inputs) or isinstance(inputs, (tuple, Mapping))
        if not is_one and not isinstance(inputs, Iterable):
            raise InputError(
                f"inputs is {type(inputs).__name__}; give a tensor, a tuple or dict of them, a list of those, or a path"
            )
        self.template: Any = None
        self.leaves: list[Leaf] = []
        self.strides: dict[object, tuple[int, ...]] = {}
        self.strides_text = ""
        folder.mkdir()
        for number, sample in enumerate([inputs] if is_one else inputs):
            self._add(
                sample if isinstance(sample, (tuple, list, Mapping)) else (sample,), folder / f"sample {number}.npz"
            )
        if not self.leaves:
            raise InputError("inputs holds no tensor, so there is nothing to compare")

    def _add(self, sample: Any, path: Path) -> None:
        values: list[tuple[str, Any]] = []
        template = trees.map_tensors(lambda name, value: values.append((name, value)) or np.empty(0), sample)  # type: ignore[func-returns-value]
        if self.template is None:
            self.template = template
            self.leaves = [Leaf(name, value.device if trees.is_torch(value) else None) for name, value in values]
        elif repr(template) != repr(self.template):
            raise InputError(f"{path.stem} is not like the first: only the tensors may differ between samples")
        with zipfile.ZipFile(path, "w") as archive:
            for index, (name, value) in enumerate(values):
                try:
                    tensor = trees.to_wire(name, value)
                except wire.InputError as error:
                    raise InputError(f"input {error}") from None
                if (strides := _noncontiguous_strides(value)) is not None:
                    self.strides[_fingerprint(index, tensor)] = strides
                    self.strides_text = (
                        self.strides_text
                        or f"input {name} has the shape {tuple(value.shape)} and the strides {strides}"
                    )
                member = name if isinstance(sample, Mapping) else f"arr_{index}"
                with archive.open(f"{member}.npy", "w", force_zip64=True) as file:
                    np.save(file, tensor.array.view("V2") if tensor.dtype == "bfloat16" else tensor.array)

    def in_order(self, tensors: list[wire.Tensor]) -> list[wire.Tensor]:
        by_name = {tensor.name: tensor for tensor in tensors}
        if len(tensors) != len(self.leaves):
            raise wire.InputError(
                f"the inputs hold {len(self.leaves)} tensors, and the other side takes only {', '.join(by_name)}"
            )
        return [by_name[leaf.name] for leaf in self.leaves] if isinstance(self.template, Mapping) else tensors

    def restore(
        self, tensors: list[wire.Tensor], module_device: Any, contiguous: bool, moves: bool = False
    ) -> dict[str, Any]:
        """Gives each tensor back the type (NumPy or PyTorch), device and strides that it had in the caller's sample.

        If `module_device` is set, NumPy arrays become PyTorch tensors on it, since a module cannot take arrays. With
        `moves`, tensors on the CPU go there too.
        """
        restored = {}
        for index, (leaf, tensor) in enumerate(zip(self.leaves, self.in_order(tensors), strict=True)):
            device = module_device if leaf.device is None or (moves and leaf.device.type == "cpu") else leaf.device
            value = (
                wire.to_array(tensor)
                if device is None
                else sys.modules["twinrun.workers.torch_runtime"].to_torch(tensor).to(device)
            )
            strides = self.strides.get(_fingerprint(index, tensor)) if self.strides and not contiguous else None
            keeps_strides = strides is not None and (leaf.device is None) == (device is None)
            restored[leaf.name] = with_strides(value, strides) if keeps_strides and strides else value
        return restored

    def call(self, model: Any, values: Mapping[str, Any]) -> Any:
        arguments = trees.map_tensors(lambda name, _: values[name], self.template)
        return model(**arguments) if isinstance(arguments, Mapping) else model(*arguments)
