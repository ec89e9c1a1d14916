"""Large outputs come through memory that is used again, and each sample must still get its own."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from harness import twinrun
from nets import Net

SHAPE = (1100, 1024)


@pytest.fixture
def samples():
    net = Net()
    net.ending(net.Relu(net.input("x", SHAPE))).save("relu.onnx")
    Path("data").mkdir()
    values = np.random.default_rng(0).uniform(-1, 1, (7, *SHAPE)).astype(np.float32)
    for index, x in enumerate(values):
        np.save(f"data/{index}.npy", x)
    return values


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino:precision=fp32", "opencv"])
def test_each_sample_is_recorded_with_its_own_output(samples, backend):
    twinrun("run", "relu.onnx", "--inputs", "data", "--on", backend, "--no-noise", "--save", "run", expect=0)
    for folder, x in zip(sorted(Path("run").glob("0*")), samples, strict=True):
        [output] = load_file(folder / "outputs.safetensors").values()
        np.testing.assert_array_equal(output, np.maximum(x, 0))


@pytest.mark.parametrize("faulty", [2, 4, 6])
@pytest.mark.slow
def test_one_wrong_value_in_one_sample_is_found(samples, faulty):
    net = Net()
    net.ending(net.Clip(net.input("x", SHAPE), 0.0, 6.0)).save("clip.onnx")
    samples[faulty, 1000, 5] = 9
    np.save(f"data/{faulty}.npy", samples[faulty])
    [output] = twinrun("compare", "relu.onnx", "clip.onnx", "--inputs", "data", expect="mismatch").outputs
    assert output["failed_samples"] == 1
    assert output["max_abs"] == {"error": 3, "sample": f"{faulty}.npy", "index": [1000, 5], "reference": 9, "test": 6}
