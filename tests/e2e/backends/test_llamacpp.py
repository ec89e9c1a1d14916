"""GGUF files from the real converter, on real builds of llama.cpp."""

import json
import re
import shutil
import string
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

import ggufs
import twinrun as api
from ggufs import convert, quantize, rewrite, times
from harness import twinrun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    def make(architecture):
        folder = tmp_path_factory.getbasetemp() / f"gguf-{architecture}"
        if not folder.exists():
            pre = ggufs.original(folder / "original", architecture)
            for kind in ("f32", "f16"):
                convert(folder / "original", folder / f"{kind}.gguf", kind, pre=pre)
            for kind in ("q8_0", "q4_0"):
                quantize(folder / "f32.gguf", folder / f"{kind}.gguf", kind)
        return folder

    return make


@pytest.fixture
def use(made):
    def copy(architecture="llama"):
        shutil.copytree(made(architecture), ".", dirs_exist_ok=True)
        Path("prompts.txt").write_text(ggufs.PROMPTS)

    return copy


def run(job, test, *more, expect, reference="original"):
    return twinrun(job, reference, test, "--prompts", "prompts.txt", "--steps", 5, *more, expect=expect)


def checks(result):
    return {check["name"]: check for check in result.comparison["checks"]}


def evidence(result):
    return result.comparison["causes"][0]["evidence"]


def test_a_float_file_is_run_again_at_full_precision(use):
    use()
    result = run("compare", "f32.gguf", expect="match")
    assert (checks(result)["as_configured"]["precision"], checks(result)["full_precision"]["precision"]) == (
        "fp16",
        "fp32",
    )
    assert {"one_pass", "config", "tokenizer", "chat_template", "stop_tokens"} <= set(checks(result))
    assert checks(result)["full_precision"]["outputs"][0]["max_abs"]["error"] < 1e-4


def test_the_options_reach_the_runtime(use):
    use()
    result = run(
        "compare",
        "f32.gguf",
        "--test",
        "llamacpp:cache_type=bf16,flash_attention=off,threads=2,gpu_layers=0",
        "--quick",
        expect="match",
    )
    test = result.comparison["test"]
    assert (test["precision"], test["settings"]["flash_attention"], test["settings"]["threads"]) == (
        "bf16",
        "disabled",
        "2",
    )
    assert checks(result)["as_configured"]["outputs"][0]["max_abs"]["error"] > 1e-3


@pytest.mark.parametrize(
    ("architecture", "tensor"),
    [
        ("gemma2", "blk.1.post_ffw_norm.weight"),
        ("gemma3", "blk.2.attn_v.weight"),
        ("qwen3", "blk.0.attn_k_norm.weight"),
        ("mixtral", "blk.1.ffn_down_exps.weight"),
        ("cohere", "blk.0.attn_q.weight"),
    ],
)
def test_other_architectures_match_and_their_faults_are_located(use, architecture, tensor):
    use(architecture)
    run("compare", "q8_0.gguf", expect="match")
    result = run("locate", rewrite("q8_0.gguf", "broken.gguf", change=times(tensor, 2)), expect="mismatch")
    assert [set(nodes) for nodes in result.culprits] == [{tensor}]


def without_interleaving(tensors):
    for name in [name for name in tensors if name.endswith(("attn_q.weight", "attn_k.weight"))]:
        tensors[name] = tensors[name].reshape(-1, 8, 2, 64).swapaxes(1, 2).reshape(-1, 64)


def swap(tensors):
    gate, up = (f"blk.1.ffn_{kind}.weight" for kind in ("gate", "up"))
    tensors[gate], tensors[up] = tensors[up], tensors[gate]


def add_one(tensors):
    tensors["blk.0.ffn_norm.weight"] = tensors["blk.0.ffn_norm.weight"] + 1


@pytest.mark.parametrize(
    ("kind", "change", "nodes", "words", "module"),
    [
        (
            "q4_0",
            without_interleaving,
            {f"blk.{i}.attn_{each}.weight" for i in (0, 1) for each in "qk"},
            "Q and K are not interleaved",
            "q_proj",
        ),
        ("f32", swap, {"blk.1.ffn_gate.weight", "blk.1.ffn_up.weight"}, "are swapped", "layers[1].mlp"),
        ("f16", add_one, {"blk.0.ffn_norm.weight"}, "1 was added", "layers[0].post_attention_layernorm"),
    ],
)
def test_a_culprit_says_what_the_converter_did(use, kind, change, nodes, words, module):
    use()
    result = run("locate", rewrite(f"{kind}.gguf", "broken.gguf", change=change), expect="mismatch")
    [culprit] = result.comparison["culprits"]
    assert (set(culprit["nodes"]), words in culprit["detail"], module in culprit["detail"]) == (nodes, True, True), (
        culprit
    )


