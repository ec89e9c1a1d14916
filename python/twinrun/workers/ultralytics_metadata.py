"""The worker that reads Ultralytics' metadata from a checkpoint, TorchScript, LiteRT or an engine. It runs no code."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any

from twinrun.workers import pickles
from twinrun.workers.wire import Request, Tensor

TASKS = {
    "Detect": "detect",
    "Segment": "segment",
    "Pose": "pose",
    "OBB": "obb",
    "Classify": "classify",
    "RTDETR": "detect",
}


def _of_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = pickles.outline_of(path)
    model = pickles.module_in(checkpoint, pickles.StandIn).state
    head = type(list(model["_modules"]["model"].state["_modules"].values())[-1]).__name__
    return {
        "author": "Ultralytics",
        "checkpoint": True,
        "task": next((task for name, task in TASKS.items() if name in head), head),
        "head": head,
        "names": model["names"],
        "imgsz": (checkpoint.get("train_args") or {}).get("imgsz") or 640,
        "channels": (model.get("yaml") or {}).get("channels", 3),
    }


def _read(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            stored = [
                name for name in archive.namelist() if name == "metadata.json" or name.endswith("/extra/config.txt")
            ]
            return json.loads(archive.read(stored[0])) if stored else _of_checkpoint(path)
    with path.open("rb") as file:
        return json.loads(file.read(int.from_bytes(file.read(4), "little")))


class Metadata:
    def __init__(self, path: Path) -> None:
        try:
            text = json.dumps(_read(path), ensure_ascii=False)
        except (AttributeError, LookupError, TypeError, ValueError, zipfile.BadZipFile):
            text = ""  # The file's own runtime says what is wrong with it.
        self.info = {"settings": {"metadata": text}}

    def run(self, _: list[Tensor]) -> list[Tensor]:
        return []


def describe() -> dict[str, Any]:
    return {}


def load(request: Request) -> Metadata:
    return Metadata(Path(request.text))
