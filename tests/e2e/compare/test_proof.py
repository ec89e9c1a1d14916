"""Below fp32 a match needs a proof: the layers, or the yardstick. Without one it is inconclusive, and says why."""

import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

import converters
import decoders
import nets
import twinrun as api
from harness import fake, script, twinrun

pytestmark = pytest.mark.slow


def verdicts(result):
    return {check["name"]: check["verdict"] for check in result.comparison["checks"]}


def not_run(result):
    return {each["check"]: each for each in result.comparison["not_run"]}


def small_net(gain=1.0):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3), torch.nn.ReLU()]
    module = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(1024, 40)).eval().requires_grad_(False)
    module[2].weight *= gain
    return module


@pytest.fixture
def pictures():
    Path("samples").mkdir()
    samples = [nets.image(seed, batch=1) for seed in range(8)]
    for index, sample in enumerate(samples):
        np.save(f"samples/{index}.npy", sample)
    torch.export.save(torch.export.export(small_net(), (torch.from_numpy(samples[0]),)), "net.pt2")
    return samples


def test_a_pte_in_int8_matches_by_the_yardstick_and_not_with_a_fault(pictures):
    for name, gain in (("sound", 1), ("wrong", 1.05)):
        converters.to_executorch(small_net(gain), pictures[:1], name, calibration=pictures)
    result = twinrun("compare", "net.pt2", "sound.pte", "--inputs", "samples", expect="match")
    assert (verdicts(result), not_run(result)) == (
        dict.fromkeys(["as_configured", "yardstick", "weights"], "match"),
        {},
    )
    wrong = twinrun("compare", "net.pt2", "wrong.pte", "--inputs", "samples", expect="mismatch")
    assert verdicts(wrong)["weights"] == "mismatch"

    # A fault that is in no weight.
    squashed = torch.nn.Sequential(small_net(), torch.nn.LeakyReLU(0.9))
    converters.to_executorch(squashed, pictures[:1], "squashed", calibration=pictures)
    arguments = ["compare", "net.pt2", "squashed.pte", "--inputs", "samples"]
    result = twinrun(*arguments, "--junit", "junit.xml", "--html", "page.html", expect="inconclusive")
    assert not_run(result).keys() == {"nodes", "yardstick"}
    assert "shows no inner tensors" in not_run(result)["nodes"]["reason"]
    assert result.comparison["resolution"] is None
    assert ElementTree.parse("junit.xml").find(".//error").text.splitlines()[1].startswith("Not run")
    assert re.search(r'"facts":\[{"label":"([^"]*)"', Path("page.html").read_text())[1] == "Not run"

    waived = twinrun(*arguments, "--quick", expect="match")
    assert "by the outputs alone" in waived.comparison["headline"]
    assert [each["waived"] for each in not_run(waived).values()] == [True, True]
    assert "by the outputs alone" in twinrun(*arguments, "--atol", 1, expect="match").comparison["headline"]


def test_pytorch_against_int8_onnx_is_judged_by_its_layers(pictures):
    for name, gain in (("sound", 1), ("wrong", 1.05)):
        quantize_dynamic(
            converters.to_onnx(small_net(gain), pictures[:1], "float"), f"{name}.onnx", weight_type=QuantType.QUInt8
        )
    sound = twinrun("compare", "net.pt2", "sound.onnx", "--inputs", "samples", expect="match")
    assert verdicts(sound)["nodes"] == "match"
    wrong = twinrun("compare", "net.pt2", "wrong.onnx", "--inputs", "samples", expect="mismatch")
    assert verdicts(wrong) == {"as_configured": "match", "nodes": "mismatch", "weights": "mismatch"}


def test_the_yardstick_is_what_an_independent_rounding_costs():
    weights = nets.Net().weight(256, 256)
    net = nets.Net()
    net.ending(net.MatMul(net.input("x", [64, 256]), weights, name="y")).save("net.onnx")
    x = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    np.save("x.npy", x)

    def rounded(values, step):
        return np.rint(values / step) * step

    y = rounded(x, np.ptp(x) / 255) @ rounded(weights, np.abs(weights).max(0) / 127)
    error = y - x @ weights
    for factor, verdict in ((1.4, "match"), (1.6, "inconclusive")):
        np.save("y.npy", x @ weights + factor * error)
        test = script("save(y=np.load('y.npy'))")
        twinrun("compare", "net.onnx", "--inputs", "x.npy", "--test", test, "--precision", "int8", expect=verdict)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
