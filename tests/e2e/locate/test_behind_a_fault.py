"""Behind a gross fault a tensor may look like the wrong one of the reference's. That must not make a second culprit."""

import numpy as np
import openvino
import pytest

from harness import twinrun
from nets import Net

SHAPE = (1, 4, 7, 7)
SQUARES = np.random.default_rng(0).standard_normal((3, *SHAPE), np.float32)
# Swapping the last two axes leaves the first as it is, and turns the sign of the second.
EVEN, ODD = SQUARES[0] + SQUARES[0].swapaxes(2, 3), (SQUARES[1] - SQUARES[1].swapaxes(2, 3)) / 4
X = EVEN + SQUARES[2] / 20


def pooled(net, first_fault, second_fault):
    """With the first fault, `second` is most like its counterpart with rows and columns swapped."""
    x = net.Add(net.input("x", SHAPE), 0.1 - 2 * ODD if first_fault else ODD / 100, name="first")
    x = net.Add(net.LeakyRelu(x, alpha=0.99), ODD + (0.2 if second_fault else 0), name="second")
    return net.GlobalAveragePool(x)


def clamped(net, first_fault, second_fault):
    """With the first fault, the Clip is most like the reference's tensor that has met only the lower bound."""
    x = net.Add(net.input("x", SHAPE), 3.0 if first_fault else 7.0, name="first")
    x = net.Softplus(x)
    if first_fault:
        return net.Sin(net.Clip(x, 0.0, 5.0 if second_fault else 6.0, name="second"))
    return net.Sin(net.Min(net.Max(x, 0.0), 6.0))


@pytest.mark.parametrize("build", [pooled, clamped])
@pytest.mark.parametrize("culprits", [["first"], ["first", "second"]])
def test_a_later_layer_is_named_only_if_it_is_wrong(build, culprits):
    for path, faults in (("right.onnx", (False, False)), ("wrong.onnx", (True, "second" in culprits))):
        net = Net()
        net.ending(build(net, *faults)).save(path)
    openvino.save_model(openvino.convert_model("wrong.onnx"), "wrong.xml", compress_to_fp16=False)
    np.save("x.npy", X)
    flags = ["--test", "openvino:precision=fp32", "--inputs", "x.npy", "--layers"]
    result = twinrun("locate", "right.onnx", "wrong.xml", *flags, expect="mismatch")
    assert [layer["node"] for layer in result.comparison["layers"] if layer["status"] == "made"] == culprits
    assert sorted(result.culprits) == [[name] for name in culprits]
