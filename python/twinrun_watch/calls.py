"""Writes the files of one call, as include/twinrun_mark.h does in C. docs/apps.md describes them."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

_numbers: dict[str, Iterator[int]] = {}
# `is_inside`: it is in a call that is being recorded. `may_wait`: it is the program's, and not that of a caller.
thread = threading.local()


class Serving(BaseException):
    """Leaves a function whose module is now being served on `listener`."""

    def __init__(self, listener: Any) -> None:
        super().__init__()
        self.listener = listener


def folder() -> str:
    """Empty unless the program is being watched, and inside a call that is being recorded."""
    return "" if getattr(thread, "is_inside", False) else os.environ.get("TWINRUN_WATCH", "")


@contextmanager
def inside() -> Iterator[None]:
    """What a runtime calls while it runs is part of its call."""
    before, thread.is_inside = getattr(thread, "is_inside", False), True
    try:
        yield
    finally:
        thread.is_inside = before


def model_path(source: Any, extension: str) -> str:
    """The file of a model that was given by its path, or as bytes. Empty for anything else."""
    if isinstance(source, (str, os.PathLike)):
        return os.path.abspath(source)
    if not isinstance(source, (bytes, bytearray)) or not folder():
        return ""
    path = os.path.join(os.path.dirname(folder()), "models", f"{len(source)}-{zlib.crc32(source)}{extension}")
    if not os.path.exists(path):
        partial = f"{path}.{os.getpid()}.{threading.get_ident()}"
        with open(partial, "wb") as file:
            file.write(source)
        os.replace(partial, path)
    return path


class Call:
    """One call into a runtime. Making its folder claims a number for it, among all threads and processes."""

    def __init__(self, runtime: str, model: str = "", network: str = "") -> None:
        self._run, self._given = folder(), ""
        self._counts = {"in": 0, "out": 0}
        for number in _numbers.setdefault(self._run, itertools.count(1)):
            self._number, self._folder = number, os.path.join(self._run, "calls", str(number))
            with suppress(FileExistsError):
                os.mkdir(self._folder)
                break
        self.note(runtime=runtime, network=network or model, model=model, python=sys.executable)

    def note(self, **facts: str) -> None:
        with open(os.path.join(self._folder, "about"), "ab") as file:
            file.write(b"".join(os.fsencode(f"{key}\0{value}\0") for key, value in facts.items()))

    def _find_given(self, array: Any) -> None:
        data = array.reshape(-1).view(np.uint8)
        key = f"key-{zlib.crc32(data[:: (data.size >> 16) | 1].tobytes()):08x}"
        names = (each for each in (key, str(self._number)) if os.path.isdir(os.path.join(self._run, "given", each)))
        self._given = next(names, "")
        self.note(key=key, given=self._given)

    def _record(self, kind: str, name: str, value: Any, may_resize: bool) -> Any:
        if not isinstance(value, (np.ndarray, np.generic)) or value.dtype.kind not in "fiub":
            self.note(unread=name)
            return None
        array, stem = np.asarray(value, order="C"), f"{kind}{self._counts[kind]}"
        np.save(os.path.join(self._folder, stem), array)
        self._counts[kind] += 1
        if stem == "in0":
            self._find_given(array)
        self.note(**{f"{kind}put": name})
        for suffix in (".npy", ".other.npy")[: 1 + may_resize] if self._given else ():
            with suppress(FileNotFoundError):
                given = np.load(os.path.join(self._run, "given", self._given, stem + suffix))
                self.note(taken=stem)
                return given
        return None

    def input(self, name: str, value: Any, may_resize: bool = True) -> Any:
        """Records an array. Returns the one that twinrun has given in its place, or None."""
        return self._record("in", name, value, may_resize)

    def output(self, name: str, value: Any, may_resize: bool = True) -> Any:
        return self._record("out", name, value, may_resize)


def or_own(given: Any, own: Any) -> Any:
    return own if given is None else given
