"""fix on models below fp32, judged without twinrun on inputs that it was not given."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

import faults
import low_precision_faults
import nets
from fixing import FIXED, convert, error_of, fix, kinds
from harness import twinrun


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


def save_squares(gain):
    """Its squares overflow in fp16. So do some inputs' sums, further on, which the sample's only come near."""
    net = nets.Net()
    x = net.Mul(net.input("image", ["batch", 3, 12, 12]), 400.0)
    size = net.Sqrt(net.ReduceMean(net.Mul(x, x, name="square"), axes=[1, 2, 3], name="mean"), name="root")
    net.ending(net.Div(x, net.Mul(net.Relu(size), gain, name="later"))).save("net.onnx")


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
def test_an_overflow_repair_leaves_room_at_the_nodes_after_it():
    save_squares(gain=230.0)
    assert kinds(fix("net.onnx", convert("fp16"))) == ["full_precision"]
    for seed, factor in enumerate(np.linspace(0.5, 2, 20, dtype=np.float32)):
        feed = {"image": factor * nets.image(seed=seed)}
        wanted, after = (ReferenceEvaluator(path).run(None, feed)[0] for path in ("net.onnx", FIXED))
        assert np.linalg.norm(after - wanted) < 0.01 * np.linalg.norm(wanted)


@pytest.mark.parametrize("test", ["onnxruntime", "onnx-reference"])
def test_the_advice_on_an_overflow_names_no_node_that_is_in_fp32(test):
    save_squares(gain=1.0)
    mixed = OnnxModel(
        nets.convert_float_to_float16(onnx.load("net.onnx"), keep_io_types=True, node_block_list=["square"])
    )
    mixed.topological_sort(is_deterministic=True)
    onnx.save(mixed.model, "mixed.onnx")
    np.savez("sample.npz", image=nets.image())
    result = twinrun("compare", "net.onnx", "mixed.onnx", "--inputs", "sample.npz", "--test", test, expect="mismatch")
    advice = [cause["advice"] for cause in result.comparison["causes"] if cause["kind"] == "overflow"]
    assert advice
    assert all("Keep mean in fp32" in each for each in advice), advice
