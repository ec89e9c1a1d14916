"""What locate says of two ONNX models: the thing that is wrong, once, and whether a kernel or the file has it."""

import numpy as np
import onnx
import onnxruntime
import pytest

import faults
from harness import fake, script, twinrun
from nets import Net
from onnx_pairs import locate_pair, only_culprit


def folded_layer(kind, fault):
    """A layer and its batch norm, against the two folded with that fault."""
    random = np.random.default_rng(1)
    weight = random.standard_normal((6, 4, 3, 3) if kind == "Conv" else (4, 6), np.float32)
    bias, shift, mean = random.standard_normal((3, 6), np.float32)
    gain, variance = random.uniform(0.5, 1.5, (2, 6)).astype(np.float32)
    beta = 0.5 if kind == "Gemm" else 1
    factor = gain / np.sqrt(variance + (0.1 if fault == "epsilon" else 1e-5))
    right_bias = (beta * bias - mean) * gain / np.sqrt(variance + 1e-5) + shift
    new_bias = (bias - mean) * factor + shift if fault == "bias" else right_bias / beta
    if fault == "bias" and kind != "Gemm":
        new_bias = right_bias - shift

    def build(net, wrong):
        x = net.input("x", [2, 4, 6, 6] if kind == "Conv" else [8, 4])
        w, b = (
            (weight * (factor[:, None, None, None] if kind == "Conv" else factor), new_bias)
            if wrong
            else (weight, bias)
        )
        if kind == "MatMul":
            y = net.Gemm(x, w, b, name="layer") if wrong else net.Add(net.MatMul(x, w), b)
        else:
            y = getattr(net, kind)(x, w, b, name="layer", **({"beta": beta} if kind == "Gemm" else {}))
        return net.Tanh(y if wrong else net.BatchNormalization(y, gain, shift, mean, variance))

    return build, np.abs(beta * new_bias - right_bias).max()


@pytest.mark.parametrize("kind", ["Gemm", "Conv", "MatMul"])
def test_a_wrong_bias_is_told_from_a_wrong_weight(kind):
    build, error = folded_layer(kind, "bias")
    culprit = only_culprit(locate_pair(build))
    assert (culprit["nodes"], culprit["right_side"]) == (["layer"], "reference")
    assert f"its bias is off by up to {error:.3g}" in culprit["detail"]
    assert "its weight is right" in culprit["detail"]
    detail = only_culprit(locate_pair(folded_layer(kind, "epsilon")[0]))["detail"]
    assert ("is scaled by 0.9" in detail, "its bias is right" in detail) == (True, True)


def test_a_constant_that_two_nodes_now_share():
    def build(net, wrong):
        first, second = net.weight(1, 8), net.weight(1, 8)
        x = net.Tanh(net.Mul(net.input("x", [4, 8]), first, name="first"))
        return net.Sin(net.Mul(x, "weight0" if wrong else second, name="second"))

    culprit = only_culprit(locate_pair(build))
    assert (culprit["nodes"], "it shares 'weight0' with 'first'" in culprit["detail"]) == (["second"], True)


@pytest.mark.parametrize(
    ("order", "words"), [((0, 0), "reads 'half_0' twice"), ((1, 0), "reads 'half_1', 'half_0', where")]
)
def test_wiring_is_compared_by_value(order, words):
    def build(net, wrong):
        halves = net.Split(net.Tanh(net.input("x", [4, 8])), axis=1, outputs=2, name="other" if wrong else "half")
        return net.Sin(net.Concat(*(halves[i] for i in (order if wrong else (0, 1))), axis=1, name="join"))

    culprit = only_culprit(locate_pair(build))
    assert (culprit["nodes"], words in culprit["detail"]) == (["join"], True)


def attention(net, x, kept):
    scores = net.MatMul(net.MatMul(x, net.weight(8, 8)), net.Transpose(x, perm=[0, 2, 1]))
    return net.Add(x, net.MatMul(net.Softmax(net.Where(kept, scores, -1e4)), x))


TOKENS = {
    "x": np.random.default_rng(0).standard_normal((2, 6, 8), np.float32),
    "segments": np.int64([[0, 1, 1, 2, 2, 2], [1, 1, 0, 0, 2, 2]]),
}


