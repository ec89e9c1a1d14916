"""Keeps the files that twinrun sends to another machine. docs/protocol.md describes the requests."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from twinrun.workers.wire import InputError, Request

REQUESTS = ("offer", "append", "commit")


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class FileStore:
    """A model's files are kept together, in a folder that is named by their names and their hashes.

    They are real files, because runtimes refuse external weights that are links.
    """

    def __init__(self, work_folder: Path) -> None:
        self._cache = work_folder.parent
        self._arriving = work_folder / "arriving"
        self._temporary = work_folder / "temporary"
        self._hashes: dict[str, str] = {}
        self._target = self._temporary

    def _is_whole(self, folder: Path) -> bool:
        return all((folder / name).is_file() and hash_file(folder / name) == own for name, own in self._hashes.items())

    def _offer(self, request: Request) -> Path | None:
        self._hashes = dict(request.options)
        for name in self._hashes:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise InputError(f"{name} lies outside the model's folder, so it cannot be sent. Move it there")
        key = hashlib.sha256(json.dumps(sorted(self._hashes.items())).encode()).hexdigest()
        self._target = self._temporary if request.text == "temporary" else self._cache / key
        if self._is_whole(self._target):
            return self._target
        for folder in (self._arriving, self._temporary) if self._target == self._temporary else (self._arriving,):
            shutil.rmtree(folder, ignore_errors=True)
        for name in self._hashes:
            (self._arriving / name).parent.mkdir(parents=True, exist_ok=True)
            (self._arriving / name).touch()
        return None

    def _append(self, request: Request) -> None:
        for piece in request.tensors:
            if piece.name not in self._hashes:
                raise RuntimeError(f"{piece.name} was not offered")
            with open(self._arriving / piece.name, "ab") as file:
                file.write(piece.array.data)

    def _commit(self) -> Path:
        if not self._is_whole(self._arriving):
            raise InputError(f"{', '.join(self._hashes)} changed while it was being sent. Run it again")
        if self._target.exists() and not self._is_whole(self._target):
            os.replace(self._target, tempfile.mkdtemp(dir=self._arriving.parent))
        try:
            os.replace(self._arriving, self._target)
        except OSError:
            if not self._is_whole(self._target):  # Another twinrun may have sent the same files meanwhile.
                raise
        return self._target

    def answer(self, request: Request) -> Path | None:
        """Returns the folder that holds the offered files, once one does."""
        try:
            if request.type == "append":
                self._append(request)
                return None
            return self._offer(request) if request.type == "offer" else self._commit()
        except OSError as error:
            shutil.rmtree(self._arriving, ignore_errors=True)
            raise OSError(
                f"cannot write in {self._cache}: {error.strerror}. Make room, or set TWINRUN_CACHE there"
            ) from error
