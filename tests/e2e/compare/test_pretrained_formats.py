"""Pretrained MobileNetV2 as IR, LiteRT, ExecuTorch and ncnn, from the real converters and with no tolerance given."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import converters
import pretrained
from format_damage import double_ir_scale, double_litert_scale
from harness import twinrun

pytestmark = pytest.mark.large

MODEL = """
import timm, torch

def original():
    net = timm.create_model("mobilenetv2_100")
    net.load_state_dict(torch.load("weights.pth"))
    return net.eval()
"""
ORIGINAL = "model.py:original"
PHOTO = ["--inputs", "photo.npy"]


@pytest.fixture
def mobilenet():
    try:
        module = timm.create_model("hf-hub:timm/mobilenetv2_100.ra_in1k", pretrained=True).eval()
    except (OSError, RuntimeError) as error:
        pytest.skip(f"the weights could not be fetched: {type(error).__name__}")
    torch.save(module.state_dict(), "weights.pth")
    Path("model.py").write_text(MODEL)
    return module


@pytest.fixture
def photos():
    samples = [pretrained.normalised(path) for path in pretrained.picture_paths(4)]
    np.save("photo.npy", samples[0])
    return samples


@pytest.mark.parametrize("convert", ["to_ir", "to_litert", "to_ncnn", "to_executorch"])
def test_it_matches_and_a_flipped_kernel_is_named(mobilenet, photos, convert):
    model = getattr(converters, convert)(mobilenet, photos[:1], "net")
    result = twinrun("compare", ORIGINAL, model, *PHOTO, expect="match")
    precisions = {check["name"]: check["precision"] for check in result.comparison["checks"]}
    assert precisions.get("full_precision", precisions["as_configured"]) == "fp32"

    # Flipping it in the original spares a second conversion.
    layer = mobilenet.blocks[2][1].conv_dw
    layer.weight.data = layer.weight.data.flip(-1, -2)
    torch.save(mobilenet.state_dict(), "weights.pth")
    comparison = twinrun("locate", ORIGINAL, model, *PHOTO, expect="mismatch").comparison
    [culprit] = comparison["culprits"]
    assert culprit["source"]["call"].startswith("model.blocks[2][1].conv_dw:")


@pytest.mark.parametrize("tool", ["nncf", "litert"])
def test_int8_matches_and_a_doubled_scale_is_named(mobilenet, photos, tool):
    if tool == "nncf":
        model, broken = converters.to_ir(mobilenet, photos[:1], "int8", calibration=photos), "broken.xml"
        layer = double_ir_scale(model, broken, 20)
    else:
        model = converters.quantize_litert(converters.to_litert(mobilenet, photos[:1], "net"), "int8", photos)
        layer = double_litert_scale(model, broken := "broken.tflite", 20)
    checks = twinrun("compare", ORIGINAL, model, *PHOTO, expect="match").comparison["checks"]
    assert [check["name"] for check in checks[-2:]] == ["nodes", "weights"]
    result = twinrun("locate", ORIGINAL, broken, *PHOTO, expect="mismatch")
    assert [layer in nodes for nodes in result.culprits] == [True]