@pytest.mark.parametrize("wrong_op", ["GreaterOrEqual", "LessOrEqual", "Equal"])
def test_a_changed_comparison_on_a_mask_is_blamed_and_not_its_readers(wrong_op):
    def build(net, wrong):
        x, segments = net.input("x", [2, 6, 8]), net.input("segments", [2, 6], np.int64)
        # Each wrong mask is also what this one is, so its values alone do not give it away.
        decoy = net.Unsqueeze(getattr(net, wrong_op)(segments, np.int64(1)), np.int64([2]))
        compared = getattr(net, wrong_op if wrong else "Greater")(segments, np.int64(1), name=f"compare_{wrong}")
        kept = net.Unsqueeze(compared, np.int64([1]))
        return net.Where(decoy, attention(net, attention(net, x, kept), kept), x)

    assert locate_pair(build, **TOKENS).culprits == [["compare_True"]]


def test_one_fault_in_every_layer_is_one_culprit():
    def build(net, wrong):
        x = net.input("x", [4, 8])
        for layer in range(5):
            x = net.LeakyRelu(net.MatMul(x, net.weight(8, 8)), alpha=0.2 if wrong else 0.1, name=f"act{layer}")
        return x

    culprit = only_culprit(locate_pair(build))
    assert (sorted(culprit["nodes"]), "in 5 places" in culprit["detail"]) == ([f"act{i}" for i in range(5)], True)


def test_tokens_have_no_border_cells():
    def build(net, wrong):
        scores = net.MatMul(net.input("x", [2, 4, 16, 16]), net.weight(16, 16))
        return net.Add(scores, np.float32([wrong] + [0] * 15))

    result = locate_pair(build)
    assert "border" not in str(result.comparison["patterns"]) + only_culprit(result)["detail"]


@pytest.mark.parametrize("wrong_side", ["test", "reference"])
def test_a_fault_of_the_runtime_is_not_laid_on_either_file(net, wrong_side):
    """The runtime gets the node named 'tanh' wrong, and the other model is the same but for that name."""
    model = onnx.load("net.onnx")
    faults.find_node(model, "Tanh").name = "other"
    onnx.save(model, "other.onnx")
    runtime = fake(nodes={"tanh": "lookalike"})
    models = ["other.onnx", "net.onnx"] if wrong_side == "test" else ["net.onnx", "other.onnx"]
    culprit = only_culprit(twinrun("locate", *models, *net[1:], "--ref", runtime, "--test", runtime, expect="mismatch"))
    assert (culprit["kind"], "a kernel of" in culprit["detail"]) == ("node", True)
    assert culprit["right_side"] == ("reference" if wrong_side == "test" else "test")


def test_other_runtimes_vote_where_the_evaluator_is_a_side(net):
    test = fake(nodes={"tanh": "lookalike"})
    culprit = only_culprit(twinrun("locate", *net, "--ref", "onnx-reference", "--test", test, expect="mismatch"))
    assert (culprit["right_side"], "onnxruntime, openvino" in culprit["third_opinion"]) == ("reference", True)


@pytest.mark.parametrize(
    ("opset", "layer"),
    [
        (11, lambda net, x: net.Softmax(x)),
        (11, lambda net, x: net.LogSoftmax(x, axis=2)),
        (12, lambda net, x: net.Mul(x, net.Hardmax(x, axis=-3))),
        (11, lambda net, x: net.norm(x, 5)),
        (17, lambda net, x: net.LRN(x, size=3, alpha=0.5)),
        (17, lambda net, x: net.LpNormalization(x, p=1, axis=1)),
    ],
)
def test_the_evaluator_is_mended_where_it_is_wrong(opset, layer):
    net = Net(opset=opset)
    net.ending(layer(net, net.input("x", [2, 5, 4, 3]))).save("net.onnx")
    twinrun("compare", "net.onnx", "--ref", "onnx-reference", expect="match")


@pytest.mark.parametrize(("direction", "status"), [("forward", 0), ("reverse", 3)])
def test_the_evaluator_abstains_where_it_would_ignore_an_attribute(direction, status):
    net = Net()
    weights = net.weight(1, 16, 3), net.weight(1, 16, 4)
    net.ending(net.LSTM(net.input("x", [5, 2, 3]), *weights, hidden_size=4, direction=direction)).save("net.onnx")
    result = twinrun("compare", "net.onnx", "--ref", "onnx-reference", expect=status)
    assert status == 0 or "with that direction" in result.error["message"]


def test_the_pass_of_the_optimiser_is_named_and_its_advice_works(net):
    model = onnx.load("net.onnx")
    faults.add_padded_pool(model, faults.find_node(model, "Conv", "outer"))
    onnx.save(model, "net.onnx")
    [cause] = twinrun("compare", *net, expect="mismatch").comparison["causes"]
    assert "The pass Pad_Fusion" in cause["evidence"]
    twinrun("compare", *net, "--test", cause["advice"].split()[-1].rstrip("."), expect="match")


