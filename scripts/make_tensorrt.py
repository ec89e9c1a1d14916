"""Installs what the tests have of TensorRT into the cache, once, and prints the folder. Run it through scripts/env.

TensorRT-RTX is whole, and builds engines without a GPU. Of the other releases only the Python bindings are installed,
over empty libraries. That is enough to import them, and to read their names and signatures.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLD_PYTHON = ROOT / "tests/environments/remote.yml"
PINS = {
    "8.5": ["tensorrt==8.5.3.1"],  # The bindings were not yet published alone, so this is a download of 550 MB.
    "8.6": ["tensorrt-bindings==8.6.1"],
    "10": ["tensorrt-cu12-bindings==10.13.0.35"],
    "11": ["tensorrt-cu12-bindings==11.4.0.106"],
    "rtx": ["tensorrt-rtx-cu12-bindings==1.7.1.116", "tensorrt-rtx-cu12-libs==1.7.1.116"],
}
# It is found on import, since the tests point TWINRUN_CACHE elsewhere. Checkouts with the same pins share it.
FOLDER = Path(
    os.environ.get("TWINRUN_CACHE") or Path.home() / ".cache/twinrun",
    "tensorrt-" + hashlib.sha256(repr(PINS).encode() + OLD_PYTHON.read_bytes()).hexdigest()[:12],
)


def python_for(release: str) -> Path:
    """The bindings of TensorRT 8 were never built for the project's own Python."""
    return FOLDER / "python3.8/bin/python" if release.startswith("8") else Path(sys.executable)


def pip_install(release: str, target: Path) -> None:
    pip = [str(python_for(release)), "-I", "-m", "pip", "install", "-q", "--root-user-action=ignore", "--no-cache-dir"]
    subprocess.run([*pip, "--no-deps", "--target", str(target), *PINS[release]], check=True)


def add_empty_libraries(bindings: Path) -> None:
    """Puts a library beside the bindings for each one of TensorRT's that they link, whose functions return null."""
    needed = re.findall(r"\[(libnv.*)\]", subprocess.check_output(["readelf", "-d", bindings], text=True))
    undefined = subprocess.check_output(["nm", "-D", "--undefined-only", bindings], text=True)
    names = re.findall(r" U (\w*(?:_INTERNAL|Plugin|Parser|parser)\w*)$", undefined, re.MULTILINE)
    source = "".join(f"void* {name}(void) {{ return 0; }}\n" for name in names)
    for library in needed:
        command = [os.environ["CC"], "-shared", "-fPIC", "-xc", "-", "-o", str(bindings.with_name(library))]
        subprocess.run(command, input=source, text=True, check=True)


def install() -> None:
    FOLDER.mkdir()
    (FOLDER / "python3.8").symlink_to(subprocess.check_output([ROOT / "scripts/test_env", "remote"], text=True).strip())
    pip_install("rtx", FOLDER / "rtx")
    for release in PINS.keys() - {"rtx"}:
        (FOLDER / release).mkdir()
        with tempfile.TemporaryDirectory() as scratch:
            pip_install(release, Path(scratch))
            [bindings] = Path(scratch).glob("*/tensorrt.so")
            add_empty_libraries(Path(shutil.copy(bindings, FOLDER / release)))


def main() -> None:
    with open(f"{FOLDER}.lock", "w", encoding="utf-8") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (FOLDER / ".complete").exists():
            shutil.rmtree(FOLDER, ignore_errors=True)  # Whatever is there was left by an interrupted run.
            install()
            (FOLDER / ".complete").touch()
    print(FOLDER)


if __name__ == "__main__":
    main()
