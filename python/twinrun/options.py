"""Keyword arguments, and the flags that they stand for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Each is the flag of the same name, with dashes for underscores. A mapping stands for NAME=VALUE."""

    ref: str
    test: str | Sequence[str]
    precision: str
    atol: float | Mapping[str, float]
    rtol: float | Mapping[str, float]
    min_cosine: float | Mapping[str, float]
    map: Mapping[str, str]
    ignore_output: str | Sequence[str]
    layers: bool
    vary_shapes: bool
    shape: Sequence[int] | Mapping[str, int | Sequence[int]]
    dtype: str | Mapping[str, str]
    fill: Mapping[str, float]
    samples: int
    image_size: int | Sequence[int]
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]
    channels: str
    layout: str
    timeout: float
    seed: int
    junit: PathLike


def _text(value: Any) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fspath(value)
    return (",".join(map(str, value)) or "[]") if isinstance(value, Sequence) else str(value)


def to_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is None or isinstance(value, bool):
            flags += [flag] if value else []
        elif isinstance(value, Mapping):
            flags += [f"{flag}={name}={_text(each)}" for name, each in value.items()]
        elif isinstance(value, (list, tuple)) and all(isinstance(each, str) for each in value) and key != "shape":
            flags += [f"{flag}={each}" for each in value]
        else:
            flags.append(f"{flag}={_text(value)}")
    return flags
