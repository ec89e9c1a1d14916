"""Puts the double of tests/tensorrt in the place of TensorRT, for the workers that a test starts."""

import base64
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from harness import ROOT
from make_tensorrt import FOLDER, PINS, python_for

DOUBLE = ROOT / "tests/tensorrt/double"
VERSIONS = {release: pins[0].partition("==")[2] for release, pins in PINS.items()}
needs_tensorrt = pytest.mark.skipif(
    not (FOLDER / ".complete").exists(),
    reason="TensorRT's bindings are not here; scripts/env python scripts/make_tensorrt.py installs them",
)


@cache
def described_bindings(release):
    module = "tensorrt_rtx_bindings" if release == "rtx" else "tensorrt"
    command = [python_for(release), ROOT / "tests/tensorrt/describe_bindings.py", module]
    return subprocess.check_output(command, env={"PYTHONPATH": str(FOLDER / release)}, text=True)


class Double:
    """With "rtx", parsing and building are the real TensorRT-RTX's."""

    def __init__(self, release, monkeypatch):
        self.release, self.version = release, VERSIONS[release]
        self.name = "tensorrt-rtx" if release == "rtx" else "tensorrt"
        Path("bindings.json").write_text(described_bindings(release))
        paths = [DOUBLE, ROOT / "python", *([FOLDER / "rtx"] if release == "rtx" else [])]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
        monkeypatch.setenv("TWINRUN_PYTHON", sys.executable)
        monkeypatch.setenv("DOUBLE_BINDINGS", str(Path("bindings.json").resolve()))
        monkeypatch.setenv("DOUBLE_VERSION", self.version)
        monkeypatch.setenv("DOUBLE_LOG", str(Path("double.log").resolve()))

    def events(self, kind):
        lines = Path("double.log").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event.pop("event") == kind]

    def engine(self, net, *profiles, path="net.engine", **facts):
        """Writes an engine file of a nets.Net, as engine_double.py reads it."""
        model = base64.b64encode(net.model().SerializeToString()).decode()
        plan = {"model": model, "profiles": profiles, "version": self.version, **facts}
        Path(path).write_bytes(b"ftrt" + json.dumps(plan).encode())
        return path
