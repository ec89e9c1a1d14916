"""Runs the twinrun program, and reads what it says."""

import json
import os
import pty
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("TWINRUN", ROOT / "build/bin/twinrun"))
STATUSES = {"match": 0, "mismatch": 1, "inconclusive": 3}


@dataclass
class Result:
    status: int
    json: dict
    stderr: str

    @property
    def comparison(self):
        return self.json["comparisons"][0]

    @property
    def outputs(self):
        return self.comparison["checks"][0]["outputs"]

    @property
    def causes(self):
        return [cause["kind"] for cause in (self.json if "causes" in self.json else self.comparison)["causes"]]

    @property
    def metrics(self):
        return self.json["results"][0]["metrics"]

    @property
    def culprits(self):
        return [culprit["nodes"] for culprit in self.comparison["culprits"]]

    @property
    def notes(self):
        return " ".join(self.json["notes"] + (self.comparison["notes"] if "comparisons" in self.json else []))

    @property
    def error(self):
        return self.json["error"]


def _refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


def twinrun(*arguments, expect, env=None):
    """`expect` is a verdict, an exit status, or None for any."""
    command = [PROGRAM, *map(str, arguments), "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=600, env=env)
    result = Result(done.returncode, json.loads(done.stdout, parse_constant=_refuse_constant), done.stderr)
    story = json.dumps({key: value for key, value in result.json.items() if key != "provenance"})[:6000]
    assert expect is None or done.returncode == STATUSES.get(expect, expect), story
    if expect in STATUSES:
        assert result.json["verdict"] == expect, story
    return result


def shown_on_terminal(*arguments):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([PROGRAM, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    return process.returncode, shown.decode()


def fake(**faults):
    """The spec of a runtime with those faults; see fake_runtime.py."""
    command = [sys.executable, "-S", str(Path(__file__).with_name("fake_runtime.py")), json.dumps(faults)]
    return f"exec:{shlex.join(command)} {{model}} {{inputs}} {{outputs}}"


def script(code):
    """The spec of a Python program that has `x`, its inputs, and `save`."""
    start = "import sys, numpy as np; x = np.load(sys.argv[1]); save = lambda *a, **k: np.savez(sys.argv[2], *a, **k)"
    return f"exec:{shlex.join([sys.executable, '-c', start + chr(10) + code])} {{inputs}} {{outputs}}"


def descendants(pid):
    children = []
    with suppress(OSError):  # It may have ended meanwhile.
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, file.read_text().split())
    return [each for child in children for each in [child, *descendants(child)]]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
