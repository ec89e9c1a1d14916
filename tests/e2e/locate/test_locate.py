"""locate and --layers."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import faults
import nets
from damage import damage
from harness import PROGRAM, fake, twinrun
from nets import Net


@pytest.fixture
def pooled(net):
    model = onnx.load("net.onnx")
    guilty = faults.add_padded_pool(model, faults.find_node(model, "Conv", "outer"))
    onnx.save(model, "net.onnx")
    return guilty


def test_a_sound_pair_has_no_culprits(net):
    result = twinrun("locate", *net, "--test", "openvino", "--repro", "repro", expect="match")
    assert (result.culprits, Path("repro").exists()) == ([], False)


def test_a_real_fusion_fault_with_its_reproducer(net, pooled):
    result = twinrun("locate", *net, "--repro", "repro", expect="mismatch")
    [culprit] = result.comparison["culprits"]
    assert (culprit["nodes"], culprit["kind"], culprit["right_side"], result.causes) == (
        pooled,
        "fused",
        "reference",
        ["optimizer"],
    )
    assert "border" in culprit["detail"]

    small = onnx.load("repro/model.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert ([node.name for node in small.graph.node], small.ir_version, small.opset_import[0].version) == (
        pooled,
        9,
        17,
    )
    x, expected, actual = (
        numpy_helper.to_array(onnx.load_tensor(f"repro/{name}_0.pb"))
        for name in ("test_data_set_0/input", "test_data_set_0/output", "actual/output")
    )
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    np.testing.assert_equal(expected, windows.max((4, 5)))
    np.testing.assert_equal(
        onnxruntime.InferenceSession("repro/model.onnx").run(None, {small.graph.input[0].name: x})[0], actual
    )
    assert not np.array_equal(actual, expected)
    command = shlex.split(Path("repro/twinrun-report.txt").read_text().splitlines()[-1])
    assert subprocess.run([PROGRAM, *command[1:]], cwd="repro", capture_output=True).returncode == 1


def test_a_long_list_of_sizes_still_gives_shapes_in_a_cut():
    net = Net()
    x = net.Tanh(net.conv(net.input("image", [1, 3, 12, 12]), 3, 200, name="wide"))
    parts = net.Split(x, np.ones(200, np.int64), axis=1, outputs=200)
    model = net.ending(net.Concat(*reversed(parts), axis=1)).model()
    guilty = faults.add_padded_pool(model, faults.find_node(model, "Conv", "wide"))
    onnx.save(model, "net.onnx")
    result = twinrun("locate", "net.onnx", expect="mismatch")
    assert (result.outputs[0]["bound"], result.culprits) == ("measured", [guilty])


def test_the_third_opinion_can_side_with_the_test(net, pooled):
    result = twinrun("locate", *net, "--ref", "onnxruntime", "--test", "onnxruntime:opt=none", expect="mismatch")
    assert (result.culprits, result.comparison["culprits"][0]["right_side"]) == ([pooled], "test")


@pytest.mark.slow
def test_two_faults_come_worst_first_each_with_a_reproducer(net):
    test = fake(nodes={"stem_norm": "attribute", "pool": "attribute"})
    assert twinrun("locate", *net, "--test", test, "--repro", "repro", expect="mismatch").culprits == [
        ["pool"],
        ["stem_norm"],
    ]
    assert onnx.load("repro/culprit_2/model.onnx").graph.node[0].name == "stem_norm"


@pytest.mark.slow
def test_a_fault_that_only_one_sample_reaches(net):
    Path("samples").mkdir()
    for index in range(6):
        np.save(f"samples/{index}.npy", nets.image(index) * (30 if index == 4 else 1))
    clamping = fake(nodes={"stem_relu": "ceiling"})
    result = twinrun("locate", net[0], "--inputs", "samples", "--test", clamping, expect="mismatch")
    assert (result.outputs[0]["failed_samples"], result.culprits) == (1, [["stem_relu"]])


@pytest.mark.slow
def test_error_everywhere_is_drift(net):
    hidden_fp16 = fake(each="float16", after="y = {k: v * np.float32(1 + 2**-22) for k, v in y.items()}")
    result = twinrun("locate", *net, "--test", hidden_fp16, expect="mismatch")
    assert (result.comparison["location"]["answer"], [each["kind"] for each in result.comparison["culprits"]]) == (
        "drift",
        ["drift"],
    )


def test_inconclusive_says_why(net):
    whole_model_only = fake(after="if Path(__import__('sys').argv[2]).name == 'net.onnx': y['logits'] **= 2")
    result = twinrun("locate", *net, "--test", whole_model_only, expect="mismatch")
    assert (result.culprits, result.comparison["location"]["answer"]) == ([], "inconclusive")
    assert "does not survive" in result.comparison["location"]["reason"]


def awkward_net():
    """A local function, a sequence, and If and Loop bodies that use outer values."""

    def body(nodes, inputs, outputs):
        ports = [[helper.make_tensor_value_info(*port) for port in each] for each in (inputs, outputs)]
        return helper.make_graph([helper.make_node(*node) for node in nodes], "body", *ports)

    net = Net()
    x = nets.features(net)
    x = net.swish(x)
    x = net.ConcatFromSequence(net.SplitToSequence(x, axis=1), axis=1, name="gathered")
    positive = net.Greater(net.ReduceMax(x, keepdims=0), 0.0)
    branches = {
        f"{side}_branch": body([(op, [x, "tanh"], [side])], [], [(side, 1, None)])
        for side, op in (("then", "Add"), ("else", "Sub"))
    }
    chosen = net.If(positive, name="choice", **branches)
    steps = [("Identity", ["go"], ["again"]), ("Add", ["sum", "stem"], ["more"])]
    loop = body(steps, [("i", 7, []), ("go", 9, []), ("sum", 1, None)], [("again", 9, []), ("more", 1, None)])
    return net.ending(net.Sin(net.Loop(np.int64(3), np.True_, chosen, body=loop, name="loop"), name="last"))


@pytest.mark.parametrize("node", ["call", "gathered", "choice", "loop"])
@pytest.mark.slow
def test_awkward_graphs_with_external_weights_are_cut(net, node):
    onnx.save(awkward_net().model(), "net.onnx", save_as_external_data=True, size_threshold=0)
    result = twinrun("locate", *net, "--test", fake(nodes={node: "offset"}), "--repro", "repro", expect="mismatch")
    assert (result.culprits, result.outputs[0]["bound"]) == ([[node]], "measured")
    twinrun(
        "compare",
        "repro/model.onnx",
        "--inputs",
        "repro/test_data_set_0",
        "--test",
        fake(nodes={node: "offset"}),
        expect="mismatch",
    )


def simplified(source, target):
    """With its normalisations folded by ONNX Runtime, and every name changed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    onnxruntime.InferenceSession(source, options)
    model = onnx.load(target)
    kept = {value.name for value in [*model.graph.input, *model.graph.output, *model.graph.initializer]}
    del model.graph.value_info[:]
    for node in model.graph.node:
        node.name = f"new_{node.name}"
        for names in (node.input, node.output):
            names[:] = [name if name in kept else f"new_{name}" for name in names]
    return model


