"""Chats as prompts, sides that declare no inputs, and the texts that the two sides write."""

import json
import shutil
import sys
from pathlib import Path

import onnx
import pytest
import torch
import transformers

import decoders
import twinrun as api
from harness import twinrun

pytestmark = pytest.mark.slow

TEMPLATE = "{% for m in messages %}w60 {{ m.content }} {% endfor %}{% if add_generation_prompt %}w61{% endif %}"
CHAT = [{"role": "system", "content": "w1"}, {"role": "user", "content": "w2 w3"}]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt") / "original"
    model = decoders.gpt(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return model, folder


@pytest.fixture
def export(saved):
    Path("prompts.txt").write_text("\n".join(decoders.PROMPTS))
    shutil.copytree(saved[1], "original")
    return lambda fault="": decoders.export_gpt(*saved, fault or "sound", fault)


def test_a_chat_goes_through_the_references_template(export, saved):
    Path("chats.jsonl").write_text(json.dumps({"messages": CHAT}) + '\n{"text": "w5 w6"}\n')
    Path("texts.txt").write_text("w60 w1 w60 w2 w3 w61\nw5 w6")
    export()
    of_chats, of_texts = (
        twinrun("compare", "original", "sound", "--prompts", name, "--steps", 3, expect="match").comparison["sequence"]
        for name in ("chats.jsonl", "texts.txt")
    )
    assert of_chats["perplexity"] == of_texts["perplexity"]
    result = api.compare("original", "sound", prompts=[CHAT, "w5 w6"], steps=3)
    assert result.json["comparisons"][0]["sequence"]["perplexity"] == of_texts["perplexity"]


def test_a_template_that_differs_only_on_the_users_chat_is_named(export):
    Path(export(), "chat_template.jinja").write_text(TEMPLATE.replace("m.content", "m.content.replace('w3', 'w4')"))
    Path("chats.jsonl").write_text(json.dumps({"messages": CHAT}))
    result = twinrun("compare", "original", "sound", "--prompts", "chats.jsonl", "--steps", 2, expect="mismatch")
    assert result.causes == ["chat_template"]


@pytest.mark.parametrize("line", ['{"messages": "hello"}', '{"messages": []}', '{"messages": [{"content": "w1"}]}'])
def test_a_line_that_is_no_chat_is_refused(export, line):
    Path("chats.jsonl").write_text(json.dumps({"messages": CHAT}) + "\n" + line)
    message = twinrun("compare", "original", export(), "--prompts", "chats.jsonl", expect=2).error["message"]
    assert "chats.jsonl:2 has no list of messages" in message


def test_both_sides_texts_are_shown_from_the_first_token_that_differs(export, saved):
    arguments = ["--prompts", "prompts.txt", "--steps", 8, "--html", "page.html"]
    texts = twinrun("compare", "original", export("restart"), *arguments, expect="mismatch").comparison["sequence"][
        "texts"
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained("original")
    ids = tokenizer(decoders.PROMPTS[int(texts["prompt"].split()[1]) - 1], return_tensors="pt")["input_ids"]
    written = tokenizer.decode(saved[0].generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :])
    assert (texts["shared"] + " " + texts["reference"]).strip() == written
    assert texts["reference"].split()[0] != texts["test"].split()[0]
    assert texts["test"] in Path("page.html").read_text()


@pytest.mark.parametrize(("factor", "verdict"), [(1, "match"), (1.01, "mismatch")])
def test_a_callable_and_a_program_take_prompts(export, saved, factor, verdict):
    def logits_of(input_ids):
        return factor * saved[0](torch.as_tensor(input_ids)).logits.numpy()

    assert api.compare("original", logits_of, prompts=decoders.PROMPTS, steps=3).verdict == verdict
    Path("run.py").write_text(f"""if True:
        import sys, numpy as np, onnxruntime
        session = onnxruntime.InferenceSession("{export()}/model.onnx")
        empty = {{each.name: np.zeros((1, 2, 0, 16), np.float32) for each in session.get_inputs()[3:]}}
        np.savez(sys.argv[2], logits={factor} * session.run(["logits"], {{**np.load(sys.argv[1]), **empty}})[0])""")
    program = f"exec:{sys.executable} run.py {{inputs}} {{outputs}}"
    twinrun("compare", "original", "--test", program, "--prompts", "prompts.txt", "--steps", 2, expect=verdict)


def test_a_refusal_that_follows_from_the_files_comes_before_any_load(export):
    model = onnx.load(f"{export()}/model.onnx")
    model.graph.input.append(onnx.helper.make_tensor_value_info("mood", onnx.TensorProto.FLOAT, [1]))
    onnx.save(model, "sound/model.onnx")
    # The reference would fail to load, and that would be the error.
    sides = ["original", "sound", "--ref", "torch:python=/nowhere"]
    assert "takes 'mood'" in twinrun("compare", *sides, "--prompts", "prompts.txt", expect=2).error["message"]
