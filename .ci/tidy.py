"""Runs clang-tidy on every file of the build, and skips those that passed before with the same content.

Most of its time goes to the standard headers, so the files of one unit of the build are checked as one text. They are
joined rather than included, because some checks look only at the main file. A text that fails is halved until it passes
or is one file, so every report is about a real file.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from includes import ROOT, all_includes

CACHE = Path(os.environ["TWINRUN_CACHE"], "tidy")
PREFIX = os.environ["CONDA_PREFIX"]
# The build's flags are GCC's. These make Clang accept them, and find the headers that GCC finds by itself.
CLANG_FLAGS = [
    f"-isystem{PREFIX}/include",
    "-Wno-unknown-warning-option",
    "-Wno-unused-command-line-argument",
    "-Wno-missing-designated-field-initializers",
]


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    passed: Path  # This file exists once the source has passed with its present content.


def read_source(path: Path, flags: tuple[str, ...]) -> Source:
    # The flags name the environment, and so the versions of clang-tidy and of the libraries.
    digest = hashlib.sha256(" ".join([PREFIX, *flags]).replace(str(ROOT), "").encode())
    for file in [ROOT / ".clang-tidy", Path(__file__), *all_includes(path)]:
        digest.update(file.read_bytes())
    return Source(path, flags, CACHE / digest.hexdigest())


def read_unit(entry: dict[str, str]) -> list[Source]:
    path, words = Path(entry["file"]), shlex.split(entry["command"])
    is_united = path.parent.name == "Unity"
    paths = map(Path, re.findall(r'^#include "(.*)"', path.read_text("utf-8"), re.MULTILINE)) if is_united else [path]
    return [read_source(each, tuple(words[1 : words.index("-o")])) for each in paths]


def count_failures(group: list[Source]) -> int:
    with tempfile.NamedTemporaryFile(dir=ROOT / "build", suffix=".cpp") as joined:
        Path(joined.name).write_bytes(b"".join(source.path.read_bytes() for source in group))
        main_file = joined.name if len(group) > 1 else str(group[0].path)
        command = ["clang-tidy", "--quiet", main_file, "--", *group[0].flags, *CLANG_FLAGS]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "build")
    if done.returncode == 0:
        for source in group:
            source.passed.touch()
        return 0
    if len(group) == 1:
        print(done.stdout or done.stderr, flush=True)
        return 1
    return count_failures(group[: len(group) // 2]) + count_failures(group[len(group) // 2 :])


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    units = [read_unit(entry) for entry in json.loads((ROOT / "build/compile_commands.json").read_text("utf-8"))]
    groups = filter(None, ([source for source in unit if not source.passed.exists()] for unit in units))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(pool.map(count_failures, sorted(groups, key=len, reverse=True)))
    total = sum(map(len, units))
    print(f"clang-tidy: {total - failures} of {total} files are clean")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
