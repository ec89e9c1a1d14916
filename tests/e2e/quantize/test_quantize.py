"""quantize. Each written model is judged by ONNX's checker and by the runtimes themselves."""

import struct
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import openvino
import pytest
import yaml
from onnx import numpy_helper

import nets
import twinrun as api
from harness import fake, twinrun

DATA = ["--data", "x.npy"]
LABELLED = [*DATA, "--labels", "y.npy"]
SHAPE = ["batch", 3, 12, 12]


@pytest.fixture(autouse=True)
def images(_in_scratch_folder):
    random = np.random.default_rng(0)
    values = (random.standard_normal((400, 3, 12, 12)) + random.standard_normal((400, 3, 1, 1))).astype(np.float32)
    np.save("x.npy", values)
    return values


def outputs(path, inputs, optimize=False):
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: inputs})[0]


def error(test, reference):
    return np.linalg.norm(test - reference) / np.linalg.norm(reference)


def fused_operators(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)


def weights(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def levels(result):
    return {layer["node"]: layer["level"] for layer in result.json["layers"]}


def resnet(opset=17, outlier=1):
    """With an outlier, one channel between `a` and `b` is so many times larger, and the float results are the same."""
    net = nets.Net(opset=opset)
    x = net.Relu(net.norm(net.conv(net.input("image", SHAPE), 3, 8, "stem"), 8), name="relu")
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    first, second = net.weight(8, 8, 3, 3), net.weight(8, 8, 3, 3)
    first[0], second[:, 0] = first[0] * outlier, second[:, 0] / outlier
    branch = net.Conv(net.Relu(net.Conv(x, first, pads=[1] * 4, name="a")), second, pads=[1] * 4, name="b")
    x = net.Relu(net.conv(net.Relu(net.Add(x, branch)), 8, 16, "c"))
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.ending(net.Gemm(x, net.weight(4, 16), np.zeros(4, np.float32), transB=1, name="fc"))


def labelled(net, images):
    """Saves it with a bias that makes all classes occur, and its own answers as the labels."""
    bias = net.graph.initializer[-1]
    bias.CopyFrom(numpy_helper.from_array(-outputs(net.save("net.onnx"), images).mean(0), bias.name))
    np.save("y.npy", outputs(net.save("net.onnx"), images).argmax(1))
    return "net.onnx"


@pytest.mark.parametrize("opset", [9, 11, 17, 21])
@pytest.mark.slow
def test_the_model_is_standard_and_runtimes_fuse_all_of_it(images, opset):
    model = resnet(opset).save("net.onnx")
    before = Path(model).read_bytes()
    result = twinrun("quantize", model, *DATA, "--weight-bits", "7", "-o", "int8.onnx", expect=0)
    assert Path(model).read_bytes() == before
    assert levels(result) == dict.fromkeys(["stem", "a", "b", "c", "fc"], "int8")
    assert result.json["bytes_after"] == Path("int8.onnx").stat().st_size
    onnx.checker.check_model("int8.onnx", full_check=True)
    fused = fused_operators("int8.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"], fused["QuantizeLinear"]) == (4, 1, 1, 1)
    assert fused["DequantizeLinear"] == 0
    stored = weights("int8.onnx")
    assert stored["weight0_folded_scale"].shape == (8,)
    assert stored["stem_bias_steps"].dtype == np.int32
    expected = outputs(model, images)
    compiled = openvino.compile_model("int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for got in (outputs("int8.onnx", images), outputs("int8.onnx", images, optimize=True), compiled(images)[0]):
        assert 1e-4 < error(got, expected) < 0.04


def mixed(net):
    """Gates, a join, an upsampling, a local function, and products of every kind."""
    x = net.Clip(net.conv(net.input("image", SHAPE), 3, 6), 0.0, 6.0)
    x = net.Concat(net.Relu(net.conv(x, 6, 4)), net.conv(net.swish(net.conv(x, 6, 6)), 6, 4), axis=1)
    x = net.Relu(net.Conv(x, net.weight(8, 1, 3, 3), group=8, strides=[3, 3]))
    x = net.ConvTranspose(net.Resize(x, "", np.float32([1, 1, 2, 2])), net.weight(8, 2, 2, 2), net.weight(2))
    x = net.LayerNormalization(net.Reshape(x, np.int64([0, 18, 9])), np.ones(9, np.float32))
    x = net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))), net.MatMul(x, net.weight(9, 5)))
    return net.Gemm(net.Flatten(x), net.weight(90, 7), net.weight(1, 7), alpha=0.5)


