"""bench. Its accuracy is shown in benchmarks/; here only times that a sleep bounds from below are looked at."""

import json
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import nets
import twinrun as api
from harness import script, twinrun
from media import export, picture, save_picture

QUICK = ["--iterations", "6", "--warmup", "1"]
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def sleeper(seconds, calls=None, mark=None):
    def run(x):
        if calls is not None:
            calls.append(mark)
        time.sleep(seconds)
        return x + 1

    return run


@pytest.mark.parametrize(("runs", "withheld"), [(49, ["p90", "p99"]), (50, ["p99"]), (503, [])])
def test_the_figures_are_those_of_the_raw_samples(net, runs, withheld):
    entry = twinrun("bench", *net, "--iterations", runs, expect=0).json["results"][0]
    samples, latency = entry["samples_ms"], entry["latency_ms"]
    expected = {"median": np.median(samples), "mean": np.mean(samples)}
    expected |= {f"p{rank}": None if f"p{rank}" in withheld else np.percentile(samples, rank) for rank in (90, 99)}
    assert len(samples) == runs
    assert {key: latency[key] for key in expected} == pytest.approx(expected)
    assert latency["median_low"] <= latency["median"] <= latency["median_high"]
    assert entry["samples_per_s"] == pytest.approx(2 * entry["runs_per_s"])
    assert entry["runs_per_s"] <= 1000 / latency["mean"]
    assert 5e6 < entry["peak_bytes"] < 5e8


def test_counts_are_fixed_and_entries_take_turns():
    calls = []
    api.bench(sleeper(0, calls, "a"), sleeper(0, calls, "b"), inputs=X, iterations=4, warmup=2, check=False)
    assert "".join(calls) == "aaabbb" + "abba" * 2


def test_a_slower_entry_is_told_apart():
    result = api.bench(sleeper(0.06), sleeper(0), inputs=X, iterations=12, warmup=0)
    slow, fast = result.json["results"]
    assert min(slow["samples_ms"]) >= 60
    assert (fast["agreement"], fast["differs"]) == ("match", True)
    assert "times as fast as Python." in result.report


@pytest.mark.slow
def test_a_run_of_over_a_second_is_right_and_too_few_runs_are_noisy():
    result = api.bench(sleeper(1.05), inputs=X, warmup=0, time_limit=0.1)
    entry = result.json["results"][0]
    assert entry["samples_ms"] == [entry["latency_ms"]["median"]]
    assert min(entry["first_run_ms"], entry["latency_ms"]["median"]) >= 1050
    assert entry["noisy"]
    assert "too few runs" in result.report


def test_a_fast_wrong_answer_is_not_ranked(net):
    wrong = nets.classifier(lambda net, y: net.Softmax(y)).save("wrong.onnx")
    entry = twinrun("bench", net[0], wrong, *net[1:], *QUICK, expect="mismatch").json["results"][1]
    assert (entry["name"], entry["agreement"], entry["speed"]) == ("wrong.onnx", "mismatch", None)
    assert "softmax" in entry["disagreement"].lower()
    unchecked = twinrun("bench", net[0], wrong, *net[1:], *QUICK, "--no-check", expect=0)
    assert "not checked" in unchecked.notes


@pytest.mark.slow
def test_every_kind_of_back_end_is_timed(net):
    backends = ["onnxruntime", "openvino:precision=fp32", "opencv", "onnx-reference", "iree"]
    results = twinrun("bench", *net, *QUICK, *(f"--on={each}" for each in backends), expect="match").json["results"]
    assert [each["name"] for each in results] == backends
    assert all(len(each["samples_ms"]) == 6 and each["backend"]["precision"] == "fp32" for each in results)


@pytest.mark.slow
def test_a_live_module_is_timed_beside_its_export_and_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    result = api.bench(module, export(module, (2, 3)), inputs=torch.tensor(X), iterations=6)
    assert (result.verdict, [each["name"] for each in result.json["results"]]) == ("match", ["torch", "onnxruntime"])
    api.bench(module.train(), inputs=torch.tensor(X), iterations=2)
    assert not module[1].running_mean.any()


