"""host=, to an aarch64 Python under qemu. test_conformance.py holds its runtimes to NumPy too."""

import numpy as np
import onnx
import onnxruntime
import pytest

import converters
import faults
import format_nets
import nets
from harness import twinrun
from software_devices import arm_python

pytestmark = pytest.mark.large

SAMPLE = np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)


@pytest.fixture
def arm(board):
    return f"host=board,python={arm_python()}"


def test_an_onnx_model_matches_and_its_fault_is_located(net, arm):
    test = twinrun("compare", *net, "--test", f"onnxruntime:{arm}", expect="match").comparison["test"]
    assert test["settings"]["host.system"].endswith(" aarch64")
    assert "asimdhp" in test["settings"]["host.cpu"]
    model = onnx.load("net.onnx")
    faults.flip_kernel(model, faults.find_node(model, "Conv", "inner"))
    onnx.save(model, "wrong.onnx")
    result = twinrun("locate", net[0], "wrong.onnx", *net[1:], "--test", f"onnxruntime:{arm}", expect="mismatch")
    assert result.culprits == [["inner"]]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_kernels_below_fp32_match(net, arm, precision):
    converted = nets.convert("net.onnx", precision)
    result = twinrun("compare", net[0], converted, *net[1:], "--test", f"onnxruntime:{arm}", expect="match")
    assert result.comparison["checks"][0]["precision"] == precision


def test_eval_gives_the_classes_that_it_gives_here(net, arm):
    images = nets.image(batch=60) * np.random.default_rng(0).normal(0, 4, (60, 3, 1, 1)).astype(np.float32)
    labels = onnxruntime.InferenceSession("net.onnx").run(None, {"image": images})[0].argmax(1)
    labels[:15] = (labels[:15] + 1) % 10
    np.save("x.npy", images)
    np.save("y.npy", labels)
    result = twinrun("eval", "net.onnx", "--data", "x.npy", "--labels", "y.npy", "--on", f"onnxruntime:{arm}", expect=0)
    assert result.metrics["top1"] == 0.75


@pytest.mark.parametrize(("runtime", "convert"), [("ncnn", converters.to_ncnn), ("litert", converters.to_litert)])
def test_a_converted_model_matches_and_its_fault_is_located(arm, runtime, convert):
    np.save("x.npy", SAMPLE)
    original = converters.to_onnx(format_nets.sound(), [SAMPLE], "net")
    arguments = ["--inputs", "x.npy", "--test", f"{runtime}:{arm}"]
    sound = twinrun("compare", original, convert(format_nets.sound(), [SAMPLE], "sound"), *arguments, expect="match")
    # ncnn really computes in fp16 there, as it does on no x86 CPU.
    assert (sound.outputs[1]["max_abs"]["error"] > 1e-3) == (runtime == "ncnn")
    wrong = convert(format_nets.other_slope(), [SAMPLE], "wrong")
    [culprit] = twinrun("locate", original, wrong, *arguments, expect="mismatch").comparison["culprits"]
    assert "/LeakyRelu" in culprit["detail"]
