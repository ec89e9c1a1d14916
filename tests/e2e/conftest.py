import numpy as np
import pytest

import nets


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def net():
    """A small classifier and a sample for it, as arguments of a command."""
    np.savez("sample.npz", image=nets.image())
    return [nets.classifier().save("net.onnx"), "--inputs", "sample.npz"]
