"""A check that throws, crashes its worker or hangs gives no match. Each run of a comparison breaks in turn, in the real
workers of both sides; see tests/plugins/onnxruntime_breaking.cpp."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16

import decoders
import nets
from harness import PROGRAM, twinrun

pytestmark = pytest.mark.slow


def half_of(path, target):
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), target)
    return target


def samples():
    """Seeded inputs, with a flag and a dynamic batch. The output `gate` stays in fp32."""
    net = nets.Net()
    logits = nets.logits(net)
    gate = net.Where(net.input("flag", [], bool), net.input("level", ["batch", 4]), 0.5, name="gate")
    net.ending(logits, gate).save("net.onnx")
    half = onnx.load("net.onnx")
    [weights] = [each for each in half.graph.initializer if list(each.dims) == [10, 96]]
    narrow = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights).astype(np.float16), "narrow")
    half.graph.node.insert(0, onnx.helper.make_node("Cast", ["narrow"], [weights.name], to=1))
    half.graph.initializer.remove(weights)
    half.graph.initializer.append(narrow)
    onnx.save(half, "half.onnx")
    return ["net.onnx", "half.onnx", "--samples", 1]


def tokens():
    decoders.export_gpt(decoders.gpt("original"), "original", "float")
    shutil.copytree("float", "half")
    half_of("float/model.onnx", "half/model.onnx")
    return ["float", "half", "--samples", 1, "--steps", 2]


def stream():
    nets.recurrent("net.onnx")
    return ["net.onnx", half_of("net.onnx", "half.onnx"), "--state", "stateN=state", "--steps", 2]


def unseen():
    """An .ort file shows no layers."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "int8.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    quantize_dynamic(nets.classifier().save("net.onnx"), "int8.onnx", op_types_to_quantize=["MatMul"], per_channel=True)
    onnxruntime.InferenceSession("int8.onnx", options)
    np.save("x.npy", nets.image())
    return ["net.onnx", "int8.ort", "--inputs", "x.npy", "--precision", "int8"]


@pytest.fixture
def sides(monkeypatch):
    [real] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    monkeypatch.setenv("REAL_ONNXRUNTIME", str(real))
    for side in ("reference", "test"):
        Path(side).mkdir()
        shutil.copy(PROGRAM.parents[1] / "plugins/libonnxruntime_breaking.so", f"{side}/libonnxruntime.so.1")
    return ["--ref", "onnxruntime:opt=none,lib=reference", "--test", "onnxruntime:lib=test"]


def broken_checks(arguments, place, how):
    """The checks that give the breakdown as their reason. None for a match."""
    Path("runs").unlink()
    env = os.environ | {"BREAK_AT": place[0], "BREAK_AFTER": str(place[1]), "BREAK_HOW": how}
    result = twinrun("compare", *arguments, *["--timeout", 3] * (how == "hang"), expect=None, env=env)
    assert Path("runs").read_text().splitlines().count(place[0]) > place[1]
    if result.status == 0:
        return None
    # A model that fails at a size which it declares is wrong.
    failed = {check["name"] for check in result.comparison["checks"] if check["verdict"] == "mismatch"}
    assert (result.status, failed) in [(3, set()), (1, {"other_shapes"})]
    return failed | {each["check"] for each in result.comparison["not_run"] if "broke " in each["reason"]}


@pytest.mark.parametrize(
    ("models", "checks"),
    [
        (samples, {"as_configured", "export", "own_precision", "other_inputs", "nodes", "other_shapes"}),
        (tokens, {"as_configured", "export", "one_pass", "padded_batch", "nodes", "weights"}),
        (stream, {"as_configured", "export", "nodes"}),
        (unseen, {"as_configured", "yardstick"}),
    ],
)
def test_no_run_can_break_and_leave_a_match(sides, models, checks):
    arguments = [*models(), *sides]
    twinrun("compare", *arguments, expect="match")
    runs = Counter(Path("runs").read_text().splitlines())
    place_of = {}
    for place in [(line, before) for line, count in runs.items() for before in range(count)]:
        broken = broken_checks(arguments, place, "crash")
        assert broken, place
        # Each check keeps a run that is most its own. A run for noise may throw, since the others then measure it.
        for check in broken:
            is_for_noise = "perturbed" in place[0] and check != "yardstick"
            rank = (is_for_noise, len(broken), place[0].startswith("reference"), place)
            place_of[check] = min(place_of.get(check, rank), rank)
    assert set(place_of) == checks
    for check, (*_, place) in place_of.items():
        for how in ("throw", "hang"):
            assert check in (broken_checks(arguments, place, how) or ()), (place, how)
