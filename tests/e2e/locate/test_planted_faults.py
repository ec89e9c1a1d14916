"""Faults of many kinds at random nodes of random branching graphs. TWINRUN_SEEDS widens the search."""

import os

import numpy as np
import onnx
import pytest

import nets
from damage import damage, kinds_for
from harness import fake, twinrun

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("TWINRUN_SEEDS", "8")))
# Their results are no floats, or are several.
NOT_DAMAGED = ("Shape", "Split")


def plan(seed, count):
    """The model's path, its graph, and that many nodes, each with a kind of damage."""
    net = nets.random_net(seed, 16)
    random = np.random.default_rng(seed)
    nodes = [node for node in net.graph.node[:-1] if node.op_type not in NOT_DAMAGED]
    chosen = [nodes[index] for index in random.choice(len(nodes), count, replace=False)]
    return net.save("net.onnx"), net.graph, {node.name: str(random.choice(kinds_for(node.op_type))) for node in chosen}


def reaches_output(path, planted):
    """An offset before a normalisation, say, changes nothing."""
    model = onnx.load(path)
    damage(model, *planted)
    onnx.save(model, "alone.onnx")
    return np.abs(nets.answer(path) - nets.answer("alone.onnx")).max() > 1e-4


@pytest.mark.parametrize("seed", SEEDS)
def test_sound_runtimes_raise_no_alarm(seed):
    path, _, _ = plan(seed, 0)
    assert twinrun("locate", path, "--test", "onnxruntime", "--test", "openvino", expect="match").culprits == []


@pytest.mark.parametrize("seed", SEEDS)
def test_faulty_kernels(seed):
    path, _, planted = plan(seed, 1 + seed % 2)
    planted = dict(filter(lambda each: reaches_output(path, each), planted.items()))
    result = twinrun("locate", path, "--test", fake(nodes=planted), expect="mismatch" if planted else "match")
    assert sorted(result.culprits) == sorted([name] for name in planted)
    if result.causes:  # A fault on a linear path to the output really does scale or shift it.
        assert result.causes == ["output_scale"]
        assert np.corrcoef(nets.answer(path).ravel(), nets.answer("alone.onnx").ravel())[0, 1] > 1 - 1e-9


@pytest.mark.parametrize("seed", SEEDS)
def test_faulty_fusions(seed):
    path, graph, _ = plan(seed, 0)
    reads = [name for node in graph.node for name in node.input]
    names = {node.name for node in graph.node}
    pairs = [
        (node.input[0], node.name)
        for node in graph.node[:-1]
        if node.input[0] in names and reads.count(node.input[0]) == 1 and node.op_type not in NOT_DAMAGED
    ]
    pairs = [pair for pair in pairs if reaches_output(path, (pair[1], "scale"))]
    first, second = pairs[seed % len(pairs)]
    result = twinrun("locate", path, "--test", fake(nodes={second: "scale"}, fused={second: first}), expect="mismatch")
    assert [(each["nodes"], each["kind"]) for each in result.comparison["culprits"]] == [([first, second], "fused")]


@pytest.mark.parametrize("seed", SEEDS)
def test_faulty_exports(seed):
    path, _, planted = plan(seed, 1 + seed % 2)
    model = onnx.load(path)
    guilty = [damage(model, *each) for each in planted.items() if reaches_output(path, each)]
    onnx.save(model, "export.onnx")
    result = twinrun("locate", path, "export.onnx", expect="mismatch" if guilty else "match")
    assert set(guilty) <= {name for nodes in result.culprits for name in nodes}
    assert all(set(nodes) & set(guilty) for nodes in result.culprits)
    assert sum(map(len, result.culprits)) <= 2 * len(guilty)
