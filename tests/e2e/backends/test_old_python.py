"""The workers go to other machines and the hooks into other programs, so they must run on Python 3.8."""

import ast
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import sshd
from harness import ROOT, twinrun

PACKAGE = ROOT / "python/twinrun"
# What came later and is easily reached for. Inside a function, neither Ruff nor an import would find it.
NEWER_NAMES = set(
    "removeprefix removesuffix is_relative_to with_stem hardlink_to bit_count pairwise batched lcm file_digest "
    "recv_fds send_fds randbytes aclosing waitstatus_to_exitcode".split()
)
# A runtime that the old environment lacks is replaced by a mock, so that the worker's own statements still run.
IMPORT_ALL = """
import importlib, pathlib, sys, types
from unittest import mock

sys.modules["twinrun"] = types.ModuleType("twinrun")
sys.modules["twinrun"].__path__ = [sys.argv[1]]
for file in sorted(pathlib.Path(sys.argv[1], "workers").glob("*.py")):
    while "twinrun.workers." + file.stem not in sys.modules:
        try:
            importlib.import_module("twinrun.workers." + file.stem)
        except ModuleNotFoundError as error:
            assert error.name.split(".")[0] not in ["twinrun", *sys.argv[2:]], error
            sys.modules[error.name] = mock.MagicMock(__path__=[], __spec__=None)
"""


def newer_uses(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and (node.attr in NEWER_NAMES or ast.unparse(node) == "functools.cache"):
            found.append(ast.unparse(node))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "zip" and node.keywords:
            found.append(ast.unparse(node))
    return found


def test_no_worker_calls_what_came_later():
    assert len(newer_uses("def f(a): return zip(a, a.removeprefix('b'), strict=True)")) == 2
    files = [*(PACKAGE / "workers").glob("*.py"), *(ROOT / "python/twinrun_watch").rglob("*.py")]
    uses = {file: newer_uses(file.read_text()) for file in files}
    assert {name: found for name, found in uses.items() if found} == {}


@pytest.mark.slow
def test_every_worker_imports():
    python = sshd.old_environment() / "bin/python3"
    subprocess.run([python, "-IB", "-c", IMPORT_ALL, PACKAGE, *sys.stdlib_module_names], check=True)


@pytest.mark.slow
def test_an_old_program_is_watched():
    code = "from twinrun_watch.marks import *; mark_input('x', [1.0]); mark_output('y', [2.0])"
    Path("input.txt").touch()
    command = shlex.join([str(sshd.old_environment() / "bin/python3"), "-c", code, "{input}"])
    [network] = twinrun("watch", "--save", "saved", "--inputs", "input.txt", command, expect=0).json["networks"]
    assert network["calls"] == 1
