"""Cases in ONNX's test layout, and manifests."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import nets

OPERATOR_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def save_case(folder, error=0.0, op="Neg", domain=""):
    """Its stored output is off by `error`."""
    data = Path(folder, "test_data_set_0")
    data.mkdir(parents=True, exist_ok=True)
    net = nets.Net()
    net.ending(getattr(net, op)(net.input("x", [4]), name="y", domain=domain)).save(f"{folder}/model.onnx")
    x = np.arange(1, 5, dtype=np.float32)
    onnx.save_tensor(numpy_helper.from_array(x), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(-x + np.float32(error)), data / "output_0.pb")
    return folder


def packed(folder):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add(folder)
    return buffer.getvalue()


def manifest(models, path="zoo.yaml", **keys):
    Path(path).write_text(json.dumps({"version": 1, **keys, "models": models}, indent=1))
    return path


def endings(result):
    return {
        each["model"]: " ".join(filter(None, [each["outcome"], each["how"], each["stage"]]))
        for each in result.json["cases"]
    }