@pytest.mark.parametrize(("flags", "limit"), [([], 0.1), (["--symmetric"], 0.1), (["--to", "fp16"], 0.004)])
@pytest.mark.slow
def test_many_kinds_of_nodes(images, flags, limit):
    model = nets.classifier(body=mixed).save("net.onnx")
    result = twinrun("quantize", model, *DATA, *flags, "-o", "low.onnx", expect=0)
    assert len(set(levels(result).values())) == 1
    onnx.checker.check_model("low.onnx", full_check=True)
    for optimize in (False, True):
        assert 1e-5 < error(outputs("low.onnx", images, optimize), outputs(model, images)) < limit


@pytest.mark.parametrize(("release", "number"), [("8.5.2", 8502), ("10.3.0.30", 100300), (None, 100000)])
def test_the_calibration_cache_names_its_readers_release(images, release, number):
    flags = ["--tensorrt-cache", "cache", "--method", "minmax", *(["--tensorrt-release", release] if release else [])]
    result = twinrun("quantize", resnet().save("net.onnx"), *DATA, "--symmetric", *flags, expect=0)
    assert Path("cache").read_text().startswith(f"TRT-{number}-EntropyCalibration2\n")
    assert ("--tensorrt-release" in result.notes) == (release is None)


def test_a_symmetric_model_keeps_8_bits_where_7_do_better_here():
    net = nets.Net()
    weights = net.random.integers(-63, 64, (432, 10)).astype(np.float32)
    weights[0] = 63  # Seven bits now hold each weight exactly, and eight do not.
    model = net.ending(net.MatMul(net.Flatten(net.input("image", SHAPE)), weights)).save("net.onnx")
    np.save("x.npy", net.random.integers(0, 2, (40, 3, 12, 12)).astype(np.float32))
    results = [
        twinrun("quantize", model, *DATA, *flags, "-o", "int8.onnx", expect=0) for flags in ([], ["--symmetric"])
    ]
    assert [result.json["weight_bits"] for result in results] == [7, 8]


@pytest.mark.parametrize(("release", "words"), [("11.0.0", "have no calibrator"), ("8.6", "three numbers")])
def test_a_release_that_reads_no_cache_is_refused(images, release, words):
    flags = ["--tensorrt-cache", "cache", "--tensorrt-release", release]
    assert words in twinrun("quantize", resnet().save("net.onnx"), *DATA, *flags, expect=2).error["message"]


@pytest.mark.slow
def test_the_symmetric_mode_and_the_cache_are_as_tensorrt_takes_them(images):
    flags = ["--symmetric", "--method", "minmax", "--tensorrt-cache", "cache", "--save-statistics", "s.yaml"]
    twinrun("quantize", resnet().save("net.onnx"), *DATA, *flags, "-o", "int8.onnx", expect=0)
    stored, nodes = weights("int8.onnx"), onnx.load("int8.onnx").graph.node
    zeros = [stored[node.input[2]] for node in nodes if node.op_type.endswith("Linear")]
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert next(stored[node.input[2]] for node in nodes if node.name == "c").dtype == np.float32
    assert [name.endswith("_rounded") for node in nodes if node.op_type == "Add" for name in node.input] == [
        True,
        False,
    ]
    header, *lines = Path("cache").read_text().splitlines()
    scales = {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in (line.split(": ") for line in lines)}
    seen = yaml.safe_load(Path("s.yaml").read_text())["tensors"]
    assert header.startswith("TRT-10")
    assert scales == pytest.approx({name: max(-each["min"], each["max"]) / 127 for name, each in seen.items()})
    assert {"image", "relu", "a", "fc"} <= set(scales)


@pytest.mark.parametrize("labels", [LABELLED, DATA])
@pytest.mark.slow
def test_only_the_harmful_layer_goes_back_to_float(images, labels):
    model = labelled(resnet(outlier=3000), images)
    result = twinrun("quantize", model, *labels, "--max-drop", "0.08", "-o", "int8.onnx", expect="match")
    assert [name for name, level in levels(result).items() if level != "int8"] == ["b"]
    assert result.json["metric"] == ("top1" if labels is LABELLED else "agreement")
    assert result.json["steps"][0]["drop"] > 0.1
    assert result.json["held_out"]["samples"] == 100
    top1 = np.mean(outputs("int8.onnx", images, optimize=True).argmax(1) == np.load("y.npy"))
    assert result.json["all"]["after"] == pytest.approx(top1)
    assert top1 >= 0.92


