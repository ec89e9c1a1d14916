"""Reads the weights in an ncnn .bin file. They follow each other with no index, in the order of the layers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from twinrun.workers.traces import weight_in_steps
from twinrun.workers.weights import WeightedLayer, Weights, from_bfloat16
from twinrun.workers.wire import Array

# A layer's weights begin with a tag that gives their type. No real weight has the bits of these.
TAGS = {0x01306B47: "float16", 0x01348B83: "bfloat16", 0x000D4B38: "int8"}
FLOAT_TAGS = (0, 0x0002C056)

# The keys of the settings that give the number of weights, whether there is a bias, and whether there are int8 scales.
PRODUCT_KEYS = {"InnerProduct": (2, 1, 8), "Convolution": (6, 5, 8), "Deconvolution": (6, 5, -1)}
# How many vectors of floats some other layers have, each as long as their first setting says.
VECTORS = {"BatchNorm": 4, "Bias": 1, "PReLU": 1}


@dataclass
class Int8Layer:
    """It rounds what it reads, times `input_scale`, to int8. With `output_scale` it gives such integers too."""

    weight_steps: float
    input_scale: float
    output_scale: float = 0


@dataclass
class Contents:
    layers: list[WeightedLayer] = field(default_factory=list)
    int8: dict[str, Int8Layer] = field(default_factory=dict)  # By the layer's name.


def stored_formats(path: Path) -> set[str]:
    words = np.fromfile(path, np.uint32)
    return {name for tag, name in TAGS.items() if (words == tag).any()}


class _Walk:
    def __init__(self, path: Path) -> None:
        self.data, self.place = np.fromfile(path, np.uint8), 0
        self.int8: dict[str, Int8Layer] = {}

    def take(self, count: int, dtype: str = "float32") -> Array:
        start, size = self.place, count * np.dtype(dtype).itemsize
        self.place += -(-size // 4) * 4
        return np.frombuffer(self.data, dtype, count, start)

    def tagged(self, count: int) -> tuple[Array, str]:
        tag = int(self.take(1, "uint32")[0])
        kind = "float32" if tag in FLOAT_TAGS else TAGS[tag]
        return self.take(count, "uint16" if kind == "bfloat16" else kind), kind


def _real(codes: Array, kind: str, rows: int, bias: Array | None, inverse_scales: Array | None) -> Weights:
    values = (from_bfloat16(codes) if kind == "bfloat16" else codes.astype(np.float32)).reshape(rows, -1)
    if inverse_scales is None or kind != "int8":
        return Weights(values, kind, bias=bias)
    scales = 1 / np.repeat(inverse_scales, rows // len(inverse_scales))[:, None]
    return Weights(values * scales, kind, scales, bias)


def _layer_in(walk: _Walk, kind: str, name: str, settings: dict[int, int]) -> WeightedLayer | None:
    keys = next((keys for start, keys in PRODUCT_KEYS.items() if kind.startswith(start)), None)
    rows = settings.get(0, 0)
    if kind in VECTORS:
        walk.take(VECTORS[kind] * rows)
    elif kind == "LayerNorm":
        walk.take(2 * rows * settings.get(2, 1))
    elif kind == "MemoryData":
        walk.take(math.prod(settings.get(key) or 1 for key in (0, 1, 11, 2)))
    elif kind == "Embed":
        codes, stored = walk.tagged(settings[3])
        walk.take(rows * settings.get(2, 0))
        return WeightedLayer(name, f"{name}: {kind}", "table", partial(_real, codes, stored, settings[1], None, None))
    elif keys is not None:
        codes, stored = walk.tagged(settings[keys[0]])
        bias, scales, term = walk.take(rows) if settings.get(keys[1]) else None, None, settings.get(keys[2], 0)
        if term:
            scales = walk.take(rows if "DepthWise" not in kind else settings.get(7, 1) if term % 100 == 1 else 1)
            steps = weight_in_steps(codes.reshape(rows, -1)) if stored == "int8" else 0
            walk.int8[name] = Int8Layer(steps, *walk.take(2 if term > 100 else 1).tolist())
        return WeightedLayer(name, f"{name}: {kind}", "product", partial(_real, codes, stored, rows, bias, scales))
    return None


def read_contents(structure: Path, path: Path) -> Contents:
    """They are empty if a layer has weights of a kind that is not known here, since all after it would be misread."""
    walk, layers = _Walk(path), []
    try:
        for words in (line.split() for line in structure.read_text(errors="replace").splitlines()[2:] if line.strip()):
            pairs = (each.split("=") for each in words[4:] if "=" in each)
            settings = {int(key): int(value) for key, value in pairs if value.isdigit()}
            layers.append(_layer_in(walk, words[0], words[1], settings))
    except (ValueError, LookupError):
        return Contents()
    return Contents(list(filter(None, layers)), walk.int8) if walk.place == len(walk.data) else Contents()
