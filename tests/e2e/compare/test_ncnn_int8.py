"""ncnn's int8 kernels, on files in the form that ncnn2int8 writes."""

from pathlib import Path

import numpy as np
import pytest

import converters
import format_nets
import pretrained
from harness import twinrun
from ncnn_int8 import quantize
from software_devices import NCNN_SPEC, arm_python

pytestmark = pytest.mark.large

SAMPLES = list(np.random.default_rng(0).standard_normal((4, 1, 3, 16, 16), np.float32))


def locate(model, *more, expect):
    return twinrun("locate", "net.onnx", model, "--inputs", "samples", *more, expect=expect)


def exported(module, samples):
    Path("samples").mkdir()
    for index, sample in enumerate(samples):
        np.save(f"samples/{index}.npy", sample)
    converters.to_onnx(module, samples[:1], "net")
    return converters.to_ncnn(module, samples[:1], "net")


@pytest.fixture
def floats():
    return exported(format_nets.sound(), SAMPLES)


def scaled(name, field, factor):
    return lambda layers: setattr(layers[name], field, getattr(layers[name], field) * factor)


def verdicts(result):
    return {check["name"]: check["verdict"] for check in result.comparison["checks"]}


@pytest.mark.parametrize("device", ["cpu", "vulkan", "arm"])
def test_a_range_that_clips_on_purpose_matches_and_a_wrong_scale_is_located(floats, device, request):
    spec = NCNN_SPEC if device == "vulkan" else "ncnn"
    if device != "cpu":
        request.getfixturevalue("board" if device == "arm" else "lavapipe")
    if device == "arm":
        spec += f":host=board,python={arm_python()}"
    sound = locate(quantize(floats, "sound", SAMPLES, 0.999), "--test", spec, expect="match")
    assert (sound.comparison["checks"][0]["precision"], verdicts(sound)["nodes"]) == ("int8", "match")
    wrong = quantize(floats, "wrong", SAMPLES, 0.999, scaled("conv_4", "weight_scales", 1.5))
    [culprit] = locate(wrong, "--test", spec, expect="mismatch").comparison["culprits"]
    assert (culprit["nodes"], "1.50 times too small" in culprit["detail"]) == (["conv_4"], True)


def test_a_layer_that_reads_integers_with_another_scale_than_they_have_is_located(floats):
    wrong = quantize(floats, "wrong", SAMPLES, change=scaled("convdwrelu_0", "output_scale", 1.5))
    assert locate(wrong, expect="mismatch").culprits == [["conv_4"]]


def test_a_fault_is_located_in_a_layer_that_gives_integers(floats):
    wrong = quantize(converters.to_ncnn(format_nets.other_slope(), SAMPLES[:1], "slope"), "wrong", SAMPLES)
    assert locate(wrong, expect="mismatch").culprits == [["convdwrelu_0"]]


def test_ranges_from_other_data_are_named(floats):
    assert locate(quantize(floats, "wide", [40 * each for each in SAMPLES]), expect="mismatch").causes == [
        "calibration"
    ]
    narrow = locate(quantize(floats, "narrow", [each / 6 for each in SAMPLES]), expect="mismatch")
    assert {"its range clips" in culprit["detail"] for culprit in narrow.comparison["culprits"]} == {True}


def test_resnet18_matches():
    try:
        module = pretrained.resnet(18)
    except (OSError, RuntimeError) as error:
        pytest.skip(f"the weights could not be fetched: {type(error).__name__}")
    photos = [pretrained.normalised(path) for path in pretrained.picture_paths(4)]
    assert (
        verdicts(locate(quantize(exported(module, photos), "int8", photos, 0.9999), expect="match"))["nodes"] == "match"
    )
