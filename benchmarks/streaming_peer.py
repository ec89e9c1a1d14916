"""What `compare` of a large model cannot do without: llama.cpp's own run, and one streamed pass of the original.

usage: streaming_peer.py ORIGINAL FILE PROMPTS STEPS

llama.cpp writes the tokens. All prompts then go through one block of the Llama, into which each block's weights are
copied in turn.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors import safe_open
from transformers.models.llama import modeling_llama as llama

from twinrun.workers.llamacpp_api import open_library

original, file, prompts, steps = Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4])
tokenizer = transformers.AutoTokenizer.from_pretrained(original)
config = transformers.AutoConfig.from_pretrained(original, attn_implementation="sdpa")
files = json.loads((original / "model.safetensors.index.json").read_bytes())["weight_map"]


def stored(name: str) -> torch.Tensor:
    with safe_open(original / files[name], "pt") as tensors:
        found: torch.Tensor = tensors.get_tensor(name)
        return found


library = open_library("")
settings = {"threads": torch.get_num_threads(), "cache_type": "f16", "flash_attention": None, "pooling": None}
model = library.load_model(file)
context = library.open_context(model, 512, settings)
rows, logits = [], []
for prompt in prompts.read_text(encoding="utf-8").splitlines():
    tokens = tokenizer(prompt)["input_ids"]
    library.llama_memory_clear(library.llama_get_memory(context), False)
    for step in range(steps):
        library.decode(context, np.array(tokens[-1:] if step else tokens, np.int32), False)
        logits.append(np.ctypeslib.as_array(library.llama_get_logits_ith(context, -1), [config.vocab_size]).copy())
        tokens.append(int(logits[-1].argmax()))
    rows.append(torch.tensor(tokens[:-1]))
library.llama_free(context)
library.llama_model_free(model)

torch.set_grad_enabled(False)
with torch.device("meta"):
    block = llama.LlamaDecoderLayer(config, 0)
block.to_empty(device="cpu")
hidden = stored("model.embed_tokens.weight")[torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)].float()
angles = llama.LlamaRotaryEmbedding(config)(hidden, torch.arange(hidden.shape[1])[None])
for index in range(config.num_hidden_layers):
    for name, weights in block.named_parameters():
        weights.copy_(stored(f"model.layers.{index}.{name}"))
    hidden = block(hidden, position_embeddings=angles)
last = torch.cat([hidden[row, len(tokens) - steps : len(tokens)] for row, tokens in enumerate(rows)])
normed = torch.nn.functional.rms_norm(last, last.shape[1:], stored("model.norm.weight").float(), config.rms_norm_eps)
expected = (normed @ stored("lm_head.weight").float().T).numpy()
print(np.linalg.norm(np.stack(logits) - expected) / np.linalg.norm(expected))
