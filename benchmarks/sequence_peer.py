"""A bare script that steps a transformers model and its ONNX export through the same tokens, and prints their gap.

usage: sequence_peer.py ORIGINAL EXPORT PROMPTS STEPS
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

original, export, prompts, steps = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(original)
model = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32).eval()
options = onnxruntime.SessionOptions()
# Threads that spin between steps would take the cores from PyTorch, and make this peer slower than it need be.
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = onnxruntime.InferenceSession(f"{export}/model.onnx", options)
pasts = [port for port in session.get_inputs() if port.name.startswith("past")]
gap = 0.0
for prompt in Path(prompts).read_text(encoding="utf-8").splitlines():
    new, done, cache = tokenizer(prompt)["input_ids"], 0, None
    state = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts]
    for _ in range(int(steps)):
        with torch.no_grad():
            result = model(torch.tensor([new]), past_key_values=cache, use_cache=True)
        feed = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, done + len(new)), np.int64),
            "position_ids": np.arange(done, done + len(new))[None],
        }
        logits, *state = session.run(None, feed | {port.name: each for port, each in zip(pasts, state, strict=True)})
        expected = result.logits[0, -1].numpy()
        gap = max(gap, float(np.abs(logits[0, -1] - expected).max()))
        new, done, cache = [int(expected.argmax())], done + len(new), result.past_key_values
print(gap)
