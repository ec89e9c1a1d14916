"""What lies beside the weights: each file is wrong, missing, damaged, and written another way with the same meaning."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import decoders
import text_data
from harness import twinrun
from media import picture, save_picture

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")]

TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
TRUNCATION = {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}


def save_byte_pairs(folder):
    pairs = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    pairs.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    pairs.decoder = tokenizers.decoders.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=60, special_tokens=["</s>", "<unk>", "<end>"], initial_alphabet=["§"], show_progress=False
    )
    pairs.train_from_iterator(["the cat sat on the mat", "Hello World, The Cat é 1"], trainer)
    saved = transformers.PreTrainedTokenizerFast(tokenizer_object=pairs, eos_token="</s>", chat_template=TEMPLATE)
    saved.save_pretrained(folder)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    model = decoders.gpt(folder / "chat")
    decoders.export_gpt(model, folder / "chat", folder / "chat_onnx")
    for name in ("chat", "chat_onnx"):
        save_byte_pairs(folder / name)
        model.generation_config.save_pretrained(folder / name)
    text_data.save_source(text_data.embedder(), folder / "network")
    head = [modules.Transformer(str(folder / "network")), modules.Pooling(32, "mean"), modules.Normalize()]
    for name in ("embedder", "embedder_onnx"):
        SentenceTransformer(modules=head, device="cpu").save(str(folder / name))
    (folder / "embedder_onnx/model.safetensors").unlink()
    model = transformers.AutoModel.from_pretrained(folder / "network", attn_implementation="eager")
    shutil.copy(
        text_data.save_export(model, folder / "export", "last_hidden_state") / "model.onnx", folder / "embedder_onnx"
    )
    return folder


@pytest.fixture
def shipping(originals):
    def copy(name):
        shutil.copytree(originals / f"{name}_onnx", "shipped")
        Path("prompts.txt").write_text("the cat sat\n" if name == "chat" else "\n".join(text_data.sentences(12)))
        steps = ["--steps", "2"] if name == "chat" else []
        return lambda expect, *more, job="compare": twinrun(
            job, originals / name, "shipped", "--prompts", "prompts.txt", *steps, *more, expect=expect
        )

    return copy


def edit(name, change):
    path = Path("shipped", name)
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def found(result):
    return [(cause["kind"], cause["evidence"]) for cause in result.comparison["causes"]]


def swap_rare_tokens(content):
    vocabulary = content["model"]["vocab"]
    vocabulary["¶"] = vocabulary.pop("§")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda content: content.update(normalizer={"type": "Lowercase"}), 'Its normalizer is {"type":"Lowercase"}'),
        (lambda content: content.update(decoder=None), "decodes"),
        (swap_rare_tokens, "differs in 1 token"),
        (lambda content: content.update(truncation=TRUNCATION), "cuts a text at 8 tokens"),
    ],
)
def test_a_tokenizer_that_differs_is_named_with_what_shows_it(shipping, change, words):
    compare = shipping("chat")
    edit("tokenizer.json", change)
    result = compare("mismatch", job="locate")
    [(kind, evidence)] = found(result)
    assert (kind, words in evidence, result.comparison["culprits"]) == ("tokenizer", True, []), evidence
    assert "beside the weights" in result.comparison["location"]["reason"]


def test_a_difference_on_rare_forms_is_a_note_unless_a_prompt_has_one(shipping):
    compare = shipping("chat")
    edit("tokenizer.json", lambda content: content.update(normalizer={"type": "NFC"}))
    assert "only on rare forms" in compare("match").notes
    Path("prompts.txt").write_text("the cat e\u0301 sat")
    [(_, evidence)] = found(compare("mismatch"))
    assert '" e\u0301"' in evidence
    compare("match", "--quick")


def test_files_of_the_same_meaning_match(shipping):
    compare = shipping("chat")
    edit("tokenizer.json", lambda content: None)
    edit("generation_config.json", lambda content: content.update(eos_token_id=[0, 2], do_sample=True))
    Path("shipped/chat_template.jinja").unlink()
    reworded = "{% for each in messages %}{{ '<' + each['role'] + '>' + each['content'] + eos_token }}{% endfor %}"
    edit("tokenizer_config.json", lambda content: content.update(chat_template=reworded))
    result = compare("match")
    assert {"tokenizer", "chat_template", "stop_tokens"} <= {check["name"] for check in result.comparison["checks"]}
    assert "More special tokens end an answer" in result.notes
    assert "do_sample is true" in result.notes


def test_a_wrong_template_and_a_wrong_end_token_are_both_named(shipping):
    compare = shipping("chat")
    Path("shipped/chat_template.jinja").write_text(TEMPLATE.replace("m.content", "m.content | trim"))
    edit("generation_config.json", lambda content: content.update(eos_token_id=[0, 20]))
    causes = dict(found(compare("mismatch")))
    assert list(causes) == ["chat_template", "stop_tokens"]
    assert "user, assistant, user" in causes["chat_template"]


def test_a_template_that_drops_earlier_reasoning_is_another(shipping):
    compare = shipping("chat")
    Path("shipped/chat_template.jinja").write_text(TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]"))
    assert "Add them" in dict(found(compare("mismatch")))["chat_template"]


def test_a_damaged_template_gives_no_match(shipping):
    compare = shipping("chat")
    Path("shipped/chat_template.jinja").write_text(TEMPLATE[:30])
    assert "template fails" in dict(found(compare("mismatch")))["chat_template"]


def test_a_template_runs_in_a_sandbox(shipping):
    compare = shipping("chat")
    Path("shipped/chat_template.jinja").write_text("{{ lipsum.__globals__.os.mkdir('made') }}")
    assert "template fails" in dict(found(compare("mismatch")))["chat_template"]
    assert not Path("made").exists()


def test_missing_files_are_named_in_the_scope(shipping):
    compare = shipping("chat")
    for name in (
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
        "generation_config.json",
        "config.json",
    ):
        Path("shipped", name).unlink()
    assert "no tokenizer and no chat template and no stop tokens" in compare("match").comparison["scope_text"]


def test_damaged_files_give_no_match(shipping):
    compare = shipping("chat")
    for name in ("tokenizer.json", "generation_config.json"):
        Path("shipped", name).write_bytes(Path("shipped", name).read_bytes()[:40])
    assert {each["check"] for each in compare("inconclusive").comparison["not_run"]} == {"tokenizer", "stop_tokens"}


def pool_by_first_token():
    Path("shipped/1_Pooling/config.json").write_text('{"word_embedding_dimension": 32, "pooling_mode_cls_token": true}')


@pytest.mark.parametrize(
    ("change", "verdict", "words"),
    [
        (pool_by_first_token, "mismatch", "by cls pooling + Normalize, and the reference by mean pooling"),
        (lambda: edit("modules.json", list.pop), "mismatch", "another length"),
        (lambda: Path("shipped/1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}'), "match", ""),
        (
            lambda: edit("tokenizer.json", lambda content: content.update(decoder={"type": "Fuse"})),
            "match",
            "tokenizer",
        ),
        (lambda: Path("shipped/modules.json").write_text("[{"), "inconclusive", "modules.json"),
        (lambda: (Path("shipped/modules.json").unlink(), shutil.rmtree("shipped/1_Pooling")), "match", "no pooling"),
    ],
)
def test_the_pooling_is_compared_and_the_pooler_is_not_missed(shipping, change, verdict, words):
    compare = shipping("embedder")
    change()
    assert words in json.dumps(compare(verdict).comparison)


@pytest.mark.parametrize("fault", ["pooling", "tokenizer", None])
def test_in_eval_each_side_uses_its_own_files(shipping, originals, fault):
    shipping("embedder")
    if fault == "pooling":
        pool_by_first_token()

    def shift(content):
        vocabulary = content["model"]["vocab"]
        words = list(vocabulary)[5:]
        vocabulary.update(zip(words, [vocabulary[word] for word in words[1:] + words[:1]], strict=True))

    edit("tokenizer.json", shift if fault == "tokenizer" else lambda content: None)
    sides = ["--on", "torch", "--on", "onnxruntime:model=shipped"]
    command = ["eval", originals / "embedder", "--data", "prompts.txt", *sides, "--max-drop", "0.001"]
    twinrun(*command, expect="mismatch" if fault else "match")


@pytest.mark.parametrize(
    ("name", "change", "verdict", "words"),
    [
        ("preprocessor_config.json", {"resample": 3}, "mismatch", "resample is 3"),
        ("preprocessor_config.json", {"size": 16, "note": "the same"}, "match", '"processor"'),
        ("preprocessor_config.json", "{", "inconclusive", "processor"),
        ("preprocessor_config.json", None, "match", "brings no processor"),
        ("config.json", {"id2label": {"0": "dog", "1": "cat"}}, "mismatch", "id2label.0 is"),
        ("config.json", {"id2label": {"1": "dog", "0": "cat"}}, "match", '"labels"'),
    ],
)
def test_the_processor_and_the_names_of_classes_are_compared(name, change, verdict, words):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=16, patch_size=8, id2label={0: "cat", 1: "dog"})
    transformers.ViTForImageClassification(config).save_pretrained("original")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("original")
    shutil.copytree("original", "shipped")
    if isinstance(change, dict):
        edit(name, lambda content: content.update(change))
    else:
        Path("shipped", name).write_text(change) if change else Path("shipped", name).unlink()
    inputs = ["--inputs", save_picture("photo.png", picture(16, 16)), "--shape", "pixel_values=1,3,16,16"]
    assert words in json.dumps(twinrun("compare", "original", "shipped", *inputs, expect=verdict).comparison)


@pytest.mark.parametrize(("text", "status"), [(None, 0), ('{"id2label": {"0": "ca', 2)])
def test_an_export_whose_names_of_classes_are_missing_or_damaged(text, status):
    text_data.save_source(text_data.classifier(), "original")
    shipped = Path(text_data.save_export(text_data.classifier(), Path("shipped")), "config.json")
    shipped.write_text(text) if text else shipped.unlink()
    Path("prompts.txt").write_text("\n".join(text_data.sentences(12)))
    result = twinrun("compare", "original", "shipped", "--prompts", "prompts.txt", expect=status)
    assert "config.json" in result.error["message"] if text else "labels" not in json.dumps(result.comparison["checks"])


def test_pictures_are_the_prompts_of_a_model_that_describes_them():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder = transformers.ViTConfig(**sizes, image_size=16, patch_size=8, initializer_range=0.3)
    decoder = transformers.GPT2Config(vocab_size=64, n_embd=8, n_layer=1, n_head=2, initializer_range=0.3)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    config.decoder_start_token_id = 1
    model = transformers.VisionEncoderDecoderModel(config)
    for name in ("original", "same", "other"):
        model.encoder.embeddings.patch_embeddings.projection.weight.data *= 1.1 if name == "other" else 1
        model.save_pretrained(name)
        transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(name)
    for index in range(2):
        save_picture(f"pictures/{index}.png", picture(40, 30, index))
    twinrun("compare", "original", "same", "--prompts", "pictures", "--steps", "3", expect="match")
    result = twinrun("compare", "original", "other", "--inputs", "pictures", "--steps", "3", expect="mismatch")
    assert result.comparison["sequence"]["first_wrong_prompt"] == "0.png"


def test_a_folder_of_onnxruntime_genai_is_read_and_padded_on_the_right(shipping):
    compare = shipping("chat")
    Path("prompts.txt").write_text("the cat sat on the mat\nthe cat")
    model = onnx.load("shipped/model.onnx")
    for port in model.graph.input[3:]:
        port.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(model, "shipped/model.onnx")
    assert "its size before the first step is not known" in compare(2).error["message"]
    stated = {"decoder": {"head_size": decoders.WIDTH // decoders.HEADS}, "eos_token_id": 0, "context_length": 64}
    Path("shipped/genai_config.json").write_text(json.dumps({"model": stated}))
    result = compare("match")
    assert "padded_batch" in [check["name"] for check in result.comparison["checks"]]
    assert "padded on the right" in result.notes
    edit("genai_config.json", lambda content: content["model"].update(eos_token_id=5))
    assert [kind for kind, _ in found(compare("mismatch"))] == ["stop_tokens"]
