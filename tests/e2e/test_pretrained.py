"""Pretrained networks from Hugging Face, with no tolerance given."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download

import faults
import pretrained
from damage import damage
from harness import PROGRAM, ROOT, fake, twinrun

BOTH_RUNTIMES = ["--test", "onnxruntime", "--test", "openvino"]


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        return self.model(image).logits


def fetched(fetch):
    try:
        return fetch()
    except (OSError, RuntimeError) as error:
        pytest.skip(f"the weights could not be fetched: {type(error).__name__}")


def exported(factory, model, dynamo=False):
    folder = factory.mktemp("model")
    torch.export.save(torch.export.export(model, (torch.zeros(1, 3, 224, 224),)), folder / "net.pt2")
    pretrained.export_onnx(model, folder / "net.onnx", dynamo)
    return folder / "net.pt2", folder / "net.onnx", ["--inputs", pretrained.save_samples(folder / "samples", 2)]


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    model = fetched(lambda: transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))
    return exported(tmp_path_factory, Logits(model).eval(), dynamo=True)


@pytest.fixture
def minilm():
    model, words = (
        fetched(lambda name=name: hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
        for name in ("onnx/model.onnx", "tokenizer.json")
    )
    tokenizer = tokenizers.Tokenizer.from_file(words)
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(
        ["Where did my detections go?", "The engine gives other answers than the original model did."]
    )
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    np.savez("text.npz", **{name: [getattr(row, field) for row in rows] for name, field in fields.items()})
    return [model, "--inputs", "text.npz"]


def test_resnet18_matches(tmp_path_factory):
    original, export, inputs = exported(tmp_path_factory, fetched(lambda: pretrained.resnet(18)))
    twinrun("compare", original, export, *inputs, *BOTH_RUNTIMES, "--test", "iree", "--test", "opencv", expect="match")


def test_vit_matches(vit):
    original, export, inputs = vit
    twinrun("compare", original, export, *inputs, *BOTH_RUNTIMES, expect="match")


def test_minilm_matches(minilm):
    twinrun("compare", *minilm, *BOTH_RUNTIMES, expect="match")
    twinrun("compare", minilm[0], *BOTH_RUNTIMES, expect="match")


def test_two_faults_in_resnet50_are_found():
    model = onnx.load(pretrained.export_onnx(fetched(lambda: pretrained.resnet(50)), Path("net.onnx")))
    guilty = [
        faults.add_padded_pool(model, faults.find_node(model, "Conv", scope))
        for scope in ("layer1.1/conv3", "layer3.2/conv3")
    ]
    onnx.save(model, "net.onnx")
    result = twinrun("locate", "net.onnx", "--inputs", pretrained.save_samples(Path("samples"), 1), expect="mismatch")
    assert sorted(result.culprits) == guilty
    assert any(
        each["descriptions"][1].startswith("layer3.2.conv3: MaxPool(Tensor[1,1024,16,16], kernel=3x3")
        for each in result.comparison["culprits"]
    )


def test_a_fault_in_an_export_of_vit_is_found(vit):
    _, export, inputs = vit
    model = onnx.load(export)
    guilty = damage(
        model, [node.name for node in model.graph.node if node.op_type == "LayerNormalization"][13], "attribute"
    )
    onnx.save(model, "faulty.onnx")
    [culprit] = twinrun("locate", export, "faulty.onnx", *inputs, expect="mismatch").comparison["culprits"]
    assert culprit["nodes"] == [guilty]
    assert culprit["descriptions"][0].startswith(
        "model.vit.layers.6.layernorm_after: LayerNormalization(Tensor[1,197,768]"
    )
    assert "epsilon is 0.01" in culprit["detail"]


def test_a_faulty_kernel_in_minilm_is_found(minilm):
    guilty = faults.find_node(onnx.load(minilm[0]), "Erf", "layer.3").name
    assert twinrun("locate", *minilm, "--test", fake(nodes={guilty: "lookalike"}), expect="mismatch").culprits == [
        [guilty]
    ]


def test_the_demo_runs_without_the_weights():
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "empty"}
    done = subprocess.run(
        [sys.executable, ROOT / "examples/demo.py", PROGRAM, "demo"], env=offline, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "small seeded network" in done.stdout
    assert all(word in done.stdout.rpartition("$ twinrun")[2] for word in ("Culprit", "MaxPool", "Cause"))