def test_a_target_out_of_reach_writes_no_model(images):
    net = nets.Net()
    x = net.Gemm(net.Flatten(net.input("image", SHAPE)), net.weight(6, 432), transB=1)
    model = labelled(net.ending(net.Gemm(x, net.weight(4, 6), np.zeros(4, np.float32), transB=1)), images)
    Path("int8.onnx").write_text("kept")
    result = twinrun("quantize", model, *DATA, "--metric", "cosine", "--max-drop", "0", "-o", "int8.onnx", expect=1)
    assert "out of reach" in result.json["gates"][0]["text"]
    assert Path("int8.onnx").read_text() == "kept"


def test_a_gate_that_cannot_fail_is_no_match(images):
    model = labelled(resnet(), images)
    np.save("y.npy", outputs(model, images).argmin(1))
    twinrun("quantize", model, *LABELLED, "--max-drop", "0.01", "-o", "int8.onnx", expect="inconclusive")
    assert not Path("int8.onnx").exists()


@pytest.mark.slow
def test_outputs_that_are_no_classes_are_held_by_their_cosine(images):
    model = nets.classifier(body=nets.features).save("net.onnx")
    result = twinrun("quantize", model, *DATA, "--max-drop", "0.01", "-o", "int8.onnx", expect="match")
    a, b = (outputs(path, images, optimize=True).reshape(400, -1).astype(float) for path in (model, "int8.onnx"))
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    assert (result.json["metric"], result.json["all"]["after"]) == ("cosine", pytest.approx(cosines.mean()))


@pytest.mark.slow
def test_saved_statistics_and_levels_give_the_same_model_in_every_job(images):
    model = labelled(resnet(outlier=3000), images)
    saves = {"save_statistics": "s.yaml", "save_levels": "l.yaml"}
    first = api.quantize(model, "first.onnx", data=images, labels="y.npy", max_drop=0.08, **saves)
    files = ["--statistics", "s.yaml", "--levels", "l.yaml"]
    twinrun("quantize", model, *DATA, *files, "-o", "second.onnx", expect=0)
    assert Path("first.onnx").read_bytes() == Path("second.onnx").read_bytes()
    scored = twinrun("eval", model, *LABELLED, *files, expect=0).json["results"]
    assert [each["metrics"]["top1"] for each in scored] == [1, first.json["all"]["after"]]
    np.save("one.npy", images[:1])
    timed = twinrun("bench", model, *files, "--inputs", "one.npy", "--iterations", "6", expect="match").json["results"]
    assert [(each["name"], each["quantized"]) for each in timed] == [("onnxruntime", False), ("onnxruntime int8", True)]


@pytest.mark.parametrize("method", ["minmax", "percentile"])
@pytest.mark.slow
def test_statistics_are_numpys(images, method):
    np.save("x.npy", images[:19])
    net = resnet()
    flags = ["--method", method, "--save-statistics", "s.yaml", *(["--percentile", "99"] if method != "minmax" else [])]
    result = twinrun("quantize", net.save("net.onnx"), *DATA, *flags, expect=0)
    assert "only 19 samples" in result.notes
    assert result.json["held_out"] is None
    values = outputs(net.ending("b").save("cut.onnx"), images[:19])
    saved = yaml.safe_load(Path("s.yaml").read_text())["tensors"]["b"]
    expected = np.percentile(values, [0, 100] if method == "minmax" else [1, 99])
    assert [saved["low"], saved["high"]] == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_files_of_version_1_are_read_and_obeyed(images):
    net = nets.Net()
    x = net.conv(net.conv(net.input('a "b": #c', SHAPE), 3, 4, "/block/block.0/Conv"), 4, 4, "/block/block.1/Conv")
    model = net.ending(net.conv(x, 4, 4, "last")).save("net.onnx")
    ranges = 'tensors:\r\n  "a \\"b\\": #c": {low: -1, high: 4.1, min: -6, max: 6}\r\n'
    Path("s.yaml").write_bytes(
        f'\ufeffversion: 1\r\nmethod: "mse"\r\nweight_bits: 7\r\nsamples: 3\r\n{ranges}'.encode()
    )
    Path("l.yaml").write_text("version: 1\ndefault: fp32\nlayers:\n  block.0: int8\n  block: fp16\n")
    files = ["--statistics", "s.yaml", "--levels", "l.yaml", "--save-statistics", "again.yaml"]
    result = twinrun("quantize", model, *DATA, *files, "-o", "low.onnx", expect=0)
    assert list(levels(result).values()) == ["int8", "fp16", "fp32"]
    stored = weights("low.onnx")
    assert (stored['a "b": #c_scale'], stored['a "b": #c_zero']) == (pytest.approx(0.02), 50)
    assert np.abs(stored["weight0_steps"]).max() == 63
    assert (stored["weight2_fp16"].dtype, stored["weight4"].dtype) == (np.float16, np.float32)
    assert list(yaml.safe_load(Path("again.yaml").read_text())["tensors"]) == ['a "b": #c']


