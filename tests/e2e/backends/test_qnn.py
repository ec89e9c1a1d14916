"""ONNX Runtime's provider for Qualcomm's NPU, on the simulator in its x86 wheel."""

import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

import converters
import faults
import format_nets
import nets
from harness import twinrun
from other_releases import QNN
from software_devices import QNN_SPEC, interpreter, require_qnn

pytestmark = pytest.mark.large

SAMPLE = np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)
CHIP = "ep.soc_model=57"


@pytest.fixture(autouse=True)
def _simulator():
    require_qnn()


@pytest.fixture
def arguments():
    np.save("x.npy", SAMPLE)
    converters.to_onnx(format_nets.sound(), [SAMPLE], "net")
    return ["--inputs", "x.npy", "--test"]


def test_selftest_passes():
    [result] = twinrun("selftest", "--on", QNN_SPEC, expect="match").json["results"]
    refusals = [case["detail"] for case in result["cases"] if case["outcome"] != "passed"]
    assert len(refusals) < len(result["cases"]) / 2
    assert all("took none of the model's nodes" in each for each in refusals)


def test_a_float_model_matches_and_its_fault_is_located(arguments):
    test = twinrun("compare", "net.onnx", *arguments, QNN_SPEC, expect="match").comparison["test"]
    assert (test["device"], test["precision"]) == ("QNN (htp simulator)", "fp32")
    model = onnx.load("net.onnx")
    faults.flip_kernel(model, faults.find_node(model, "Conv", "depthwise"))
    onnx.save(model, "wrong.onnx")
    result = twinrun("locate", "net.onnx", "wrong.onnx", *arguments, QNN_SPEC, expect="mismatch")
    assert result.culprits == [["/depthwise/Conv"]]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_chip_that_is_named_computes_in_fp16(arguments, is_remote, request):
    spec = f"{QNN_SPEC},{CHIP}"
    if is_remote:
        request.getfixturevalue("board")
        python = interpreter(shlex.quote(sys.executable), {"PYTHONPATH": QNN.folder})
        spec = f"onnxruntime:provider=qnn,{CHIP},host=board,python={python}"
    result = twinrun("compare", "net.onnx", *arguments, spec, "--precision", "fp16", expect="match")
    test = result.comparison["test"]
    assert (test["device"], test["precision"]) == ("QNN (htp simulator)", "fp16")
    assert result.outputs[1]["max_abs"]["error"] > 1e-3


def quantized_convolution(weights, zero_point):
    net = nets.Net()
    read, written, zero = (0.05, np.uint8(0)), (0.05, np.uint8(128)), np.uint8(zero_point)
    x = net.DequantizeLinear(net.QuantizeLinear(net.input("x", [1, 16, 16, 16]), *read), *read)
    y = net.Conv(x, net.DequantizeLinear((weights + zero_point).astype(np.uint8), 0.01, zero), name="conv")
    return net.ending(net.DequantizeLinear(net.QuantizeLinear(y, *written), *written)).save("net.onnx")


@pytest.mark.parametrize(("largest", "zero_point", "verdict"), [(120, 128, "match"), (180, 190, "mismatch")])
def test_a_kernel_is_blamed_if_it_is_off_from_exact_integer_arithmetic(largest, zero_point, verdict):
    """The NPU changes a channel whose weights lie further from their zero point than an int8 reaches."""
    random = np.random.default_rng(0)
    weights, codes = random.integers(-8, 9, (8, 16, 3, 3)), random.integers(0, 80, (1, 16, 16, 16))
    weights[:, 0, 0, 0] = -largest
    np.save("x.npy", (codes * 0.05).astype(np.float32))
    model = quantized_convolution(weights, zero_point)
    sums = torch.nn.functional.conv2d(torch.tensor(codes).double(), torch.tensor(weights).double()).numpy()
    twinrun("run", model, "--inputs", "x.npy", "--on", QNN_SPEC, "--no-noise", "--save", "run", expect=0)
    [got] = safetensors.numpy.load_file(next(Path("run").glob("*/outputs.*"))).values()
    steps = np.abs(np.rint(got / 0.05) - np.clip(np.rint(sums * 0.01), -128, 127)).max()
    assert steps <= 1 if verdict == "match" else steps >= 4
    result = twinrun("locate", model, "--inputs", "x.npy", "--test", QNN_SPEC, expect=verdict)
    assert ["conv" in nodes for nodes in result.culprits] == [True] * (verdict == "mismatch")
