"""fix: each kind of repair, judged without twinrun on inputs that it was not given."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import faults
import nets
import twinrun as api
from damage import damage
from fixing import FIXED, answers, error_of, fix, kinds, names_in, save_pooled
from harness import PROGRAM, fake, twinrun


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
