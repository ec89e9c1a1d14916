"""Models with state, compared over steps."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from scipy.io import wavfile

import decoders
import nets
import twinrun as api
from harness import twinrun

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt") / "original"
    return decoders.gpt(folder), folder


@pytest.fixture
def export(saved):
    Path("prompts.txt").write_text("\n".join(decoders.PROMPTS))
    shutil.copytree(saved[1], "original")
    return lambda fault="", **names: decoders.export_gpt(*saved, fault or "sound", fault, **names)


def verdicts(result):
    return {check["name"]: check["verdict"] for check in result.comparison["checks"]}


@slow
def test_an_export_matches_its_folder(export):
    arguments = ["original", export(), "--prompts", "prompts.txt", "--test", "onnxruntime", "--test", "openvino"]
    result = twinrun("compare", *arguments, "--steps", 12, expect="match")
    assert verdicts(result) == {"as_configured": "match", "one_pass": "match", "padded_batch": "match"}
    assert [each["sequence"]["steps"] for each in result.json["comparisons"]] == [12, 12]
    assert result.outputs[0]["bound"] == "measured"
    assert result.outputs[0]["samples"] == 36


@slow
@pytest.mark.parametrize(
    ("fault", "causes", "step"), [("restart", ["cache"], 2), ("stored", ["cache"], 2), ("mask", ["padding"], 1)]
)
def test_faults_of_state_show_with_no_flags(export, fault, causes, step):
    result = twinrun("compare", export(), export(fault), expect="mismatch")
    assert (result.causes, result.comparison["sequence"]["first_wrong_step"]) == (causes, step)


def test_a_wrong_cache_needs_no_reference(export):
    result = twinrun("compare", export("restart") + "/model.onnx", expect="mismatch")
    assert (result.causes, verdicts(result)["as_configured"]) == (["cache"], "match")


@slow
def test_a_late_fault_needs_enough_steps_and_is_no_fault_of_the_cache(export):
    twinrun("compare", export(), export("late"), "--steps", 8, expect="match")
    result = twinrun("locate", "sound", "late", "--samples", 1, expect="mismatch")
    # The first seeded prompt has five tokens, so position 21 is read in step 18.
    assert (result.causes, result.comparison["sequence"]["first_wrong_step"]) == ([], 18)
    assert any("Clip" in node for nodes in result.culprits for node in nodes)


@slow
def test_a_reference_with_a_wrong_cache_is_pointed_out(export):
    result = twinrun("compare", export("stored"), export(), "--steps", 3, expect="mismatch")
    assert (result.causes, "The reference's cache" in result.notes) == ([], True)


def test_logits_are_judged_as_distributions(export):
    twinrun("compare", export(), export("shifted"), "--steps", 4, expect="match")


@slow
def test_the_figures_equal_those_of_pytorch(export, saved):
    faulty = decoders._Gpt(saved[0], "restart")
    divergences, agreements, likelihoods, first = [], [], [], None
    for number, prompt in enumerate(decoders.PROMPTS, 1):
        tokens = [decoders.WORDS.index(word) for word in prompt.split()]
        past = [torch.zeros(1, 2, 0, 16)] * 4
        for step in range(1, 7):
            done = past[0].shape[2]
            with torch.no_grad():
                p = saved[0](torch.tensor([tokens])).logits[0, -1].double().log_softmax(0)
                new = torch.tensor([tokens[done:]]), torch.ones(1, len(tokens)), torch.arange(done, len(tokens))[None]
                logits, *past = faulty(*new, *past)
            q = logits[0, -1].double().log_softmax(0)
            tokens.append(int(p.argmax()))
            divergences.append(float((p.exp() * (p - q)).sum()))
            agreements.append(bool(p.argmax() == q.argmax()))
            likelihoods.append([float(p[tokens[-1]]), float(q[tokens[-1]])])
            if not agreements[-1] and (first is None or step < first[1]):
                first = f"prompt {number}", step, decoders.WORDS[tokens[-1]], decoders.WORDS[q.argmax()]
    arguments = ["original", export("restart"), "--prompts", "prompts.txt", "--steps", 6, "--html", "page.html"]
    sequence = twinrun("compare", *arguments, expect="mismatch").comparison["sequence"]
    figures = [sequence[key] for key in ("kl_mean", "kl_p99", "top1_agreement")] + [*sequence["perplexity"].values()]
    perplexities = np.exp(-np.mean(likelihoods, 0))
    expected = [np.mean(divergences), np.percentile(divergences, 99), np.mean(agreements), *perplexities]
    np.testing.assert_allclose(figures, expected, rtol=1e-4)
    token = sequence["first_other_token"]
    assert (token["prompt"], token["step"], token["reference_text"], token["test_text"]) == first
    assert "Error by step" in Path("page.html").read_text()


def test_caches_with_other_names_are_paired_by_state(export):
    model = export("restart", past="in.", present="out.")
    links = [f"--state=out.{slot}=in.{slot}" for slot in decoders._slots("")]
    assert twinrun("compare", model, *links, "--steps", 3, expect="mismatch").causes == ["cache"]
    assert "'in.0.key'" in twinrun("compare", model, "--steps", 3, expect=2).error["message"]


def test_given_tensors_still_run_one_pass(export):
    arrays = {f"past_key_values.{slot}": np.ones((1, 2, 2, 16), np.float32) for slot in decoders._slots("")}
    np.savez("x.npz", input_ids=[[3, 4]], attention_mask=[[1] * 4], position_ids=[[2, 3]], **arrays)
    result = twinrun("compare", export() + "/model.onnx", "--inputs", "x.npz", expect="match")
    assert (result.comparison["sequence"], len(result.outputs)) == (None, 5)
    assert "one pass only" in result.notes


def make_stateful(folder):
    openvino = pytest.importorskip("openvino")
    from openvino._offline_transformations import apply_make_stateful_transformation

    model = openvino.Core().read_model(f"{folder}/model.onnx")
    model.reshape({port.any_name: [1, 2, -1, 16] if "past" in port.any_name else [1, -1] for port in model.inputs})
    apply_make_stateful_transformation(model, {f"past_key_values.{s}": f"present.{s}" for s in decoders._slots("")})
    openvino.save_model(model, f"{folder}_ir/openvino_model.xml", compress_to_fp16=False)
    return f"{folder}_ir"


@slow
def test_a_stateful_ir_is_reset_between_prompts(export):
    result = twinrun("compare", export(), make_stateful("sound"), "--steps", 6, expect="match")
    assert verdicts(result)["one_pass"] == "match"
    arguments = ["sound", make_stateful(export("stored")), "--steps", 6, "--test", "openvino:precision=fp32"]
    result = twinrun("compare", *arguments, expect="mismatch")
    assert (result.causes, result.comparison["test"]["settings"]["KV_CACHE_PRECISION"]) == (["cache"], "f32")


def quantize(folder, bits, doubled=False):
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    model = onnx.load(f"{folder}/model.onnx")
    # GPT-2's layers are Gemm nodes, which this quantizer leaves alone.
    for node in [node for node in model.graph.node if node.op_type == "Gemm"]:
        bias = onnx.helper.make_node("Add", [node.name, node.input.pop()], node.output, node.name + "/bias")
        node.op_type, node.output[0] = "MatMul", node.name
        node.ClearField("attribute")
        model.graph.node.insert(list(model.graph.node).index(node) + 1, bias)
    config = nbits.DefaultWeightOnlyQuantConfig(block_size=16, is_symmetric=True, bits=bits)
    quantizer = nbits.MatMulNBitsQuantizer(model, algo_config=config)
    quantizer.process()
    model = quantizer.model.model
    layer = [node for node in model.graph.node if node.op_type == "MatMulNBits"][2]
    for weight in model.graph.initializer:
        if doubled and weight.name == layer.input[2]:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 2, weight.name))
    onnx.save(model, f"{folder}/q.onnx")
    return layer.name


@slow
@pytest.mark.parametrize("bits", [4, 8])
def test_sound_narrow_weights_match_and_a_doubled_scale_is_named(export, bits):
    quantize(export(), bits)
    result = twinrun("compare", "sound", "sound/q.onnx", "--steps", 8, expect="match")
    assert f"int{bits} costs a KL divergence" in result.comparison["headline"]
    limit = result.comparison["sequence"]["kl_mean"] / 2
    gated = twinrun("compare", "sound", "sound/q.onnx", "--steps", 8, "--max-kl", limit, "--quick", expect="mismatch")
    assert verdicts(gated)["divergence"] == "mismatch"
    layer = quantize("sound", bits, doubled=True)
    assert layer in twinrun("locate", "sound", "sound/q.onnx", "--steps", 8, expect="mismatch").culprits[0]


@slow
def test_narrow_weights_do_not_hide_a_slightly_wrong_cache(export):
    quantize(export("stored"), 4)
    assert twinrun("compare", export(), "stored/q.onnx", "--steps", 4, "--quick", expect="mismatch").causes == ["cache"]


@slow
def test_a_doubled_scale_is_found_from_the_transformers_folder_too(export):
    layer = quantize(export(), 4, doubled=True)
    result = twinrun("locate", "original", "sound/q.onnx", "--steps", 8, expect="mismatch")
    assert (verdicts(result)["nodes"], layer in result.culprits[0]) == ("mismatch", True)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper") / "original"
    return decoders.whisper(folder), folder


@slow
def test_speech_matches_in_either_form_and_at_any_rate(whisper):
    Path("sound").mkdir()
    tone = np.sin(np.arange(22050) ** 1.2 / 30)
    wavfile.write("sound/a.wav", 44100, (np.stack([tone, tone], 1) * 9000).astype(np.int16))
    wavfile.write("sound/b.wav", 8000, tone[:4000].astype(np.float32))
    decoders.export_whisper(*whisper, "split", False)
    merged = f"onnxruntime:model={decoders.export_whisper(*whisper, 'merged', True)}"
    arguments = [whisper[1], "split", "--test", "onnxruntime", "--test", merged, "--prompts", "sound", "--steps", 8]
    for comparison in twinrun("compare", *arguments, expect="match").json["comparisons"]:
        assert [check["name"] for check in comparison["checks"]] == ["as_configured", "one_pass"]


@slow
@pytest.mark.parametrize(("branch", "step"), [("first", 1), ("later", 2)])
def test_a_fault_in_either_branch_of_a_merged_decoder_is_located(whisper, branch, step):
    sides = [decoders.export_whisper(*whisper, name, True, fault) for name, fault in (("a", ""), ("b", branch))]
    result = twinrun("locate", *sides, "--steps", 4, expect="mismatch")
    assert (result.comparison["sequence"]["first_wrong_step"], result.causes) == (step, ["cache"] * (step - 1))
    assert any(branch in node and "Clip" in node for node in result.culprits[0]), result.culprits


@slow
def test_a_merged_decoder_with_4_bit_weights_matches_pytorch(whisper):
    """PyTorch returns the encoder's keys only while the cache is empty, though its inputs keep their names."""
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    file = Path(decoders.export_whisper(*whisper, "merged", True), "decoder_model_merged.onnx")
    quantizer = nbits.MatMulNBitsQuantizer(onnx.load(file), block_size=16, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, file)
    result = twinrun("compare", whisper[1], "merged", "--steps", 3, "--samples", 1, expect="match")
    assert "nodes" in [check["name"] for check in result.comparison["checks"]]


