"""What "match" means, on real runtimes and on fakes with known faults."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import nets
from damage import damage
from harness import fake, script, twinrun
from nets import Net


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.slow
def test_the_size_of_the_outputs_does_not_matter(net, scale):
    nets.classifier(lambda net, y: net.Mul(y, scale)).save("net.onnx")
    result = twinrun(
        "compare", *net, "--test", "onnxruntime", "--test", "openvino", "--test", "onnx-reference", expect="match"
    )
    assert [each["scope"] for each in result.json["comparisons"]] == ["optimizer", "runtime", "runtime"]
    assert "optimiser only" in result.comparison["headline"]
    twinrun(
        "compare",
        *net,
        "--test",
        fake(after="y = {k: v * np.float32(1.0001) for k, v in y.items()}"),
        expect="mismatch",
    )


@pytest.mark.parametrize("reference", ["onnxruntime", "openvino", "onnx-reference", fake()])
@pytest.mark.slow
def test_noise_is_measured_whatever_the_reference(net, reference):
    result = twinrun(
        "compare", *net, "--ref", reference, "--test", fake(nodes={"stem_norm": "attribute"}), expect="mismatch"
    )
    assert result.outputs[0]["bound"] == "measured"
    assert result.comparison["checks"][0]["precision"] == "fp32"


@pytest.mark.parametrize(("dtype", "precision"), [("float16", "fp16"), ("bfloat16", "bf16")])
@pytest.mark.slow
def test_a_lower_precision_matches_only_where_it_is_allowed(net, dtype, precision):
    result = twinrun("compare", *net, "--test", fake(each=dtype), "--precision", precision, expect="match")
    assert 0.1 < result.outputs[0]["noise_ratio"] < 5
    assert twinrun("compare", *net, "--test", fake(each=dtype), expect="mismatch").causes == ["reduced_precision"]
    twinrun(
        "compare",
        *net,
        "--test",
        fake(each=dtype, nodes={"pool": "attribute"}),
        "--precision",
        precision,
        expect="mismatch",
    )


def test_a_runtime_that_lowers_the_precision_is_run_again(net):
    result = twinrun("compare", *net, "--test", "openvino", expect="match")
    if result.comparison["test"]["precision"] == "fp32":
        pytest.skip("OpenVINO keeps to fp32 on this CPU")
    assert result.comparison["precision_lowered"]
    assert "openvino:precision=fp32" in result.comparison["headline"]
    model = onnx.load("net.onnx")
    damage(model, "stem_norm", "attribute")
    onnx.save(model, "subtle.onnx")
    checks = twinrun("compare", net[0], "subtle.onnx", *net[1:], "--test", "openvino", expect="mismatch").comparison[
        "checks"
    ]
    assert {check["name"]: check["verdict"] for check in checks} == {
        "as_configured": "match",
        "full_precision": "mismatch",
        "export": "mismatch",
    }


def test_the_figures_are_numpys(net):
    expected = onnxruntime.InferenceSession("net.onnx").run(None, dict(np.load("sample.npz")))[0].astype(np.float64)
    got = expected.copy()
    got[1, expected[1].argmin()] += 9
    np.save("got.npy", got.astype(np.float32))
    [output] = twinrun("compare", *net, "--test", script("save(logits=np.load('got.npy'))"), expect="mismatch").outputs
    assert output["max_abs"]["error"] == pytest.approx(9, 1e-5)
    assert output["max_abs"]["index"] == output["max_rel"]["index"] == [1, expected[1].argmin()]
    assert output["cosine"] == pytest.approx(
        np.vdot(got, expected) / np.linalg.norm(got) / np.linalg.norm(expected), 1e-5
    )
    assert output["snr_db"] == pytest.approx(20 * np.log10(np.linalg.norm(expected) / 9), 1e-4)
    assert (output["out_of_bounds"], output["top1_changes"], output["top1_rows"]) == (1 / 20, 1, 2)


@pytest.mark.slow
def test_tolerances_replace_the_estimate(net):
    nets.classifier(lambda net, y: [y, net.Neg(y, name="other")]).save("net.onnx")
    off = ["--test", fake(after="y['logits'] += 0.01")]
    twinrun("compare", *net, *off, "--atol", "0.02", expect="match")
    twinrun("compare", *net, *off, "--atol", "logits=0.02", expect="match")
    twinrun("compare", *net, *off, "--atol", "other=0.02", expect="mismatch")
    twinrun("compare", *net, *off, "--atol", "0.02", "--atol", "logits=0.001", expect="mismatch")
    twinrun("compare", *net, *off, "--rtol", "1e-4", expect="mismatch")
    twinrun("compare", *net, *off, "--min-cosine", "0.99", expect="match")
    twinrun("compare", *net, *off, "--min-cosine", "0.9999999", expect="mismatch")
    assert "'logit'" in twinrun("compare", *net, "--atol", "logit=1", expect=2).error["message"]


@pytest.mark.slow
def test_outputs_are_never_passed_over_silently(net):
    nets.classifier(lambda net, y: [y, net.Neg(y, name="other")]).save("net.onnx")
    lost = ["--test", fake(after="del y['other']")]
    assert "'other'" in twinrun("compare", *net, *lost, expect="inconclusive").comparison["checks"][0]["reason"]
    twinrun("compare", *net, *lost, "--ignore-output", "other", expect="match")
    assert "'more'" in twinrun("compare", *net, "--test", fake(after="y['more'] = 1"), expect="match").notes
    renamed = ["--test", fake(after="y = {'b': y['other'], 'a': y['logits']}")]
    assert [each["paired_by"] for each in twinrun("compare", *net, *renamed, expect="mismatch").outputs] == [
        "position"
    ] * 2
    twinrun("compare", *net, *renamed, "--map", "logits=a", expect="match")


@pytest.mark.parametrize("finish", [lambda net, y: net.Mul(y, 0.0), lambda net, y: net.Sigmoid(net.Mul(y, 1e9))])
def test_constant_or_saturated_outputs_are_inconclusive(net, finish):
    nets.classifier(finish).save("net.onnx")
    twinrun("compare", *net, expect="inconclusive")


def test_rounding_that_wrecks_the_answer_is_a_mismatch(net):
    nets.classifier(lambda net, y: net.Sub(net.Add(y, 3000.5), 3000.5)).save("net.onnx")
    result = twinrun("compare", *net, "--test", fake(each="float16"), "--precision", "fp16", expect="mismatch")
    assert "wrecks" in result.outputs[0]["reason"]


@pytest.mark.slow
def test_randomness_in_the_reference_is_not_taken_for_noise(net):
    nets.classifier(lambda net, y: net.Add(y, net.Mul(net.RandomNormalLike(y), 0.01))).save("net.onnx")
    assert twinrun("compare", *net, "--test", "onnx-reference", expect="mismatch").outputs[0]["bound"] == "type"


def save_with_noise_of_strength(strength):
    """The Add and the Sub lose more digits than the stated bound allows."""
    net = Net()
    y = nets.features(net, net.input("image", [2, 3, 96, 96]))
    y = net.Add(y, net.Mul(net.RandomNormalLike(y, seed=1.0), net.input("strength", [1])))
    net.ending(net.Sub(net.Add(y, 1500.5), 1500.5)).save("net.onnx")
    image = np.random.default_rng(0).standard_normal((2, 3, 96, 96), np.float32)
    np.savez("inputs.npz", image=image, strength=np.float32([strength]))
    return ["net.onnx", "--inputs", "inputs.npz"]


def test_noise_is_measured_where_the_random_numbers_are_turned_off():
    arguments = save_with_noise_of_strength(0)
    assert twinrun("compare", *arguments, expect="match").outputs[0]["max_abs"]["error"] > 0
    faulty = twinrun("compare", *arguments, "--test", fake(each="float16"), expect="mismatch")
    assert faulty.outputs[0]["bound"] == "measured"


def test_rounding_beyond_the_stated_bound_is_not_blamed_on_the_optimiser():
    result = twinrun("compare", *save_with_noise_of_strength(0.1), expect="mismatch")
    assert (result.outputs[0]["bound"], "optimizer" in result.causes) == ("type", False)


def test_tensors_that_steer_are_not_perturbed():
    net = Net()
    x = net.input("image", [1, 3, 12, 12])
    size = net.Cast(net.Floor(net.Mul(net.Cast(net.Shape(x), to=1), np.float32([1, 1, 1.5, 1.5]))), to=7)
    grown = net.Resize(
        net.Resize(nets.features(net, x), "", net.input("scales", [4]), mode="linear"),
        "",
        "",
        net.Mul(size, [1, 2, 1, 1]),
    )
    np.savez("x.npz", image=nets.image(batch=1), scales=np.float32([1, 1, 1.5, 1.5]))
    arguments = [net.ending(grown).save("net.onnx"), "--inputs", "x.npz", "--precision", "fp16"]
    assert (
        twinrun("compare", *arguments, "--test", fake(each="float16"), expect="match").outputs[0]["bound"] == "measured"
    )
    twinrun("compare", *arguments, "--test", fake(each="float16", nodes={"join": "scale"}), expect="mismatch")


@pytest.mark.slow
def test_a_quantized_model_is_judged_in_steps(net):
    small = nets.convert("net.onnx", "int8")
    for models in ([small], ["net.onnx", small]):
        result = twinrun(
            "compare", *models, *net[1:], "--test", "onnxruntime", "--test", "onnx-reference", expect="match"
        )
        assert result.comparison["checks"][0]["precision"] == "int8"
    twinrun("compare", small, *net[1:], "--test", fake(nodes={"tanh": "zero"}), expect="mismatch")


def test_a_half_precision_model_sets_the_precision(net):
    result = twinrun("compare", "net.onnx", nets.convert("net.onnx", "fp16"), *net[1:], expect="match")
    assert result.comparison["checks"][0]["precision"] == "fp16"


@pytest.mark.slow
def test_a_model_over_2_gb():
    rows, width = 2**19 + 2**12, 1024
    with open("table.bin", "wb") as table:
        table.seek((rows - 4) * width * 4)
        table.write(np.random.default_rng(0).standard_normal((4, width), np.float32).tobytes())
    net = Net()
    net.ending(net.Tanh(net.Gather("table", net.input("ids", [2], np.int64)), name="tanh"))
    weight = net.graph.initializer.add(
        name="table", dims=[rows, width], data_type=1, data_location=onnx.TensorProto.EXTERNAL
    )
    weight.external_data.add(key="location", value="table.bin")
    np.save("ids.npy", [rows - 1, rows - 3])
    Path("big.onnx").write_bytes(net.model().SerializeToString())
    result = twinrun("compare", "big.onnx", "--inputs", "ids.npy", "--test", "onnx-reference", expect="match")
    assert result.outputs[0]["bound"] == "measured"
    assert [Path(file["path"]).name for file in result.json["provenance"]["files"]] == ["big.onnx", "table.bin"]


def test_a_sequence_output_is_refused():
    net = Net()
    model = net.ending(net.SplitToSequence(net.input("x", [4]))).model()
    onnx.save(model, "net.onnx")
    assert "sequence" in twinrun("compare", "net.onnx", expect=2).error["message"]


@pytest.mark.slow
def test_scores_that_quantization_wipes_out_beside_boxes_are_a_mismatch(net):
    nets.detector().save("net.onnx")
    result = twinrun("compare", "net.onnx", nets.convert("net.onnx", "int8"), *net[1:], expect="mismatch")
    assert "scores" in result.outputs[0]["reason"]
    halved = fake(after="y['head'][:, 4:] *= 0.7")
    twinrun("compare", *net, "--test", halved, "--precision", "int8", expect="mismatch")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.slow
def test_noise_that_reorders_a_selection_excuses_nothing(precision):
    net = Net()
    scores, picks = net.TopK(net.Sigmoid(net.input("logits", [200])), [20], outputs=2)
    net.ending(scores, net.Gather(net.input("boxes", [200]), picks, name="kept")).save("net.onnx")
    np.savez("x.npz", logits=np.float32([3, 2] + [0.3] * 198), boxes=np.linspace(1.5, 600, 200, dtype=np.float32))
    twinrun("compare", "net.onnx", "--inputs", "x.npz", "--precision", precision, expect="match")
    shrunk = fake(after="y['kept'] *= 0.8")
    twinrun(
        "compare", "net.onnx", "--inputs", "x.npz", "--precision", precision, "--test", shrunk, expect="inconclusive"
    )


def test_a_cast_that_reaches_no_output_does_not_widen_the_bound(net):
    model = nets.classifier(lambda net, y: (net.Cast(y, to=onnx.TensorProto.BFLOAT16), y)[1]).model()
    damage(model, "stem_norm", "attribute")
    onnx.save(model, "other.onnx")
    twinrun("compare", net[0], "other.onnx", *net[1:], expect="mismatch")
