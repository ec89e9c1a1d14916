"""What the PyTorch worker does for a GPU. There is none here, so the tests watch what it asks of PyTorch."""

import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import twinrun as api
from harness import twinrun
from nets import Net
from tensorrt_double import DOUBLE
from twinrun.workers import torch2trt_files, torch_runtime
from twinrun.workers.wire import Request, from_array

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def tripling(monkeypatch):
    monkeypatch.syspath_prepend(DOUBLE)
    from torch2trt import TRTModule

    return TRTModule(b"3", ["input_0"], ["output_0"]).eval()


@pytest.fixture
def moves(monkeypatch):
    """The kinds of device that tensors were sent to. They stay where they are."""
    seen, real = set(), torch.Tensor.to

    def to(self, *arguments, **keywords):
        if arguments and isinstance(arguments[0], torch.device):
            seen.add(arguments[0].type)
            return self
        return real(self, *arguments, **keywords)

    monkeypatch.setattr(torch.Tensor, "to", to)
    return seen


def tripled():
    net = Net()
    return net.ending(net.Mul(net.input("x", [4]), 3.0)).save("net.onnx")


@pytest.mark.parametrize("inputs", [X, torch.from_numpy(X)], ids=["array", "tensor"])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_torch2trt_module_gets_its_inputs_on_the_gpu(tripling, moves, inputs, is_wrapped):
    result = api.compare(tripled(), torch.nn.Sequential(tripling).eval() if is_wrapped else tripling, inputs=inputs)
    assert (result.verdict, moves) == ("match", {"cuda"})
    # PyTorch's TF32 setting says nothing about the engine, and must not widen the bound.
    assert result.json["comparisons"][0]["checks"][0]["precision"] == "fp32"


@pytest.mark.parametrize("kind", ["torch2trt", "callable", "cpu"])
def test_timing_waits_for_the_gpu_after_each_run(tripling, moves, monkeypatch, kind):
    events = []
    tripling.register_forward_hook(lambda *_: events.append("run"))
    session = torch_runtime.TorchSession(tripling if kind == "torch2trt" else lambda x: tripling(x), Request("load"))
    with session.bind([from_array("x", X)]) as step, monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: kind == "callable")
        patch.setattr(torch.cuda, "synchronize", lambda *_: events.append("wait"))
        step()
        step()
    assert events == (["run"] if kind == "cpu" else ["run", "wait"]) * 2


@pytest.mark.slow
def test_a_saved_torch2trt_module_is_loaded(tripling, monkeypatch):
    torch.save(tripling.state_dict(), "net_trt.pth")
    arguments = ["compare", tripled(), "net_trt.pth", "--test", "torch:device=cpu"]
    assert "tensorrt back end runs it without torch2trt" in twinrun(*arguments, expect=3).error["message"]
    twinrun(*arguments, expect="match", env={**os.environ, "PYTHONPATH": str(DOUBLE)})


def test_only_plain_data_is_read_as_a_torch2trt_module():
    class Call:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with zipfile.ZipFile("code.pth", "w") as archive:
        archive.writestr("code/data.pkl", pickle.dumps({"engine": Call(), "input_names": [], "output_names": []}))
    torch.save(torch.nn.Linear(1, 1).state_dict(), "weights.pth")
    Path("text.pth").write_text("no archive")
    assert [torch2trt_files.read_state(Path(name)) for name in ("code.pth", "weights.pth", "text.pth")] == [None] * 3
    assert not Path("ran").exists()


@pytest.mark.slow
def test_tf32_is_read_and_set_after_the_user_has_set_fp32_precision():
    # The settings cannot be put back as they were at the start, so this has a process of its own.
    code = """
import numpy as np, pytest, torch
from twinrun.workers import torch_runtime, wire
flags = torch.backends
def state(): return [each.fp32_precision for each in (flags.cuda.matmul, flags.cudnn.conv)]
def model(): return seen.append(state()) or torch.ones(1)
def session(*options): return torch_runtime.TorchSession(model, wire.Request("load", options=list(options)))
seen = []
flags.fp32_precision = "tf32"
pytest.raises(RuntimeError, lambda: flags.cuda.matmul.allow_tf32)
assert "precision" not in session().info
assert session(("device", "cuda")).info["precision"] == "tf32"
session(("device", "cuda"), ("precision", "fp32")).run([])
assert (seen, state()) == ([["ieee", "ieee"]], ["tf32", "tf32"])
flags.fp32_precision = flags.cudnn.conv.fp32_precision = flags.cudnn.rnn.fp32_precision = "ieee"
assert "precision" not in session(("device", "cuda")).info
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_device_moves_the_tensors_that_an_exported_program_makes():
    class Positions(torch.nn.Module):
        def forward(self, x):
            return x + torch.arange(4, device=x.device)

    torch.export.save(torch.export.export(Positions(), (torch.zeros(4),)), "net.pt2")
    session = torch_runtime.load(Request("load", "net.pt2", [("device", "meta")]))
    assert session.call(session.prepare_inputs([from_array("x", X)])).device.type == "meta"