def test_sweeps(net):
    results = twinrun("bench", *net, *QUICK, "--batch", "1,5", "--threads", "1,2", expect="match").json["results"]
    assert [(each["inputs"], each["backend"]["settings"]["threads"]) for each in results] == [
        (f"[{batch},3,12,12]", threads) for batch in (1, 5) for threads in "12"
    ]
    assert results[3]["name"] == "onnxruntime, batch 5, 2 threads"
    assert results[3]["samples_per_s"] == pytest.approx(5 * results[3]["runs_per_s"])
    fixed = export(torch.nn.Linear(3, 4), (2, 3), "fixed.onnx")
    assert "free first axis" in twinrun("bench", fixed, "--batch", "4", expect=2).error["message"]


@pytest.mark.slow
def test_runs_in_flight(net):
    both = ["--on", "onnxruntime", "--on", "openvino:precision=fp32"]
    results = twinrun("bench", *net, *both, "--in-flight", "2", "--iterations", "101", expect="match").json["results"]
    assert [len(each["samples_ms"]) for each in results] == [101, 101]
    assert (
        "one run at a time" in twinrun("bench", *net, "--on", "opencv", "--in-flight", "2", expect=2).error["message"]
    )


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("named", [True, False])
def test_the_profile_has_the_names_of_locate(backend, named):
    model = nets.classifier().model()
    for node in model.graph.node:
        node.name = node.name if named else ""
    onnx.save(model, "net.onnx")
    flags = ["--on", backend, "--batch", "64", "--profile"]
    layers = twinrun("bench", "net.onnx", *flags, *QUICK, expect=0).json["results"][0]["layers"]
    described = {layer["node"]: layer["description"] for layer in layers}
    assert {"stem", "inner", "outer", "logits"} <= set(described)
    assert described["inner"] == "inner: Conv(Tensor[batch,6,12,12], pads=[1,1,1,1])"
    assert [layer["ms"] for layer in layers] == sorted((layer["ms"] for layer in layers), reverse=True)


def test_the_baseline_is_a_gate(net):
    old = twinrun("bench", *net, *QUICK, expect=0).json
    for median, verdict in ((1e5, "match"), (1e-6, "mismatch")):
        old["results"][0]["latency_ms"]["median"] = median
        Path("old.json").write_text(json.dumps(old))
        twinrun("bench", *net, *QUICK, "--baseline", "old.json", "--max-slowdown", "0.2", expect=verdict)
    twinrun("bench", *net, "--iterations", "2", "--baseline", "old.json", expect="inconclusive")
    for flags, message in (
        ([*net, "--on", "openvino", "--baseline", "old.json"], "has no entry 'openvino'"),
        ([net[0], "--baseline", "old.json"], "Measure both alike"),
        ([*net, "--baseline", "other.json"], "holds no times"),
        ([*net, "--max-slowdown", "0.1"], "Give --baseline"),
    ):
        Path("other.json").write_text('{"schema_version": 1}')
        assert message in twinrun("bench", *flags, expect=2).error["message"]


def test_the_input_may_be_the_first_sample_of_a_configuration():
    nets.classifier().save("net.onnx")
    save_picture("data/a/0.png", picture())
    Path("c.yaml").write_text("model: net.onnx\ndata: data\npreprocess: [{resize: {size: 12, library: opencv}}]")
    assert twinrun("bench", "c.yaml", *QUICK, expect=0).json["results"][0]["inputs"] == "[1,3,12,12]"


def test_an_entry_that_crashes_leaves_the_others(net):
    result = twinrun("bench", *net, *QUICK, "--on", "onnxruntime", "--on", script("raise SystemExit(9)"), expect=3)
    assert (len(result.json["results"]), len(result.json["failures"])) == (1, 1)


@pytest.mark.parametrize("name", ['blocks["a"]', "back\\slash\nand line"])
def test_the_profile_takes_any_name(name):
    net = nets.Net()
    net.ending(net.Sin(net.input("x", [64, 256]), name=name)).save("net.onnx")
    layers = twinrun("bench", "net.onnx", "--profile", *QUICK, expect=0).json["results"][0]["layers"]
    assert [layer["node"] for layer in layers] == [name]
