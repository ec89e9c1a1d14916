"""A bare script that steps a transformers model and its GGUF file through the same tokens, and prints their gap.

usage: gguf_peer.py ORIGINAL FILE PROMPTS STEPS

It calls libllama through twinrun's binding, as no other fits every build.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

from twinrun.workers.llamacpp_api import open_library

original, file, prompts, steps = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(original)
model = transformers.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32).eval()
library = open_library("")
settings = {"threads": torch.get_num_threads(), "cache_type": "f16", "flash_attention": None, "pooling": None}
context = library.open_context(library.load_model(Path(file)), 512, settings)
gap = 0.0
for prompt in Path(prompts).read_text(encoding="utf-8").splitlines():
    new, cache = tokenizer(prompt)["input_ids"], None
    library.llama_memory_clear(library.llama_get_memory(context), False)
    for _ in range(int(steps)):
        with torch.no_grad():
            result = model(torch.tensor([new]), past_key_values=cache, use_cache=True)
        library.decode(context, np.array(new, np.int32), False)
        expected = result.logits[0, -1].numpy()
        logits = np.ctypeslib.as_array(library.llama_get_logits_ith(context, -1), expected.shape)
        gap = max(gap, float(np.abs(logits - expected).max()))
        new, cache = [int(expected.argmax())], result.past_key_values
print(gap)
