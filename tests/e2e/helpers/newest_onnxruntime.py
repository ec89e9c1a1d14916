"""The newest release of ONNX Runtime, beside the environment's own."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "1.32.0"
# It is found on import, since the tests point TWINRUN_CACHE elsewhere.
FOLDER = Path(os.environ.get("TWINRUN_CACHE") or Path.home() / ".cache/twinrun", f"onnxruntime-{RELEASE}")
LIBRARY = FOLDER / f"onnxruntime/capi/libonnxruntime.so.{RELEASE}"


def install():
    with open(f"{FOLDER}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pip = [sys.executable, "-I", "-m", "pip", "install", "-q", "--no-deps", "--upgrade", "--target", FOLDER]
        if not LIBRARY.exists() and subprocess.run([*pip, f"onnxruntime=={RELEASE}"]).returncode:
            pytest.skip(f"pip could not fetch onnxruntime {RELEASE}")
