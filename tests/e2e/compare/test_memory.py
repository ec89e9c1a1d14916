"""Large models: their weights are mapped once, and the sides take turns when they do not fit together."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import ROOT, twinrun
from nets import Net

sys.path.append(str(ROOT / "benchmarks"))
import measure

WIDTH, LAYERS = 2048, 16
IN_TURNS = ["--memory", "450M", "--ref", "onnxruntime:opt=none,stream=off"]
MEGABYTES = WIDTH * WIDTH * LAYERS * 4 / 1e6
pytestmark = [pytest.mark.slow, pytest.mark.cold]


def save(path, slope=0.1, has_pool=False):
    net = Net()
    x = net.input("x", [1, 1, 4, WIDTH])
    for layer in range(LAYERS):
        x = net.MatMul(x, net.weight(WIDTH, WIDTH) * np.float32(1.4))
        if has_pool and layer == 9:
            x = net.MaxPool(net.Pad(x, [0, 0, 1, 1] * 2, name="pad"), kernel_shape=[3, 3], name="pool")
        x = net.LeakyRelu(x, alpha=slope if layer == 5 else 0.1, name=f"leaky{layer}")
    onnx.save(net.ending(x).model(), path, save_as_external_data=True, location=f"{path}.data")
    return path


def peak_in_models(*arguments, status):
    return measure.Job("twinrun", [[ROOT / "build/bin/twinrun", *arguments]], Path.cwd(), status).run(True) / MEGABYTES


def test_the_reference_and_the_noise_share_one_copy_and_sides_can_take_turns():
    save("a.onnx")
    together = twinrun("compare", "a.onnx", "--samples", 10, expect="match")
    in_turns = twinrun("compare", "a.onnx", "--samples", 10, *IN_TURNS, expect="match")
    assert (in_turns.outputs, "took turns" in in_turns.notes) == (together.outputs, True)
    assert "took turns" not in together.notes
    assert peak_in_models("compare", "a.onnx", status=0) < 2.7
    assert peak_in_models("compare", "a.onnx", *IN_TURNS, status=0) < 1.7


def test_culprits_are_found_in_turns():
    arguments = ["--samples", 1, *IN_TURNS]
    assert twinrun("locate", save("pooled.onnx", has_pool=True), *arguments, expect="mismatch").culprits == [
        ["pad", "pool"]
    ]
    assert twinrun("locate", save("a.onnx"), save("b.onnx", 0.2), *arguments, expect="mismatch").culprits == [
        ["leaky5"]
    ]


def test_with_a_tolerance_the_same_setting_on_both_sides_gives_the_same_bits():
    twinrun("compare", save("a.onnx"), "--test", "onnxruntime:opt=none", "--atol", 0, expect="match")


def test_a_model_that_cannot_fit_gets_no_verdict():
    result = twinrun("compare", save("a.onnx"), "--memory", "100M", expect=3)
    assert "passed its limit" in result.comparison["error"]["message"]


def test_mapped_weights_never_make_a_mismatch():
    """Two large terms cancel, so the order of the sum matters far more than usual."""
    net = Net()
    weight = net.weight(1024, 18000)
    weight[900] = weight[3]
    net.ending(net.MatMul(net.input("x", [1, 1024]), weight)).save("a.onnx")
    x = np.random.default_rng(0).standard_normal((1, 1024), np.float32)
    x[0, [3, 900]] = 1000, -1000
    np.save("x.npy", x)
    [output] = twinrun("compare", "a.onnx", "--inputs", "x.npy", expect="match").comparison["checks"][0]["outputs"]
    assert output["max_abs"]["error"] == 0
