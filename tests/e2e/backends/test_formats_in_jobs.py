"""LiteRT, ExecuTorch, ncnn and .ort files in the jobs other than compare and locate, held to PyTorch's own answers."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import torch
from torch import nn

import converters
from cases import endings, manifest
from harness import twinrun
from media import picture, save_picture

pytestmark = pytest.mark.slow
SIZE = 12
PIXELS = [picture(SIZE, SIZE, seed) for seed in range(6)]
IMAGES = [np.moveaxis(each, -1, 0)[None].astype(np.float32) / 32 - 4 for each in PIXELS]
PREPROCESS = "preprocess: [{normalize: {mean: [128, 128, 128], std: [32, 32, 32]}}]"


def to_ort(module, inputs, stem):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = f"{stem}.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(converters.to_onnx(module, inputs, stem), options)
    return f"{stem}.ort"


# ncnn lowers the precision on some CPUs, and could then choose another of two close classes.
FORMATS = {
    "litert": converters.to_litert,
    "executorch": converters.to_executorch,
    "ncnn:precision=fp32": converters.to_ncnn,
    "onnxruntime": to_ort,
}


def classifier():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(100, 7)).eval()


def answers(module):
    return np.concatenate([module(torch.from_numpy(image)).detach().numpy() for image in IMAGES])


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The classifier's file for each back end."""
    folder = tmp_path_factory.mktemp("converted")
    return {spec: convert(classifier(), IMAGES[:1], str(folder / "net")) for spec, convert in FORMATS.items()}


def sides(files):
    specs = (f"{spec}{',' if ':' in spec else ':'}model={file}" for spec, file in files.items())
    return [word for spec in specs for word in ("--on", spec)]


def save_pictures():
    for index, pixels in enumerate(PIXELS):
        save_picture(f"pictures/{index}.png", pixels)


@pytest.mark.parametrize("spec", FORMATS)
def test_run_and_inspect_need_no_flag(converted, spec):
    np.save("x.npy", IMAGES[0])
    report = twinrun("run", converted[spec], "--inputs", "x.npy", "--save", "run", expect=0).json["backend"]
    assert report["backend"] == spec.split(":")[0]
    (found,) = safetensors.numpy.load_file(next(Path("run").glob("*/outputs.*"))).values()
    np.testing.assert_allclose(found, answers(classifier())[:1], atol=1e-5 if report["precision"] == "fp32" else 0.02)
    described = twinrun("inspect", converted[spec], expect=0).json
    assert len(described["inputs"]) == 1
    # A .param file declares no shapes, so no sample can be made to show its outputs.
    assert spec.startswith("ncnn") or [port["shape"] for port in described["outputs"]] == [[1, 7]]
    assert spec == "onnxruntime" or described["operators"]


def test_classification(converted):
    save_pictures()
    labels = answers(classifier()).argmax(1)
    assert len(set(labels)) > 1
    labels[0] = (labels[0] + 1) % 7
    Path("labels.txt").write_text("".join(f"{index}.png {label}\n" for index, label in enumerate(labels)))
    Path("eval.yaml").write_text(f"data: pictures\nlabels: labels.txt\n{PREPROCESS}\n")
    results = twinrun("eval", "eval.yaml", *sides(converted), expect=0).json["results"]
    assert [each["metrics"]["top1"] for each in results] == pytest.approx([5 / 6] * 4)


def test_segmentation_with_as_many_classes_as_rows():
    """The shape of such scores does not show where the classes are, as with DeepLab's 21 x 21 x 21."""
    torch.manual_seed(0)
    module = nn.Conv2d(3, SIZE, 3, padding=1).eval()
    files = {spec: convert(module, IMAGES[:1], "net") for spec, convert in FORMATS.items()}
    save_pictures()
    for index, labels in enumerate(answers(module).argmax(1)):
        save_picture(f"labels/{index}.png", labels.astype(np.uint8))
    Path("eval.yaml").write_text(f"task: segmentation\ndata: pictures\nlabels: labels\n{PREPROCESS}\n")
    results = twinrun("eval", "eval.yaml", *sides(files), expect=0).json["results"]
    assert [each["metrics"]["pixel_accuracy"] for each in results] == [1] * 4


def test_bench_checks_and_times_them_side_by_side(converted):
    np.save("x.npy", IMAGES[0])
    original = converters.to_onnx(classifier(), IMAGES[:1], "original")
    arguments = [original, "--on", "onnxruntime", *sides(converted), "--inputs", "x.npy", "--iterations", "20"]
    results = twinrun("bench", *arguments, "--threads", "1", expect=0).json["results"]
    assert [(each["agreement"], each["latency_ms"]["median"] > 0) for each in results[1:]] == [("match", True)] * 4
    assert [each["backend"]["settings"]["threads"] for each in results] == ["1"] * 5


def test_a_suite_needs_no_allow_code(converted):
    np.save("x.npy", IMAGES[0])
    original = converters.to_onnx(classifier(), IMAGES[:1], "original")
    backends = {spec.split(":")[0]: spec for spec in FORMATS}
    shared = {"original": original, "inputs": "x.npy"}
    models = [
        {"name": name, "model": os.path.relpath(converted[spec]), "backends": [name], **shared}
        for name, spec in backends.items()
    ]
    result = twinrun("suite", manifest(models, backends=backends), expect="match")
    assert endings(result) == dict.fromkeys(backends, "passed passed compare")
