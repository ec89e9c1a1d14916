"""PyTorch as the reference, in each kind of file."""

import argparse
import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import nets
import twinrun as api
from harness import twinrun

pytestmark = pytest.mark.slow

SOURCE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.head = nn.Linear(8, 5)

    def forward(self, image):
        grown = nn.functional.interpolate(self.body(image), scale_factor=1.5, mode="bilinear")
        return self.head(grown.mean((2, 3)))

def build():
    torch.manual_seed(1)
    return Net()
"""

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture
def module():
    Path("model.py").write_text(SOURCE)
    np.save("x.npy", nets.image())
    module = runpy.run_path("model.py", run_name="model")["build"]().eval()
    export(module)
    return module


def example():
    return (torch.from_numpy(nets.image()),)


def export(module, **options):
    torch.onnx.export(module, example(), "net.onnx", input_names=["input"], **{"dynamo": False, **options})


def compare(model, *arguments, expect):
    return twinrun("compare", model, "net.onnx", "--inputs", "x.npy", *arguments, expect=expect)


@pytest.mark.parametrize("kind", ["pt2", "script", "pth", "safetensors"])
@pytest.mark.slow
def test_each_kind_of_file_matches_its_export_and_no_other(module, kind):
    module.head.bias.data += 1  # So that the weights cannot be those that build() makes.
    torch.export.save(torch.export.export(module, example()), "net.pt2")
    torch.jit.trace(module, example()).save("net.pt")
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in module.state_dict().items()}}, "w.pth"
    )
    safetensors.torch.save_file(module.state_dict(), "w.safetensors")
    arguments = {"pt2": ["net.pt2"], "script": ["net.pt"]}.get(
        kind, ["model.py:build", "--ref", f"torch:weights=w.{kind}"]
    )
    export(module, dynamo=kind == "pt2")
    result = compare(*arguments, "--test", "openvino", expect="match")
    assert {output["bound"] for check in result.comparison["checks"] for output in check["outputs"]} == {"measured"}
    module.body[1].eps = 1e-3
    export(module)
    compare(*arguments, expect="mismatch")


@pytest.mark.slow
def test_train_mode_is_a_cause(module):
    assert compare("model.py:build", expect="mismatch").causes == ["train_mode"]


@pytest.mark.slow
def test_a_checkpoint_is_loaded_weights_only(module):
    torch.save({"state_dict": module.state_dict(), "args": argparse.Namespace()}, "w.pth")
    assert "could run code" in compare("model.py:build", "--ref", "torch:weights=w.pth", expect=2).error["message"]
    assert "file.py:function" in compare("w.pth", expect=2).error["message"]
    assert "it defines Net, build" in compare("model.py:make", expect=2).error["message"]


@pytest.mark.slow
def test_vary_shapes_catches_a_size_frozen_at_export():
    source = (
        "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return x.sin().sum(1) / {}\n"
    )
    np.save("x.npy", nets.image())
    for size, verdict in (("x.shape[0]", "match"), ("len(x)", "mismatch")):
        Path("model.py").write_text(source.format(size))
        export(runpy.run_path("model.py")["Net"](), dynamic_axes={"input": {0: "batch"}})
        result = compare("model.py:Net", "--vary-shapes", expect=verdict)
        assert [check["verdict"] for check in result.comparison["checks"]] == ["match", verdict]
    assert result.causes == ["frozen_shape"]


@pytest.mark.slow
def test_locate_names_a_call_of_a_model_in_a_file(module):
    module.body[1].eps = 0.1
    export(module)
    result = twinrun(
        "locate", "model.py:build", "net.onnx", "--ref", "torch:mode=eval", "--inputs", "x.npy", expect="mismatch"
    )
    [culprit] = result.comparison["culprits"]
    assert (culprit["nodes"], "model.body[1]: torch.nn.functional.batch_norm" in culprit["detail"]) == (
        ["/body/body.0/Conv"],
        True,
    )


@pytest.mark.slow
def test_inspect(module):
    torch.export.save(torch.export.export(module, example()), "net.pt2")
    shown = twinrun("inspect", "net.pt2", expect=0).json
    assert (shown["inputs"][0]["shape"], shown["outputs"][0]["shape"], shown["operators"]["aten.conv2d.default"]) == (
        [2, 3, 12, 12],
        [2, 5],
        1,
    )


@pytest.mark.slow
def test_the_far_tail_of_silu_is_no_fault_of_its_export():
    x = torch.linspace(-60, 5, 4096)[None]
    torch.onnx.export(torch.nn.SiLU(), x, "net.onnx", dynamo=False)
    assert api.compare(torch.nn.SiLU().eval(), "net.onnx", inputs=x).verdict == "match"
    assert api.compare(torch.nn.Hardswish().eval(), "net.onnx", inputs=x).verdict == "mismatch"
