"""A cache on disk of compiled TensorRT engines and IREE modules.

An entry's key is a hash of everything that the build depends on, so a changed model never gets a stale entry.
"""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import Message

from twinrun.workers.file_store import hash_file

FORMAT_VERSION = 1


def folder() -> Path:
    root = os.environ.get("TWINRUN_CACHE") or Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "twinrun"
    )
    return Path(root, f"compiled-v{FORMAT_VERSION}")


def _external_data_files(message: Message) -> set[str]:
    """The external data files that any tensor in the message refers to, at any depth."""
    if isinstance(message, onnx.TensorProto):
        return {entry.value for entry in message.external_data if entry.key == "location"}
    found: set[str] = set()
    for field, value in message.ListFields():
        if field.message_type is not None:
            found.update(*map(_external_data_files, [value] if isinstance(value, Message) else value))
    return found


def model_files(path: Path) -> list[Path]:
    return [
        path,
        *(path.parent / name for name in sorted(_external_data_files(onnx.load(path, load_external_data=False)))),
    ]


def fetch(files: list[Path], build_settings: object, build: Callable[[], bytes]) -> tuple[bytes, bool]:
    """Returns the result of `build`, and whether it came from the cache.

    `build_settings` holds whatever else the result depends on besides `files`: the version, options and device.
    """
    key = json.dumps([[hash_file(file) for file in files], build_settings])
    path = folder() / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        # An entry starts with its own hash, so that a damaged one is built again and never run.
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            with suppress(OSError):
                os.utime(path)  # Pruning reads the modification time as the time of last use.
            return stored[32:], True
    built = build()
    with suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as partial:
            partial.write(hashlib.sha256(built).digest() + built)
        os.replace(partial.name, path)
    return built, False
