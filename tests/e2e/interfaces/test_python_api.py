"""Live modules and callables, and export faults that are named from Python."""

import collections
import dataclasses
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from torch import nn

import nets
import twinrun

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")

X = torch.from_numpy(nets.image())


class Net(nn.Module):
    def __init__(self, step=lambda y: y):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(
            nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Identity()
        )
        self.head = nn.Linear(6, 4)
        self.step = step

    def forward(self, x):
        y = self.body(x)
        y += 0.5
        return self.head(self.step(y.mean((2, 3))))


def export(module, example=X, **options):
    torch.onnx.export(
        module, (example,), "net.onnx", input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False, **options
    )
    return "net.onnx"


def kinds(result):
    return [cause.kind for cause in result.comparisons[0].causes]


def test_a_module_matches_its_export_on_every_kind_of_inputs():
    module = Net().eval()
    path = export(module)
    np.save("x.npy", X.numpy())
    for inputs, count in [
        ((X,), 1),
        (X.numpy(), 1),
        ({"x": X}, 1),
        ((X * n for n in (1, 2, 3)), 3),
        ("x.npy", 1),
        (None, 4),
    ]:
        result = twinrun.compare(module, path, inputs=inputs)
        assert (result.verdict, result.json["samples"], bool(result)) == ("match", count, True), result.report
    result = twinrun.testing.assert_match(module, path, inputs=(X,), test=["openvino", "onnx-reference"])
    assert result.comparisons[1].json["checks"][0]["outputs"][0]["bound"] == "measured"


def test_assert_match_fails_with_the_report():
    path = export(Net().eval())
    softened = nn.Sequential(Net(), nn.Softmax(1)).eval()
    with pytest.raises(AssertionError, match=r"(?s)MISMATCH.*lacks a softmax"):
        twinrun.testing.assert_match(softened, path, inputs=(X,))
    assert not twinrun.compare(softened, path, inputs=(X,))


def test_nested_inputs_and_outputs_get_readable_names():
    pair = collections.namedtuple("Pair", "low high")
    box = dataclasses.make_dataclass("Box", ["corners"])

    def model(x, extra, scale):
        logits = transformers.modeling_outputs.SequenceClassifierOutput(logits=x * scale)
        return {"hf": logits, "pair": pair(x.sin(), [extra["bias"].exp()]), "box": box(x.cos()), "nothing": None}

    result = twinrun.compare(model, model, inputs=(X, {"bias": X[0].bfloat16()}, 2.5))
    assert [each["name"] for each in result.comparisons[0].json["checks"][0]["outputs"]] == [
        "hf.logits",
        "pair.low",
        "pair.high.0",
        "box.corners",
    ]
    assert result.verdict == "match"


def test_train_mode_is_named_and_the_module_is_left_as_it_was():
    path = export(Net().eval())
    module, x = Net(), X.clone()
    module.head.eval()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    generator = torch.get_rng_state()
    assert kinds(twinrun.locate(module, path, inputs=(x,), layers=True)) == ["train_mode"]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert (module.body.training, module.head.training) == (True, False)
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.equal(x, X)
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in module.modules())


def frozen_branch(y):
    return nn.functional.normalize(y, p=1) if y.mean() > 2 else y.tanh()


def frozen_batch(y):
    return y / len(y)


def differs_under_export(y):
    return y.sigmoid() if torch.onnx.is_in_onnx_export() else y.cumsum(1)


@pytest.mark.parametrize(
    ("step", "sample", "call", "op"),
    [
        (frozen_branch, X * 50, "model: torch.nn.functional.normalize(Tensor[2,6], p=1)", "Tanh"),
        (frozen_batch, torch.cat([X, X * 2]), "model: torch.Tensor.div(Tensor[4,6], 4)", "Div"),
        (differs_under_export, X, "model: torch.Tensor.cumsum(Tensor[2,6], 1)", "Sigmoid"),
    ],
)
@pytest.mark.slow
def test_locate_names_the_call_that_the_export_gets_wrong(step, sample, call, op):
    module = Net(step).eval()
    [culprit] = twinrun.locate(module, export(module), inputs=(sample,)).comparisons[0].culprits
    assert (culprit.source.call, culprit.nodes) == (call, [f"/{op}"])
    assert (culprit.source.file, culprit.source.line) == (__file__, step.__code__.co_firstlineno + 1)


def test_a_step_that_only_the_export_has_is_named():
    [culprit] = (
        twinrun.locate(Net().eval(), export(nn.Sequential(Net(), nn.Tanh()).eval()), inputs=(X,))
        .comparisons[0]
        .culprits
    )
    assert (culprit.source, culprit.nodes) == (None, ["/1/Tanh"])


def test_layers_list_each_call_with_the_nodes_that_it_became():
    module = Net().eval()
    layers = twinrun.compare(module, export(module), inputs=(X,), layers=True).comparisons[0].layers
    assert [(layer.description.partition("(")[0], layer.status, layer.nodes) for layer in layers] == [
        ("model.body[0]: torch.nn.functional.conv2d", "no_node", []),
        ("model.body[1]: torch.nn.functional.batch_norm", "ok", ["/body/body.0/Conv"]),
        ("model.body[2]: torch.nn.functional.relu", "ok", ["/body/body.2/Relu"]),
        ("model.body[3]: torch.nn.functional.dropout", "no_node", []),
        ("model.body[4]: Identity", "no_node", []),
        ("model: torch.Tensor.add_", "ok", ["/Add"]),
        ("model: torch.Tensor.mean", "ok", ["/ReduceMean"]),
        ("model.head: torch.nn.functional.linear", "ok", ["/head/Gemm"]),
    ]


