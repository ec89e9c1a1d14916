import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import nets
import sshd

# The tests run on all cores, so threads that spin while they wait would only take time from other tests.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu", action="store_true", help="also run the conformance suite on the back ends that need an NVIDIA GPU"
    )
    parser.addoption("--fast", action="store_true", help="leave out the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("slow")]
    if config.getoption("--fast"):
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    else:
        # Started last, a slow test would leave the other cores idle.
        items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(autouse=True, scope="session")
def _fake_runtime_server():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).with_name("faulty_run.py"), f"{folder}/socket"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            os.environ["FAKE_RUNTIME_SOCKET"] = f"{folder}/socket"
            yield
            server.kill()


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINRUN_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def sshd_on_loopback():
    if sshd.ABSENT:
        pytest.skip(sshd.ABSENT)
    with sshd.running() as server:
        yield server


@pytest.fixture
def board(sshd_on_loopback, monkeypatch):
    """Lets host=board reach a machine with Python 3.8, which is this one."""
    monkeypatch.setenv("PATH", sshd_on_loopback.path)
    return sshd_on_loopback


@pytest.fixture
def net():
    """A small classifier and a sample for it, as arguments of a command."""
    np.savez("sample.npz", image=nets.image())
    return [nets.classifier().save("net.onnx"), "--inputs", "sample.npz"]
