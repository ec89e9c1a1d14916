"""A dynamic batch is tried on the user's own samples too."""

from pathlib import Path

import numpy as np
import pytest
from onnxruntime import quantization

import nets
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


def chain(path, start=lambda net, x: x):
    net = Net()
    x = start(net, net.input("image", ["batch", 3, 12, 12]))
    for layer in range(5):
        weights = 1.4 * net.weight(8, 8 if layer else 3, 3, 3)
        x = net.Conv(net.Relu(x) if layer else x, weights, net.weight(8) / 4, pads=[1] * 4, name=f"conv{layer}")
    return net.ending(x).save(path)


def clipped(path):
    """In int8, with ranges that clip on purpose: only its layers prove it sound."""
    quantization.quantize_static(
        path,
        "int8.onnx",
        nets.Calibration(),
        op_types_to_quantize=["Conv", "Relu"],
        per_channel=True,
        reduce_range=True,
        calibrate_method=quantization.CalibrationMethod.Percentile,
        extra_options={"CalibPercentile": 99},
    )
    return "int8.onnx"


@pytest.mark.slow
def test_a_batch_is_tried_or_named_where_only_the_layers_excuse_the_outputs():
    Path("samples").mkdir()
    for index in range(2):
        np.save(f"samples/{index}.npy", nets.image(99 + index, batch=1))
    models = chain("net.onnx"), clipped("net.onnx")
    for inputs, words in (("samples", "only an error above 30%"), ("samples/0.npy", "was not tried")):
        result = twinrun("compare", *models, "--inputs", inputs, expect="match")
        assert "No layer is at fault" in result.notes
        assert [words in each["what"] for each in result.comparison["unreached"]] == [True]
    clipped(chain("traced.onnx", only_first_row))
    result = twinrun("compare", *models, "--inputs", "samples", expect="mismatch")
    assert [each["name"] for each in result.comparison["checks"] if each["verdict"] != "match"] == ["other_shapes"]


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


def test_a_refused_size_does_not_hide_boxes_that_another_loses():
    np.savez("sample.npz", x=boxes([0.9, 0.6, 0.5]), z=np.array([[0.1, 0.5, -0.3, 0.9]], np.float32))
    for name, is_traced in (("original.onnx", False), ("traced.onnx", True)):
        net = Net()
        x, z = net.input("x", ["batch", 3, 6]), net.input("z", ["rows", 4])
        found = net.Identity(only_first_row(net, x) if is_traced else x, name="found")
        net.ending(found, net.Reshape(z, np.array([1 if is_traced else -1, 4]), name="other")).save(name)
    arguments = ["original.onnx", "traced.onnx", "--inputs", "sample.npz", "--boxes", "found"]
    result = twinrun("compare", *arguments, expect="mismatch")
    assert "its boxes differ" in result.comparison["checks"][-1]["reason"]
    assert "it fails with 'rows' doubled" in result.comparison["causes"][0]["evidence"]


@pytest.mark.parametrize(("score", "verdict"), [(1, "inconclusive"), (0.9, "mismatch")])
def test_another_choice_among_saturated_scores_proves_nothing(score, verdict):
    np.save("boxes.npy", boxes([score] * 21))
    models = [
        save(f"{i}.onnx", lambda net, x, i=i: net.Gather(x, np.delete(np.arange(21), i), axis=1), (1, 21, 6))
        for i in (5, 9)
    ]
    output = twinrun("inspect", models[0], expect=0).json["outputs"][0]["name"]
    twinrun("compare", *models, "--inputs", "boxes.npy", "--boxes", output, expect=verdict)