def test_a_program_that_fails_gets_no_advice_on_inputs(net):
    message = twinrun("compare", net[0], "--test", script("raise SystemExit(4)"), expect=3).error["message"]
    assert "Seeded" not in message


def test_a_program_with_a_model_of_its_own_checks_the_export_too(net):
    own = script("save(logits=np.sin(x['image'].reshape(2, -1)[:, :10]))")
    result = twinrun("locate", *net, "--ref", own, "--test", "onnxruntime", expect="mismatch")
    assert result.comparison["scope"] == "export_and_runtime"
    assert "lies in the reference" in result.comparison["location"]["reason"]


def pooled_tokens(net, pool):
    x = net.Gather(net.weight(20, 8), net.input("input_ids", ["batch", "length"], np.int64))
    mask = net.Cast(net.input("attention_mask", ["batch", "length"], np.int64), to=1)
    return net.Tanh(net.ReduceSum(net.Mul(x, net.Unsqueeze(pool(net, mask), np.int64([2]))), np.int64([1]), keepdims=0))


def as_a_length(net, mask):
    places = net.CumSum(net.Add(net.Mul(mask, 0.0), 1.0), np.int64(1))
    return net.Cast(net.LessOrEqual(places, net.ReduceSum(mask, np.int64([1]))), to=1)


@pytest.mark.parametrize(
    ("pool", "causes", "words"),
    [
        (as_a_length, ["padding"], "with it on the right"),
        (lambda net, mask: net.Add(net.Mul(mask, 0.0), 1.0), ["padding"], "on either side"),
        (lambda net, mask: net.Mul(mask, net.CumSum(mask, np.int64(1))), [], ""),
    ],
)
def test_padding_is_a_cause_only_where_its_absence_cures(pool, causes, words):
    result = locate_pair(
        lambda net, wrong: pooled_tokens(net, pool if wrong else lambda _, mask: mask),
        input_ids=np.random.default_rng(0).integers(20, size=(2, 8)),
        attention_mask=np.int64([[0] * 3 + [1] * 5, [0] + [1] * 7]),
    )
    assert (result.causes, words in str(result.comparison["causes"])) == (causes, True)


def by_length(net, x):
    return net.Cast(net.Gather(net.Shape(x), np.int64(1)), to=1)


SIZE_FAULTS = {
    "a length that is a constant": (lambda net, x: net.Div(x, 14.0), ["frozen_shape"], "'length' = 14"),
    "a fault from some length on": (lambda net, x: net.Div(x, net.Min(by_length(net, x), 14.0)), [], "on the size"),
    "a fault at even lengths": (
        lambda net, x: net.Div(x, net.Add(by_length(net, x), net.Mod(net.Add(by_length(net, x), 1.0), 2.0, fmod=1))),
        [],
        "on the size",
    ),
    "one rare value": (lambda net, x: net.Div(net.Min(x, 5.0), by_length(net, x)), [], ""),
    "a sum over the batch": (
        lambda net, x: net.Div(net.Expand(net.ReduceSum(x, np.int64([0])), net.Shape(x)), by_length(net, x)),
        [],
        "'batch' = 1",
    ),
}


@pytest.mark.parametrize("fault", SIZE_FAULTS)
def test_frozen_shape_is_named_only_where_a_size_is_frozen(fault):
    change, causes, words = SIZE_FAULTS[fault]

    def build(net, wrong):
        x = net.input("x", ["batch", "length", 4])
        return net.Tanh(net.Mul(change(net, x) if wrong else net.Div(x, by_length(net, x)), 2.0))

    x = np.random.default_rng(0).standard_normal((2, 30, 4), np.float32)
    x[1, 2, 0] = 9
    result = locate_pair(build, x=x)
    assert (result.causes, words in str(result.comparison["causes"]) + result.notes) == (causes, True)
    assert words or "on the size" not in result.notes


def test_a_softmax_in_place_of_a_log_softmax_is_not_called_extra():
    result = locate_pair(lambda net, wrong: (net.Softmax if wrong else net.LogSoftmax)(net.input("x", [3, 5])))
    [cause] = result.comparison["causes"]
    assert "their logarithms" in cause["evidence"]


