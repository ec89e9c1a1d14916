"""Each cause is named where it is true, and not where it is not."""

from pathlib import Path

import numpy as np
import pytest

import nets
from harness import fake, twinrun
from nets import Net

SOFTMAX = "np.exp(v) / np.exp(v).sum(1, keepdims=True)"
IMAGENET = "np.float32([0.485, 0.456, 0.406])[:, None, None]", "np.float32([0.229, 0.224, 0.225])[:, None, None]"
PRECISIONS = {"fp32": ({}, []), "fp16": ({"each": "float16"}, ["--precision", "fp16"])}


@pytest.fixture
def maps(net):
    nets.classifier(body=nets.features).save("net.onnx")
    return net


def changing(side, expression):
    return f"{side} = {{k: ({expression}).astype(np.float32) for k, v in {side}.items()}}"


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("expression", "kind", "words"),
    [
        (SOFTMAX, "activation", "extra softmax over axis 1"),
        (f"np.log({SOFTMAX})", "activation", "log-softmax"),
        ("1 / (1 + np.exp(-v))", "activation", "sigmoid"),
        ("np.concatenate([v[:, :4], 1 / (1 + np.exp(-v[:, 4:]))], 1)", "activation", "channels 4-5 of axis 1"),
        ("v * 255", "output_scale", "x 25"),
        ("v * 0.5 - 3", "output_scale", "- 3"),
        ("v.transpose(0, 2, 3, 1)", "output_layout", "(0,2,3,1)"),
        ("v.transpose(0, 1, 3, 2)", "output_layout", "(0,1,3,2)"),
        ("v.transpose(0, 2, 3, 1).reshape(v.shape)", "output_layout", "memory"),
        ("v.reshape(2, 12, 12, 6).transpose(0, 3, 1, 2)", "output_layout", "memory"),
        ("v.reshape(2, -1)", "shape", "same values"),
        ("v[:, :, 1:]", "shape", "[2,6,11,12]"),
    ],
)
@pytest.mark.slow
def test_output_side(maps, precision, expression, kind, words):
    faults, options = PRECISIONS[precision]
    result = twinrun(
        "compare", *maps, "--test", fake(after=changing("y", expression), **faults), *options, expect="mismatch"
    )
    assert result.causes == [kind]
    assert words in result.comparison["causes"][0]["evidence"]


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Sigmoid"])
def test_an_activation_that_is_missing_or_applied_twice(net, op):
    nets.classifier(lambda net, y: getattr(net, op)(y)).save("once.onnx")
    nets.classifier(lambda net, y: getattr(net, op)(getattr(net, op)(y))).save("twice.onnx")
    for other, words in [("net.onnx", "lacks"), ("twice.onnx", "a second")][: 1 if op == "LogSoftmax" else 2]:
        [cause] = twinrun("compare", "once.onnx", other, *net[1:], expect="mismatch").comparison["causes"]
        assert (cause["kind"], words in cause["evidence"]) == ("activation", True)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("expression", "kind"),
    [
        ("v[:, ::-1]", "input_channel_order"),
        ("v * 255", "input_scale"),
        ("(v - {}) / {}".format(*IMAGENET), "input_scale"),
        ("v * {1} + {0}".format(*IMAGENET), "input_scale"),
        ("v * 2 - 1", "input_scale"),
        ("v.transpose(0, 2, 3, 1).reshape(v.shape)", "input_layout"),
        ("v.reshape(2, 12, 12, 3).transpose(0, 3, 1, 2)", "input_layout"),
        ("v.transpose(0, 1, 3, 2)", "input_layout"),
    ],
)
@pytest.mark.slow
def test_input_side(net, precision, expression, kind):
    faults, options = PRECISIONS[precision]
    assert twinrun(
        "compare", *net, "--test", fake(before=changing("x", expression), **faults), *options, expect="mismatch"
    ).causes == [kind]


def test_an_input_scaled_down_is_told_from_a_dead_layer(net):
    assert twinrun("compare", *net, "--test", fake(before=changing("x", "v / 255")), expect="mismatch").causes == [
        "input_scale"
    ]
    dead = fake(before=changing("x", "v * 0"), each="bfloat16")
    assert twinrun("compare", *net, "--test", dead, "--precision", "bf16", expect="mismatch").causes == []


@pytest.mark.slow
def test_swapped_inputs_and_outputs():
    net = Net()
    a, b = net.input("a", [2, 8]), net.input("b", [2, 8])
    model = net.ending(net.Sub(net.Tanh(a), b, name="p"), net.Mul(a, net.Sin(b), name="q")).save("net.onnx")
    assert twinrun(
        "compare", model, "--test", fake(before="x = {'a': x['b'], 'b': x['a']}"), expect="mismatch"
    ).causes == ["input_order"]
    assert twinrun(
        "compare", model, "--test", fake(after="y = {'p': y['q'], 'q': y['p']}"), expect="mismatch"
    ).causes == ["output_order"]


