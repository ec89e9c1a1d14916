"""run and diff."""

import json
from pathlib import Path

import numpy as np
import pytest
from polygraphy.comparator import IterationResult, RunResults

import nets
from harness import fake, twinrun
from released_lists import RELEASED

Y = np.random.default_rng(0).standard_normal((3, 40), np.float32)
CASES = {
    "openvino": ("openvino", [], "match"),
    "fp16 allowed": (fake(each="float16"), ["--precision", "fp16"], "match"),
    "fp16 not allowed": (fake(each="float16"), [], "mismatch"),
    "subtle": (fake(after="y['logits'][0, 0] += 3e-5"), [], "mismatch"),
    "softmax": (fake(after="e = np.exp(y['logits']); y['logits'] = e / e.sum(1, keepdims=True)"), [], "mismatch"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_diff_reaches_the_verdict_of_compare(net, case):
    backend, options, verdict = CASES[case]
    live = twinrun("compare", *net, "--test", backend, *options, expect=verdict)
    twinrun("run", *net, "--on", "onnxruntime:opt=none", "--save", "ref", expect=0)
    twinrun("run", net[0], "--inputs", "ref", "--on", backend, "--no-noise", "--save", "test", expect=0)
    Path("net.onnx").unlink()
    saved = twinrun("diff", "ref", "test", *options, expect=verdict)
    # Where the live run looks at the layers, the recordings have the yardstick.
    summaries = [
        [(check["name"], check["precision"], output["bound"]) for check in checks for output in check["outputs"]]
        for checks in (live.comparison["checks"], saved.comparison["checks"])
    ]
    assert summaries[0] == summaries[1]
    assert saved.causes == live.causes


def test_a_recording_of_format_version_1_opens():
    stored = RELEASED / "recording_v1"
    np.save("y.npy", np.tanh(np.float32([[0.5, -1.25, 2, 0.125]])))
    assert twinrun("diff", stored, "y.npy", "--precision", "fp16", expect="match").outputs[0]["bound"] in (
        "measured",
        "none",
    )
    np.save("y.npy", np.load("y.npy") + np.float32(1e-4))
    assert twinrun("diff", stored, "y.npy", expect="mismatch").outputs[0]["bound"] == "measured"


def test_runs_on_other_inputs_are_not_compared(net):
    twinrun("run", net[0], "--save", "a", "--no-noise", expect=0)
    twinrun("run", net[0], "--save", "b", "--no-noise", "--seed", "1", expect=0)
    assert "different inputs" in twinrun("diff", "a", "b", expect=2).error["message"]
    index = json.loads(Path("b/recording.json").read_text())
    Path("b/recording.json").write_text(json.dumps({**index, "version": 99}))
    assert "Upgrade" in twinrun("diff", "a", "b", expect=2).error["message"]


def test_saving_loses_nothing(net):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    assert "in use" in twinrun("run", *net, "--save", "mine", expect=2).error["message"]
    twinrun("run", net[0], "--save", "run", expect=0)
    Path("run/notes.txt").write_text("keep")
    twinrun("run", *net, "--on", "exec:false {outputs}", "--save", "run", expect=3)
    assert len(list(Path("run").glob("0*"))) == 4
    np.savez("sample.npz", image=nets.image(5))
    twinrun("run", *net, "--save", "run", expect=0)
    assert sorted(path.name for path in Path("run").iterdir()) == ["000000", "notes.txt", "recording.json"]
    assert list(Path().glob(".twinrun*")) == []


def test_bare_tensors_get_the_stated_bound():
    np.save("ref.npy", Y)
    (Y * np.float32(1 + 2e-6)).tofile("close.bin")
    np.save("half.npy", Y.astype(np.float16))
    assert twinrun("diff", "ref.npy", "close.bin", expect="match").outputs[0]["bound"] == "type"
    assert twinrun("diff", "ref.npy", "half.npy", expect="mismatch").causes == ["reduced_precision"]
    twinrun("diff", "ref.npy", "half.npy", "--precision", "fp16", expect="match")
    assert "--shape" in twinrun("diff", "close.bin", "close.bin", expect=2).error["message"]
    twinrun("diff", "close.bin", "close.bin", "--shape", "3x40", expect="match")


def test_folders_are_paired_by_name():
    for folder, names in (("a", "123"), ("b", "123"), ("c", "124"), ("d", "12")):
        Path(folder).mkdir()
        for name in names:
            np.save(f"{folder}/{name}.npy", Y * int(name))
    assert twinrun("diff", "a", "b", expect="match").json["samples"] == 3
    for other in "cd":
        assert "the same samples" in twinrun("diff", "a", other, expect=2).error["message"]


def test_polygraphys_saved_outputs():
    results = RunResults()
    for runner, y in (("onnxrt", Y), ("trt", Y * 255)):
        results.append((runner, [IterationResult({"y": y}, runner_name=runner)]))
    results.save("outputs.json")
    assert twinrun("diff", "outputs.json", "outputs.json", expect="mismatch").causes == ["output_scale"]
