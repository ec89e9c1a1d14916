"""The matrix of benchmarks/planted_faults.py, with every row and every converter, on small seeded models."""

import dataclasses
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import decoders
from harness import PROGRAM, ROOT

sys.path.append(str(ROOT / "benchmarks"))
import matrix
import subjects

pytestmark = pytest.mark.slow

PICTURES = """
import torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.norm = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.norm.weight.data.uniform_(0.5, 2)
    def forward(self, x):
        return (x + self.norm(self.b(self.a(x).relu()))).relu()
def build():
    torch.manual_seed(0)
    head = nn.Conv2d(16, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 32)
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), Block(), *head).eval()
"""
WORDS = """
import torch, transformers
class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = dict(vocab_size=64, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128)
        config = transformers.BertConfig(initializer_range=0.06, attn_implementation="eager", **sizes)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        for name, bias in self.bert.named_parameters():
            if name.endswith("bias"):
                bias.data.normal_(0, 0.1)
    def forward(self, input_ids):
        return self.bert(input_ids).last_hidden_state
def build():
    torch.manual_seed(0)
    return Encoder().eval()
"""


def small_subject(name, folder):
    random = np.random.default_rng(0)
    if name == "resnet18":
        samples = [{"image": each} for each in random.standard_normal((8, 1, 3, 14, 14), np.float32)]
        return subjects.from_source(name, PICTURES, samples, samples[:4], folder)
    if name == "minilm":
        samples = [{"input_ids": each} for each in random.integers(0, 64, (8, 1, 16))]
        return subjects.from_source(name, WORDS, samples, samples[:4], folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=64, num_key_value_heads=2, initializer_range=0.06, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(original := folder / "original")
    decoders.save_tokenizer(original)
    return subjects.from_llama(name, original, "w1 w9 w20 w3 w40 w5 w6 w50", folder / "export")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", matrix.ROWS, ids=lambda row: row.name)
def test_the_sound_conversion_matches_and_each_fault_is_located(row):
    trials = matrix.Trials(dataclasses.replace(row, largest=2), small_subject(row.subject, Path.cwd()), PROGRAM)
    outcomes = [trials.sound(), *(trial() for trial in trials.faulty(2, 0))]
    assert [each.remark for each in outcomes if each.remark] == []
    counts = sum((each.counts for each in outcomes), Counter())
    assert (counts["sound match"], counts["mismatch"], counts["located"]) == (1, 2, 2)
