"""Faults that have an explanation which is easy to give and false, and sound models that look broken."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization

import converters
import nets
import twinrun as api
from harness import fake, twinrun

pytestmark = pytest.mark.slow


def save_samples(samples):
    Path("samples").mkdir()
    for index, sample in enumerate(samples):
        np.save(f"samples/{index}.npy", sample)
    return ["--inputs", "samples"]


def quantized(path, factor=1.0, **options):
    """It is calibrated on pictures that are `factor` times as large."""
    reader = nets.Calibration()
    reader.samples = iter([{"image": factor * nets.image(seed)} for seed in range(8)])
    quantization.quantize_static(
        path, "int8.onnx", reader, activation_type=quantization.QuantType.QUInt8, reduce_range=True, **options
    )
    return "int8.onnx"


def error_of(path):
    right, got = (
        onnxruntime.InferenceSession(each).run(None, {"image": nets.image(99)})[0] for each in ("net.onnx", path)
    )
    return np.linalg.norm(got - right) / np.linalg.norm(right)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_ranges_that_are_too_wide_are_laid_on_the_calibration_and_narrowed(form):
    original = nets.classifier().save("net.onnx")
    wide = quantized(original, 50, quant_format=quantization.QuantFormat[form])
    arguments = [original, wide, *save_samples(map(nets.image, range(4)))]
    [cause] = twinrun("compare", *arguments, expect="mismatch").comparison["causes"]
    assert (cause["kind"], "No finer type is needed" in cause["advice"]) == ("calibration", True)
    twinrun("fix", *arguments, "-o", "fixed.onnx", "--no-bench", expect=0)
    assert error_of("fixed.onnx") < error_of(wide) / 3


def test_seeded_inputs_that_leave_the_ranges_prove_no_fault():
    arguments = [nets.classifier().save("net.onnx"), quantized("net.onnx", 0.1)]
    result = twinrun("compare", *arguments, expect="inconclusive")
    assert result.comparison["not_run"][0]["advice"] == "Give real inputs with --inputs."
    twinrun("fix", *arguments, "-o", "fixed.onnx", "--no-bench", expect=3)
    assert not Path("fixed.onnx").exists()
    twinrun("compare", *arguments, *save_samples(0.1 * nets.image(seed) for seed in range(4)), expect="match")


def test_the_concat_that_ruins_a_detectors_scores_is_named_alone():
    arguments = [nets.detector().save("net.onnx"), quantized("net.onnx"), *save_samples(map(nets.image, range(4)))]
    [cause] = twinrun("compare", *arguments, expect="mismatch").comparison["causes"]
    assert (cause["kind"], re.findall(r"'(\w+)' \(", cause["evidence"])) == ("lossy", ["head_DequantizeLinear"])
    assert float(re.search(r"fell from 100% to ([\d.]+)%", cause["advice"])[1]) < 10


@pytest.mark.parametrize("shift", [0.0, 0.3])
def test_a_class_is_judged_by_the_scores_behind_it(shift):
    for name, moved in (("net", 0.0), ("other", shift)):
        net = nets.Net()
        weights = net.weight(32, 8)
        weights[:, 1] = weights[:, 0] * (1 + 1e-3 * net.random.standard_normal(32))
        scores = net.Add(net.MatMul(net.input("x", [256, 32]), weights), np.float32([moved] + [0] * 7))
        net.ending(net.ArgMax(scores, axis=1, name="label")).save(f"{name}.onnx")
    quantization.quantize_dynamic("other.onnx", "int8.onnx", weight_type=quantization.QuantType.QUInt8)
    result = twinrun("compare", "net.onnx", "int8.onnx", expect="mismatch" if shift else "match")
    assert shift or "tie within rounding" in result.notes


class Chain(torch.nn.Module):
    def __init__(self, activation=torch.nn.ReLU6):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.last = (torch.nn.Conv2d(each, 8, 3, padding=1) for each in (3, 8, 8))
        self.unchanged, self.activation = torch.nn.Identity(), activation()
        self.eval().requires_grad_(False).second.weight *= 200

    def forward(self, x):
        x = self.second(self.first(x).relu())
        x = self.activation(self.unchanged(x))
        return self.last(x)


@pytest.mark.parametrize("convert", [converters.to_litert, converters.to_ncnn])
@pytest.mark.parametrize("activation", [torch.nn.ReLU, torch.nn.Identity])
def test_a_wrong_activation_in_a_fused_layer_is_named(convert, activation):
    image = nets.image(batch=1)
    wrong = convert(Chain(activation), [image], "wrong")
    [culprit] = api.locate(Chain(), wrong, inputs=(torch.from_numpy(image),)).comparisons[0].culprits
    assert culprit.source.call.startswith("model.activation:")


def test_the_gelu_after_a_lost_bias_is_innocent():
    def module(keeps_bias):
        torch.manual_seed(0)
        layers = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 16))
        layers.eval().requires_grad_(False)[0].bias *= 4 * keeps_bias
        return layers

    samples = list(np.random.default_rng(0).standard_normal((4, 1, 16, 32), np.float32))
    wrong = converters.to_ir(module(False), samples[:1], "wrong", calibration=samples)
    [culprit] = api.locate(module(True), wrong, inputs=(torch.from_numpy(samples[0]),)).comparisons[0].culprits
    assert culprit.source.call.startswith("model[0]:")


def test_the_pool_after_a_wrong_zero_point_is_innocent():
    net = nets.Net()
    x = net.Relu(net.conv(net.input("image", ["batch", 3, 12, 12]), 3, 8), name="relu")
    net.ending(net.conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], name="pool"), 8, 8)).save("net.onnx")
    model = onnx.load(quantized("net.onnx"))
    guilty = next(
        each
        for each in model.graph.node
        if each.output[0] == next(it.input[0] for it in model.graph.node if it.name == "pool")
    )
    guilty.input[2] = "other zero"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.uint8(20), "other zero"))
    onnx.save(model, "wrong.onnx")
    [nodes] = twinrun(
        "locate", "net.onnx", "wrong.onnx", *save_samples(map(nets.image, range(4))), expect="mismatch"
    ).culprits
    assert guilty.name in nodes
    assert "pool" not in nodes


def test_a_kernel_that_picks_the_last_of_equal_values_is_said_to():
    net = nets.Net()
    net.ending(net.Hardmax(net.Tile(net.input("x", [4, 5]), np.int64([1, 2])), name="pick")).save("net.onnx")
    test = fake(after="y = {name: np.roll(value, 5, 1) if name == 'pick' else value for name, value in y.items()}")
    [culprit] = twinrun("locate", "net.onnx", "--test", test, expect="mismatch").comparison["culprits"]
    assert (culprit["nodes"], "Among equal values" in culprit["detail"]) == (["pick"], True)


class Segments(torch.nn.Module):
    def forward(self, rows):
        places = torch.tensor([0, 0, 1, 2, 2, 2])[:, None].expand(-1, rows.size(1))
        return rows.new_zeros((3, rows.size(1))).scatter_add(0, places, rows).tanh()


def test_a_scatter_that_cannot_add_is_said_to():
    rows = np.random.default_rng(0).standard_normal((6, 4), np.float32)
    export = converters.to_onnx(Segments(), [rows], "net", opset_version=15)
    [culprit] = api.locate(Segments(), export, inputs=(torch.from_numpy(rows),)).comparisons[0].culprits
    assert "repeated indices overwrite" in culprit.detail


class Remembering(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.kind, memory = torch.nn.GRUCell(6, 8), kind, torch.zeros(1, 8)
        self.memory = torch.nn.Parameter(memory, requires_grad=False) if kind == "parameter" else memory

    def forward(self, frame):
        state = self.cell(frame, self.memory)
        if self.kind == "parameter":
            self.memory.data = state.detach()
        else:
            self.memory = state.detach()
        return state


@pytest.mark.parametrize("kind", ["parameter", "attribute"])
def test_a_module_that_keeps_a_tensor_is_not_blamed_on_its_cell(kind):
    frames = np.random.default_rng(0).standard_normal((4, 1, 6), np.float32)
    export = converters.to_onnx(Remembering(kind).eval(), frames[:1], "net")
    module = Remembering(kind).eval()
    [comparison] = api.locate(module, export, inputs=save_samples(frames)[1]).comparisons
    assert (comparison.verdict, comparison.culprits) == ("mismatch", [])
    assert not module.memory.any()
    [cause] = comparison.causes
    assert (cause.kind, "'memory'" in cause.evidence) == ("hidden_state", True)


def test_random_numbers_are_no_race():
    net = nets.Net()
    x = net.input("x", [4, 16])
    net.ending(net.Add(x, net.RandomNormalLike(x))).save("net.onnx")
    [cause] = twinrun("compare", "net.onnx", "--test", "openvino", expect="mismatch").comparison["causes"]
    assert "draws random numbers, at RandomNormalLike" in cause["evidence"]
    assert "race" not in cause["advice"]


def small_classifier():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(800, 10)]
    return torch.nn.Sequential(*layers).eval()


def test_a_picture_of_another_size_is_refused_by_ncnn():
    model = converters.to_ncnn(small_classifier(), [nets.image(batch=1)], "net")
    np.save("large.npy", np.ones((1, 3, 20, 20), np.float32))
    result = twinrun("compare", model, "--inputs", "large.npy", expect=3)
    assert "was converted for another size" in result.comparison["error"]["message"]


def test_a_cause_stands_if_fp16_weights_leave_a_small_error():
    narrow = small_classifier().half().float()
    image = torch.from_numpy(nets.image(batch=1))
    result = api.compare(small_classifier(), lambda x: narrow(x.flip(1)), inputs=(image,))
    assert [cause.kind for cause in result.comparisons[0].causes] == ["input_channel_order"]
