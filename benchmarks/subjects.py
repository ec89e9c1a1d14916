"""The models of the matrix of planted faults, each as PyTorch and as ONNX, with real inputs."""

from __future__ import annotations

import runpy
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download

import pretrained
from conversions import SENTENCES, Network, Sample

RESNET = """
import timm
def build():
    return timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
"""
MINILM = """
import torch, transformers
class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.bert = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False, attn_implementation="eager")
    def forward(self, input_ids):
        return self.bert(input_ids).last_hidden_state
def build():
    return Encoder().eval()
"""
PROMPT = "The capital of France is Paris, and the capital of Italy is"


@dataclass(frozen=True)
class Subject:
    network: Network
    original: str  # As twinrun takes the PyTorch model.
    samples: list[Sample]  # Those that are judged, as the ONNX model takes them.
    options: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return self.network.model.parent

    def module(self) -> Any:
        return runpy.run_path(self.original.rpartition(":")[0], run_name="model")["build"]().requires_grad_(False)


def from_source(name: str, source: str, calibration: list[Sample], samples: list[Sample], folder: Path) -> Subject:
    """`source` defines build(), whose module takes one tensor."""
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(source)
    for index, sample in enumerate(samples):
        np.save(folder / f"inputs/{index}.npy", next(iter(sample.values())))
    network = Network(name, folder / "model.onnx", calibration, samples[0])
    subject = Subject(network, f"{folder}/model.py:build", samples, ("--inputs", str(folder / "inputs")))
    if not network.model.exists():
        example = tuple(map(torch.from_numpy, samples[0].values()))
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                subject.module(), example, network.model, input_names=list(samples[0]), opset_version=17, dynamo=False
            )
    return subject


def resnet18(folder: Path) -> Subject:
    photos = [{"image": pretrained.normalised(each)} for each in pretrained.picture_paths()]
    mirrored = [{"image": each["image"][..., ::-1].copy()} for each in photos]
    return from_source("resnet18", RESNET, photos[2:] + mirrored, photos[:4], folder)


def minilm(folder: Path) -> Subject:
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    rows = [{"input_ids": np.array([tokenizer(each).input_ids[:18]])} for each in SENTENCES]
    return from_source("minilm", MINILM, rows[2:], rows[:4], folder)


class CachedLlama(torch.nn.Module):
    """A Llama with the ports of optimum's exports, which has its cache among its inputs and outputs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> Any:
        body, presents, before = self.model.model, [], past[0].shape[2]
        states = body.embed_tokens(ids)
        cos, sin = (each[:, None] for each in body.rotary_emb(states, positions))
        is_earlier = torch.arange(before + ids.shape[1])[None] <= torch.arange(ids.shape[1])[:, None] + before
        allowed = is_earlier & (mask[:, None, None] > 0)
        for index, layer in enumerate(body.layers):
            own, normed = layer.self_attn, layer.input_layernorm(states)
            query, key, value = (
                each(normed).unflatten(-1, (each.out_features // own.head_dim, own.head_dim)).transpose(1, 2)
                for each in (own.q_proj, own.k_proj, own.v_proj)
            )
            half = own.head_dim // 2
            query, key = (
                each * cos + torch.cat([-each[..., half:], each[..., :half]], -1) * sin for each in (query, key)
            )
            presents += [torch.cat([past[2 * index], key], 2), torch.cat([past[2 * index + 1], value], 2)]
            key, value = (
                each[:, :, None].expand(-1, -1, own.num_key_value_groups, -1, -1).flatten(1, 2)
                for each in presents[-2:]
            )
            scores = torch.where(allowed, query @ key.transpose(2, 3) * own.scaling, torch.tensor(-1e9))
            states = states + own.o_proj((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))
            states = states + layer.mlp(layer.post_attention_layernorm(states))
        return self.model.lm_head(body.norm(states)), *presents


def from_llama(name: str, original: Path, prompt: str, folder: Path) -> Subject:
    """`original` is a transformers folder."""
    config = transformers.AutoConfig.from_pretrained(original)
    ids = np.array([transformers.AutoTokenizer.from_pretrained(original)(prompt).input_ids])
    slots = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]

    def inputs(past: int) -> Sample:
        cache = np.zeros((1, config.num_key_value_heads, past, config.head_dim), np.float32)
        tokens = {"input_ids": ids, "attention_mask": np.ones((1, past + ids.size), np.int64)}
        return {
            **tokens,
            "position_ids": past + np.arange(ids.size)[None],
            **{f"past_key_values.{each}": cache for each in slots},
        }

    network = Network(name, folder / "model.onnx", [inputs(0)], inputs(0))
    if not network.model.exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original / "config.json", folder / "config.json")
        model = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
        axes = {key: {0: "batch", 2: "past"} if "past" in key else {0: "batch", 1: key} for key in inputs(3)}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                CachedLlama(model).eval(),
                tuple(map(torch.from_numpy, inputs(3).values())),
                network.model,
                input_names=list(axes),
                output_names=["logits", *(f"present.{each}" for each in slots)],
                dynamic_axes=axes,
                opset_version=17,
                dynamo=False,
            )
    (folder / "prompts.txt").write_text(prompt)
    return Subject(network, str(original), [network.sample], ("--prompts", str(folder / "prompts.txt"), "--steps", "4"))


def smollm2(folder: Path) -> Subject:
    original = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "model.safetensors"]
    )
    return from_llama("smollm2", Path(original), PROMPT, folder)
