import numpy as np
import pytest

import nets


def pytest_addoption(parser):
    parser.addoption(
        "--gpu", action="store_true", help="also run the conformance suite on the back ends that need an NVIDIA GPU"
    )


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINRUN_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def net():
    """A small classifier and a sample for it, as arguments of a command."""
    np.savez("sample.npz", image=nets.image())
    return [nets.classifier().save("net.onnx"), "--inputs", "sample.npz"]
