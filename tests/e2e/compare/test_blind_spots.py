"""What the inputs never reached, and what a match could not have seen."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import nets
from cases import manifest
from harness import fake, twinrun


def failed_checks(result):
    return [check["name"] for check in result.comparison["checks"] if check["verdict"] == "mismatch"]


def pooled(path, masked):
    net = nets.Net()
    words = net.Gather(net.weight(50, 8), net.input("ids", ["batch", "length"], np.int64))
    mask = net.input("attention_mask", ["batch", "length"], np.int64)
    if masked:
        words = net.Mul(words, net.Unsqueeze(net.Cast(mask, to=TensorProto.FLOAT), [2]))
    return net.ending(net.ReduceSum(words, [1], name="sum"), net.Identity(words, name="words")).save(path)


def branching(path, otherwise):
    def branch(op):
        output = helper.make_tensor_value_info(f"{op}_y", TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, ["x"], [output.name])], op, [], [output])

    net = nets.Net()
    net.input("x", [2, 8])
    flag = net.Identity(net.input("flag", [1], bool))
    return net.ending(net.If(flag, then_branch=branch("Tanh"), else_branch=branch(otherwise), name="choice")).save(path)


def test_seeded_masks_are_padded_too():
    result = twinrun("compare", pooled("a.onnx", True), pooled("b.onnx", False), expect="mismatch")
    assert failed_checks(result) == ["other_inputs"]
    assert {"node": "attention_mask", "what": "the test model never reads this input"} in result.comparison["unreached"]
    # The outputs at padded positions mean nothing.
    assert twinrun("compare", "a.onnx", "b.onnx", "--ignore-output", "sum", expect="match").comparison["resolution"]


def test_a_seeded_flag_takes_both_values_unless_it_is_given():
    models = branching("a.onnx", "Neg"), branching("b.onnx", "Abs")
    assert failed_checks(twinrun("compare", *models, expect="mismatch")) == ["other_inputs"]
    assert twinrun("compare", models[0], expect="match").comparison["unreached"] == []
    assert twinrun("compare", *models, "--fill", "flag=1", expect="match").comparison["unreached"] == [
        {"node": "choice", "what": "its else branch was never taken"}
    ]


def test_seeded_values_reach_a_clip():
    clipped = nets.classifier(lambda net, y: net.Clip(y, -20.0, 6.0)).save("a.onnx")
    result = twinrun("compare", clipped, nets.classifier().save("b.onnx"), expect="mismatch")
    assert failed_checks(result) == ["other_inputs"]


def test_a_suite_passes_on_what_stayed_unreached():
    np.savez("text.npz", ids=[[1, 2, 3]], attention_mask=[[1, 1, 1]])
    cases = manifest([{"model": pooled("a.onnx", True), "inputs": "text.npz"}])
    [case] = twinrun("suite", cases, expect="match").json["cases"]
    assert "attention_mask: this mask had no padding in any sample" in case["message"]


def test_one_narrow_output_does_not_loosen_the_others(net):
    def with_narrow_copy(gain):
        def finish(net, y):
            narrow = net.Cast(net.Cast(y, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT, name="narrow")
            return net.Mul(y, gain, name="wide"), narrow

        return nets.classifier(finish).save(f"{gain}.onnx")

    result = twinrun("compare", with_narrow_copy(1.0), with_narrow_copy(1.01), *net[1:], expect="mismatch")
    assert "own_precision" in failed_checks(result)
    assert "as_configured" not in failed_checks(result)


@pytest.mark.parametrize("flags", [[], ["--precision", "fp16", "--quick"], ["--rtol", "0.01"]])
def test_a_fault_well_above_the_resolution_shows_and_one_well_below_does_not(net, flags):
    resolution = twinrun("compare", *net, *flags, expect="match").comparison["resolution"]
    for factor, verdict in [(0.1, "match"), (4, "mismatch")]:
        scaled = fake(after=f"y['logits'] = y['logits'] * np.float32({1 + factor * resolution})")
        twinrun("compare", *net, *flags, "--test", scaled, expect=verdict)


def test_a_cosine_alone_has_no_resolution_and_warns_of_a_scale(net):
    scaled = fake(after="y['logits'] = y['logits'] * 255")
    result = twinrun("compare", *net, "--test", scaled, "--min-cosine", "0.999", expect="match")
    assert result.comparison["resolution"] is None
    assert "255 times the size" in result.notes


def test_a_fault_that_needs_a_batch_above_one_is_found():
    nets.classifier().save("a.onnx")
    nets.classifier(lambda net, y: net.Add(net.Mul(y, 0.0), net.ReduceMean(y, axes=[0]))).save("b.onnx")
    result = twinrun("compare", "a.onnx", "b.onnx", expect="mismatch")
    assert "as_configured" not in failed_checks(result)


def test_an_axis_named_as_a_sum_gets_the_sum():
    net = nets.Net()
    whole = net.Concat(net.input("past", [1, "past_length", 4]), net.input("new", [1, "length", 4]), axis=1)
    net.ending(net.Mul(whole, net.input("gain", [1, "past_length + length", 4]))).save("net.onnx")
    twinrun("compare", "net.onnx", expect="match")


@pytest.mark.parametrize(("position", "verdict"), [(3, "match"), (2, "mismatch")])
def test_only_the_positions_that_the_mask_keeps_are_judged(position, verdict):
    np.savez("text.npz", ids=[[1, 2, 3, 0]], attention_mask=[[1, 1, 1, 0]])
    wrong = fake(after=f"y['words'] = y['words'].copy(); y['words'][0, {position}] += 1")
    # In a larger batch the first row is another, whose mask keeps every position.
    arguments = ["--inputs", "text.npz", "--shape", "batch=1", "--test", wrong]
    result = twinrun("compare", pooled("a.onnx", False), *arguments, expect=verdict)
    assert ("At the padded positions its relative error is" in result.notes) == (verdict == "match")


def test_eval_says_which_input_is_never_read():
    net = nets.Net()
    net.input("gain", [1])
    net.ending(net.Softmax(net.input("x", ["batch", 4]))).save("net.onnx")
    np.save("labels.npy", np.arange(4))
    np.savez("data.npz", x=np.eye(4, dtype=np.float32), gain=np.ones(4, np.float32))
    result = twinrun("eval", "net.onnx", "--data", "data.npz", "--labels", "labels.npy", "--batch", 1, expect=0)
    assert any(note.startswith("Unreached: gain") for note in result.json["notes"])


def test_a_long_global_pool_matches_and_a_wrong_one_does_not():
    net = nets.Net()
    net.ending(net.GlobalAveragePool(net.input("image", [1, 4, 512, 512]), name="mean")).save("net.onnx")
    np.savez("sample.npz", image=np.random.default_rng(0).random((1, 4, 512, 512), np.float32))
    twinrun("compare", "net.onnx", "--inputs", "sample.npz", "--test", "openvino:precision=fp32", expect="match")
    without_a_row = fake(after="y['mean'] = y['mean'] * np.float32(511 / 512)")
    twinrun("compare", "net.onnx", "--inputs", "sample.npz", "--test", without_a_row, expect="mismatch")


@pytest.mark.parametrize(
    ("name", "mask"), [("attention_mask", [[False, False, True]]), ("input_mask", [[0, 1, 1]]), ("keep", [[0, 1, 1]])]
)
def test_a_mask_that_may_mean_something_else_leaves_nothing_out(name, mask):
    net = nets.Net()
    net.input(name, [1, 3], np.asarray(mask).dtype)
    net.ending(net.Tanh(net.input("x", [1, 3, 4]), name="y")).save("net.onnx")
    np.savez("sample.npz", x=np.random.default_rng(0).random((1, 3, 4), np.float32), **{name: mask})
    wrong = fake(after="y['y'] = y['y'] * np.float32([[[2], [1], [1]]])")
    twinrun("compare", "net.onnx", "--inputs", "sample.npz", "--test", wrong, expect="mismatch")


def test_a_table_that_is_mostly_wrong_where_no_sample_looks():
    table = np.random.default_rng(0).standard_normal((50, 8), np.float32)
    for name in ("whole.onnx", "cut.onnx"):
        net = nets.Net()
        net.ending(net.Gather(table, net.input("ids", [3], np.int64))).save(name)
        table[20:] = 0
    np.save("ids.npy", np.arange(3))
    assert "30 rows of its table" in str(
        twinrun("compare", "whole.onnx", "cut.onnx", "--inputs", "ids.npy", expect="mismatch").json
    )