@pytest.mark.parametrize("options", [[], ["--quick"]])
def test_an_error_of_the_resolution_shows_in_the_scores_of_a_detector(net, precision, options):
    nets.detector().save("net.onnx")

    def compare(gain, expect):
        test = fake(after=f"y['head'][:, 4:] *= {gain}").replace("{model}", "net.onnx")
        return twinrun("compare", *net, "--test", test, "--precision", precision, *options, expect=expect)

    resolution = compare(1, "match").comparison["resolution"]
    assert [compare(gain, None).status != 0 for gain in (1 - resolution, 1 + resolution, 0.75)] == [True] * 3


def test_a_recording_brings_the_yardstick_of_its_precision(net):
    half = fake(each="float16")
    twinrun("run", *net, "--on", half, "--no-noise", "--save", "half", expect=0)
    twinrun("run", *net, "--on", "onnxruntime:opt=none", "--save", "whole", expect=0)
    assert verdicts(twinrun("diff", "whole", "half", "--precision", "fp16", expect="match"))["yardstick"] == "match"
    Path("whole/000000/yardstick.json").unlink()
    np.savez("off.npz", logits=onnxruntime.InferenceSession("net.onnx").run(None, dict(np.load(net[2])))[0] * 1.002)
    result = twinrun("diff", "whole", "off.npz", "--precision", "fp16", expect="inconclusive")
    assert "twinrun run --precision fp16" in not_run(result)["yardstick"]["reason"]
    assert api.diff("whole", "off.npz", precision="fp16", quick=True).verdict == "match"


def test_a_dump_does_not_pick_its_own_tolerance():
    values = np.random.default_rng(0).standard_normal((2, 40), np.float32)
    np.savez("reference.npz", first=values[0], last=values[1])
    np.savez("test.npz", first=values[0].astype(np.float16), last=(values[1] * 1.003).astype(np.float16))
    arguments = ["diff", "reference.npz", "test.npz", "--layers"]
    twinrun(*arguments, expect="mismatch")
    twinrun(*arguments, "--precision", "fp16", expect="inconclusive")
    twinrun(*arguments, "--precision", "fp16", "--quick", expect="match")


def slightly_wrong_half(net):
    """Its fault hides in fp16's noise."""
    half = onnx.load(nets.convert(net, "fp16"))
    weights = max(half.graph.initializer, key=lambda each: np.prod(each.dims))
    weights.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * np.float16(1.004), weights.name)
    )
    onnx.save(half, "wrong.onnx")
    return "wrong.onnx"


def test_a_stream_is_judged_by_its_layers():
    arguments = ["compare", nets.recurrent("net.onnx"), slightly_wrong_half("net.onnx"), "--state", "stateN=state"]
    twinrun(*arguments, "--quick", expect="match")
    assert verdicts(twinrun(*arguments, expect="mismatch"))["nodes"] == "mismatch"


def test_a_narrow_output_of_a_stream_does_not_loosen_the_others():
    for name, gain in (("net", 1.0), ("wrong", 1.001)):
        net = nets.Net()
        state = net.Tanh(net.Add(net.input("chunk", [1, 8]), net.Mul(net.input("state", [1, 8]), gain)), name="stateN")
        net.ending(net.Cast(net.Cast(state, to=onnx.TensorProto.FLOAT16), to=1), state).save(f"{name}.onnx")
    result = twinrun("compare", "net.onnx", "wrong.onnx", "--state", "stateN=state", "--quick", expect="mismatch")
    assert (verdicts(result)["as_configured"], verdicts(result)["own_precision"]) == ("match", "mismatch")


def test_a_stream_that_ends_in_silence_still_shows_its_layers():
    net = nets.Net()
    heard = net.MatMul(net.input("chunk", [1, 32]), net.weight(32, 6), name="hear")
    kept = net.MatMul(net.input("state", [1, 6]), net.weight(6, 6))
    net.ending(net.Tanh(net.Add(heard, kept), name="stateN")).save("net.onnx")
    Path("chunks").mkdir()
    for index, chunk in enumerate(np.random.default_rng(0).standard_normal((8, 1, 32), np.float32)):
        np.save(f"chunks/{index}.npy", chunk * (index < 5))
    arguments = ["net.onnx", slightly_wrong_half("net.onnx"), "--state", "stateN=state", "--inputs", "chunks"]
    assert twinrun("locate", *arguments, expect="mismatch").culprits == [["hear"]]


