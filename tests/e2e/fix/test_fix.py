"""fix: each kind of repair, judged without twinrun on inputs that it was not given."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

import faults
import low_precision_faults
import nets
import twinrun as api
from damage import damage, kinds_for
from harness import PROGRAM, fake, twinrun

FIXED = "fixed.onnx"


def answers(path, images, optimised=True):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = sorted(output.name for output in session.get_outputs())
    return session.run(names, {"image": images})


def error_of(path, original="net.onnx", images=None, optimised=True):
    """The worst relative error of the model, by default as it would be shipped."""
    images = nets.image(seed=99, batch=5) if images is None else images
    pairs = zip(answers(original, images, optimised=False), answers(path, images, optimised), strict=True)
    return max(np.linalg.norm(b - a) / np.linalg.norm(a) if a.shape == b.shape else np.inf for a, b in pairs)


def fix(*arguments, expect="match"):
    np.savez("sample.npz", image=nets.image())
    inputs = [] if "--inputs" in arguments else ["--inputs", "sample.npz"]
    result = twinrun("fix", *arguments, *inputs, "-o", FIXED, "--no-bench", expect=expect)
    assert Path(FIXED).exists() == (result.json.get("output") is not None)
    if Path(FIXED).exists():
        onnx.checker.check_model(FIXED, full_check=True)
    return result


def kinds(result):
    return [repair["kind"] for repair in result.json["repairs"]]


def names_in(path):
    return [node.name for node in onnx.load(path).graph.node]


def save_pooled(**saving):
    model = nets.classifier().model()
    nodes = faults.add_padded_pool(model, faults.find_node(model, "Conv", "outer"))
    onnx.helper.set_model_props(model, {"licence": "mine"})
    onnx.save(model, "net.onnx", **saving)
    return nodes


def test_a_fusion_is_kept_apart_and_its_cost_is_measured():
    nodes = save_pooled(save_as_external_data=True, location="weights.bin")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert error_of("net.onnx") > 1e-3
    result = twinrun("fix", "net.onnx", "-o", FIXED, "--html", "page.html", expect="match")
    assert error_of(FIXED) < 1e-5
    assert [(each["kind"], each["nodes"]) for each in result.json["repairs"]] == [("keep_apart", nodes)]
    assert result.json["before"][0]["verdict"] == "mismatch"
    assert result.json["new_samples"] > result.json["other_sizes"] > 0
    assert all(path.read_bytes() == content for path, content in before.items())
    old, new = (onnx.load(path, load_external_data=False) for path in ("net.onnx", FIXED))
    assert [name for name in names_in(FIXED) if not name.endswith("_Max")] == names_in("net.onnx")
    assert len(new.graph.node) == len(old.graph.node) + 1
    assert (new.graph.input, new.graph.output, new.metadata_props) == (
        old.graph.input,
        old.graph.output,
        old.metadata_props,
    )
    assert {
        entry.value for each in new.graph.initializer for entry in each.external_data if entry.key == "location"
    } == {FIXED + ".data"}
    assert "onnxruntime:opt=none" in result.json["settings"]
    assert {each["cure"] for each in result.json["speeds"]} == {"repair", "setting"}
    assert all(0 < each["speed"]["value"] < 100 for each in result.json["speeds"])
    assert "After the repair" in Path("page.html").read_text()


def test_locate_names_fix_and_suite_runs_it():
    save_pooled()
    printed = subprocess.run([PROGRAM, "locate", "net.onnx"], capture_output=True, text=True).stdout
    assert "twinrun fix" in printed
    Path("zoo.yaml").write_text("models: [net.onnx]")
    (case,) = twinrun("suite", "zoo.yaml", "--fix", "--out", "run", expect=1).json["cases"]
    (written,) = Path("run/fixed").iterdir()
    assert written.name in case["message"]
    assert error_of(written) < 1e-5


def test_a_model_that_matches_is_left_alone(net):
    result = api.fix("net.onnx", inputs="sample.npz", output=FIXED)
    assert result.verdict == "match"
    assert "matches already" in result.report
    assert not Path(FIXED).exists()


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["net.onnx"], "Give -o"),
        (["net.onnx", "-o", "./net.onnx"], "never changes"),
        (["net.onnx", "-o", "fixed.xml"], "does not end in .onnx"),
        (["net.onnx", "-o", "absent/fixed.onnx"], "cannot write"),
        (["net.onnx", "-o", FIXED, "--quick"], "--quick"),
        (["net.onnx", "net.tflite", "-o", FIXED], "only an ONNX model can be repaired"),
        (["net.onnx", "--test", "onnxruntime:model=net.onnx", "-o", FIXED], "names its own"),
    ],
)
def test_bad_usage(net, arguments, says):
    Path("net.tflite").write_bytes(b"\0" * 64)
    assert says in twinrun("fix", *arguments, expect=2).error["message"]


@pytest.mark.slow
def test_several_faults_are_repaired_in_turn_for_every_back_end():
    save_pooled()
    model = onnx.load("net.onnx")
    faults.flip_kernel(model, faults.find_node(model, "Conv", "stem"))
    damage(model, "leaky", "attribute")
    onnx.save(model, "wrong.onnx")
    result = fix("net.onnx", "wrong.onnx", "--test", "onnxruntime", "--test", "openvino:precision=fp32")
    assert sorted(kinds(result)) == ["keep_apart", "restore", "restore"]
    assert [each["verdict"] for each in result.json["comparisons"]] == ["match", "match"]
    assert set(names_in("wrong.onnx")) < set(names_in(FIXED))
    assert error_of(FIXED) < 1e-5


def save_small_pair():
    """Two small models, one with a wrong slope, and a sample, as arguments of a command."""
    for path, slope in {"net.onnx": 0.1, "wrong.onnx": 0.3}.items():
        net = nets.Net()
        x = net.LeakyRelu(net.input("x", ["batch", 8]), alpha=slope, name="leaky")
        net.ending(net.Mul(x, x, name="square")).save(path)
    np.savez("rows.npz", x=np.random.default_rng(0).standard_normal((2, 8), np.float32))
    return ["net.onnx", "wrong.onnx", "--inputs", "rows.npz"]


@pytest.mark.slow
def test_nothing_is_written_while_a_fault_remains():
    result = fix(*save_small_pair(), "--test", fake(nodes={"square": "clamp"}), expect="mismatch")
    assert kinds(result) == ["restore"]
    assert [each["nodes"] for each in result.json["remaining"]] == [["square"]]
    assert result.json["output"] is None


@pytest.mark.slow
def test_a_repair_that_holds_only_at_the_given_size_is_not_written():
    Path(FIXED).write_text("earlier")
    wrong_later = fake(after="if 'square' in y: y['square'][2:] += 1")
    result = twinrun(
        "fix", *save_small_pair(), "--test", "onnxruntime", "--test", wrong_later, "-o", FIXED, expect="mismatch"
    )
    assert kinds(result) == ["restore"]
    assert result.json["other_sizes"] > 0
    assert [each["verdict"] for each in result.json["comparisons"]] == ["match", "mismatch"]
    assert Path(FIXED).read_text() == "earlier"
    assert [path.name for path in Path().iterdir() if path.is_dir() and path.name != ".cache"] == []


def test_a_fault_that_only_the_proof_finds_is_repaired_too():
    def model(alpha, is_frozen):
        def finish(net, y):
            scale = net.Cast(net.Gather(net.Shape(y), np.int64(0)), to=1)
            return net.LeakyRelu(net.Div(y, 2.0 if is_frozen else scale, name="mean"), alpha=alpha, name="end")

        return nets.classifier(finish)

    result = fix(model(0.1, False).save("net.onnx"), model(0.3, True).save("wrong.onnx"))
    assert [each["nodes"] for each in result.json["repairs"]] == [["end"], ["mean"]]
    assert error_of(FIXED) < 1e-5


def test_a_twin_of_a_fault_that_the_samples_do_not_reach_is_repaired_too():
    for path, is_capped in {"net.onnx": False, "wrong.onnx": True}.items():
        net = nets.Net()
        x = net.input("image", ["batch", 3, 12, 12])
        branches = [net.Mul(x, 20.0), net.Mul(x, 1.0)]
        net.ending(net.Add(*(net.Clip(each, 0.0, 6.0) if is_capped else net.Relu(each) for each in branches))).save(
            path
        )
    assert set(kinds(fix("net.onnx", "wrong.onnx"))) == {"restore"}
    assert error_of(FIXED, images=100 * nets.image() - 50) < 1e-6


def test_a_model_is_left_alone_only_if_it_passes_the_proof():
    for path, axes in {"net.onnx": [1, 2, 3], "wrong.onnx": [0, 1, 2, 3]}.items():
        net = nets.Net()
        x = net.input("image", ["batch", 3, 12, 12])
        net.ending(net.Sub(x, net.ReduceMean(x, axes=axes))).save(path)
    # Both rows are the same, so their mean is that of each.
    np.savez("same.npz", image=np.repeat(nets.image(batch=1), 2, 0))
    twinrun("compare", "net.onnx", "wrong.onnx", "--inputs", "same.npz", expect="match")
    assert kinds(fix("net.onnx", "wrong.onnx", "--inputs", "same.npz")) == ["restore"]
    assert error_of(FIXED) < 1e-5


def test_a_fusion_is_found_where_two_models_agree():
    nodes = save_pooled()
    Path("copy.onnx").write_bytes(Path("net.onnx").read_bytes())
    assert twinrun("locate", "net.onnx", "copy.onnx", expect="mismatch").culprits == [nodes]


def test_a_mistake_inside_a_branch():
    def branch(op):
        result = onnx.helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, ["batch", 10])
        return onnx.helper.make_graph([onnx.helper.make_node(op, ["logits"], [op], op)], op, [], [result])

    def finish(net, y):
        is_large = net.Greater(net.ReduceMax(net.Abs(y), keepdims=0), 0.0)
        return net.If(is_large, then_branch=branch("Tanh"), else_branch=branch("Neg"))

    model = onnx.load(nets.classifier(finish).save("net.onnx"))
    damage(model, "Tanh", "lookalike")
    onnx.save(model, "wrong.onnx")
    assert kinds(fix("net.onnx", "wrong.onnx")) == ["restore"]
    assert error_of(FIXED) < 1e-5


def heads(net):
    """For each name, a node and the form in which a runtime gets it wrong."""
    x = net.conv(net.input("image", ["batch", 3, 12, 12]), 3, 4)
    rows = net.Flatten(x)
    gains = [net.weight(4) + 2, net.weight(4)]
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    kernel = net.weight(4, 4, 3, 3)
    return {
        "explicit pads": {
            net.Conv(x, kernel, auto_pad="SAME_LOWER", strides=[2, 2]): "'auto_pad' in has",
            net.MaxPool(x, auto_pad="SAME_UPPER", **window): "'auto_pad' in has",
            net.AveragePool(x, auto_pad="SAME_LOWER", **window): "'auto_pad' in has",
            net.LpPool(x, auto_pad="SAME_UPPER", **window): "'auto_pad' in has",
        },
        "Pad node": {
            net.LpPool(x, pads=[1, 0, 0, 1], **window): "'pads' in has",
            net.Conv(x, kernel, pads=[1, 2, 0, 1]): "'pads' in has",
            net.MaxPool(x, pads=[1, 0, 1, 0], ceil_mode=1, **window): "'pads' in has",
            net.AveragePool(x, pads=[1, 0, 1, 0], ceil_mode=1, **window): "'pads' in has",
            net.AveragePool(x, pads=[1, 2, 0, 1], count_include_pad=1, **window): "'pads' in has",
        },
        "an Add": {
            net.Conv(x, kernel, net.weight(4)): "len(node.input) == 3",
            net.ConvTranspose(x, kernel, net.weight(4)): "len(node.input) == 3",
            net.Gemm(rows, net.weight(5, 576), net.weight(5), transB=1, alpha=0.5, beta=2.0): "True",
        },
        "Einsum": {net.MatMul(x, net.weight(12, 5)): "True", net.MatMul(x, x): "True"},
        # With faults in five kinds of operator, locate would speak of drift.
        "formula/softmax": dict.fromkeys(
            [net.Softmax(x, axis=1), net.LogSoftmax(x), net.Sigmoid(x), net.HardSigmoid(x, alpha=0.9, beta=0.4)], "True"
        ),
        "formula/norm": dict.fromkeys(
            [
                net.LayerNormalization(x, net.weight(12, 12), net.weight(12, 12), axis=2, epsilon=0.01),
                net.InstanceNormalization(x, *gains, epsilon=0.02),
                net.norm(x, 4),
            ],
            "True",
        ),
        "formula/relu": dict.fromkeys(
            [
                net.Relu(x),
                net.LeakyRelu(x, alpha=0.3),
                net.PRelu(x, net.weight(4, 1, 1)),
                net.HardSwish(net.Mul(x, 5.0)),
            ],
            "True",
        ),
        "reduction": {net.GlobalAveragePool(x): "True", net.GlobalMaxPool(x): "True"},
        "wider": {net.Sin(x): "maker != 'Cast'"},
    }


@pytest.mark.slow
@pytest.mark.parametrize(("way", "opset"), [*((way, 18) for way in heads(nets.Net())), ("reduction", 17)])
def test_rewrites_mean_what_the_specification_says(way, opset):
    net = nets.Net(opset=opset)
    wrong = heads(net)[way]
    onnx.save(
        onnx.utils.Extractor(onnx.shape_inference.infer_shapes(net.ending(*wrong).model())).extract_model(
            ["image"], list(wrong)
        ),
        "net.onnx",
    )
    result = fix("net.onnx", "--test", fake(**{"while": wrong}))
    assert all(each["kind"] == "rewrite" and way.partition("/")[0] in each["detail"] for each in result.json["repairs"])
    assert {node for each in result.json["repairs"] for node in each["nodes"]} == set(wrong)
    images = nets.image(seed=99, batch=3)
    specified = ReferenceEvaluator(FIXED).run(sorted(wrong), {"image": images})
    for got, wanted in zip(specified, answers("net.onnx", images, optimised=False), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_real_pooling_kernel_is_avoided_at_every_size():
    net = nets.Net()
    x = net.input("image", ["batch", 3, "height", "width"])
    pool = net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1)
    result = fix(net.ending(pool).save("net.onnx"), "--ref", "onnx-reference")
    assert kinds(result) == ["rewrite"]
    torch = pytest.importorskip("torch")
    for size in range(4, 10):
        images = np.random.default_rng(size).random((1, 3, size, size + 3), np.float32)
        wanted = torch.nn.functional.avg_pool2d(torch.from_numpy(images), 3, 2, 1, ceil_mode=True)
        np.testing.assert_allclose(answers(FIXED, images)[0], wanted, rtol=1e-5)


def port_model(start=lambda net, x: x, finish=lambda net, y: y):
    net = nets.Net()
    y = finish(net, net.conv(nets.features(net, start(net, net.input("image", ["batch", 3, 12, 12]))), 6, 4))
    return net.ending(*(net.Identity(each, name=f"y{i}") for i, each in enumerate([y] if isinstance(y, str) else y)))


def half_sigmoid(net, y):
    first, second = net.Split(y, axis=1, outputs=2)
    return net.Concat(first, net.Sigmoid(second), axis=1)


def as_if_channels_last(net, x):
    return net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1]), net.Shape(x))


def as_if_channels_first(net, x):
    return net.Transpose(net.Reshape(x, np.array([0, 12, 12, -1])), perm=[0, 3, 1, 2])


MEAN, STD = (np.float32(each).reshape(3, 1, 1) for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
PORT_MISTAKES = {
    "no softmax": ({"finish": lambda net, y: net.Softmax(y, axis=1)}, {}),
    "no sigmoid on some channels": ({"finish": half_sigmoid}, {}),
    "extra sigmoid": ({}, {"finish": lambda net, y: net.Sigmoid(y)}),
    "output scale": ({}, {"finish": lambda net, y: net.Add(net.Mul(y, 255.0), 3.0)}),
    "output transposed": ({}, {"finish": lambda net, y: net.Transpose(y, perm=[0, 2, 3, 1])}),
    "output strides": ({}, {"finish": as_if_channels_last}),
    "outputs swapped": ({"finish": lambda net, y: [y, net.Abs(y)]}, {"finish": lambda net, y: [net.Abs(y), y]}),
    "colours": ({}, {"start": lambda net, x: net.Gather(x, np.array([2, 1, 0]), axis=1)}),
    "normalised twice": ({}, {"start": lambda net, x: net.Div(net.Sub(x, MEAN), STD)}),
    "input layout": ({}, {"start": as_if_channels_first}),
}


@pytest.mark.parametrize("mistake", PORT_MISTAKES)
def test_a_proved_cause_is_undone_without_the_originals_graph(mistake):
    right, wrong = PORT_MISTAKES[mistake]
    port_model(**right).save("net.onnx")
    # This reference runs its own file, so twinrun sees only its answers.
    Path("opaque").write_bytes(Path("net.onnx").read_bytes())
    result = fix("opaque", port_model(**wrong).save("wrong.onnx"), "--ref", fake())
    assert kinds(result) == ["correction"]
    assert error_of(FIXED) < 1e-5


def test_a_mistake_in_the_source_gets_its_line_and_no_file():
    torch = pytest.importorskip("torch")

    class Traced(torch.nn.Module):
        def forward(self, x):
            x = x.tanh()
            return (x.sin() if torch.onnx.is_in_onnx_export() else x.cos()).exp() * x

    x = torch.from_numpy(nets.image())
    torch.onnx.export(Traced(), (x,), "net.onnx", dynamo=False)
    result = api.fix(Traced().eval(), "net.onnx", inputs=(x,), output=FIXED)
    assert result.exit_status == 1
    assert Path(result.json["remaining"][0]["source"]["file"]).name == Path(__file__).name
    assert not Path(FIXED).exists()


def convert(form):
    """Returns the path of a sound conversion of net.onnx."""
    if form == "fp16":
        converted = OnnxModel(nets.convert_float_to_float16(onnx.load("net.onnx"), keep_io_types=True))
        converted.topological_sort(is_deterministic=True)
        onnx.save(converted.model, "sound.onnx")
    elif form == "dynamic":
        quantization.quantize_dynamic("net.onnx", "sound.onnx", op_types_to_quantize=["MatMul"], reduce_range=True)
    elif form == "4 bits":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(onnx.load("net.onnx"), block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, "sound.onnx")
    else:
        options = {"per_channel": True, "reduce_range": True, "quant_format": quantization.QuantFormat[form]}
        activations = quantization.QuantType.QUInt8
        quantization.quantize_static(
            "net.onnx", "sound.onnx", nets.Calibration(), activation_type=activations, **options
        )
    return "sound.onnx"


def save_plain_net():
    net = nets.Net()
    x = net.Relu(net.conv(net.Relu(net.conv(net.input("image", ["batch", 3, 12, 12]), 3, 8)), 8, 8, "second"))
    net.ending(net.MatMul(net.Flatten(x), net.weight(10, 1152).T.copy())).save("net.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "fault", "kind"),
    [
        ("QDQ", "weight scale", "requantize"),
        ("QDQ", "reversed scales", "requantize"),
        ("QDQ", "bias scale", "requantize"),
        ("QDQ", "zero point", "requantize"),
        ("QDQ", "small range", "range"),
        ("QOperator", None, "requantize"),
        ("dynamic", "weight scale", "requantize"),
        ("4 bits", "swapped nibbles", "requantize"),
        ("fp16", "other float weights", "restore"),
    ],
)
def test_a_conversion_is_repaired_in_its_own_form(form, fault, kind):
    save_plain_net()
    model = onnx.load(convert(form))
    if fault:
        low_precision_faults.possible_faults(low_precision_faults.Editor(model), 0.8, np.random.default_rng(0))[fault][
            -1
        ]()
    else:
        low_precision_faults.Editor(model).change(
            faults.find_node(model, "QLinearConv", "second"), 4, lambda scale: scale[::-1] * 1.3
        )
    onnx.save(model, "wrong.onnx")
    np.savez("many.npz", image=nets.image(batch=8))
    result = fix("net.onnx", "wrong.onnx", "--inputs", "many.npz")
    assert set(kinds(result)) == {kind}
    assert error_of(FIXED) < 2 * error_of("sound.onnx")
    # An integer kernel does not read the scale of a bias.
    assert error_of(FIXED, optimised=False) < 2 * error_of("sound.onnx") < error_of("wrong.onnx", optimised=False)
    assert [node.op_type for node in onnx.load(FIXED).graph.node] == [node.op_type for node in model.graph.node]


def test_a_relu_that_a_quantizer_dropped_is_named_and_put_back():
    save_plain_net()
    options = {"activation_type": quantization.QuantType.QInt8, "extra_options": {"ActivationSymmetric": True}}
    quantization.quantize_static("net.onnx", "sound.onnx", nets.Calibration(), reduce_range=True, **options)
    model = onnx.load("sound.onnx")
    relu = next(node for node in model.graph.node if node.op_type == "Relu")
    relu.op_type = "Identity"
    onnx.save(model, "wrong.onnx")
    np.savez("many.npz", image=nets.image(batch=8))
    result = fix("net.onnx", "wrong.onnx", "--inputs", "many.npz")
    assert "Relu" in result.json["before"][0]["culprits"][0]["detail"]
    assert kinds(result) == ["restore"]
    assert error_of(FIXED) < 2 * error_of("sound.onnx")


def test_an_epsilon_that_fp16_cannot_hold_comes_back_in_fp32():
    net = nets.Net()
    x = net.Mul(net.input("image", ["batch", 3, 12, 12]), 1e-4)
    size = net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x, name="square"), axes=[1, 2, 3]), 1e-12))
    net.ending(net.Div(x, size)).save("net.onnx")
    result = fix("net.onnx", convert("fp16"))
    assert kinds(result) == ["full_precision"]
    # ONNX's evaluator rounds every fp16 tensor, as a GPU does.
    images = nets.image(seed=99, batch=3)
    images[0] = 0
    wanted, after = (ReferenceEvaluator(path).run(None, {"image": images})[0] for path in ("net.onnx", FIXED))
    assert np.linalg.norm(after - wanted) < 0.01 * np.linalg.norm(wanted)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_an_underflow_that_a_cpu_hides_is_a_mismatch_and_is_repaired():
    net = nets.Net()
    x = net.Mul(net.input("image", ["batch", 3, 12, 12]), 1e-4)
    net.ending(net.Div(x, net.Sqrt(net.ReduceMean(net.Mul(x, x, name="square"), axes=[1, 2, 3])))).save("net.onnx")
    result = fix("net.onnx", convert("fp16"))
    [before] = result.json["before"]
    assert "overflow" in [cause["kind"] for cause in before["causes"]]
    assert ["square"] in [culprit["nodes"] for culprit in before["culprits"]]
    feed = {"image": nets.image(seed=99)}
    wanted, faulty, after = (ReferenceEvaluator(path).run(None, feed)[0] for path in ("net.onnx", "sound.onnx", FIXED))
    assert np.linalg.norm(after - wanted) < 0.01 * np.linalg.norm(wanted)
    assert not np.linalg.norm(faulty - wanted) < 0.1 * np.linalg.norm(wanted)


def test_an_overflow_takes_few_nodes_back_to_fp32():
    net = nets.Net()
    x = net.Relu(net.Conv(net.input("image", ["batch", 3, 12, 12]), net.weight(8, 3, 3, 3) * 400))
    size = net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x, name="square"), axes=[1]), 1.0))
    net.ending(net.conv(net.Div(x, size), 8, 4)).save("net.onnx")
    result = fix("net.onnx", convert("fp16"))
    assert [(each["kind"], each["nodes"]) for each in result.json["repairs"]] == [("full_precision", ["square"])]
    # ONNX's evaluator rounds every fp16 tensor, as a GPU does.
    feed = {"image": nets.image(seed=99)}
    wanted, before, after = (ReferenceEvaluator(path).run(None, feed)[0] for path in ("net.onnx", "sound.onnx", FIXED))
    assert np.linalg.norm(after - wanted) < 0.01 * np.linalg.norm(wanted)
    assert not np.linalg.norm(before - wanted) < 0.1 * np.linalg.norm(wanted)
    graph = onnx.shape_inference.infer_shapes(onnx.load(FIXED)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    halves = [
        node.op_type
        for node in graph.node
        if node.op_type != "Cast" and types[node.output[0]] == onnx.TensorProto.FLOAT16
    ]
    assert halves == ["Conv", "Relu", "Div", "Conv"]


@pytest.mark.slow
def test_a_lossy_tensor_goes_back_to_float():
    net = nets.detector()
    net.ending(*net.Split("head", np.array([4, 5]), axis=1, outputs=2)).save("net.onnx")
    np.savez("many.npz", image=nets.image(batch=8))
    result = fix("net.onnx", convert("QDQ"), "--inputs", "many.npz")
    assert "lossy" in [cause["kind"] for cause in result.json["before"][0]["causes"]]
    assert set(kinds(result)) == {"full_precision"}
    assert error_of(FIXED) < 0.05 < 0.5 < error_of("sound.onnx")
    graph = onnx.load(FIXED).graph
    makers = {output: node.op_type for node in graph.node for output in node.output}
    assert {makers.get(node.input[1]) for node in graph.node if node.op_type == "Conv"} == {"DequantizeLinear"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_whatever_is_written_for_random_faults_is_right(seed):
    random = np.random.default_rng(seed)
    model = nets.random_net(seed, steps=10).model()
    if seed % 2:
        faults.add_padded_pool(model, faults.find_node(model, "Conv"))
    onnx.save(model, "net.onnx")
    computing = [node for node in model.graph.node if node.op_type not in ("Shape", "Split")]
    planted = [(computing[i].name, computing[i].op_type) for i in random.permutation(len(computing))[: 1 + seed % 3]]
    for name, op in planted:
        damage(model, name, random.choice(kinds_for(op)))
    onnx.save(model, "wrong.onnx")
    result = fix("net.onnx", "wrong.onnx")
    story = json.dumps([planted, result.json["repairs"]])
    images = random.standard_normal((7, 3, 12, 12), np.float32)
    assert error_of(FIXED, images=images) < 1e-5 < error_of("wrong.onnx", images=images), story
    assert len(set(names_in("net.onnx")) - set(names_in(FIXED))) == 0, story
