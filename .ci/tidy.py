"""Runs clang-tidy on every file of the build, and skips those that passed before with the same content."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import ROOT, all_includes

CACHE = Path(os.environ["TWINRUN_CACHE"], "tidy")
PREFIX = os.environ["CONDA_PREFIX"]


def fingerprint(entry: dict[str, str]) -> str:
    # The command names the environment, and so the versions of clang-tidy and of the libraries.
    digest = hashlib.sha256(entry["command"].replace(str(ROOT), "").encode())
    for path in [ROOT / ".clang-tidy", Path(__file__), *all_includes(Path(entry["file"]))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def check(entry: dict[str, str]) -> bool:
    passed = CACHE / fingerprint(entry)
    if passed.exists():
        return True
    extra = [f"-isystem{PREFIX}/include", "-Wno-unknown-warning-option", "-Wno-missing-designated-field-initializers"]
    command = ["clang-tidy", "--quiet", "-p", str(ROOT / "build"), *(f"--extra-arg={each}" for each in extra)]
    done = subprocess.run([*command, entry["file"]], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    passed.touch()
    return True


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    entries = json.loads((ROOT / "build/compile_commands.json").read_text(encoding="utf-8"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