def test_a_bias_that_the_file_lacks_is_named(use):
    use("qwen2")
    broken = rewrite("f16.gguf", "broken.gguf", change=lambda tensors: tensors.pop("blk.0.attn_v.bias"))
    assert run("locate", broken, expect="mismatch").culprits == [["blk.0.attn_v.weight"]]


@pytest.mark.parametrize(
    ("architecture", "metadata", "words"),
    [
        (
            "llama",
            {"llama.rope.freq_base": 5000.0},
            "llama.rope.freq_base is 5000, and the reference's rope_theta is 10000",
        ),
        (
            "llama",
            {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 2.0},
            "rope.scaling is linear, factor 2",
        ),
        ("llama", {"llama.attention.layer_norm_rms_epsilon": 1e-5}, "rms_norm_eps is 1e-06"),
        ("gemma2", {"gemma2.attention.sliding_window": 6}, "sliding_window is 6"),
        ("gemma2", {"gemma2.final_logit_softcapping": 10.0}, "final_logit_softcapping is 30"),
    ],
)
def test_a_wrong_setting_is_named_inside_four_bits(use, architecture, metadata, words):
    use(architecture)
    result = run("compare", rewrite("q4_0.gguf", "broken.gguf", metadata), expect="mismatch")
    assert (result.causes, words in evidence(result)) == (["config"], True), evidence(result)


def test_the_factors_of_a_scaled_rope_are_compared_by_value():
    Path("prompts.txt").write_text(ggufs.PROMPTS)
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope["original_max_position_embeddings"] = 8192
    pre = ggufs.original("original", rope_parameters=rope, max_position_embeddings=16384)
    run("compare", quantize(convert("original", "f32.gguf", pre=pre), "sound.gguf", "q4_0"), expect="match")
    lessened = rewrite(
        "sound.gguf",
        "broken.gguf",
        change=lambda tensors: tensors.update({"rope_freqs.weight": tensors["rope_freqs.weight"].clip(1, 8)}),
    )
    assert re.match("rope_freqs.weight is .*1 to 8 .* 1 to 32 ", evidence(run("compare", lessened, expect="mismatch")))


def test_a_lost_merge_that_no_prompt_needs_is_found(use):
    use()
    merges = [
        each for each in gguf.GGUFReader("f16.gguf").fields["tokenizer.ggml.merges"].contents() if "q" not in each
    ]
    result = run("compare", rewrite("f16.gguf", "broken.gguf", {"tokenizer.ggml.merges": merges}), expect="mismatch")
    assert (result.causes, "q" in evidence(result).split('"')[1]) == (["tokenizer"], True), evidence(result)


def test_other_values_in_one_layer_are_a_fault_though_they_cost_less_than_the_conversion(use):
    use()
    quantize("f32.gguf", "mixed.gguf", "q4_0", "--tensor-type", "ffn_down=q8_0")

    def blur(tensors):
        weights = tensors["blk.1.ffn_down.weight"]
        tensors["blk.1.ffn_down.weight"] = weights + np.float32(0.008) * np.random.default_rng(0).normal(
            size=weights.shape
        ).astype(np.float32)

    result = run("locate", rewrite("mixed.gguf", "broken.gguf", change=blur), expect="mismatch")
    assert (result.culprits, checks(result)["as_configured"]["verdict"]) == ([["blk.1.ffn_down.weight"]], "match")


def test_a_head_that_the_file_lacks_is_named(use):
    use()
    broken = rewrite(
        "q4_0.gguf", "broken.gguf", {"llama.context_length": 64}, lambda tensors: tensors.pop("output.weight")
    )
    result = run("compare", broken, expect="mismatch")
    assert ("it has none for 'model.lm_head: linear'" in result.notes, "a context of 64 tokens" in result.notes) == (
        True,
        True,
    )


