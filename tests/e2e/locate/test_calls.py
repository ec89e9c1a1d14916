"""What locate says of a PyTorch model and its export."""

import subprocess
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn

import twinrun
from harness import PROGRAM

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")]


class Steps(nn.Module):
    def __init__(self, step, layers=1):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.layers = step, nn.ModuleList(nn.Linear(8, 8) for _ in range(layers + 1))

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = self.step(layer(x))
        return self.layers[-1](x)


def sample(length=12):
    return torch.randn(2, length, 8, generator=torch.Generator().manual_seed(length))


def locate(module, exported=None, length=12, **options):
    torch.onnx.export(
        (exported or module).eval(),
        (sample(),),
        "net.onnx",
        input_names=["x"],
        dynamic_axes={"x": {1: "length"}},
        dynamo=False,
    )
    return twinrun.locate(module.eval(), "net.onnx", inputs=(sample(length),), **options).comparisons[0]


def lines_into(function, culprits):
    return [culprit.source.line - function.__code__.co_firstlineno for culprit in culprits]


def exporting():
    return torch.onnx.is_in_onnx_export()


def after_folded_calls(x):
    weights = torch.ones_like(x).cumsum(2).sqrt().type_as(x)
    total = x.new_zeros(x.shape)
    return total + (x / weights if exporting() else x * weights)


def test_calls_that_read_only_a_shape_are_not_blamed():
    [culprit] = locate(Steps(after_folded_calls)).culprits
    assert (culprit.nodes, "torch.Tensor.mul" in culprit.source.call) == (["/Div"], True)


def two_faults(x):
    x = x.sigmoid() if exporting() else x.tanh()
    x = (x * 3).sin()
    return x.softmax(1 if exporting() else 2)


def test_the_search_goes_on_and_each_culprit_has_a_reproducer():
    culprits = locate(Steps(two_faults), repro="repro").culprits
    assert (lines_into(two_faults, culprits), [each.nodes for each in culprits]) == (
        [1, 3],
        [["/Sigmoid"], ["/Softmax"]],
    )
    assert [node.op_type for node in onnx.load("repro/culprit_2/model.onnx").graph.node] == ["Softmax"]
    statuses = [
        subprocess.run([PROGRAM, *line.split()[1:]], cwd="repro", capture_output=True).returncode
        for line in Path("repro/twinrun-report.txt").read_text().splitlines()[-2:]
    ]
    assert statuses == [0, 1]


def test_one_line_in_every_layer_is_one_culprit():
    [culprit] = locate(Steps(nn.functional.gelu, 4), Steps(nn.functional.relu, 4)).culprits
    assert (len(culprit.nodes), "in 4 places" in culprit.detail) == (4, True)


def test_a_wrong_bias_is_named():
    other = Steps(torch.tanh)
    other.layers[0].bias.data[3] += 0.25
    [culprit] = locate(Steps(torch.tanh), other).culprits
    assert "its bias is off by up to 0.25, and its weights are right" in culprit.detail


def frozen_length(x):
    return x * len(x[0]) ** -0.5


def frozen_branch(x):
    return x.tanh() if x.shape[1] > 20 else x


@pytest.mark.parametrize(("step", "size"), [(frozen_length, "12"), (frozen_branch, "20")])
def test_a_mismatch_is_tried_at_other_sizes(step, size):
    comparison = locate(Steps(step), length=30)
    [cause] = comparison.causes
    assert (cause.kind, f"'length' = {size}," in cause.evidence) == ("frozen_shape", True)
    assert lines_into(step, comparison.culprits) == [1]


def written_through_a_view(x):
    y = x.tanh()
    y[:, 0].mul_(3)
    return y.sin()


def written_through_data(x):
    y = x.tanh()
    y.data[:, 0] = y.data[:, 0] * 3
    return y.sin()


@pytest.mark.parametrize("step", [written_through_a_view, written_through_data])
def test_a_lost_write_is_blamed_and_not_its_reader(step):
    assert lines_into(step, locate(Steps(step), Steps(lambda x: x.tanh().sin())).culprits) == [2]


def test_dropout_in_train_mode_is_no_fault_of_the_export():
    module = Steps(nn.Dropout(0.5))
    locate(module)
    [comparison] = twinrun.locate(module.train(), "net.onnx", inputs=(sample(),)).comparisons
    assert ([cause.kind for cause in comparison.causes], comparison.culprits) == (["train_mode"], [])