def test_ties():
    net = Net()
    net.ending(net.ArgMax(net.Relu(net.input("x", [2, 4])), axis=1, name="best")).save("net.onnx")
    np.save("x.npy", np.float32([[1, 5, 5, 2], [7, 1, 3, 3]]))
    for picks, causes in [([2, 0], ["ties"]), ([3, 0], [])]:
        test = fake(after=f"y['best'][:, 0] = {picks}")
        assert twinrun("compare", "net.onnx", "--inputs", "x.npy", "--test", test, expect="mismatch").causes == causes
    for name, indices in [("a", [4, 1, 2]), ("tied", [4, 2, 1]), ("wrong", [1, 4, 2])]:
        np.savez(name, values=np.float32([9, 5, 5]), indices=indices)
    assert twinrun("diff", "a.npz", "tied.npz", expect="mismatch").causes == ["ties"]
    assert twinrun("diff", "a.npz", "wrong.npz", expect="mismatch").causes == []


@pytest.mark.slow
def test_overflow_names_the_first_node(net):
    def normalise(net, y):
        large = net.Mul(y, 900.0)
        return net.Div(large, net.Sqrt(net.ReduceMean(net.Mul(large, large, name="square"), axes=[1])))

    nets.classifier(normalise).save("net.onnx")
    result = twinrun("locate", *net, "--test", fake(each="float16"), "--precision", "fp16", expect="mismatch")
    assert (result.causes, result.comparison["causes"][0]["node"], result.culprits) == (
        ["overflow"],
        "square",
        [["square"]],
    )
    assert (
        twinrun(
            "compare", *net, "--test", fake(nodes={"tanh": "scale"}), "--precision", "fp16", expect="mismatch"
        ).causes
        == []
    )


@pytest.mark.slow
def test_results_that_change_from_run_to_run_or_with_the_previous_sample(net):
    racing = fake(after=changing("y", "v + np.random.default_rng().normal(0, 0.01, v.shape)"))
    result = twinrun("locate", *net, "--test", racing, expect="mismatch")
    assert (result.causes, result.culprits) == (["nondeterministic"], [])
    lagging = (
        "now = y['logits']\nif Path('last.npy').exists(): y['logits'] = np.load('last.npy')\nnp.save('last.npy', now)"
    )
    assert twinrun("compare", net[0], "--test", fake(after=lagging), expect="mismatch").causes == ["stale_state"]


@pytest.mark.slow
def test_state_inside_a_process_is_stale_state():
    source = "def plain():\n    return lambda x: x.sin()\n"
    source += "def summing():\n    seen = []\n    return lambda x: (seen.append(x), sum(seen).sin())[1]\n"
    Path("m.py").write_text(source)
    assert twinrun("compare", "m.py:plain", "m.py:summing", "--shape", "2x8", expect="mismatch").causes == [
        "stale_state"
    ]


def test_forcing_fp32_proves_reduced_precision(net):
    result = twinrun("compare", *net, "--test", "openvino", "--atol", "1", expect="match")
    if result.comparison["test"]["precision"] != "bf16":
        pytest.skip("OpenVINO does not choose bf16 on this CPU")
    assert twinrun("compare", *net, "--test", "openvino", "--atol", "1e-4", expect="mismatch").causes == [
        "reduced_precision"
    ]


@pytest.mark.parametrize("node", ["stem", "stem_norm", "tanh", "join"])
@pytest.mark.parametrize("kind", ["scale", "clamp", "nan", "zero"])
@pytest.mark.slow
def test_a_faulty_node_gets_no_cause(net, node, kind):
    assert twinrun("compare", *net, "--test", fake(nodes={node: kind}), expect="mismatch").causes == []


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("v[:, :, 0] += 1; v[..., -1] -= 1", "borders"),
        ("v[:, 2] += v[:, 3] + 1", "one_channel"),
        ("v[1:] = 0", "later_rows"),
        ("v += v**2", None),
    ],
)
@pytest.mark.slow
def test_where_the_error_sits(maps, change, kind):
    result = twinrun("compare", *maps, "--test", fake(after=f"v = y['leaky']; {change}"), expect="mismatch")
    assert [pattern["kind"] for pattern in result.comparison["patterns"]] == ([kind] if kind else [])


def test_whole_quantization_steps():
    levels = np.random.default_rng(0).integers(-50, 50, (8, 20))
    np.save("a.npy", np.float32(levels * 0.037))
    np.save("b.npy", np.float32((levels + (levels % 3 == 0)) * 0.037))
    assert (
        "steps of 0.037, at most 1"
        in twinrun("diff", "a.npy", "b.npy", expect="mismatch").comparison["patterns"][0]["text"]
    )


def test_a_scale_that_fits_only_a_part_is_no_cause(net):
    nets.detector().save("net.onnx")
    assert (
        twinrun(
            "compare", *net, "--test", fake(after="y['head'][:, :4] *= 0.65"), "--precision", "fp16", expect="mismatch"
        ).causes
        == []
    )
    for op in ("Round", "Floor"):
        nets.classifier(lambda net, y, op=op: getattr(net, op)(net.Mul(y, 30000.0)), nets.features).save(f"{op}.onnx")
    assert twinrun("compare", "Round.onnx", "Floor.onnx", *net[1:], expect="mismatch").causes == []
