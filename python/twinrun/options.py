"""The keyword arguments of the API's functions, and their conversion to command-line flags."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

PathLike = str | os.PathLike[str]


class Reports(TypedDict, total=False):
    """The report files to write."""

    junit: PathLike
    html: PathLike
    markdown: PathLike
    all_rows: bool


class _CacheUse(TypedDict, total=False):
    """Where downloads are cached, and whether they are allowed."""

    cache_dir: PathLike
    offline: bool


class InspectOptions(Reports, _CacheUse, total=False):
    """The options of `inspect`."""

    allow_code: bool


class _DownloadOptions(_CacheUse, total=False):
    """The same, and how long to wait."""

    timeout: float


class _ShardOptions(TypedDict, total=False):
    """How the work is split into shards, which may run on Slurm."""

    shard: str
    slurm: bool
    shards: int
    sbatch: str | Sequence[str]


class _CaseFilter(TypedDict, total=False):
    """Which cases of a suite to take."""

    only: str | Sequence[str]
    tag: str | Sequence[str]
    exclude: str | Sequence[str]


class CacheOptions(Reports, _DownloadOptions, _CaseFilter, total=False):
    """The options of `cache`."""

    max_size: str
    max_age: float
    host: str
    python: str


class SuiteOptions(Reports, _DownloadOptions, _CaseFilter, _ShardOptions, total=False):
    """The options of `suite`."""

    on: str | Sequence[str]
    iree_config: PathLike | Sequence[str]
    ref: str
    list: bool
    allow_code: bool
    expectations: PathLike
    update_expectations: bool
    baseline: PathLike
    locate: bool
    fix: bool
    jobs: int
    memory: str
    out: PathLike
    resume: bool
    seed: int


class _BoxMatching(Reports, total=False):
    """How detections are read and paired, and how much they may differ."""

    format: str
    columns: str | Sequence[str]
    iou: float
    distance: float
    overlap: str
    score_threshold: float
    nms_iou: float
    max_boxes: int
    range: Sequence[float]
    min_recall: float
    max_extra: int
    tolerance: Mapping[str, float]
    precision: str


class _BoxReading(_BoxMatching, total=False):
    """The same, for two sides that may write their boxes in other ways."""

    test_format: str
    test_columns: str | Sequence[str]
    degrees: str
    min_score: float


class WatchOptions(Reports, total=False):
    """The options of `watch`."""

    timeout: float


class AppsOptions(_BoxReading, total=False):
    """The options of `apps`."""

    timeout: float
    recipes: PathLike
    quick: bool


class BoxesOptions(_BoxReading, total=False):
    """The options of `boxes`."""

    images: PathLike
    points: PathLike
    pillar_size: float | Sequence[float]
    point_range: Sequence[float]
    max_pillars: int
    max_points: int
    point_fields: int


class _AccuracyDrop(Reports, total=False):
    """How a drop in accuracy is measured, and how large it may be."""

    max_drop: float
    metric: str
    bootstrap: int
    seed: int


class ScoreOptions(_AccuracyDrop, total=False):
    """The options of `score`."""

    iou_type: str
    split: PathLike
    loose: bool


class _TextModel(TypedDict, total=False):
    """Where a model's tokenizer is, and whether its own code may run."""

    tokenizer: PathLike
    allow_code: bool


class DatasetOptions(_AccuracyDrop, _DownloadOptions, _TextModel, total=False):
    """The options that `eval` and `quantize` share."""

    model: PathLike
    data: Any
    labels: Any
    preset: str
    task: str
    batch: int
    limit: int
    set: Mapping[str, Any]
    preprocess: Any
    decode: Any
    skip_bad: bool
    definitions: PathLike
    source: PathLike
    entry: str | int


class _CalibrationFiles(TypedDict, total=False):
    """Saved calibration statistics and layer precisions to quantize a model with."""

    statistics: PathLike
    levels: PathLike
    symmetric: bool


class QuantizeOptions(DatasetOptions, _CalibrationFiles, total=False):
    """The options of `quantize`."""

    to: str
    on: str
    method: str
    percentile: float
    weight_bits: int
    calibration_samples: int
    save_statistics: PathLike
    save_levels: PathLike
    tensorrt_cache: PathLike
    tensorrt_release: str


class SelftestOptions(Reports, total=False):
    """The options of `selftest`."""

    on: str | Sequence[str]
    timeout: float


class EvalOptions(DatasetOptions, _CalibrationFiles, _ShardOptions, total=False):
    """The options of `eval`."""

    reference: float
    out: PathLike
    dump_inputs: PathLike


class _InputOptions(_DownloadOptions, total=False):
    """How inputs are generated, or made from pictures."""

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
    seed: int


class BenchOptions(Reports, _InputOptions, _CalibrationFiles, _TextModel, total=False):
    """The options of `bench`."""

    config: PathLike
    batch: int | Sequence[int]
    threads: int | Sequence[int]
    prompts: PathLike | Sequence[str | Sequence[Mapping[str, Any]]]
    steps: int
    in_flight: int
    iterations: int
    warmup: int
    time_limit: float
    profile: bool
    precision: str
    baseline: PathLike
    max_slowdown: float


class Options(_BoxMatching, _InputOptions, total=False):
    """The options of `compare`, `locate`, `fix`, `run` and `diff`.

    Each becomes the flag of the same name, with dashes for underscores. A mapping becomes one NAME=VALUE for each item.
    """

    ref: str
    test: str | Sequence[str]
    atol: float | Mapping[str, float]
    rtol: float | Mapping[str, float]
    min_cosine: float | Mapping[str, float]
    map: Mapping[str, str]
    ignore_output: str | Sequence[str]
    layers: bool
    vary_shapes: bool
    prompts: PathLike | Sequence[str | Sequence[Mapping[str, Any]]]
    steps: int
    max_kl: float
    state: Mapping[str, str]
    tokenizer: PathLike
    allow_code: bool
    preset: str
    quick: bool
    memory: str
    boxes: str
    scores: str
    labels: str
    box_count: str


# For these options a list is joined with commas into one value. For any other, a list of strings repeats the flag.
_COMMA_SEPARATED = ("shape", "columns", "test_columns")


def _text(value: Any) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fspath(value)
    return (",".join(map(str, value)) or "[]") if isinstance(value, Sequence) else str(value)


def texts_as_file(texts: Any, stem: Path) -> PathLike:
    """Saves strings, or chats as lists of messages, as JSON Lines. A path stays as it is."""
    if isinstance(texts, (str, os.PathLike)):
        return texts
    path = stem.with_suffix(".jsonl")
    rows = ({"messages": each} if isinstance(each, (list, tuple)) else {"text": each} for each in texts)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def to_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is None or isinstance(value, bool):
            flags += [flag] if value else []
        elif isinstance(value, Mapping):
            flags += [f"{flag}={name}={_text(each)}" for name, each in value.items()]
        elif (
            isinstance(value, (list, tuple))
            and all(isinstance(each, str) for each in value)
            and key not in _COMMA_SEPARATED
        ):
            flags += [f"{flag}={each}" for each in value]
        else:
            flags.append(f"{flag}={_text(value)}")
    return flags