@pytest.mark.slow
def test_fp16_keeps_what_would_overflow_or_vanish_in_fp32(images):
    net = nets.Net()
    x = net.Mul(net.conv(net.input("image", SHAPE), 3, 4, "first"), 300.0, name="grow")
    mean = net.ReduceMean(net.Mul(x, x, name="square"), axes=[1], name="mean")
    x = net.Div(x, net.Sqrt(mean, name="root"), name="norm")
    x = net.Div(x, net.Add(net.Relu(x), 1e-9, name="guard"), name="ratio")
    model = net.ending(net.conv(net.Tanh(x, name="tanh"), 4, 4, "last")).save("net.onnx")
    result = twinrun("quantize", model, *DATA, "--to", "fp16", "--max-drop", "0.001", "-o", "half.onnx", expect="match")
    kept = {layer["node"] for layer in result.json["layers"] if layer["reason"] == "range"}
    assert kept == {"square", "mean", "root", "guard", "ratio", "tanh"}
    graph = onnx.load("half.onnx").graph
    assert [each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)] == [1, 1]
    got = onnx.reference.ReferenceEvaluator("half.onnx").run(None, {"image": images[:4]})[0]
    assert 1e-5 < error(got, outputs(model, images[:4])) < 0.05


@pytest.mark.slow
def test_constant_tensors_dead_channels_and_a_fixed_batch(images):
    net = nets.Net()
    x = net.input("image", [3, *SHAPE[1:]])
    dead = net.Conv(net.Mul(x, 0.0, name="zeros"), net.weight(4, 3, 1, 1), np.float32([1, 2, 3, 4]))
    faint = net.Conv(
        x, net.weight(4, 3, 1, 1) * np.float32([1, 0, 1e-12, 1])[:, None, None, None], np.ones(4, np.float32)
    )
    model = net.ending(net.conv(net.Add(dead, faint), 4, 2)).save("net.onnx")
    result = twinrun("quantize", model, *DATA, "--limit", "50", "-o", "int8.onnx", expect=0)
    assert "Only one value was seen in 'zeros'" in result.notes
    assert error(outputs("int8.onnx", images[:3], optimize=True), outputs(model, images[:3])) < 0.03


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        (
            ["--levels", "f"],
            "layers:\n  stem: fp32\n  stme: fp32",
            "f:3: 'stme' is no node or module of the model; the nearest is 'stem'",
        ),
        (["--levels", "f"], "relu: int8", "cannot be int8 by itself"),
        (["--levels", "f"], "stem: int4", "int4"),
        (["--levels", "f"], "version: 2", "Upgrade twinrun"),
        (["--statistics", "f"], "version: 1\ntensors: {image: {low: 0, high: 1}}", "needs the ranges of"),
        (["--statistics", "f"], "version: 1\ntensors: {image: {low: 2, high: 1}}", "above high"),
        (["--statistics", "f"], "version: 1\ntensors: {imag: {low: 0, high: 1}}", "the nearest is 'image'"),
        (["--save-levels", "./net.onnx"], "", "would be written over"),
        (["--save-statistics", "x.npy"], "", "would be written over"),
        (["--metric", "top9"], "", "the metric is 'top9'"),
        (["--to", "bf16"], "", "int8 or fp16"),
        (["--to", "fp16", "--levels", "f"], "default: int8", "Change one"),
        (["--to", "fp16", "--weight-bits", "7"], "", "are for int8"),
        (["--levels", "f"], "default: fp32", "every layer in fp32"),
    ],
)
def test_bad_input(flags, text, message):
    Path("f").write_text(text)
    result = twinrun("quantize", resnet().save("net.onnx"), *DATA, *flags, "-o", "out.onnx", expect=2)
    assert message in result.error["message"]
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("head", ["ReduceMax", "ArgMax"])
@pytest.mark.slow
def test_a_lone_value_or_index_beside_other_outputs_counts(head):
    net = nets.Net()
    x = net.conv(net.input("image", SHAPE), 3, 4, "first")
    # One channel takes all the steps of int8, and the lone output is made from the others.
    uneven = net.Mul(x, np.float32([1e4, 1, 1, 1])[:, None, None])
    faint = net.Flatten(net.Conv(uneven, np.float32([0, 1, 1, 1]).reshape(1, 4, 1, 1), name="second"))
    lone = net.ArgMax(faint, axis=1) if head == "ArgMax" else net.ReduceMax(faint, axes=[1])
    model = net.ending(x, lone).save("net.onnx")
    result = twinrun("quantize", model, *DATA, "--max-drop", "0.1", "-o", "out.onnx", expect="match")
    assert levels(result) == {"first": "int8", "second": "fp32"}


