"""Reads recordings, through libsndfile."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.workers.wire import InputError, StageError

# libsndfile reads what is left of a file that is cut short, and only its log says so.
SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Data Size|riff|Riff size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
SHORT_OGG = re.compile("lacks an end-of-stream|Junk after the last page")
# A program that writes to a pipe cannot know the size, and states about the largest that there is.
UNKNOWN_SIZES = range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 0x100010000)
# Without one of these headers, the length of an MP3 is only an estimate.
MP3_LENGTH = re.compile(rb"\0(Xing|Info|VBRI)\0")


def _missing_part(path: str, file: Any, frames: int) -> str:
    for stated, present in (map(int, found) for found in SHORT_CHUNK.findall(file.extra_info)):
        if stated > present and not any(stated in sizes for sizes in UNKNOWN_SIZES):
            return f"it has {present} of its {stated} bytes"
    if SHORT_OGG.search(file.extra_info):
        return "its last page is not whole"
    if frames < file.frames and (file.format != "MP3" or MP3_LENGTH.search(Path(path).read_bytes())):
        return f"it has {frames} of its {file.frames} samples"
    return ""


def read_sound(path: str, rate: int) -> Any:
    """Returns mono samples between -1 and 1, at the given rate."""
    try:
        import soundfile
        from scipy.signal import resample_poly
    except (ImportError, OSError) as error:
        raise StageError("start", f"sound cannot be read: {error}. Run pip install soundfile scipy") from error

    if not os.path.isfile(path):
        raise InputError(f"cannot read the recording {path}: there is no such file, or several fit that name")
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            samples = file.read(file.frames, always_2d=True)
            missing = _missing_part(path, file, len(samples))
    except (RuntimeError, TypeError, ValueError, MemoryError) as error:
        with open(path, "rb") as raw:
            if raw.read(23) == b"version https://git-lfs":
                raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run git lfs pull") from error
        reason = str(getattr(error, "error_string", error)).rstrip(".")
        raise InputError(
            f"{path} is damaged, is cut short, or is in a format that libsndfile lacks ({reason}). "
            "Copy it again, or save it as WAV or FLAC"
        ) from error
    if missing:
        raise InputError(f"{path} is cut short: {missing}. Copy or save it again")
    if samples.size == 0:
        raise InputError(f"{path} holds no sound")
    return resample_poly(samples.mean(axis=1), rate, file.samplerate).astype(np.float32)