@slow
def test_the_nodes_of_the_decoder_with_past_are_checked(whisper):
    decoders.export_whisper(*whisper, "a", False)
    shutil.copytree("a", "b")
    shutil.copy("a/decoder_with_past_model.onnx", "model.onnx")
    layer = quantize(".", 8, doubled=True)
    shutil.move("q.onnx", "b/decoder_with_past_model.onnx")
    result = twinrun("locate", "a", "b", "--steps", 3, expect="mismatch")
    assert (verdicts(result)["nodes"], layer in result.culprits[0]) == ("mismatch", True)


@slow
def test_a_classifier_takes_prompts_and_gets_a_padded_one(export):
    for path, masks in (("original/a.onnx", True), ("original/b.onnx", False)):
        net = nets.Net()
        ids, mask, types = (net.input(n, [1, "n"], np.int64) for n in ("input_ids", "attention_mask", "token_type_ids"))
        words = net.Gather(net.weight(64, 4), net.Add(ids, types))
        weights = net.Cast(mask if masks else net.Max(mask, np.int64(1)), to=1)
        net.ending(net.Reshape(net.MatMul(weights, words), np.int64([1, 4]), name="logits")).save(path)
    Path("original/config.json").unlink()
    result = twinrun("compare", "original/a.onnx", "original/b.onnx", "--prompts", "prompts.txt", expect="mismatch")
    assert (result.outputs[0]["samples"], result.outputs[0]["failed_samples"]) == (4, 1)


