"""A dynamic batch is tried on the user's own samples too."""

import numpy as np
import pytest

from harness import twinrun
from nets import Net


def save(path, body, shape=("batch", 4)):
    net = Net()
    return net.ending(body(net, net.input("x", list(shape)))).save(path)


def only_first_row(net, x):
    """As a loop over the batch is when it was traced with one row."""
    rest = net.Slice(x, np.array([1]), np.array([99]), np.array([0]))
    return net.Concat(net.Slice(x, np.array([0]), np.array([1]), np.array([0])), net.Sub(rest, rest), axis=0)


@pytest.fixture
def row():
    np.save("row.npy", np.array([[0.1, 0.5, -0.3, 0.9]], np.float32))
    return ["--inputs", "row.npy"]


def test_wrong_answers_in_a_batch_are_a_mismatch_unless_one_row_is_stated(row):
    models = save("original.onnx", lambda net, x: net.Identity(x)), save("traced.onnx", only_first_row)
    assert twinrun("compare", *models, *row, expect="mismatch").comparison["checks"][-1]["name"] == "other_shapes"
    twinrun("compare", *models, *row, "--shape", "batch=1", expect="match")
    assert "--shape resizes no given sample" in twinrun("compare", *models, *row, "--shape", "batch=4", expect=1).notes


def test_a_refused_batch_is_listed(row):
    original = save("original.onnx", lambda net, x: net.Identity(x))
    result = twinrun(
        "compare", original, save("fixed.onnx", lambda net, x: net.Reshape(x, np.array([1, 4]))), *row, expect=0
    )
    assert [each["node"] for each in result.comparison["unreached"]] == ["batch"]


def boxes(scores, left=0.0):
    corners = np.arange(len(scores))[:, None] * 20 + np.array([left, 0, left + 10, 10])
    return np.column_stack([corners, scores, np.zeros(len(scores))]).astype(np.float32)[None]


def test_a_row_without_boxes_is_not_blamed_on_a_threshold():
    np.save("boxes.npy", np.concatenate([boxes([0.9, 0.6, 0.5]), boxes([0.9, 0.8, 0.3], left=3)]))
    shape = ("batch", 3, 6)
    models = save("original.onnx", lambda net, x: net.Identity(x), shape), save("traced.onnx", only_first_row, shape)
    output = twinrun("inspect", models[0], expect=0).json["outputs"][0]["name"]
    said = str(twinrun("compare", *models, "--inputs", "boxes.npy", "--boxes", output, expect="mismatch").comparison)
    assert ("no box at all in this frame" in said, "thresholds differ" in said) == (True, False)


@pytest.mark.parametrize(("score", "verdict"), [(1, "inconclusive"), (0.9, "mismatch")])
def test_another_choice_among_saturated_scores_proves_nothing(score, verdict):
    np.save("boxes.npy", boxes([score] * 21))
    models = [
        save(f"{i}.onnx", lambda net, x, i=i: net.Gather(x, np.delete(np.arange(21), i), axis=1), (1, 21, 6))
        for i in (5, 9)
    ]
    output = twinrun("inspect", models[0], expect=0).json["outputs"][0]["name"]
    twinrun("compare", *models, "--inputs", "boxes.npy", "--boxes", output, expect=verdict)