@pytest.mark.parametrize(
    ("node", "kind", "words"),
    [
        ("new_stem", "flip", "kernel flipped"),
        ("new_leaky", "attribute", "alpha is 0.15, and the reference has 0.1"),
        ("new_tanh", "lookalike", "tanh: Tanh("),
    ],
)
@pytest.mark.slow
def test_two_models_with_other_names_and_folded_layers(net, node, kind, words):
    model = simplified("net.onnx", "other.onnx")
    assert "BatchNormalization" not in [each.op_type for each in model.graph.node]
    faults.flip_kernel(model, faults.find_node(model, "Conv", node)) if kind == "flip" else damage(model, node, kind)
    onnx.save(model, "other.onnx")
    result = twinrun("locate", net[0], "other.onnx", *net[1:], "--layers", "--repro", "repro", expect="mismatch")
    assert result.culprits == [[node]]
    assert words in result.comparison["culprits"][0]["detail"]
    assert [layer["node"] for layer in result.comparison["layers"] if layer["status"] == "made"] == [node]
    twinrun("run", "repro/model.onnx", "--inputs", "repro/test_data_set_0", "--save", "again", expect=0)
    twinrun("diff", "repro/test_data_set_0", "again", expect="mismatch")


@pytest.mark.parametrize("conversion", ["fp16", "int8"])
def test_a_float_model_against_a_faulty_conversion(net, conversion):
    model = onnx.load("net.onnx")
    faults.flip_kernel(model, faults.find_node(model, "Conv", "inner"))
    onnx.save(model, "faulty.onnx")
    other = nets.convert("faulty.onnx", conversion)
    [nodes] = twinrun("locate", net[0], other, *net[1:], expect="mismatch").culprits
    assert "inner" in nodes


@pytest.mark.slow
def test_layers_tell_made_from_inherited_error(net):
    layers = twinrun(
        "compare", *net, "--layers", "--test", fake(nodes={"inner": "scale"}), expect="mismatch"
    ).comparison["layers"]
    assert [layer["node"] for layer in layers] == [node.name for node in onnx.load("net.onnx").graph.node]
    assert [layer["status"] for layer in layers] == ["ok"] * 3 + ["made"] + ["inherited"] * 7
    assert layers[3]["description"] == "inner: Conv(Tensor[2,6,12,12], pads=[1,1,1,1])"
    assert layers[3]["relative_l2"] == pytest.approx(0.03, 1e-3)
    sound = twinrun("compare", *net, "--layers", "--test", "openvino", expect="match").comparison["layers"]
    assert {layer["status"] for layer in sound} == {"ok"}


def test_layers_say_when_exposing_hides_the_fault(net, pooled):
    assert "exposing stops fusions" in twinrun("compare", *net, "--layers", expect="mismatch").notes


def test_two_faulty_layers_in_a_row_are_both_named(net):
    model = onnx.load("net.onnx")
    model.graph.node[4].op_type = "Relu"  # It selects and computes nothing, so it cannot prove a repair.
    onnx.save(model, "net.onnx")
    for name in ("inner", "outer"):
        faults.flip_kernel(model, faults.find_node(model, "Conv", name))
    onnx.save(model, "other.onnx")
    assert {
        name
        for nodes in twinrun("locate", net[0], "other.onnx", *net[1:], expect="mismatch").culprits
        for name in nodes
    } == {"inner", "outer"}


def test_an_activation_that_was_dropped_is_blamed_with_its_reader(net):
    model = onnx.load("net.onnx")
    faults.find_node(model, "Tanh").op_type = "Identity"
    onnx.save(model, "other.onnx")
    assert twinrun("locate", net[0], "other.onnx", *net[1:], expect="mismatch").culprits == [["tanh", "outer"]]