@slow
def test_a_live_model_takes_prompts_from_python(export, saved):
    result = api.locate(saved[0], export("stored"), prompts=decoders.PROMPTS, steps=3)
    comparison = result.json["comparisons"][0]
    assert [cause["kind"] for cause in comparison["causes"]] == ["cache"]
    assert comparison["location"]["answer"] == "found"
    api.testing.assert_match(saved[0], export(), steps=3)


@pytest.mark.parametrize(
    ("text", "words"),
    [("\n\n", "holds no prompt"), pytest.param("w1 " * 60, "the model has 64", marks=slow)],
)
def test_bad_prompts_are_refused(export, text, words):
    Path("bad.txt").write_text(text)
    assert words in twinrun("compare", export(), "--prompts", "bad.txt", expect=2).error["message"]


def test_a_missing_tokenizer_is_named(export):
    shutil.copy(export() + "/model.onnx", "alone.onnx")
    assert "--tokenizer" in twinrun("compare", "alone.onnx", "--prompts", "prompts.txt", expect=2).error["message"]


@slow
def test_a_folders_code_runs_only_when_allowed(export):
    config = json.loads(Path("original/config.json").read_text())
    config.update(architectures=["Own"], auto_map={"AutoModelForCausalLM": "own.Own"})
    Path("original/config.json").write_text(json.dumps(config))
    marker = Path("ran").resolve()
    Path("original/own.py").write_text(
        f"import transformers\nopen({str(marker)!r}, 'w').close()\nclass Own(transformers.GPT2LMHeadModel): pass\n"
    )
    assert "--allow-code" in twinrun("compare", "original", export(), expect=2).error["message"]
    assert not marker.exists()
    twinrun("compare", "original", "sound", "--steps", 2, "--allow-code", expect="match")
    assert marker.exists()


