"""Other releases of Python packages, and other environments, beside the project's own."""

import fcntl
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

# It is found on import, since the tests point TWINRUN_CACHE elsewhere.
CACHE = Path(os.environ.get("TWINRUN_CACHE") or Path.home() / ".cache/twinrun")


@cache
def environment(name):
    """The folder of one of those in tests/environments."""
    command = ["env", f"TWINRUN_CACHE={CACHE}", Path(__file__).resolve().parents[3] / "scripts/test_env", name]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


class Release:
    """`needs` are the packages for which the environment's own will not do."""

    def __init__(self, name, version, *needs):
        self.version, self.folder = version, CACHE / f"{name}-{version}"
        self._pins = [f"{name}=={version}", *needs]

    def is_installed(self):
        return (self.folder / ".complete").exists()

    def install(self):
        with open(f"{self.folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            pip = [sys.executable, "-I", "-m", "pip", "install", "-q", "--no-deps", "--upgrade", "--target"]
            if not self.is_installed():
                if subprocess.run([*pip, self.folder, *self._pins]).returncode:
                    pytest.skip(f"pip could not fetch {self._pins[0]}")
                (self.folder / ".complete").touch()
        return self.folder


NEWEST_ONNXRUNTIME = Release("onnxruntime", "1.32.0")
NEWEST_LIBRARY = NEWEST_ONNXRUNTIME.folder / f"onnxruntime/capi/libonnxruntime.so.{NEWEST_ONNXRUNTIME.version}"
TRANSFORMERS_4 = Release(
    "transformers",
    "4.57.6",
    *("huggingface_hub==0.36.0", "tokenizers==0.22.1"),
    *("requests==2.32.5", "urllib3==2.5.0", "charset_normalizer==3.4.4"),
)
GENAI = Release("onnxruntime-genai", "0.18.0")
OPTIMUM = Release("optimum-intel", "1.27.0", "optimum==2.1.0", "optimum-onnx==0.1.0")
ULTRALYTICS = Release(
    "ultralytics",
    "8.4.190",
    *("ultralytics-thop==2.2.3", "polars==2.2.0", "polars-runtime-32==2.2.0"),
    *("requests==2.32.5", "urllib3==2.5.0", "charset_normalizer==3.4.4"),
)
KERAS = Release("keras", "3.16.0", "namex==0.1.0")
SKL2ONNX = Release("skl2onnx", "1.20.0", "scikit-learn==1.8.0")
WEBGPU = Release("onnxruntime-ep-webgpu", "0.5.0", f"onnxruntime=={NEWEST_ONNXRUNTIME.version}")
QNN = Release("onnxruntime-qnn", "2.7.0", f"onnxruntime=={NEWEST_ONNXRUNTIME.version}")
