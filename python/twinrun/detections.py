"""The functions that work on detections: boxes and score. docs/boxes.md and docs/datasets.md give their options."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from twinrun.live import LiveObjects
from twinrun.options import BoxesOptions, PathLike, ScoreOptions, to_flags
from twinrun.program import execute
from twinrun.results import InputError, Result

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _rows(frame: Any) -> Any:
    if hasattr(frame, "detach"):
        frame = frame.detach().cpu().double()
    try:
        return np.asarray(frame, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"a frame must be an array of numbers with a row for each box: {error}") from None


def _is_coco_results(detections: Any) -> bool:
    return isinstance(detections, list) and bool(detections) and isinstance(detections[0], Mapping)


def _as_json_file(data: Any, path: Path) -> str:
    if isinstance(data, (str, os.PathLike)):
        return os.fspath(data)

    def to_json(value: Any) -> Any:
        # pycocotools keeps a mask's run lengths as bytes. Any other value that JSON lacks is an array or a tensor.
        return value.decode() if isinstance(value, bytes) else value.tolist()

    path.write_text(json.dumps(data, default=to_json), encoding="utf-8")
    return str(path)


def _as_box_files(detections: Any, folder: Path) -> str:
    if isinstance(detections, (str, os.PathLike)) or _is_coco_results(detections):
        return _as_json_file(detections, folder.with_suffix(".json"))
    if isinstance(detections, Sequence) and any(_rows(each).ndim > 1 for each in detections):
        detections = dict(enumerate(detections))
    elif not isinstance(detections, Mapping):
        detections = dict(enumerate(detections)) if _rows(detections).ndim == 3 else {0: detections}
    folder.mkdir()
    for name, frame in detections.items():
        if "/" in str(name) or str(name).startswith("."):
            raise InputError(f"a frame is named {name!r}; a name cannot hold a slash or start with a dot")
        np.save(folder / f"{name}.npy", _rows(frame))
    return str(folder)


def boxes(reference: Any, test: Any, **options: Unpack[BoxesOptions]) -> Result:
    """Compares two sets of detections.

    Each set is a path, an array with a row for each box, a list or dict of such arrays (one for each frame), or a list
    of COCO results.
    """
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        paths = [_as_box_files(reference, Path(folder, "reference")), _as_box_files(test, Path(folder, "test"))]
        return execute(["boxes", *to_flags(options), "--", *paths], Path(folder), LiveObjects(None))


def score(
    protocol: str, truth: PathLike | Mapping[str, Any], *predictions: Any, **options: Unpack[ScoreOptions]
) -> Result:
    """Scores each set of predictions against the ground truth.

    `protocol` is "coco" or "kitti". For COCO, the loaded JSON may be given in place of any path.
    """
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        paths = [_as_json_file(each, Path(folder, f"set_{i}.json")) for i, each in enumerate([truth, *predictions])]
        return execute(["score", *to_flags(options), "--", protocol, *paths], Path(folder), LiveObjects(None))
