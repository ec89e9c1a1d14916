"""The project's own files that a C++ file includes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE_FOLDERS = ("include", "src", "workers", "tests")


def source_files(folders: Iterable[str]) -> list[Path]:
    return sorted(path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp"))


@cache
def direct_includes(path: Path) -> list[Path]:
    names = re.findall(r'^#include "([^"]+)"', path.read_text(encoding="utf-8"), re.MULTILINE)
    places = (ROOT / folder / name for name in names for folder in INCLUDE_FOLDERS)
    return [place for place in places if place.exists()]


def all_includes(path: Path) -> list[Path]:
    """The file itself too."""
    found = [path]
    for each in found:
        found.extend(include for include in direct_includes(each) if include not in found)
    return found
