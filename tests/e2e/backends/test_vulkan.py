"""The back ends that compute on Vulkan, on lavapipe. test_conformance.py holds them to NumPy there too."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import converters
import faults
import format_nets
import ggufs
import nets
from harness import twinrun
from other_releases import WEBGPU
from software_devices import (
    IREE_SPEC,
    LAVAPIPE,
    NCNN_SPEC,
    WEBGPU_SPEC,
    WIDE_SUBGROUPS,
    interpreter,
    lavapipe_variables,
)

pytestmark = [pytest.mark.large, pytest.mark.usefixtures("lavapipe")]

SAMPLE = np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)


@pytest.fixture
def without_driver(lavapipe, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(Path("no_driver.json").absolute()))


def precisions(result):
    return {check["name"]: check["precision"] for check in result.comparison["checks"]}


def device_of(result):
    return result.comparison["test"]["device"]


def original():
    np.save("x.npy", SAMPLE)
    return converters.to_onnx(format_nets.sound(), [SAMPLE], "net")


def in_ncnn(name):
    return converters.to_ncnn(getattr(format_nets, name)(), [SAMPLE], name)


@pytest.mark.parametrize("spec", [WEBGPU_SPEC, IREE_SPEC], ids=["webgpu", "iree"])
def test_an_onnx_model_matches_and_its_fault_is_located(spec, monkeypatch):
    WEBGPU.install()
    monkeypatch.setenv(*WIDE_SUBGROUPS)
    arguments = ["--inputs", "x.npy", "--test", spec]
    sound = twinrun("compare", original(), *arguments, expect="match")
    assert (LAVAPIPE in device_of(sound), "CPU" in device_of(sound)) == (True, False)
    assert precisions(sound) == {"as_configured": "fp32"}
    model = onnx.load("net.onnx")
    faults.flip_kernel(model, faults.find_node(model, "Conv", "depthwise"))
    onnx.save(model, "wrong.onnx")
    assert twinrun("locate", "net.onnx", "wrong.onnx", *arguments, expect="mismatch").culprits == [["/depthwise/Conv"]]


def test_selftest_passes_on_webgpu():
    WEBGPU.install()
    [result] = twinrun("selftest", "--on", WEBGPU_SPEC, expect="match").json["results"]
    refusals = [case["detail"] for case in result["cases"] if case["outcome"] != "passed"]
    assert len(refusals) < len(result["cases"]) / 2
    assert all("took none of the model's nodes" in each for each in refusals)


def test_a_node_that_webgpu_leaves_to_the_cpu_is_counted():
    WEBGPU.install()
    net = nets.Net()
    net.ending(net.Softsign(net.Exp(net.input("x", [2, 8])))).save("net.onnx")
    result = twinrun("compare", "net.onnx", "--test", WEBGPU_SPEC, expect="match")
    assert re.fullmatch(rf"WebGpu \({LAVAPIPE}.*\) with \d nodes? on CPU", device_of(result))


def test_webgpu_finds_its_package_on_another_machine(net, board):
    python = interpreter(shlex.quote(sys.executable), {**lavapipe_variables(), "PYTHONPATH": WEBGPU.install()})
    result = twinrun(
        "compare", *net, "--test", f"onnxruntime:provider=webgpu,host=board,python={python}", expect="match"
    )
    assert device_of(result).startswith(f"WebGpu ({LAVAPIPE}")


def test_a_kernel_that_iree_gets_wrong_for_its_default_target_is_located():
    """iree-run-module gives the same wrong values."""
    net = nets.Net()
    x = net.Tanh(net.input("x", [1, 16, 8, 8]))
    net.ending(net.Conv(x, net.weight(16, 1, 3, 3), net.weight(16), group=16, pads=[1] * 4, name="depthwise"))
    result = twinrun("locate", net.save("net.onnx"), "--test", "iree:target=vulkan", expect="mismatch")
    assert result.culprits == [["depthwise"]]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_ncnn_matches_and_really_rounds_to_the_precision_that_it_states(precision):
    spec = NCNN_SPEC + ",precision=bf16" * (precision == "bf16")
    result = twinrun("compare", original(), in_ncnn("sound"), "--inputs", "x.npy", "--test", spec, expect="match")
    assert re.fullmatch(rf"Vulkan \({LAVAPIPE}.*\)", device_of(result))
    assert (precisions(result)["as_configured"], precisions(result)["full_precision"]) == (precision, "fp32")
    # An x86 CPU would convolve in fp32, whatever the fp16 options are.
    assert result.outputs[1]["max_abs"]["error"] > 1e-3


def test_a_fault_is_located_in_ncnn():
    arguments = [original(), in_ncnn("other_slope"), "--inputs", "x.npy", "--test", NCNN_SPEC]
    assert twinrun("locate", *arguments, expect="mismatch").culprits == [["convdwrelu_0"]]


def test_the_layers_that_ncnn_leaves_to_the_cpu_are_counted():
    Path("net.bin").touch()
    np.save("x.npy", SAMPLE)
    arguments = ["run", "net.param", "--inputs", "x.npy", "--on", NCNN_SPEC, "--no-noise", "--save"]
    # The setting 31=16 keeps a layer off the device.
    layers = "7767517\n3 3\nInput in0 0 1 in0\nTanH first 1 1 in0 a {}\nSigmoid second 1 1 a out0 31=16\n"
    Path("net.param").write_text(layers.format(""))
    assert twinrun(*arguments, "some", expect=0).json["backend"]["device"].endswith(" with 1 layer on CPU")
    Path("net.param").write_text(layers.format("31=16"))
    assert "none of the model's layers" in twinrun(*arguments, "none", expect=3).error["message"]


@pytest.fixture
def language_model():
    Path("prompts.txt").write_text(ggufs.PROMPTS)
    ggufs.convert("original", "f32.gguf", pre=ggufs.original("original"))
    ggufs.quantize("f32.gguf", "q8_0.gguf", "q8_0")
    return ["--prompts", "prompts.txt", "--steps", 5]


def test_llamacpp_matches_and_its_fault_is_located(language_model):
    sound = twinrun("compare", "original", "q8_0.gguf", *language_model, expect="match")
    assert re.fullmatch(rf"Vulkan0 \({LAVAPIPE} \(.*bits\)\)", device_of(sound))
    ggufs.rewrite("q8_0.gguf", "wrong.gguf", change=ggufs.times("blk.1.ffn_down.weight", 2))
    wrong = twinrun("locate", "original", "wrong.gguf", *language_model, expect="mismatch")
    assert wrong.culprits == [["blk.1.ffn_down.weight"]]


def test_llamacpp_has_no_fp32_on_a_device(language_model):
    arguments = ["compare", "original", "f32.gguf", *language_model, "--test"]
    result = twinrun(*arguments, "llamacpp", expect="inconclusive")
    assert [each["check"] for each in result.comparison["not_run"]] == ["full_precision"]
    result = twinrun(*arguments, "llamacpp:gpu_layers=2,precision=fp32", "--precision", "fp16", expect="match")
    assert device_of(result).endswith(" with 2 of 3 layers")
    assert (result.comparison["test"]["precision"], result.outputs[0]["max_abs"]["error"] > 1e-4) == ("fp16", True)
    result = twinrun(*arguments, "llamacpp:gpu_layers=0", expect="match")
    assert (device_of(result), precisions(result)["full_precision"]) == ("CPU", "fp32")


def test_a_product_that_llamacpp_gets_wrong_with_cooperative_matrices_is_located(language_model, monkeypatch):
    """In a pass of more than 8 tokens, the logits of the last 9 of 297 tokens are not those of the CPU."""
    monkeypatch.delenv("GGML_VK_DISABLE_COOPMAT")
    assert twinrun("locate", "original", "q8_0.gguf", *language_model, expect="mismatch").culprits == [
        ["output.weight"]
    ]


@pytest.mark.parametrize("spec", [WEBGPU_SPEC, IREE_SPEC], ids=["webgpu", "iree"])
def test_an_onnx_model_gets_no_verdict_without_a_device(net, without_driver, spec):
    WEBGPU.install()
    assert twinrun("compare", *net, "--test", spec, expect=3).comparison["error"]["stage"] == "load"


def test_ncnn_does_not_give_way_to_the_cpu(without_driver):
    result = twinrun("compare", original(), in_ncnn("sound"), "--inputs", "x.npy", "--test", NCNN_SPEC, expect=3)
    assert "found no Vulkan device" in result.comparison["error"]["message"]


def test_llamacpp_does_not_give_way_to_the_cpu(language_model, without_driver, monkeypatch):
    monkeypatch.delenv("GGML_VK_VISIBLE_DEVICES")
    result = twinrun("compare", "original", "f32.gguf", *language_model, "--test", "llamacpp:gpu_layers=99", expect=3)
    assert "finds no device" in result.comparison["error"]["message"]
