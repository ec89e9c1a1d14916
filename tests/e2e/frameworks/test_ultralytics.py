"""Checkpoints of Ultralytics, against what its own exporter makes of them."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import twinrun as api
import yolos
from harness import twinrun

pytestmark = pytest.mark.slow

EXPORT = """
import shutil
YOLO("best.pt").export(format="onnx", simplify=False)
for kind in ("openvino", "ncnn", "torchscript"):
    YOLO("best.pt").export(format=kind)
shutil.copy("best.pt", "nms.pt")
YOLO("nms.pt").export(format="onnx", nms=True, simplify=False, imgsz=[64, 96])
print(YOLO("best.pt").val(data="data.yaml", rect=False, plots=False, workers=0, project="val").box.map50)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yolo")
    yolos.train(folder)
    (folder / "map50").write_text(yolos.run(folder, EXPORT).split()[-1])
    return folder


def compare(folder, test, *more, expect, original="best.pt", job="compare"):
    environment = os.environ | yolos.environment(".")
    return twinrun(job, folder / original, folder / test, "--allow-code", *more, expect=expect, env=environment)


def check(result, name):
    return next(each for each in result.comparison["checks"] if each["name"] == name)


def with_scaled_scores(source, path, factor=0.75):
    model = onnx.load(source)
    model.graph.node[-1].output[0] = "head"
    factors = np.array([1, 1, 1, 1, factor, factor], np.float32)[:, None]
    model.graph.initializer.append(onnx.numpy_helper.from_array(factors, "factors"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["head", "factors"], ["output0"], "scaled"))
    onnx.save(model, path)
    return Path(path).absolute()


# One test, since the training would otherwise be done in each process that runs tests.
def test_a_trained_detector(trained):
    pictures = ["--inputs", trained / "images/val"]
    refused = twinrun("compare", trained / "best.pt", trained / "best.onnx", expect=2).error["message"]
    assert ("give --allow-code" in refused, "damaged" in refused) == (True, False)
    assert "only the raw head" in str(compare(trained, "best.onnx", expect="match").comparison["unreached"])
    for export in ("best_openvino_model", "best_ncnn_model"):
        result = compare(trained, export, *pictures, expect="match")
        assert check(result, "boxes")["boxes"]["totals"]["matched"] >= 8
    assert compare(trained, "nms.onnx", *pictures, expect="match").comparison["checks"][0]["boxes"]["totals"]["matched"]

    scaled = with_scaled_scores(trained / "best.onnx", "scaled.onnx")
    compare(trained, scaled, expect="mismatch")
    # This tolerance suits the coordinates, and would hide the scores.
    result = compare(trained, scaled, *pictures, "--atol", "0.5", "--html", "page.html", expect="mismatch")
    assert (check(result, "as_configured")["verdict"], "score" in check(result, "boxes")["reason"]) == ("match", True)
    assert "red square 0." in Path("page.html").read_text()

    shutil.copytree(trained / "best_openvino_model", "renamed")
    metadata = Path("renamed/metadata.yaml")
    metadata.write_text(metadata.read_text().replace("red square", "cat"))
    assert compare(trained, Path("renamed").absolute(), expect="mismatch").causes == ["config"]

    assert api.inspect(trained / "best.torchscript").json["properties"]["task"] == "detect"
    for model in ("best.onnx", "best.pt"):
        arguments = [trained / model, "--data", trained / "data.yaml", "--allow-code"]
        result = twinrun("eval", *arguments, expect=0, env=os.environ | yolos.environment("."))
        assert result.metrics["AP50"] == pytest.approx(float((trained / "map50").read_text()), abs=0.02)
    assert api.inspect(trained / "best.onnx").json["properties"]["classes"] == ", ".join(yolos.NAMES)
    faint = with_scaled_scores(trained / "best.onnx", "faint.onnx", 0.1)
    both = ["--on", "onnxruntime", "--on", f"onnxruntime:model={faint}", "--html", "eval.html"]
    twinrun("eval", trained / "best.onnx", "--data", trained / "data.yaml", *both, expect=None)
    assert "red square 0." in Path("eval.html").read_text()


@pytest.mark.large
@pytest.mark.parametrize(
    ("network", "options"),
    [
        ("yolo11n-seg", ""),
        ("yolo11n-pose", "dynamic=True"),
        ("yolo11n-obb", ""),
        ("yolo11n-cls", ""),
        ("yolo26n", "nms=False"),
    ],
)
def test_each_kind_of_head(network, options):
    yolos.run(
        ".",
        f"""import torch
model = YOLO("{network}.yaml")
for each in model.model.modules():
    each.momentum = 1
model.model.train()(torch.rand(8, 3, 128, 128))
model.save("best.pt")
YOLO("best.pt").export(format="onnx", simplify=False, imgsz=128, {options})""",
    )
    # An untrained network saturates on anything but what its normalisations have seen.
    np.save("noise.npy", np.random.default_rng(0).random((1, 3, 128, 128), np.float32))
    compare(Path(), "best.onnx", "--inputs", "noise.npy", expect="match")