class Embedder(torch.nn.Module):
    def __init__(self, shift=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.places = torch.nn.Embedding(50, 32), torch.nn.Embedding(20, 32)
        self.skip, self.head = torch.nn.Linear(32, 32), torch.nn.Linear(32, 16)
        self.eval().requires_grad_(False).head.bias += shift * torch.randn(16)

    def forward(self, ids):
        words = self.words(ids)
        return self.head(self.skip(words) + words + self.places(torch.arange(ids.shape[1])))


@pytest.mark.parametrize("target", ["onnx", "xml"])
def test_tables_in_int8_get_their_own_rounding_and_hide_no_fault(target):
    import nncf
    import openvino

    ids = [np.random.default_rng(0).integers(0, 50, (1, 12))]
    np.save("ids.npy", ids[0])
    for name, shift in (("wrong", 0.03), ("sound", 0)):
        converters.to_onnx(Embedder(shift), ids, "float", dynamic_axes={"in_0": {1: "length"}})
        if target == "onnx":
            quantize_dynamic("float.onnx", f"{name}.onnx", weight_type=QuantType.QUInt8)
        else:
            model = nncf.compress_weights(openvino.Core().read_model("float.onnx"))
            openvino.save_model(model, f"{name}.xml", compress_to_fp16=False)
    sound = twinrun("compare", "float.onnx", f"sound.{target}", "--inputs", "ids.npy", expect="match")
    assert verdicts(sound)["nodes"] == "match"
    wrong = twinrun("locate", "float.onnx", f"wrong.{target}", "--inputs", "ids.npy", expect="mismatch")
    assert ["head" in culprit["detail"] for culprit in wrong.comparison["culprits"]] == [True]


def test_weights_around_another_zero_point_are_sound():
    net = nets.Net()
    weights = net.weight(64, 64)
    weights[0, 0] = 12 * weights.std()
    net.ending(net.MatMul(net.input("x", [16, 64]), weights)).save("net.onnx")
    quantize_dynamic("net.onnx", "int8.onnx", weight_type=QuantType.QUInt8)
    assert verdicts(twinrun("compare", "net.onnx", "int8.onnx", expect="match"))["nodes"] == "match"


def test_equal_tensors_around_a_scale_of_one_are_paired_in_order(pictures):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.GroupNorm(2, 8), torch.nn.ReLU(), torch.nn.Conv2d(8, 4, 3)]
    model = converters.to_onnx(torch.nn.Sequential(*layers).eval(), [nets.image()], "norm", input_names=["image"])
    np.save("x.npy", nets.image())
    result = twinrun("compare", model, nets.convert(model, "int8"), "--inputs", "x.npy", expect="match")
    assert verdicts(result)["nodes"] == "match"


def test_a_fault_that_the_worst_sample_hides_is_not_called_lossy():
    for name, sign in (("net", 1), ("other", -1)):
        net = nets.Net()
        weights = net.weight(432, 10)
        weights[:36] *= sign
        net.ending(net.MatMul(net.Flatten(net.input("image", ["batch", 3, 12, 12])), weights, name="y"))
        net.save(f"{name}.onnx")
    Path("samples").mkdir()
    for index in range(3):
        sample = nets.image(index)
        if index == 0:
            sample[:, 0, :3], sample[:, 1, 0, :4] = 0, 40
        np.save(f"samples/{index}.npy", sample)
    result = twinrun("locate", "net.onnx", nets.convert("other.onnx", "int8"), "--inputs", "samples", expect="mismatch")
    assert (result.causes, ["y" in nodes for nodes in result.culprits]) == ([], [True])


def test_bench_does_not_rank_an_entry_whose_layers_are_wrong():
    nets.classifier().save("net.onnx")
    arguments = ["--on", "onnxruntime", "--on", f"onnxruntime:model={slightly_wrong_half('net.onnx')}"]
    twinrun("compare", "net.onnx", "wrong.onnx", "--quick", expect="match")
    result = twinrun("bench", "net.onnx", *arguments, "--iterations", 3, expect=1)
    assert result.json["results"][1]["agreement"] == "mismatch"


def test_locate_says_nothing_of_steps_that_it_could_not_run():
    model = decoders.gpt("original")
    decoders.export_gpt(model, "original", "sound")
    shutil.copytree("original", "other")
    with torch.no_grad():
        model.transformer.h[1].mlp.c_fc.weight *= 1.1
    model.save_pretrained("other")
    reason = twinrun("locate", "sound", "other", "--steps", 2, expect="mismatch").comparison["location"]["reason"]
    assert "can be looked into only" in reason


def test_locate_does_not_call_a_node_right_that_it_could_not_run_alone(net):
    test = fake(nodes={"tanh": "scale"}, before="assert 'inner' not in x")
    [culprit] = twinrun("locate", *net, "--test", test, expect="mismatch").comparison["culprits"]
    assert culprit["nodes"] == ["inner", "tanh"]
    assert "right alone" not in culprit["detail"]