def test_a_setting_that_the_prompts_cannot_show_gives_no_match():
    Path("prompts.txt").write_text(ggufs.PROMPTS)
    convert("original", "sound.gguf", pre=ggufs.original("original", "gemma2", sliding_window=200))
    result = run(
        "compare", rewrite("sound.gguf", "broken.gguf", {"gemma2.attention.sliding_window": 100}), expect="inconclusive"
    )
    assert [each["check"] for each in result.comparison["not_run"]] == ["config"]


@pytest.mark.parametrize(("window", "verdict"), [(6, "mismatch"), (200, "inconclusive"), (10**6, "match")])
def test_a_window_that_the_converter_drops_is_missed(window, verdict):
    Path("prompts.txt").write_text(ggufs.PROMPTS)
    convert("original", "net.gguf", pre=ggufs.original("original", "mistral", sliding_window=window))
    result = run("compare", "net.gguf", expect=verdict)
    assert ("sliding_window is missing" in str(result.comparison)) == (verdict != "match")


def test_the_tokenizer_the_template_and_the_end_token_are_the_files_own(use):
    use()
    metadata = {"tokenizer.ggml.pre": "qwen2", "tokenizer.chat_template": ggufs.TEMPLATE.replace("kind", "brief")}
    # The original's own files lie beside it, and llama.cpp reads none of them.
    result = run("compare", rewrite("f16.gguf", "original/broken.gguf", metadata), expect="mismatch")
    assert (result.causes, 'tokenizer.ggml.pre = "qwen2"' in evidence(result)) == (["tokenizer", "chat_template"], True)
    result = run("compare", rewrite("f16.gguf", "early.gguf", {"tokenizer.ggml.eos_token_id": 100}), expect="mismatch")
    assert result.causes == ["stop_tokens"]


def test_builds_with_other_structs_give_the_same_verdicts(use):
    use()
    builds = [f"--test=llamacpp:lib={ggufs.build(name)}" for name in ("llama", "llama-8646", "llama-6441")]
    sound = run("compare", "f32.gguf", *builds, expect="match").json["comparisons"]
    assert len({each["test"]["version"] for each in sound}) == 3
    assert [each["checks"][1]["precision"] for each in sound] == ["fp32"] * 3
    broken = rewrite("q4_0.gguf", "broken.gguf", change=times("blk.1.ffn_down.weight", 2))
    for each in run("locate", broken, *builds, expect="mismatch").json["comparisons"]:
        assert [culprit["nodes"] for culprit in each["culprits"]] == [["blk.1.ffn_down.weight"]]
    twinrun(
        "compare",
        "q4_0.gguf",
        "--ref",
        builds[0][7:],
        builds[2],
        "--prompts",
        "prompts.txt",
        "--steps",
        5,
        expect="match",
    )


def test_a_build_whose_struct_is_not_known_is_refused(use):
    use()
    functions = (
        "void llama_log_set(void) {} long ggml_backend_reg_count(void) { return 1; } void llama_backend_init(void) {}"
    )
    params = "struct P { int w[30]; }; struct P llama_context_default_params(void) "
    params += "{ return (struct P){{512, 2048, 512, 1, 4, 4, -1, -1, -1, -1}}; }"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "libllama.so"], input=(functions + params).encode(), check=True
    )
    result = run("compare", "f32.gguf", "--test", "llamacpp:lib=.", expect=3)
    assert "llama_context_params is laid out in a way that is not known" in result.comparison["error"]["message"]


def test_a_file_can_be_the_reference(use):
    use()
    assert {"nodes", "weights"} <= set(checks(run("compare", "q4_0.gguf", reference="f16.gguf", expect="match")))
    broken = rewrite("q4_0.gguf", "broken.gguf", change=times("blk.0.attn_output.weight", 1.5))
    assert run("locate", broken, reference="f16.gguf", expect="mismatch").culprits == [["blk.0.attn_output.weight"]]


