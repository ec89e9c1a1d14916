"""locate between two small ONNX models."""

import numpy as np

from harness import twinrun
from nets import Net


def locate_pair(build, *flags, **inputs):
    """`build(net, wrong)` gives the outputs of the reference, and then of the test model."""
    for path, wrong in (("a.onnx", False), ("b.onnx", True)):
        net = Net()
        net.ending(build(net, wrong)).save(path)
    if inputs:
        np.savez("x.npz", **inputs)
    return twinrun("locate", "a.onnx", "b.onnx", *(["--inputs", "x.npz"] if inputs else []), *flags, expect="mismatch")


def only_culprit(result):
    [culprit] = result.comparison["culprits"]
    return culprit
