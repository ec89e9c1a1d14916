"""What today's exporters write, compared with no flag but the prompts."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import openvino
import pytest
import torch
import transformers
from onnx import numpy_helper
from scipy.io import wavfile

import decoders
import exporters
import twinrun as api
from harness import PROGRAM, twinrun
from media import picture, save_picture
from other_releases import NEWEST_LIBRARY, NEWEST_ONNXRUNTIME

pytestmark = pytest.mark.slow

SIZES = {
    "vocab_size": 64,
    "hidden_size": 96,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "initializer_range": 0.1,
}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 64, "eos_token_id": 0}


def save_tokenizer(folder):
    decoders.save_tokenizer(folder)
    # transformers 4 does not know the class that transformers 5 names.
    config = Path(folder, "tokenizer_config.json")
    config.write_text(json.dumps({**json.loads(config.read_text()), "tokenizer_class": "PreTrainedTokenizerFast"}))


def original(name="Llama", kind="ForCausalLM", **settings):
    torch.manual_seed(0)
    model = getattr(transformers, name + kind)(getattr(transformers, f"{name}Config")(**{**SIZES, **settings})).eval()
    model.save_pretrained("original")
    save_tokenizer("original")
    Path("prompts.txt").write_text("w1 w2 w3 w4 w5 w6 w7\nw9 w8")
    return model


def run(job, test, *more, expect):
    return twinrun(job, "original", test, "--prompts", "prompts.txt", "--steps", 6, *more, expect=expect)


def verdicts(result):
    return {check["name"]: check["verdict"] for check in result.comparison["checks"]}


def scale_weight(path, is_meant, factor):
    model = onnx.load(path)
    [node] = [each for each in model.graph.node if is_meant(each)]
    [weight] = [each for each in model.graph.initializer if each.name == node.input[1 + ("NBits" in node.op_type)]]
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(factor), weight.name))
    onnx.save(model, path)
    return node.name


def test_the_builder_of_onnxruntime_genai():
    original()
    result = run("compare", exporters.genai("original", "genai"), expect="match")
    assert (verdicts(result)["padded_batch"], "padded on the right" in result.notes) == ("match", True)
    layer = scale_weight("genai/model.onnx", lambda node: "layers.1/mlp/down_proj" in node.name, 2)
    assert run("locate", "genai", expect="mismatch").culprits == [[layer]]


def test_a_window_that_is_shorter_than_the_prompt():
    original("Mistral", sliding_window=4)
    run("compare", exporters.optimum("onnx", "original", "export", "text-generation-with-past"), expect="match")
    layer = scale_weight("export/model.onnx", lambda node: node.name.endswith("layers.1/self_attn/o_proj/MatMul"), 1.5)
    [nodes] = run("locate", "export", expect="mismatch").culprits
    assert layer in nodes


def test_a_hybrid_of_convolutions_and_attention():
    original("Lfm2", layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False)
    NEWEST_ONNXRUNTIME.install()
    newest = f"--test=onnxruntime:lib={NEWEST_LIBRARY}"
    sound = run("compare", exporters.genai("original", "genai", "fp32"), newest, expect="match")
    assert (verdicts(sound)["one_pass"], "Run each prompt alone" in json.dumps(sound.comparison)) == ("match", True)
    model = onnx.load("genai/model.onnx")
    [state] = [each.name for each in model.graph.input if "conv" in each.name]
    for node in model.graph.node:
        node.input[:] = ["negated" if name == state else name for name in node.input]
    model.graph.node.insert(0, onnx.helper.make_node("Neg", [state], ["negated"]))
    onnx.save(model, "genai/model.onnx")
    result = run("compare", "genai", newest, expect="mismatch")
    assert (result.causes, result.comparison["sequence"]["first_wrong_step"]) == (["cache"], 2)


def test_the_state_of_mamba():
    """No exporter that installs here writes it, so the other side is PyTorch without a state."""
    model = original("Mamba", state_size=8)
    for factor, verdict in ((1, "match"), (1.05, "mismatch")):
        model.backbone.layers[0].mixer.A_log.data *= factor
        result = api.compare("original", lambda input_ids: model(torch.as_tensor(input_ids)).logits, steps=4)
        assert result.verdict == verdict


def test_a_cache_of_fixed_length():
    from transformers.integrations.executorch import convert_and_export_with_cache

    model = original()
    model.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 16, "device": "cpu"},
    )
    torch.export.save(convert_and_export_with_cache(model), "sound.pt2")
    assert run("compare", "sound.pt2", expect="match").outputs[0]["samples"] == 12
    model.model.layers[1].self_attn.k_proj.weight.data *= 1.1
    torch.export.save(convert_and_export_with_cache(model), "broken.pt2")
    run("compare", "broken.pt2", expect="mismatch")


def test_a_decoder_that_reads_pictures_and_text():
    save_tokenizer("original")
    part = "{{ 'w61 ' if part.type == 'image' else part.text }}"
    template = "{% for each in messages %}{% for part in each.content %}" + part + "{% endfor %}{% endfor %}"
    exporters.with_transformers_4(f"""if True:
        import torch, transformers as t
        torch.manual_seed(0)
        sight = t.CLIPVisionConfig(16, 16, 16, 2, 2, image_size=16, patch_size=8)
        config = t.LlavaConfig(sight, t.LlamaConfig(**{SIZES}), image_token_index=63, image_seq_length=4)
        t.LlavaForConditionalGeneration(config).save_pretrained("original")
        pictures = t.CLIPImageProcessor(size=16, crop_size=16)
        tokenizer = t.AutoTokenizer.from_pretrained("original", extra_special_tokens={{"image_token": "w61"}})
        t.LlavaProcessor(pictures, tokenizer, 8, "default", {template!r}, "w61", 1).save_pretrained("original")""")
    exporters.optimum("openvino", "original", "export", "image-text-to-text")
    save_picture("chats/photo.png", picture(30, 20))
    content = [{"type": "image", "path": "photo.png"}, {"type": "text", "text": "w3 w4"}]
    Path("chats/chats.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": content}]}))
    arguments = ["original", "export", "--steps", 3, "--prompts"]
    twinrun("compare", *arguments, "chats/chats.jsonl", expect="match")
    model = openvino.Core().read_model("export/openvino_vision_embeddings_model.xml")
    result = model.get_results()[0]
    result.input(0).replace_source_output(openvino.opset13.multiply(result.input_value(0), np.float32(2)).output(0))
    openvino.save_model(model, "doubled.xml", False)
    for suffix in ("xml", "bin"):
        Path(f"doubled.{suffix}").replace(f"export/openvino_vision_embeddings_model.{suffix}")
    twinrun("compare", *arguments, "chats/photo.png", expect="mismatch")
    Path("prompts.txt").write_text("w3 w4")
    unreached = twinrun("compare", *arguments, "prompts.txt", expect="match").comparison["unreached"]
    assert "no prompt had a picture" in json.dumps(unreached)


def test_speech_in_int8_on_two_clips():
    decoders.whisper("original", seconds=30)
    save_tokenizer("original")
    Path("original/generation_config.json").unlink()
    exporters.optimum(
        "openvino", "original", "export", "automatic-speech-recognition-with-past", "--weight-format", "int8"
    )
    save_tokenizer("export")  # optimum has put Whisper's usual one in its place.
    for name in ("vocab.json", "added_tokens.json", "special_tokens_map.json"):
        Path("export", name).unlink()
    Path("clips").mkdir()
    for seed in range(2):
        wavfile.write(
            f"clips/{seed}.wav", 16000, np.random.default_rng(seed).normal(0, 0.1 + seed, 8000).astype(np.float32)
        )
    result = twinrun("compare", "original", "export", "--prompts", "clips", "--steps", 4, expect="match")
    assert result.outputs[0]["samples"] == 8


@pytest.mark.filterwarnings("ignore")
def test_an_optimiser_that_cannot_load_a_file_is_named_with_the_level_that_can():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    norms = [transformers.models.llama.modeling_llama.LlamaRMSNorm(8) for _ in range(2)]
    for norm in norms:
        norm.weight.data += torch.rand(8)
    net = torch.nn.Sequential(torch.nn.Linear(8, 8), norms[0], torch.nn.Linear(8, 8), norms[1])
    torch.onnx.export(net.eval(), (torch.ones(1, 3, 8),), "net.onnx", dynamo=False)
    onnx.save(convert_float_to_float16(onnx.load("net.onnx"), keep_io_types=True), "half.onnx")
    done = subprocess.run([PROGRAM, "compare", "net.onnx", "half.onnx"], capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert (done.returncode, said.count("which does not exist"), "loads with opt=extended" in said) == (3, 1, True), (
        said
    )
    twinrun("compare", "net.onnx", "half.onnx", "--test", "onnxruntime:opt=extended", expect="match")