def test_a_stream_keeps_its_state():
    chunks = np.random.default_rng(0).standard_normal((5, 1, 8), np.float32)
    Path("chunks").mkdir()
    for index, chunk in enumerate(chunks):
        np.save(f"chunks/{index}.npy", chunk)
    arguments = ["--state", "stateN=state", "--inputs", "chunks"]
    twinrun("compare", nets.recurrent("a.onnx"), *arguments, "--test", "openvino", expect="match")
    result = twinrun("locate", "a.onnx", nets.recurrent("b.onnx", 0.9), *arguments, expect="mismatch")
    assert (result.comparison["sequence"]["first_wrong_step"], result.culprits) == (2, [["leak"]])
    scores = []
    for path in ("a.onnx", "b.onnx"):
        session, state, own = onnxruntime.InferenceSession(path), np.zeros((1, 6), np.float32), []
        for chunk in chunks:
            score, state = session.run(None, {"chunk": chunk, "state": state})
            own.append(score)
        scores.append(own)
    assert result.outputs[0]["max_abs"]["error"] == pytest.approx(np.abs(np.subtract(*scores)).max(), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--state", "state=stateN"], "OUTPUT=INPUT"),
        (["--state", "other=state"], "names the output 'other'"),
        (["--state", "stateN=state", "--steps", "1"], "one chunk"),
        (["--steps", "4"], "--state"),
        (["--state", "stateN=state", "--state", "score=state"], "twice"),
    ],
)
def test_a_wrong_state_is_refused(arguments, words):
    assert words in twinrun("compare", nets.recurrent("a.onnx"), *arguments, expect=2).error["message"]


@slow
@pytest.mark.parametrize(("fault", "cause"), [("stored", "cache"), ("mask", "padding")])
def test_kernels_that_round_activations_hide_no_fault_of_the_cache_or_the_mask(export, fault, cause):
    quantize(export(fault), 4)
    model = onnx.load(f"{fault}/q.onnx")
    for node in (each for each in model.graph.node if each.op_type == "MatMulNBits"):
        node.attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    for node in (each for each in model.graph.node if each.op_type == "Constant"):
        if numpy_helper.to_array(node.attribute[0].t).tolist() == pytest.approx(1.01):
            node.attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32(1.5)))
    onnx.save(model, f"{fault}/q.onnx")
    arguments = [export(), f"{fault}/q.onnx", "--prompts", "prompts.txt", "--steps", 6, "--quick"]
    assert twinrun("compare", *arguments, expect="mismatch").causes == [cause]