def test_a_split_file_and_a_prompt_longer_than_the_first_context(use):
    use()
    Path("split").mkdir()
    convert("original", "split/model.gguf", "f32", "--split-max-tensors", "8", pre="gpt-2")
    Path("prompts.txt").write_text("x" * 510)
    assert len(run("compare", "split", expect="match").json["provenance"]["files"]) == 5
    assert "Name the file that ends in" in run("compare", "split/model-00002-of-00003.gguf", expect=2).error["message"]
    Path("split/model-00003-of-00003.gguf").unlink()
    assert "is missing" in run("compare", "split/model-00001-of-00003.gguf", expect=2).error["message"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "it starts with b''"),
        (lambda data: b"<html>" + data, "it starts with b'<htm'"),
        (lambda data: data[:500], "its header is damaged or cut short"),
        (lambda data: data[:-100], "it is cut short"),
        (lambda data: data[:16] + (2**31).to_bytes(8, "little") + data[24:], "its header is damaged"),
        (lambda data: data[:24] + (2**33).to_bytes(8, "little") + data[32:], "its header is damaged"),
    ],
)
@pytest.mark.parametrize("build", ["llama", "llama-6441"])
def test_a_damaged_file_is_bad_input(made, damage, words, build):
    Path("bad.gguf").write_bytes(damage((made("llama") / "q4_0.gguf").read_bytes()))
    assert (
        words
        in twinrun("run", "bad.gguf", "--on", f"llamacpp:lib={ggufs.build(build)}", "--save", "out", expect=2).error[
            "message"
        ]
    )


def test_inspect_eval_bench_and_suite_take_a_file(use):
    use()
    described = twinrun("inspect", "q4_0.gguf", expect=0).json
    assert (described["precision"], described["operators"]["q4_0"]) == ("int4", 15)
    [scored] = twinrun("eval", "f32.gguf", "--data", "prompts.txt", "--on", "llamacpp:precision=fp32", expect=0).json[
        "results"
    ]
    model, tokenizer = (
        each.from_pretrained("original") for each in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )
    texts = [tokenizer(text, return_tensors="pt")["input_ids"] for text in ggufs.PROMPTS.splitlines()]
    losses = [model(ids, labels=ids).loss.item() for ids in texts]
    assert scored["metrics"]["perplexity"] == pytest.approx(
        np.exp(np.average(losses, weights=[ids.numel() - 1 for ids in texts])), rel=1e-4
    )
    sides = ["--on", "torch", "--on", "llamacpp:model=q4_0.gguf"]
    assert (
        1e-4
        < twinrun("eval", "original", "--data", "prompts.txt", *sides, expect=0).json["results"][1]["metrics"]["kl"]
        < 0.1
    )
    timed = twinrun("bench", "q4_0.gguf", "--prompts", "prompts.txt", "--steps", 4, "--iterations", 2, expect=0).json
    assert "tokens_per_s" in json.dumps(timed)
    Path("suite.yaml").write_text(
        "{version: 1, backends: [llamacpp], models: [{model: q4_0.gguf, original: f16.gguf}]}"
    )
    twinrun("suite", "suite.yaml", expect=0)
    assert api.compare(model, "q8_0.gguf", prompts=["the cat"], steps=3).verdict == "match"


def save_bert(folder, kind):
    torch.manual_seed(0)
    # llama.cpp takes BERT's own numbers for the special tokens.
    words = [
        "[PAD]",
        *(f"[unused{i}]" for i in range(99)),
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *string.ascii_lowercase,
    ]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_labels=1,
        initializer_range=0.2,
    )
    kind(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    Path("prompts.txt").write_text(ggufs.PROMPTS)


def test_an_embedding_model_is_compared_with_its_pooling():
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    save_bert("network", transformers.BertModel)
    SentenceTransformer(modules=[modules.Transformer("network"), modules.Pooling(32, "mean")], device="cpu").save(
        "original"
    )
    convert("network", "plain.gguf", "f16", pre="bert-bge")
    for pooling, verdict, causes in ((1, "match", []), (2, "mismatch", ["pooling"])):
        path = rewrite("plain.gguf", f"{pooling}.gguf", {"bert.pooling_type": pooling})
        assert twinrun("compare", "original", path, "--prompts", "prompts.txt", expect=verdict).causes == causes


def test_a_reranker_without_its_pooler_and_its_token_types_is_explained():
    save_bert("original", transformers.BertForSequenceClassification)
    result = twinrun(
        "compare",
        "original",
        convert("original", "ranker.gguf", pre="bert-bge"),
        "--prompts",
        "prompts.txt",
        expect="mismatch",
    )
    assert "it has none for 'model.bert.pooler.dense: linear'" in result.notes
    assert "token types" in result.comparison["causes"][-1]["evidence"]