STRIDED = {
    "transposed": X.transpose(2, 3),
    "sliced": torch.from_numpy(nets.image(batch=4))[::2],
    "expanded": X[:, :1].expand(-1, 3, -1, -1),
    "channels-last": X.contiguous(memory_format=torch.channels_last),
}


@pytest.mark.parametrize("kind", STRIDED)
@pytest.mark.slow
def test_a_callable_that_ignores_strides_is_named(kind):
    module, x = Net().eval(), STRIDED[kind]
    path = export(module)
    engine = onnxruntime.InferenceSession(path)

    def takes_raw_pointer(tensor):
        memory = torch.empty(0).set_(tensor.untyped_storage())[: tensor.numel()]
        return engine.run(None, {"x": memory.reshape(tensor.shape).numpy()})

    [cause] = twinrun.compare(module, takes_raw_pointer, inputs=(x,)).comparisons[0].causes
    assert (cause.kind, str(x.stride()) in cause.evidence) == ("input_layout", True)
    twinrun.testing.assert_match(module, takes_raw_pointer, inputs=(x.contiguous(),))
    twinrun.testing.assert_match(module, path, inputs=(x,), test=["onnxruntime", "openvino"])


def test_a_callable_on_arrays_runs_without_gradients():
    module = Net().eval()
    result = twinrun.compare(lambda x: module(torch.from_numpy(x)).numpy(), export(module), inputs=(X.numpy(),))
    assert result.verdict == "match"


def test_numpy_is_all_that_is_needed(net):
    code = """
import sys, numpy as np, twinrun
x = np.random.default_rng(0).random((6, 8), np.float32)[::-1].T
result = twinrun.compare(np.sin, lambda x: np.sin(x.ravel("K").reshape(x.shape)), inputs=x)
assert result.comparisons[0].causes[0].kind == "input_layout", result.report
assert not {"torch", "onnx", "typing_extensions"} & set(sys.modules)
"""
    subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        env={**os.environ, "PYTHONPATH": str(Path(twinrun.__file__).parents[1])},
    )


def test_errors(net):
    def broken(x):
        raise KeyError("no such layer")

    result = twinrun.compare("net.onnx", broken, inputs=X)
    assert (result.verdict, "in broken" in result.json["error"]["log"]) == ("error", True)
    with pytest.raises(twinrun.InputError, match=r"float64\[2,3,12,12\]"):
        twinrun.compare("net.onnx", inputs=X.double())
    with pytest.raises(twinrun.InputError, match="--tolerance"):
        twinrun.compare("net.onnx", tolerance=1)
    with pytest.raises(twinrun.InputError, match="needs a second one"):
        twinrun.compare(Net(), inputs=X)
    with pytest.raises(twinrun.BackendError, match="no such layer"):
        twinrun.run(broken, inputs=X, save="run")


def test_ctrl_c_ends_everything_and_restores_the_module():
    module = Net(lambda y: os.kill(os.getpid(), signal.SIGINT) or y)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.read_text()
    try:
        with pytest.raises(KeyboardInterrupt):
            twinrun.compare(module, export(Net().eval()), inputs=X)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (children.read_text(), module.body[1].num_batches_tracked) == (before, 0)


@pytest.mark.slow
def test_the_other_jobs():
    module = Net().eval()
    twinrun.run(module, inputs=[X, X * 2], save="original", precision="fp32")
    twinrun.run(export(module), inputs="original", on="openvino:precision=fp32", noise=False, save="deployed")
    assert twinrun.diff("original", "deployed").verdict == "match"
    assert twinrun.diff("original", "deployed", atol={"output_0": 0}).verdict == "mismatch"
    assert twinrun.inspect("net.onnx").json["operators"]["Conv"] == 1
    assert "openvino" in twinrun.backends().report


def test_a_sentinel_in_a_float_input_does_not_widen_the_noise():
    class Masked(Net):
        def forward(self, x):
            return super().forward(x.masked_fill(x == -1, 0))

    x, faulty = torch.where(X < 0.3, -1, X), Masked().eval()
    sound = Path(export(Masked().eval())).rename("sound.onnx")
    faulty.head.weight.data *= 1.001
    for reference in (Masked().eval(), sound):
        assert twinrun.compare(reference, export(faulty), inputs=x).verdict == "mismatch"


def test_a_callers_autocast_does_not_widen_the_noise():
    faulty = Net().eval()
    faulty.head.weight.data *= 1.002
    path = export(faulty)
    with torch.autocast("cpu"):
        assert twinrun.compare(Net().eval(), path, inputs=X).verdict == "mismatch"


def test_one_more_item_from_a_pipeline_is_no_match():
    one, two = (lambda x: [{"box": x.sin()}]), (lambda x: [{"box": x.sin()}, {"box": x.cos()}])
    assert twinrun.compare(one, two, inputs=X).verdict == "inconclusive"
    assert twinrun.compare(one, two, inputs=X, ignore_output="output_1").verdict == "match"


def test_state_in_an_attribute_is_put_back_and_a_method_is_its_module():
    class Running(Net):
        last = 0

        def forward(self, x):
            self.last = self.last + super().forward(x)
            return self.last

    module = Running().eval()
    twinrun.testing.assert_match(module, export(Running().eval()), inputs=X)
    assert module.last == 0
    assert kinds(twinrun.compare(Net().forward, export(Net().eval()), inputs=X)) == ["train_mode"]


def test_data_that_leaves_pytorch_is_not_blamed_on_a_node():
    module = Net(lambda y: torch.from_numpy(np.tanh(y.numpy()))).eval()
    comparison = twinrun.locate(module, export(Net().eval()), inputs=X).comparisons[0]
    assert (comparison.culprits, "leaves PyTorch" in comparison.json["location"]["reason"]) == ([], True)