@pytest.mark.slow
def test_fp16_is_judged_with_the_rounding_that_a_cpu_skips(images):
    net = nets.Net()
    x = net.Add(net.conv(net.input("image", SHAPE), 3, 4), 3000.0, name="raise")
    model = net.ending(net.conv(net.Sub(x, net.ReduceMean(x, axes=[1]), name="centre"), 4, 4)).save("net.onnx")
    result = twinrun("quantize", model, *DATA, "--to", "fp16", "--max-drop", "0.001", "-o", "half.onnx", expect="match")
    assert (levels(result)["raise"], levels(result)["centre"]) == ("fp32", "fp32")
    got = onnx.reference.ReferenceEvaluator("half.onnx").run(None, {"image": images[:4]})[0]
    assert error(got, outputs(model, images[:4])) < 0.01


@pytest.mark.slow
def test_raising_the_opset_keeps_the_meaning_or_is_refused(images):
    net = nets.Net(opset=9)
    x = net.conv(net.input("image", SHAPE), 3, 4)
    model = net.ending(net.Upsample(x, np.float32([1, 1, 2, 2]), mode="linear")).save("net.onnx")
    twinrun("quantize", model, *DATA, "--to", "fp16", "-o", "half.onnx", expect=0)
    assert error(outputs("half.onnx", images), outputs(model, images)) < 0.002
    result = twinrun("quantize", net.ending(net.Hardmax(x)).save("hard.onnx"), *DATA, "-o", "out.onnx", expect=2)
    assert "opset 13 or later" in result.error["message"]


def test_nan_in_the_data_is_named(images):
    images[7, 1, 2, 3] = np.nan
    np.save("x.npy", images[:19])
    result = twinrun("quantize", resnet().save("net.onnx"), *DATA, "-o", "out.onnx", expect=2)
    assert "'image' holds NaN or infinity for sample 7" in result.error["message"]


def test_models_that_cannot_be_lowered():
    nets.classifier().save("net.onnx")
    result = twinrun("quantize", nets.convert("net.onnx", "int8"), *DATA, "-o", "out.onnx", expect=2)
    assert "quantized already" in result.error["message"]
    net = nets.Net()
    result = twinrun(
        "quantize", net.ending(net.Relu(net.input("x", SHAPE))).save("r.onnx"), *DATA, "-o", "o.onnx", expect=2
    )
    assert "nothing to lower" in result.error["message"]


def test_the_gate_is_held_on_the_chosen_back_end(images):
    model = labelled(resnet(), images)
    broken = fake(after="y['fc'] *= -1 if b'QuantizeLinear' in Path(__import__('sys').argv[2]).read_bytes() else 1")
    Path("l.yaml").write_text("a: fp32\nb: fp32\nc: fp32\nfc: fp32")
    flags = ["--limit", "12", "--levels", "l.yaml", "--method", "mse", "--weight-bits", "8", "--max-drop", "0.2"]
    result = twinrun("quantize", model, *LABELLED, *flags, "--on", broken, "-o", "out.onnx", expect="mismatch")
    assert result.json["all"]["after"] == 0
