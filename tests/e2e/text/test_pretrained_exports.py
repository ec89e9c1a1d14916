"""Pretrained models, through the converters that people use."""

from pathlib import Path

import numpy as np
import onnx
import openvino
import pytest
from onnx import numpy_helper
from scipy.io import wavfile

import exporters
import ggufs
from harness import twinrun

pytestmark = pytest.mark.large


@pytest.fixture
def smol():
    Path("prompts.txt").write_text("Once upon a time, there was a small")
    return exporters.pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture
def run(smol):
    return lambda job, test, expect: twinrun(job, smol, test, "--prompts", "prompts.txt", expect=expect)


def test_smollm2_from_onnxruntime_genai(smol, run):
    run("compare", exporters.genai(smol, "genai"), "match")
    model = onnx.load("genai/model.onnx")
    [node] = [each for each in model.graph.node if "layers.12/mlp/down_proj" in each.name]
    [scales] = [each for each in model.graph.initializer if each.name == node.input[2]]
    scales.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scales) * 2, scales.name))
    onnx.save(model, "genai/model.onnx")
    assert run("locate", "genai", "mismatch").culprits == [[node.name]]


def test_smollm2_from_optimum_intel(smol, run):
    exporters.optimum(
        "openvino", smol, "ir", "text-generation-with-past", "--weight-format", "int4", "--group-size", 64
    )
    run("compare", "ir", "match")
    model = openvino.Core().read_model("ir/openvino_model.xml")
    [scales] = [
        each
        for each in model.get_ops()
        if each.get_friendly_name().endswith("layers.12.mlp.down_proj._openvino_orig_weight/scale")
    ]
    for reader in scales.output(0).get_target_inputs():
        reader.replace_source_output(openvino.opset13.constant(scales.get_data() * np.float16(2)).output(0))
    openvino.save_model(model, "doubled.xml", False)
    for suffix in ("xml", "bin"):
        Path(f"doubled.{suffix}").replace(f"ir/openvino_model.{suffix}")
    [nodes] = run("locate", "ir", "mismatch").culprits
    assert all("layers.12.mlp.down_proj" in node for node in nodes), nodes


def test_whisper_in_int8_hears_a_second_clip():
    whisper = exporters.pretrained("openai/whisper-tiny")
    exporters.optimum("openvino", whisper, "ir", "automatic-speech-recognition-with-past", "--weight-format", "int8")
    Path("clips").mkdir()
    for pitch in (200, 900):
        wavfile.write(
            f"clips/{pitch}.wav", 16000, np.sin(np.arange(16000) * pitch * 2 * np.pi / 16000).astype(np.float32)
        )
    twinrun("compare", whisper, "ir", "--prompts", "clips", "--steps", 4, "--quick", expect="match")


def test_smollm2_as_gguf(smol, run):
    result = run("compare", ggufs.convert(smol, "f16.gguf", "f16"), "match")
    assert "The reference is the wrong side" in result.notes
    for kind in ("Q8_0", "Q4_K_M"):
        run("compare", ggufs.quantize("f16.gguf", f"{kind}.gguf", kind), "match")


def test_faults_inside_q4_k_m_are_named(smol, run):
    ggufs.quantize(ggufs.convert(smol, "f16.gguf", "f16"), "sound.gguf", "Q4_K_M")
    result = run("compare", ggufs.rewrite("sound.gguf", "rope.gguf", {"llama.rope.freq_base": 10000.0}), "mismatch")
    assert "llama.rope.freq_base is 10000" in result.comparison["causes"][0]["evidence"]
    doubled = ggufs.rewrite("sound.gguf", "doubled.gguf", change=ggufs.times("blk.12.attn_output.weight", 2))
    assert run("locate", doubled, "mismatch").culprits == [["blk.12.attn_output.weight"]]


def test_a_reranker_loses_its_pooler_and_its_token_types():
    original = exporters.pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")
    Path("prompts.txt").write_text("How many people live in Berlin?\nBerlin has a population of 3.5 million.")
    result = twinrun(
        "compare", original, ggufs.convert(original, "f32.gguf"), "--prompts", "prompts.txt", expect="mismatch"
    )
    assert "pooler.dense" in result.notes
    assert "token types" in result.comparison["causes"][-1]["evidence"]
