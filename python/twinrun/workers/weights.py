"""The weights of a model's layers in one layout, as src/core/weights.h describes them."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any, Callable

import numpy as np

from twinrun.workers.wire import Array, Request, Tensor, from_array

# An input "twinrun.weights.INDEX.values" or "twinrun.weights.INDEX.bias" takes the place of that layer's own.
SUBSTITUTE_PREFIX = "twinrun.weights."
# With this input, a request for a layer's weights wants only a part: the first row, the end, the step and the columns.
PART_INPUT = "twinrun.part"
OF_EACH_ROW = ("bias", "bias_steps", "fold_factors", "fold_shifts", "stored_order")


@dataclass
class Weights:
    """Real numbers, with the output channels on the first axis. `scales` broadcast to `values`."""

    values: Array
    format: str
    scales: Array | None = None
    bias: Array | None = None
    bias_steps: Array | None = None
    fold_factors: Array | None = None
    fold_shifts: Array | None = None
    input_factors: Array | None = None
    stored_order: Array | None = None
    # In place of `scales`: each block of so many values spreads the format's levels over its largest magnitude.
    block_size: Array | None = None

    def of_rows(self, rows: slice) -> Weights:
        """For values that are those rows already."""
        return replace(self, **{key: getattr(self, key)[rows] for key in OF_EACH_ROW if getattr(self, key) is not None})

    def rearranged(self, change: Callable[[Array], Array]) -> Weights:
        scales = None if self.scales is None else change(np.broadcast_to(self.scales, self.values.shape))
        return Weights(change(self.values), self.format, scales)

    def with_bias(self, bias: Weights | None) -> Weights:
        if bias is not None:
            self.bias = bias.values
            self.bias_steps = None if bias.scales is None else np.broadcast_to(bias.scales, bias.values.shape)
        return self

    def with_summed_bias(self, bias: Weights | None, input_scale: float | None) -> Weights:
        """An integer kernel adds an int32 bias to its sum of products, whatever scale the file states for the bias.
        `input_scale` is None if the input is not quantized ahead of time."""
        if bias is None or bias.format != "int32" or bias.scales is None or self.scales is None or input_scale is None:
            return self.with_bias(bias)
        of_rows = np.broadcast_to(self.scales, self.values.shape).reshape(len(self.values), -1)[:, 0]
        codes = np.divide(bias.values, bias.scales, out=np.zeros(bias.values.shape), where=bias.scales != 0)
        return self.with_bias(Weights(codes * input_scale * of_rows, bias.format, input_scale * of_rows))


@dataclass
class WeightedLayer:
    """`role` is "product", "table" or "gains". `read` gives None for a form that it cannot read.

    With a `shape`, which is its rows and columns, `read` also takes a slice of the rows and a count of columns.
    """

    name: str
    description: str
    role: str
    read: Callable[..., Weights | None]
    source: tuple[str, int] | None = None
    shape: tuple[int, ...] = ()


def spread(scales: Array, shape: tuple[int, ...], axis: int = 0) -> Array:
    """Makes scales broadcast to that shape. They are one for each place along the axis, or, if they have the shape's
    rank, one for each block."""
    if scales.ndim != len(shape) or scales.size == 1:
        return scales.reshape([scales.size if each == axis % len(shape) else 1 for each in range(len(shape))])
    for each, (blocks, length) in enumerate(zip(scales.shape, shape)):
        if blocks not in (1, length):
            scales = np.repeat(scales, -(-length // blocks), each).take(np.arange(length), each)
    return scales


def unpacked(data: Array, bits: int, count: int, signed: bool) -> Array:
    """Integers of 2 or 4 bits, which fill each byte from its lowest bit."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = ((data.view(np.uint8).reshape(-1, 1) >> shifts) & (2**bits - 1)).ravel()[:count].astype(np.int8)
    return np.asarray(np.where(codes >= 2 ** (bits - 1), codes - 2**bits, codes) if signed else codes)


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def substitutes_in(inputs: list[Tensor]) -> dict[tuple[int, str], Array]:
    """By the layer's index, and "values" or "bias"."""
    given = (each for each in inputs if each.name.startswith(SUBSTITUTE_PREFIX))
    return {(int(each.name.split(".")[2]), each.name.split(".")[3]): each.array for each in given}


def _text(name: str, text: str) -> Tensor:
    return Tensor(name, "uint8", np.frombuffer(text.encode(), np.uint8))


def answer(layers: list[WeightedLayer], request: Request) -> list[Tensor]:
    """The reply to the request "weights"."""
    if not request.option("index"):
        listed: list[dict[str, Any]] = []
        for layer in layers:
            place = dict(zip(("file", "line"), layer.source or ()), shape=layer.shape)
            listed.append({"name": layer.name, "description": layer.description, "role": layer.role, **place})
        return [_text("layers", json.dumps(listed))]
    layer = layers[int(request.option("index"))]
    part = next((each.array.tolist() for each in request.tensors if each.name == PART_INPUT), None)
    weights = layer.read(slice(*part[:3]), part[3]) if part else layer.read()
    if weights is None or weights.values.size == 0:
        return []
    rows = 1 if layer.role == "gains" else len(weights.values)
    parts = {key: value.ravel() for key, value in vars(weights).items() if key != "format" and value is not None}
    parts["values"] = parts["values"].reshape(rows, -1)
    if weights.scales is not None:
        scales = np.abs(np.broadcast_to(weights.scales, weights.values.shape)).reshape(rows, -1)
        parts["scales"] = scales[:, :1] if (scales == scales[:, :1]).all() else scales
    floats = [from_array(key, np.ascontiguousarray(value, np.float32)) for key, value in parts.items()]
    return [_text("format", weights.format), *floats]