def test_other_opsets_are_named_where_nothing_else_differs():
    for path, opset in (("a.onnx", 11), ("b.onnx", 13)):
        net = Net(opset=opset)
        net.ending(net.Softmax(net.input("x", [2, 3, 4]), axis=1)).save(path)
    assert "The opsets do" in only_culprit(twinrun("locate", "a.onnx", "b.onnx", expect="mismatch"))["detail"]


def test_a_mean_that_covers_the_batch_shows_from_a_batch_of_one():
    for path, axes in (("a.onnx", [1]), ("b.onnx", [0, 1])):
        net = Net()
        x = net.input("x", ["batch", 8])
        net.ending(net.Sub(x, net.ReduceMean(x, axes=axes))).save(path)
    np.save("x.npy", np.random.default_rng(0).random((1, 8), np.float32))
    twinrun("compare", "a.onnx", "b.onnx", "--inputs", "x.npy", "--vary-shapes", expect="mismatch")


def test_nothing_is_frozen_in_a_model_that_both_sides_run(net):
    later_rows = fake(after="y['logits'][2:] **= 2")
    result = twinrun("compare", *net, "--test", later_rows, "--vary-shapes", expect="mismatch")
    assert (result.causes, "'batch' doubled" in result.comparison["checks"][-1]["reason"]) == ([], True)


@pytest.mark.parametrize("attribute", [{"alpha": 0.5}, {"transB": 1}])
def test_an_attribute_of_gemm_is_not_laid_on_its_weight(attribute):
    def build(net, wrong):
        return net.Tanh(net.Gemm(net.input("x", [4, 8]), net.weight(8, 8), **(attribute if wrong else {})))

    detail = only_culprit(locate_pair(build))["detail"]
    assert (f"{next(iter(attribute))} is" in detail, "weight" in detail) == (True, False)


def test_an_error_that_sinks_below_the_noise_is_laid_where_it_began():
    def build(net, wrong):
        x = net.input("x", [1, 64])
        faint = net.Add(net.Abs(x), np.float32(1.0005 if wrong else 1), name="shift")
        noisy = net.Sub(net.Add(net.Sin(x), np.float32(3002)), np.float32(3000))
        return net.Sqrt(net.Slice(net.Concat(faint, noisy, noisy, noisy, axis=1), [0], [64], [1]))

    culprit = only_culprit(locate_pair(build))
    assert culprit["nodes"] == ["shift"]
    assert "input 1 is 1.0005, and the reference has 1" in culprit["detail"]


def test_an_epsilon_that_the_reference_hardly_feels_is_compared():
    def build(net, wrong):
        x = net.input("x", [4, 64])
        variance = net.ReduceMean(net.Mul(x, x), axes=[1])
        return net.Div(x, net.Sqrt(net.Add(variance, np.float32(0.1 if wrong else 1e-12), name="epsilon")))

    culprit = only_culprit(locate_pair(build))
    assert culprit["nodes"] == ["epsilon"]
    assert "input 1 is 0.1, and the reference has 1e-12" in culprit["detail"]
    twinrun("fix", "a.onnx", "b.onnx", "-o", "fixed.onnx", "--no-bench", expect="match")
    [of_zeros] = onnxruntime.InferenceSession("fixed.onnx").run(None, {"x": np.zeros((4, 64), np.float32)})
    assert not of_zeros.any()


def test_a_second_fault_is_marked_among_the_layers_and_its_cure_needs_the_first():
    def build(net, wrong):
        x = net.LeakyRelu(net.input("x", [4, 64]), alpha=0.2 if wrong else 0.1, name="first")
        return net.Sin(net.Elu(net.Tanh(x), alpha=2.0 if wrong else 1.0, name="second"))

    comparison = locate_pair(build, "--layers").comparison
    assert [layer["node"] for layer in comparison["layers"] if layer["status"] == "made"] == ["first", "second"]
    [second] = [culprit for culprit in comparison["culprits"] if culprit["nodes"] == ["second"]]
    assert "once the faults before it are cured" in second["detail"]


def test_the_worst_of_many_outputs_is_listed_first():
    def build(net, wrong):
        x = net.input("x", [1, 8])
        return [net.Mul(x, np.float32((np.nan if i == 25 else 1.001) * (i + 1) if wrong else i + 1)) for i in range(30)]

    for path, wrong in (("a.onnx", False), ("b.onnx", True)):
        net = Net()
        net.ending(*build(net, wrong)).save(path)
    reason = twinrun("compare", "a.onnx", "b.onnx", expect="mismatch").comparison["checks"][0]["reason"]
    assert "NaN" in reason.splitlines()[0]
