import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import nets
import software_devices
import sshd
import warm_workers

# The tests run on all cores, so threads that spin while they wait would only take time from other tests.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu", action="store_true", help="also run the conformance suite on the back ends that need an NVIDIA GPU"
    )
    parser.addoption("--fast", action="store_true", help="leave out the tests that are marked slow")
    parser.addoption("--large", action="store_true", help="run the tests that are marked large, and only those")
    parser.addoption("--cold", action="store_true", help="start every worker anew, as users do")


def pytest_configure(config):
    # The processes that run tests side by side inherit the servers of the first.
    if hasattr(config, "workerinput"):
        return
    shared = ExitStack()
    config.add_cleanup(shared.close)
    # transformers copies the code of a model there.
    os.environ["HF_MODULES_CACHE"] = shared.enter_context(tempfile.TemporaryDirectory())
    if not config.getoption("--cold"):
        shared.enter_context(warm_workers.running())


def pytest_terminal_summary(terminalreporter):
    if "WARM_WORKERS" in os.environ and (declined := warm_workers.declined()):
        terminalreporter.write_line(f"Workers that started cold, by the variable that differed: {dict(declined)}")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        is_large, is_slow = (item.get_closest_marker(name) is not None for name in ("large", "slow"))
        return is_large == config.getoption("--large") and not (is_slow and config.getoption("--fast"))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True, scope="session")
def _fake_runtime_server():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).with_name("helpers") / "faulty_run.py", f"{folder}/socket"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            os.environ["FAKE_RUNTIME_SOCKET"] = f"{folder}/socket"
            yield
            server.kill()


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINRUN_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def _cold_workers(request, monkeypatch):
    if request.node.get_closest_marker("cold"):
        monkeypatch.delenv("WARM_WORKERS", raising=False)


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
def lavapipe(monkeypatch):
    """Makes a device in software the only one that Vulkan has."""
    for name, value in software_devices.lavapipe_variables().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def net():
    """A small classifier and a sample for it, as arguments of a command."""
    np.savez("sample.npz", image=nets.image())
    return [nets.classifier().save("net.onnx"), "--inputs", "sample.npz"]
