"""What can be tested of TensorRT without any of it. test_tensorrt_worker.py has the rest."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from harness import twinrun
from nets import Net
from twinrun.workers.cuda import precision_in_effect
from twinrun.workers.tensorrt_layers import source_nodes
from twinrun.workers.tensorrt_plans import Layout, explain_refusal, to_half, without_prefix

X = np.arange(2 * 5 * 3 * 4, dtype=np.float32).reshape(2, 5, 3, 4)
PADDED = np.pad(X, [(0, 0), (0, 3), (0, 0), (0, 0)])


@pytest.mark.parametrize(
    ("layout", "memory"),
    [
        pytest.param(Layout(X.shape, (60, 1, 20, 5)), X.transpose(0, 2, 3, 1), id="HWC"),
        pytest.param(
            Layout(X.shape, (24, 12, 4, 1), 1, 4), PADDED.reshape(2, 2, 4, 3, 4).transpose(0, 1, 3, 4, 2), id="CHW4"
        ),
        pytest.param(Layout(X.shape, (12, 1, 4, 1), 1, 8), PADDED.transpose(0, 2, 3, 1), id="HWC8"),
    ],
)
def test_formats_that_are_not_linear(layout, memory):
    np.testing.assert_equal(layout.pack(X), memory.ravel())
    np.testing.assert_equal(layout.unpack(memory.ravel()), X)


def test_ultralytics_prefix():
    plan, prefix = b"ftrt\x00\x01 the engine", json.dumps({"task": "detect"}).encode()
    assert without_prefix(len(prefix).to_bytes(4, "little") + prefix + plan) == plan
    for bare in (plan, b"\x03\x00\x00\x00\xff\xfe\xfd rest", b""):
        assert without_prefix(bare) == bare


def test_a_version_mismatch_is_explained():
    said = "Serialization assertion failed. Version tag does not match."
    assert "built by another release than 11.1" in explain_refusal([said], "11.1")


@pytest.mark.parametrize(
    "said",
    [
        "IPluginRegistry::getCreator: Error Code 4: Cannot find plugin: PPScatterPlugin, version: 1, namespace:.",
        "3: getPluginCreator could not find plugin: PPScatterPlugin version: 1",
    ],
)
def test_a_missing_plugin_is_not_taken_for_another_release(said):
    assert "engine: it needs the plugin PPScatterPlugin; name" in explain_refusal([said], "10.3")


@pytest.mark.parametrize(
    ("name", "metadata", "nodes"),
    [
        ("__myl_MulAdd_0", "[ONNX Layer: /a/Mul]\x1e[ONNX Layer: b[0]]\x1f[ONNX Layer: c]", ["/a/Mul", "b[0]", "c"]),
        ("/conv/Conv + PWN(PWN(/act/Sigmoid), /act/Mul)", "", ["/conv/Conv", "/act/Sigmoid", "/act/Mul"]),
        ("{ForeignNode[/attn/MatMul.../attn/Softmax]}", "", ["/attn/MatMul", "/attn/Softmax"]),
        ("left || right", "", ["left", "right"]),
    ],
)
def test_a_layer_is_traced_to_its_nodes(name, metadata, nodes):
    assert source_nodes(name, metadata) == nodes


def test_an_engine_with_host_code_is_explained():
    said = "Cannot deserialize engine with lean runtime since IRuntime::getEngineHostCodeAllowed() is false."
    assert "host_code=on" in explain_refusal([said], "11.1")


def test_tf32_that_the_environment_turns_off_does_not_widen_the_bound(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    assert precision_in_effect("tf32") == "tf32"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert [precision_in_effect(asked) for asked in ("tf32", "fp16")] == ["fp32", "fp16"]


def test_the_half_precision_graph_matches_at_fp16(net):
    half = to_half(Path("net.onnx"), Path("half.onnx"))
    assert onnx.load(half).graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert twinrun("compare", net[0], half, *net[1:], expect="match").comparison["checks"][0]["precision"] == "fp16"


@pytest.mark.slow
def test_without_tensorrt_the_error_says_so(net):
    if any(each["name"] == "tensorrt" and each["available"] for each in twinrun("backends", expect=0).json["backends"]):
        pytest.skip("TensorRT is installed here")
    Path("net.engine").write_bytes(b"ftrt")
    assert twinrun("compare", net[0], "net.engine", expect=3).error["stage"] == "start"


def exported(**outputs):
    entries = []
    for name, value in outputs.items():
        sizes, numbers = "x".join(map(str, value.shape)), ", ".join(f"{each:g}" for each in value.flat)
        entries.append(f'{{ "name" : "{name}"\n, "dimensions" : "{sizes}"\n, "values" : [ {numbers} ]\n}}')
    Path("out.json").write_text(f"[\n{', '.join(entries)}\n]\n")
    return "out.json"


def test_diff_reads_what_trtexec_writes(net):
    [y] = onnxruntime.InferenceSession("net.onnx").run(None, dict(np.load("sample.npz")))
    twinrun("run", *net, "--save", "ref", expect=0)
    twinrun("diff", "ref", exported(logits=y), expect="match")
    twinrun("diff", "ref", exported(logits=y * 1.0001), expect="mismatch")
    Path("dump").mkdir()
    y.tofile("dump/logits.output.2.10.FP32.raw")
    y.tofile("dump/image.input.20.FP32.raw")
    assert twinrun("diff", "ref", "dump", expect="match").outputs[0]["paired_by"] == "name"
    np.savez("odd.npz", info=np.float32([1, 2, 3, np.nan, -np.inf]))
    twinrun("diff", "odd.npz", exported(info=np.load("odd.npz")["info"]), expect="match")


@pytest.mark.parametrize("names", [("z/boxes:0", "a/scores:0"), ("z" * 80 + "/boxes" * 20, "a/count")])
def test_a_dump_of_trtexec_has_rewritten_names_and_may_hold_scalars(names):
    def dump(name, role, array):
        # As genFilenameSafeString and dumpRawBindingToFiles in TensorRT's samples/common name it.
        file = re.sub(r"[^\w.,-]", "_", f"{name}.{role}.{'.'.join(map(str, array.shape))}.FP32.raw")
        array.tofile(Path("dump", file if len(file) <= 150 else f"{file[:73]}...{file[-73:]}"))

    net, x, factor = Net(), np.float32([[1, 2, 3]]), np.float32(2)
    inputs = net.input("in/x:0", [1, 3]), net.input("in/factor:0", [])
    net.ending(net.Mul(*inputs, name=names[0]), net.Neg(inputs[1], name=names[1])).save("net.onnx")
    Path("dump").mkdir()
    for name, role, array in zip(
        [*inputs, *names], ["input"] * 2 + ["output"] * 2, [x, factor, x * 2, -factor], strict=True
    ):
        dump(name, role, array)
    twinrun("run", "net.onnx", "--inputs", "dump", "--save", "ref", expect=0)
    for sides in (["ref", "dump"], ["dump", "ref"]):
        assert [each["paired_by"] for each in twinrun("diff", *sides, expect="match").outputs] == ["name", "name"]
    dump(names[1], "output", factor)
    twinrun("diff", "ref", "dump", expect="mismatch")


def test_an_engine_cannot_pass_for_a_format_that_holds_no_code():
    Path("engine.tflite").write_bytes(b"ftrt" + bytes(60))
    Path("zoo.yaml").write_text("{backends: ['tensorrt:host_code=on'], models: [engine.tflite]}")
    [case] = twinrun("suite", "zoo.yaml", expect=1).json["cases"]
    assert "named as a model in LiteRT" in case["message"]
