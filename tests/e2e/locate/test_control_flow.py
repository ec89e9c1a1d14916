"""locate inside If and Loop."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import fake, twinrun
from nets import Net
from onnx_pairs import locate_pair, only_culprit


def body(nodes, inputs, outputs, weights=()):
    ports = [[helper.make_tensor_value_info(*port) for port in each] for each in (inputs, outputs)]
    return helper.make_graph(nodes, "body", *ports, weights)


def nested(net, alpha=0.1, turns=3):
    """A Loop inside an If, with weights of its own and a stacked output."""
    node = helper.make_node
    x = net.Tanh(net.input("x", [4, 8]))
    steps = [
        node("Identity", ["go"], ["again"]),
        node("MatMul", ["state", "inner_weight"], ["product"], "product"),
        node("LeakyRelu", ["product"], ["leaky"], "leaky", alpha=alpha),
        node("Add", ["leaky", x], ["next"], "add"),
        node("Sin", ["next"], ["each"], "sin"),
    ]
    loop = body(
        steps,
        [("i", 7, []), ("go", 9, []), ("state", 1, None)],
        [("again", 9, []), ("next", 1, None), ("each", 1, None)],
        [numpy_helper.from_array(net.weight(8, 8), "inner_weight")],
    )
    then = [
        node("Loop", ["turns", "", x], ["last", "all"], "loop", body=loop),
        node("ReduceMean", ["all"], ["mean"], "mean", axes=[0], keepdims=0),
        node("Mul", ["last", "mean"], ["result"], "mul"),
    ]
    branches = {
        "then_branch": body(then, [], [("result", 1, None)], [numpy_helper.from_array(np.int64(turns), "turns")]),
        "else_branch": body([node("Neg", [x], ["result"], "neg")], [], [("result", 1, None)]),
    }
    return net.If(net.Greater(net.ReduceMax(x, keepdims=0), 0.0), name="choice", **branches)


def test_two_models_are_aligned_inside_if_and_loop():
    result = locate_pair(lambda net, wrong: nested(net, 0.15 if wrong else 0.1), "--repro", "repro")
    culprit = only_culprit(result)
    assert (culprit["nodes"], "alpha is 0.15" in culprit["detail"]) == (["leaky"], True)
    assert "of 'loop', in the then branch of 'choice'" in culprit["descriptions"][0]
    assert [node.op_type for node in onnx.load("repro/model.onnx").graph.node] == ["LeakyRelu"]


def test_another_number_of_turns_is_not_laid_on_the_body():
    result = locate_pair(lambda net, wrong: nested(net, turns=3 + wrong))
    assert (result.culprits, "number of turns" in result.comparison["location"]["reason"]) == ([["choice"]], True)


@pytest.mark.slow
def test_a_runtime_is_searched_inside_if_and_loop():
    net = Net()
    net.ending(nested(net)).save("net.onnx")
    result = twinrun(
        "locate", "net.onnx", "--samples", 1, "--test", fake(nodes={"leaky": "attribute"}), expect="mismatch"
    )
    assert result.culprits == [["leaky"]]
