"""eval, quantize and bench on text: language models, classifiers and embeddings."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import text_data
import twinrun as api
from harness import twinrun
from text_data import CONTEXT, damaged, encoded, save_export, sentences

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    model = text_data.language_model()
    return model, save_export(model, tmp_path_factory.mktemp("language_model"))


def on(*folders):
    return [f"--on=onnxruntime:model={folder},name={Path(folder).name}" for folder in folders]


def write_lines(texts, name="texts.txt"):
    Path(name).write_text("".join(text + "\n" for text in texts))
    return name


def log_probabilities(run, texts):
    """For each predicted token, the model's distribution and the token, in windows of the model's context."""
    rows, targets = [], []
    for text in texts:
        tokens = encoded([text])["input_ids"][0]
        rows += [run(window[None])[0].double().log_softmax(-1) for window in tokens[:-1].split(CONTEXT)]
        targets.append(tokens[1:])
    return torch.cat(rows), torch.cat(targets)


def perplexity(rows, targets):
    return float(torch.nn.functional.nll_loss(rows, targets).exp())


@pytest.mark.slow
def test_perplexity_and_kl_are_those_of_pytorch(language_model):
    model, export = language_model
    worse = damaged(model, 0.5)
    texts = [*sentences(30), " ".join(sentences(8, seed=3))]
    sides = ["--on", "torch", *on(export, save_export(worse, "worse"))]
    source = text_data.save_source(model, "source")
    result = twinrun("eval", source, "--data", write_lines(texts), *sides, "--max-drop", 0.02, expect="mismatch")

    first, targets = log_probabilities(lambda ids: model(ids).logits, texts)
    other, _ = log_probabilities(lambda ids: worse(ids).logits, texts)
    kl = torch.nn.functional.kl_div(other, first, log_target=True, reduction="batchmean")
    original, sound, broken = result.json["results"]
    assert original["metrics"] == pytest.approx({"perplexity": perplexity(first, targets), "kl": 0, "agreement": 1})
    assert sound["metrics"]["kl"] < 1e-9
    agreement = float((first.argmax(1) == other.argmax(1)).double().mean())
    expected = {"perplexity": perplexity(other, targets), "kl": float(kl), "agreement": agreement}
    assert broken["metrics"] == pytest.approx(expected, rel=1e-4)
    for metric in ("perplexity", "kl"):
        change = broken["differences"][metric]
        assert 0 < change["low"] < change["value"] < change["high"]
    assert [gate["holds"] for gate in result.json["gates"]] == [True, False]
    assert f"rises by a share of {expected['perplexity'] / perplexity(first, targets) - 1:.3f}"[:-1] in str(result.json)
    assert result.json["lower_is_better"] == ["kl", "perplexity"]
    assert "1 text too long for one run: read in windows of 16 tokens. The first is line 31" in result.notes


@pytest.mark.slow
def test_a_far_lower_perplexity_is_no_match(language_model):
    model, export = language_model
    sides = on(save_export(damaged(model, 0.5), "worse"), export)
    result = twinrun("eval", "--data", write_lines(sentences(20)), *sides, "--max-drop", 0.01, expect="inconclusive")
    assert "far below" in result.notes


@pytest.mark.slow
def test_a_reference_perplexity_is_an_upper_limit(language_model):
    result = api.eval(language_model[1], data=sentences(10), reference=1.5)
    assert result.verdict == "mismatch"
    assert "above the reference value of 1.5" in result.json["gates"][0]["text"]


@pytest.mark.slow
def test_a_classifier_reads_quoted_texts_and_named_labels():
    model = text_data.classifier()
    worse = damaged(model, 3)
    texts = [*sentences(40), 'the "good" cat,\nsees a fish', " ".join(sentences(6))]
    labels = np.array([("good" in text) != (i % 10 == 0) for i, text in enumerate(texts)], int)
    with open("dev.csv", "w", encoding="utf-8-sig", newline="") as file:
        rows = [[i, text, ["negative", "positive"][labels[i]]] for i, text in enumerate(texts)]
        csv.writer(file).writerows([["Reviews"], ["", "Sentence", "label"], *rows, [99, "", "positive"]])
    exports = save_export(model, "fixed", fixed_length=12), save_export(worse, "worse")
    sides = ["--on", "torch", *on(*exports), "--max-drop", 0.01, "--dump-inputs", "seen"]
    result = twinrun("eval", text_data.save_source(model, "source"), "--data", "dev.csv", *sides, expect="mismatch")

    inputs = encoded(texts, truncation=True, max_length=12)
    right = [(each(**inputs).logits.argmax(1).numpy() == labels).mean() for each in (model, model, worse)]
    assert [each["metrics"]["top1"] for each in result.json["results"]] == pytest.approx(right)
    assert (result.json["task"], result.json["samples"]) == ("text_classification", len(texts))
    assert [gate["holds"] for gate in result.json["gates"]] == [True, False]
    assert [each["name"] for each in result.json["results"][0]["classes"]] == ["NEGATIVE", "POSITIVE"]
    assert result.json["results"][2]["flips"][0]["text"].strip('"') in texts
    assert np.load("seen/1/0000.npz")["input_ids"].tolist() == inputs["input_ids"][:1].tolist()
    assert "cut at the end" in result.notes
    assert "1 row without a text" in result.notes


@pytest.mark.slow
def test_embeddings_get_their_cosine_and_neighbours():
    model = text_data.embedder()
    worse = damaged(model, 0.5)
    texts = sorted(set(sentences(40)))[:30]
    exports = [save_export(each, name, "last_hidden_state") for each, name in ((model, "first"), (worse, "worse"))]
    result = twinrun("eval", "--data", write_lines(texts), *on(*exports), "--max-drop", 0.01, expect="mismatch")

    vectors = [torch.cat([each(**encoded([text]))[0].mean(1) for text in texts]) for each in (model, worse)]
    units = [torch.nn.functional.normalize(each.double()) for each in vectors]
    nearest = [(each @ each.T).fill_diagonal_(-1).topk(6).indices.tolist() for each in units]
    kept = np.mean([len(set(a) & set(b)) / 6 for a, b in zip(*nearest, strict=True)])
    expected = {"cosine": float((units[0] * units[1]).sum(1).mean()), "neighbour_agreement": kept}
    assert result.json["results"][1]["metrics"] == pytest.approx(expected, rel=1e-5)
    assert result.json["results"][1]["differences"]["neighbour_agreement"]["high"] < 0
    # So loose a gate would be passed by one vector for all texts.
    loose = twinrun("eval", "--data", "texts.txt", *on(*exports), "--max-drop", 0.6, expect="inconclusive")
    assert "so alike" in loose.notes
    # A sound model shows by its own figure that it is no such vector.
    sound = ["--on", "onnxruntime", "--on", "onnxruntime:opt=none"]
    twinrun("eval", exports[0], "--data", "texts.txt", *sound, "--max-drop", 0.6, expect="match")


@pytest.mark.slow
def test_quantize_keeps_the_kl_within_its_limit(language_model):
    model, export = language_model
    texts, limit = sentences(40), 1e-5
    gate = ["--metric", "kl", "--max-drop", limit, "--method", "minmax", "--weight-bits", 7]
    result = twinrun("quantize", export, "--data", write_lines(texts), *gate, "-o", "int8.onnx", expect="match")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("int8.onnx", options)

    def run(ids):
        return torch.tensor(session.run(None, {"input_ids": ids.numpy(), "attention_mask": np.ones_like(ids)})[0])

    first, other = (log_probabilities(each, texts)[0] for each in (lambda ids: model(ids).logits, run))
    kl = float(torch.nn.functional.kl_div(other, first, log_target=True, reduction="batchmean"))
    assert result.json["lower_is_better"]
    drop = result.json["all"]["drop"]
    assert drop["value"] == pytest.approx(kl, rel=0.05)
    assert 0 < drop["low"] < drop["value"] <= limit < result.json["steps"][0]["drop_on_all"]


@pytest.mark.slow
def test_bench_times_the_first_token_and_the_rest(language_model):
    export = language_model[1]
    write_lines(sentences(5), "prompts.txt")
    flags = ["--prompts", "prompts.txt", "--steps", 6, "--iterations", 7]
    result = twinrun("bench", *on(export, save_export(damaged(language_model[0], 0.5), "worse")), *flags, expect=1)
    first, other = result.json["results"]
    speed = first["generation"]
    assert (speed["prompts"], speed["steps"], len(first["samples_ms"])) == (4, 6, 7)
    for estimate in (speed["first_token_ms"], speed["tokens_per_s"]):
        assert 0 < estimate["low"] <= estimate["value"] <= estimate["high"]
    parts = speed["first_token_ms"]["value"] + 5 * 1000 / speed["tokens_per_s"]["value"]
    assert min(first["samples_ms"]) / 2 < parts < max(first["samples_ms"]) * 2
    assert (other["agreement"], other["speed"]) == ("mismatch", None)


@pytest.mark.slow
def test_bench_refuses_a_prompt_that_is_too_long(language_model):
    result = twinrun("bench", language_model[1], "--prompts", write_lines(sentences(2)), expect=2)
    assert "Shorten the prompt, or lower --steps" in result.error["message"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"\n \n", "gives no sample"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"text,label\n", "gives no sample"),
        ("a.csv", b"```csv\ntext,label\n```\n", "gives no sample"),
        ("a.csv", b"body,label\na cat,1\n", "text_column"),
        ("a.csv", b"text,label\na cat, a dog,1\n", "a.csv:2 has 3 cells"),
        ("a.csv", b'text,label\na,0\n"a cat,1\n', "a.csv:3: a cell opens a quote"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "a.jsonl:2"),
        ("a.txt", b"a cat\ncaf\xe9\n", "a.txt:2 is not UTF-8"),
    ],
)
def test_bad_texts_are_named(name, content, message):
    Path(name).write_bytes(content)
    assert message in twinrun("eval", "model.onnx", "--data", name, expect=2).error["message"]


@pytest.mark.slow
def test_what_is_missing_is_named(language_model):
    export, data = language_model[1], ["--data", write_lines(["a cat"])]
    bare = text_data.without_tokenizer(export, "bare")
    for command in (["eval", *data], ["quantize", *data, "-o", "new.onnx"], ["bench", "--prompts", "texts.txt"]):
        assert "--tokenizer" in twinrun(*command, bare, expect=2).error["message"]
    assert "takes 16" in twinrun("eval", export, *data, "--set", "max_tokens: 17", expect=2).error["message"]
    labelled = ["--task", "text_classification", "--labels", write_lines(["happy"], "labels.txt")]
    assert "the label 'happy'" in twinrun("eval", export, *data, *labelled, expect=2).error["message"]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["language_model", "text_classification", "embedding"])
def test_shards_and_a_resumed_run_give_the_result_of_one_run(language_model, task):
    if task == "language_model":
        model, output = language_model[0], "logits"
    else:
        model, output = (
            (text_data.embedder(), "last_hidden_state") if task == "embedding" else (text_data.classifier(), "logits")
        )
    texts = [*sentences(11), " ".join(sentences(8, seed=3))]
    rows = [{"text": text, "label": ["negative", "positive"]["good" in text]} for text in texts]
    Path("texts.json").write_text(json.dumps(rows))
    exports = save_export(model, "first", output), save_export(damaged(model, 3), "worse", output)
    command = ["eval", "--data", "texts.json", *on(*exports), "--max-drop", 0.01]
    whole = twinrun(*command, "--out", "out", expect="mismatch").json
    for index in (1, 2):
        Path(f"{index}.json").write_text(json.dumps(twinrun(*command, "--shard", f"{index}/2", expect=0).json))
    merged = twinrun("report", "2.json", "1.json", expect="mismatch").json

    state = Path("out/predictions.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"finished": False}))
    Path("out/1/000004.npy").unlink()
    with open("first/tokenizer_config.json", "r+") as file:
        size = len(file.read())
        print(file=file, flush=True)
        assert "has changed" in twinrun(*command, "--out", "out", expect=2).error["message"]
        file.truncate(size)
    resumed = twinrun(*command, "--out", "out", expect="mismatch").json
    assert (whole["task"], resumed["resumed"], "too long for one run" in str(whole["notes"])) == (task, 11, True)
    for key in ("task", "samples", "results", "gates", "notes", "lower_is_better"):
        assert merged.get(key) == resumed.get(key) == whole.get(key)


def test_bench_gives_an_encoder_no_tokens_a_second_and_names_its_weights():
    export = save_export(text_data.embedder(), "export", "last_hidden_state")
    quantizer = MatMulNBitsQuantizer(onnx.load(export / "model.onnx"), block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, export / "int4.onnx")
    command = ["bench", export / "int4.onnx", "--prompts", write_lines(sentences(3)), "--iterations", 10]
    result = twinrun(*command, expect=0)
    [entry] = result.json["results"]
    assert (entry.get("generation"), entry["quantized"], entry["weights"]) == (None, True, "int4")
    assert ("one pass" in result.notes, "int4 and fp32" in json.dumps(result.json["report"])) == (True, True)
    assert "generates none" in twinrun(*command, "--steps", 4, expect=2).error["message"]
