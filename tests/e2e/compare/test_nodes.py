"""The check `nodes`: faults below fp32 that the noise of the whole network hides."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import nets
from harness import fake, twinrun
from low_precision_faults import Editor, plant_fault

CPU = Path("/proc/cpuinfo").read_text()


def chain(change=lambda layer, weight, bias: (weight, bias), layers=5):
    """Convolutions with ReLU between them. `change` may alter the weights of each."""
    net = nets.Net()
    x = net.input("image", ["batch", 3, 12, 12])
    for layer in range(layers):
        weight, bias = change(layer, 1.4 * net.weight(8, 8 if layer else 3, 3, 3), net.weight(8) / 4)
        x = net.Conv(net.Relu(x) if layer else x, weight, bias, pads=[1] * 4, name=f"conv{layer}")
    return net.ending(x)


def to_int8(path, **options):
    options = {"per_channel": True, "reduce_range": True, **options}
    quantization.quantize_static(path, "int8.onnx", nets.Calibration(), **options)
    return "int8.onnx"


@pytest.fixture
def original():
    np.savez("sample.npz", image=nets.image(99))
    return chain().save("net.onnx")


def run(job, *models, expect):
    return twinrun(job, *models, "--inputs", "sample.npz", expect=expect)


def nodes_check(result):
    [check] = [check for check in result.comparison["checks"] if check["name"] == "nodes"]
    return check


def edited(path, change):
    model = onnx.load(path)
    change(Editor(model), {node.name: node for node in model.graph.node})
    onnx.save(model, "faulty.onnx")
    return "faulty.onnx"


def answer(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    dtype = np.float16 if "float16" in session.get_inputs()[0].type else np.float32
    return session.run(None, {"image": nets.image(99).astype(dtype)})[0].astype(np.float64)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": False, "activation_type": quantization.QuantType.QUInt8},
        {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8},
        {"per_channel": False, "extra_options": {"AddQDQPairToWeight": True}},
    ],
)
def test_a_sound_conversion_matches_in_every_step(original, options):
    result = run("locate", original, to_int8(original, **options), expect="match")
    sound, steps = (int(word) for word in nodes_check(result)["reason"].split() if word.isdigit())
    assert sound == steps >= 5


def test_clipping_on_purpose_is_no_fault(original):
    percentile = {
        "calibrate_method": quantization.CalibrationMethod.Percentile,
        "extra_options": {"CalibPercentile": 99},
    }
    result = run("locate", original, to_int8(original, **percentile), expect="match")
    assert (nodes_check(result)["verdict"], result.culprits) == ("match", [])
    assert "No layer is at fault" in result.notes


def weight_of(editor, node, index=1):
    return editor.makers[node.input[index]]


@pytest.mark.parametrize(
    ("index", "change", "words"),
    [
        (1, lambda scale: 2 * scale, "its scales are 2.00 times too large"),
        (1, lambda scale: scale[::-1], "the per-channel scales are in reverse order"),
        (1, lambda scale: scale * (1 + (np.arange(8) == 3)), "only channel 3 is wrong, by a factor of 2"),
        (2, lambda scale: 3 * scale, "its weights are right"),
    ],
)
def test_a_wrong_scale_is_named(original, index, change, words):
    faulty = edited(to_int8(original), lambda e, nodes: e.change(weight_of(e, nodes["conv2"], index), 1, change))
    result = run("locate", original, faulty, expect="mismatch")
    assert result.culprits == [["conv2"]]
    assert words in result.comparison["culprits"][0]["detail"]
    assert "rounding alone" not in str(result.json)


def test_the_outputs_alone_miss_what_the_nodes_show(original):
    def change(editor, nodes):
        editor.change(weight_of(editor, nodes["conv1"]), 1, lambda scale: 1.08 * scale)

    faulty = edited(to_int8(original), change)
    quick = twinrun("compare", original, faulty, "--inputs", "sample.npz", "--quick", expect="match")
    assert "nodes" not in [check["name"] for check in quick.comparison["checks"]]
    result = twinrun(
        "locate", original, faulty, "--inputs", "sample.npz", "--layers", "--repro", "r", expect="mismatch"
    )
    assert [layer["node"] for layer in result.comparison["layers"] if layer["status"] == "made"] == ["conv1"]
    assert [node.name for node in onnx.load("r/model.onnx").graph.node if node.op_type == "Conv"] == ["conv1"]


def test_a_dequantize_that_disagrees_with_its_quantize_is_named(original):
    faulty = edited(to_int8(original), lambda e, nodes: e.change(weight_of(e, nodes["conv2"], 0), 2, lambda z: z + 9))
    assert "the zero point of" in nodes_check(run("compare", original, faulty, expect="mismatch"))["reason"]


def test_a_bias_whose_scale_an_integer_kernel_ignores_is_named(original):
    def change(editor, nodes):
        editor.change(weight_of(editor, nodes["conv2"], 2), 0, lambda bias: bias // 4)
        editor.change(weight_of(editor, nodes["conv2"], 2), 1, lambda scale: 4 * scale)

    faulty = edited(to_int8(original, activation_type=quantization.QuantType.QUInt8), change)
    reason = nodes_check(run("compare", original, faulty, expect="mismatch"))["reason"]
    assert "the bias scale of conv2 is 4 times the product" in reason


def test_a_range_that_is_too_small_is_a_fault_on_real_inputs_only(original):
    def change(editor, nodes):
        for name in ("image_QuantizeLinear", "image_DequantizeLinear"):
            editor.change(nodes[name], 1, lambda scale: 0.7 * scale)

    faulty = edited(to_int8(original), change)
    reason = nodes_check(run("compare", original, faulty, expect="mismatch"))["reason"]
    assert f"its range clips {(nets.image(99) > 0.7 * 256 / 255).mean():.0%}" in reason
    seeded = twinrun("compare", original, "int8.onnx", expect="inconclusive")
    assert nodes_check(seeded)["verdict"] == "match"
    assert "Seeded inputs often leave a calibrated range" in seeded.notes


def test_equalised_layers_are_no_fault(original):
    factors = np.linspace(0.5, 2, 8, dtype=np.float32)

    def equalise(layer, weight, bias):
        if layer == 1:
            return weight * factors[:, None, None, None], bias * factors
        return (weight / factors[None, :, None, None] if layer == 2 else weight), bias

    equalised = chain(equalise).save("equalised.onnx")
    np.testing.assert_allclose(answer(equalised), answer(original), atol=1e-4)
    assert nodes_check(run("compare", original, to_int8(equalised), expect="match"))["verdict"] == "match"


def test_weights_that_all_differ_are_a_mismatch_of_the_layers(original):
    random = np.random.default_rng(1)
    retrained = chain(lambda _, w, b: (w + np.float32(0.008) * random.standard_normal(w.shape, np.float32), b))
    half = nets.convert(retrained.save("retrained.onnx"), "fp16")
    assert nodes_check(run("compare", original, half, expect="mismatch"))["verdict"] == "mismatch"


@pytest.mark.parametrize(("type_", "precision"), [("float16", "fp16"), ("bfloat16", "bf16")])
def test_a_runtime_that_computes_in_less_is_judged_node_by_node(original, type_, precision):
    def locate(expect, **faults):
        flags = ["--test", fake(each=type_, **faults), "--precision", precision]
        return twinrun("locate", original, "--inputs", "sample.npz", *flags, expect=expect)

    assert nodes_check(locate("match"))["verdict"] == "match"
    assert locate("mismatch", nodes={"conv3": "scale"}).culprits == [["conv3"]]


def test_an_overflow_that_the_cpu_hides_is_a_mismatch():
    net = nets.Net()
    x = net.Mul(net.input("image", ["batch", 3, 12, 12]), 400.0)
    net.ending(net.Div(x, net.Sqrt(net.ReduceMean(net.Mul(x, x, name="square"), axes=[1])))).save("net.onnx")
    np.savez("sample.npz", image=nets.image(99) + 0.1)
    result = run("locate", "net.onnx", nets.convert("net.onnx", "fp16"), expect="mismatch")
    assert (result.causes, result.comparison["causes"][0]["node"]) == (["overflow"], "square")
    assert result.culprits == [["square"]]


def test_boxes_and_scores_on_one_scale_are_lossy_and_no_node_is_blamed():
    np.savez("sample.npz", image=nets.image(99))
    result = run("locate", nets.detector().save("net.onnx"), to_int8("net.onnx"), expect="mismatch")
    assert (result.causes, result.culprits) == (["lossy"], [])


@pytest.mark.skipif("avx2" not in CPU or "vnni" in CPU, reason="only an x86 CPU without VNNI saturates")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"extra_options": {"AddQDQPairToWeight": True}},
        {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8},
    ],
)
def test_saturation_is_laid_on_the_cpu(original, options):
    large = chain(lambda _, weight, bias: (np.sign(weight + 0.1) * np.float32(0.03), bias)).save("large.onnx")
    assert run("compare", large, to_int8(large, reduce_range=False, **options), expect="mismatch").causes == [
        "int8_saturation"
    ]
    run("compare", large, to_int8(large, **options), expect="match")


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.slow
def test_planted_faults_that_cost_more_than_the_conversion_are_located(original, precision):
    sound = to_int8(original) if precision == "int8" else nets.convert(original, "fp16")
    rounding, costly = np.linalg.norm(answer(sound) - answer(original)), 0
    for seed in range(8):
        model = onnx.load(sound)
        fault = plant_fault(model, np.random.default_rng(seed))
        onnx.save(model, "faulty.onnx")
        if np.linalg.norm(answer("faulty.onnx") - answer(sound)) > rounding:
            costly += 1
            assert set(run("locate", original, "faulty.onnx", expect="mismatch").culprits[0]) & fault.nodes, fault
    assert costly >= 5


def test_a_clipped_output_that_is_split_and_joined_is_no_fault():
    def layer(is_clipped):
        net = nets.Net()
        y = net.MatMul(net.input("x", [8, 64]), net.weight(64, 64))
        if is_clipped:
            grid = np.float32(0.018), np.int8(0)
            y = net.DequantizeLinear(net.QuantizeLinear(y, *grid), *grid)
            y = net.Concat(*(net.Slice(y, [start], [start + 32], [1]) for start in (0, 32)), axis=1)
        return net.ending(y).save(f"{is_clipped}.onnx")

    twinrun("compare", layer(False), layer(True), expect="match")


def test_a_range_that_clips_as_the_next_relu6_does_is_no_fault():
    net = nets.Net()
    x = net.Clip(net.Conv(net.input("image", ["batch", 3, 12, 12]), 12 * net.weight(8, 3, 3, 3)), 0.0, 6.0)
    net.ending(net.conv(x, 8, 8)).save("net.onnx")
    np.savez("sample.npz", image=nets.image(99))
    symmetric = to_int8("net.onnx", extra_options={"ActivationSymmetric": True})
    assert nodes_check(run("compare", "net.onnx", symmetric, expect="match"))["verdict"] == "match"


@pytest.mark.parametrize(("gain", "verdict"), [(1, "match"), (1.2, "mismatch")])
def test_activations_may_have_a_scale_for_each_channel(gain, verdict):
    sizes = np.float32([0.01, 1, 100])

    def save(path, quantizes):
        net = nets.Net()
        x = net.Mul(net.input("image", ["batch", 3, 12, 12]), sizes[:, None, None])
        if quantizes:
            # The ranges clip the top 2% of each channel.
            scales, zeros = sizes * np.float32(0.98 / 255), np.zeros(3, np.uint8)
            x = net.DequantizeLinear(net.QuantizeLinear(x, scales, zeros), scales * np.float32(gain), zeros)
        return net.ending(net.Div(x, sizes[:, None, None], name="y")).save(path)

    np.savez("sample.npz", image=nets.image(99))
    result = run("compare", save("a.onnx", False), save("b.onnx", True), expect=verdict)
    assert nodes_check(result)["verdict"] == verdict


@pytest.mark.parametrize(("gain", "verdict"), [(1, "match"), (1.3, "mismatch")])
def test_a_smoothed_layer_is_judged_with_its_rescaling_and_may_clip(gain, verdict):
    def save(path, factors=None):
        net = nets.Net()
        x, weight = net.Tanh(net.input("x", [64, 32])), net.weight(32, 32)
        if factors is not None:
            grid = np.float32(1.15 / 127), np.int8(0)
            x = net.DequantizeLinear(net.QuantizeLinear(net.Mul(x, factors), *grid), *grid)
            weight = np.float32(gain) * weight / factors[:, None]
        return net.ending(net.Tanh(net.MatMul(x, weight), name="y")).save(path)

    np.savez("sample.npz", x=np.random.default_rng(0).standard_normal((64, 32), np.float32))
    models = save("a.onnx"), save("b.onnx", np.linspace(0.7, 1.3, 32, dtype=np.float32))
    assert nodes_check(run("compare", *models, expect=verdict))["verdict"] == verdict


def test_int4_is_a_precision_of_its_own():
    net = nets.Net()
    x = net.input("x", [8, 64])
    for layer in range(3):
        x = net.MatMul(net.Tanh(x), net.weight(64, 64), name=f"layer{layer}")
    quantizer = MatMulNBitsQuantizer(net.ending(x).model(), bits=4, block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, "int4.onnx")
    assert nodes_check(twinrun("compare", net.save("net.onnx"), "int4.onnx", expect="match"))["precision"] == "int4"
    faulty = edited("int4.onnx", lambda editor, nodes: editor.change(nodes["layer1_Q4"], 2, lambda scale: 1.5 * scale))
    assert twinrun("locate", "net.onnx", faulty, expect="mismatch").culprits == [["layer1_Q4"]]


@pytest.mark.parametrize("gain", [1.05, 1.25])
def test_a_wrong_scale_in_every_layer_is_not_taken_for_retraining(original, gain):
    def change(editor, nodes):
        for layer in range(5):
            editor.change(weight_of(editor, nodes[f"conv{layer}"]), 1, lambda scale: gain * scale)

    faulty = edited(to_int8(original), change)
    assert nodes_check(run("compare", original, faulty, expect="mismatch"))["verdict"] == "mismatch"


def test_a_wrong_bias_in_a_dynamically_quantized_layer_is_located(original):
    faulty = chain(lambda layer, weight, bias: (weight, bias * np.float32(0.7 if layer == 2 else 1))).save("other.onnx")
    quantization.quantize_dynamic(faulty, "int8.onnx", weight_type=quantization.QuantType.QUInt8)
    [culprit] = run("locate", original, "int8.onnx", expect="mismatch").comparison["culprits"]
    assert "conv2_quant" in culprit["nodes"]
    assert "its bias is off" in culprit["detail"]


def test_16_bit_activations_leave_the_rounding_of_the_weights(original):
    wide = to_int8(original, activation_type=quantization.QuantType.QUInt16, extra_options={"UseQDQContribOps": True})
    assert nodes_check(run("compare", original, wide, expect="match"))["verdict"] == "match"


@pytest.mark.parametrize(("axis", "gain", "guilty"), [(1, 1.0, "softmax"), (2, 1.05, "scaled")])
def test_masked_scores_hide_no_fault_in_attention(axis, gain, guilty):
    def save(path, axis, gain):
        net = nets.Net()
        x = net.input("x", [2, 8, 16])
        scores = net.Mul(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])), 0.1 * gain, name="scaled")
        weights = net.Softmax(net.Add(scores, net.input("bias", [2, 1, 8])), axis=axis, name="softmax")
        return net.ending(net.MatMul(weights, x, name="y")).save(path)

    bias = np.float32(-1e4) * (np.arange(8) >= [[[6]], [[8]]])
    np.savez("sample.npz", x=np.random.default_rng(0).standard_normal((2, 8, 16), np.float32), bias=bias)
    faulty = nets.convert(save("faulty.onnx", axis, gain), "fp16")
    assert run("locate", save("net.onnx", 2, 1.0), faulty, expect="mismatch").culprits == [[guilty]]


def test_an_overflow_is_found_on_any_sample():
    net = nets.Net()
    x = net.input("image", ["batch", 3, 12, 12])
    net.ending(net.Div(x, net.Sqrt(net.ReduceMean(net.Mul(x, x), axes=[1])))).save("net.onnx")
    Path("samples").mkdir()
    for seed in range(6):
        np.savez(
            f"samples/{seed}.npz", image=np.full((2, 3, 12, 12), 512, np.float32) if seed == 3 else nets.image(seed)
        )
    result = twinrun("compare", "net.onnx", nets.convert("net.onnx", "fp16"), "--inputs", "samples", expect="mismatch")
    assert (result.causes, "on 3.npz" in nodes_check(result)["reason"]) == (["overflow"], True)
