"""The check `boxes` says only what its runs have shown. These models hand their input on as a detector's raw head."""

import numpy as np
import onnx
import pytest

from harness import script, twinrun
from nets import Net

METADATA = {"author": "Ultralytics", "task": "detect", "names": "{0: cat}", "imgsz": "[5, 8]", "channels": "1"}


def save(path, change=lambda net, x: x, shape=(1, 1, 5, 8), head=(1, 5, 8)):
    net = Net()
    model = net.ending(net.Reshape(change(net, net.input("x", list(shape))), np.array(head), name="head")).model()
    onnx.helper.set_model_props(model, METADATA)
    onnx.save(model, path)
    return path


def sample(*scores, shape=(1, 1, 5, 8)):
    """Eight boxes, each of which overlaps its neighbours."""
    rows = [50 + 3 * np.arange(8), *[np.full(8, 40)] * 3, [*scores, *[0.01] * (8 - len(scores))]]
    np.save("x.npy", np.array(rows, np.float32).reshape(shape))
    return ["--inputs", "x.npy"]


def why_unreached(result):
    return " ".join(each["what"] for each in result.comparison["unreached"] if each["node"] == "boxes")


@pytest.mark.parametrize("option", [["--atol", 0.5], ["--min-recall", 0.9]])
def test_without_boxes_a_match_cannot_rest_on_them(option):
    arguments = [save("a.onnx"), save("b.onnx", lambda net, x: net.Identity(x)), *sample()]
    assert "no sample gave a box" in why_unreached(twinrun("compare", *arguments, expect="match"))
    result = twinrun("compare", *arguments, *option, expect="inconclusive")
    assert [each["check"] for each in result.comparison["not_run"]] == ["boxes"]


def test_the_reason_why_nothing_was_decoded_is_the_real_one():
    flat = twinrun("compare", save("flat.onnx", head=(1, 40)), *sample(0.9), expect="match")
    assert "no output has the shape" in why_unreached(flat)
    turned = twinrun("compare", save("a.onnx"), save("b.onnx", head=(1, 8, 5)), *sample(0.9), expect="mismatch")
    assert "paired with no output of its shape" in why_unreached(turned)
    broken = twinrun("compare", "a.onnx", *sample(0.9), "--test", script("sys.exit(1)"), expect=3)
    assert why_unreached(broken) == ""
    rows = twinrun("compare", save("rows.onnx", shape=(5, 8)), *sample(0.9, shape=(5, 8)), expect="match")
    assert "is no batch of pictures" in why_unreached(rows)


def test_heads_are_said_to_agree_only_if_they_were_judged_so():
    def nudged(net, x):
        more = np.zeros((5, 8), np.float32)
        more[4, 1] = 1.2e-7
        return net.Add(x, more)

    models = save("a.onnx"), save("b.onnx", nudged)
    assert "agree within rounding" in twinrun("compare", *models, *sample(0.9, 0.9), expect="match").notes
    # A head that is the same for other inputs shows nothing.
    values = np.load("x.npy")
    for name, change in (("a.onnx", lambda net, x: x), ("b.onnx", nudged)):
        save(name, lambda net, x, change=change: change(net, net.Add(net.Mul(x, 0.0), values)))
    result = twinrun("compare", *models, expect="inconclusive")
    assert "agree within rounding" not in result.notes
