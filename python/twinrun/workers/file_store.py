"""Keeps the files that twinrun sends to another machine. docs/protocol.md describes the requests."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from twinrun.workers.wire import InputError, Request

REQUESTS = ("offer", "append", "commit")


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _hold(path: Path, how: int) -> int:
    """Returns a descriptor that locks the file or folder until it is closed."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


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
        self._offered: set[Path] = set()  # Since the last load.
        self._held: dict[Path, int] = {}

    def _is_whole(self, folder: Path) -> bool:
        return all((folder / name).is_file() and hash_file(folder / name) == own for name, own in self._hashes.items())

    def _keep_held(self, descriptor: int) -> None:
        if self._target in self._held:
            os.close(self._held[self._target])
        self._held[self._target] = descriptor

    def _take_target(self) -> bool:
        """Keeps `cache prune` away from the folder, and returns whether that is whole."""
        with suppress(FileNotFoundError):
            self._keep_held(_hold(self._target, fcntl.LOCK_SH))
            os.utime(self._target)  # Pruning reads the modification time as the time of last use.
            return self._is_whole(self._target)
        return False

    def start_load(self) -> None:
        """Lets go of the files that only earlier loads needed."""
        for folder in set(self._held) - self._offered:
            os.close(self._held.pop(folder))
            if folder.parent == self._temporary:
                shutil.rmtree(folder, ignore_errors=True)
        self._offered = set()

    def _kept(self) -> list[tuple[str, Path]]:
        places = {"sent": self._cache, "compiled": self._cache.with_name("compiled-v1")}
        found = [(kind, path) for kind, folder in places.items() for path in folder.glob("*")]
        return [(kind, path) for kind, path in found if re.fullmatch("[0-9a-f]{64}", path.name)]

    def listing(self) -> dict[str, Any]:
        """What is kept on this machine, with the fields of `twinrun cache list`."""
        items = []
        for kind, path in self._kept():
            with suppress(FileNotFoundError):
                files = sorted(filter(Path.is_file, [path, *path.rglob("*")]))
                names = ", ".join(file.name for file in files) if kind == "sent" else ""
                size, days = sum(file.stat().st_size for file in files), (time.time() - path.stat().st_mtime) / 86400
                items.append({"kind": kind, "path": str(path), "source": names, "bytes": size, "unused_days": days})
        return {"folder": str(self._cache.parent), "items": items}

    def remove(self, name: str) -> bool:
        """Returns False, and removes nothing, if a worker is using the item."""
        for path in (path for _, path in self._kept() if str(path) == name):
            try:
                held = _hold(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            os.close(held)
        return True

    def _offer(self, request: Request) -> Path | None:
        self._hashes = dict(request.options)
        for name in self._hashes:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise InputError(f"{name} lies outside the model's folder, so it cannot be sent. Move it there")
        key = hashlib.sha256(json.dumps(sorted(self._hashes.items())).encode()).hexdigest()
        self._target = (self._temporary if request.text == "temporary" else self._cache) / key
        self._offered.add(self._target)
        if self._take_target():
            return self._target
        shutil.rmtree(self._arriving, ignore_errors=True)
        self._temporary.mkdir(exist_ok=True)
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
        held = _hold(self._arriving, fcntl.LOCK_SH)  # The lock moves with the folder.
        try:
            os.replace(self._arriving, self._target)
        except OSError:
            os.close(held)
            if not self._take_target():  # Another twinrun may have sent the same files meanwhile.
                raise
        else:
            self._keep_held(held)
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
