"""Llamas of any size with seeded weights, in bf16 and as Q4_0 GGUF files from llama.cpp's own converter."""

from __future__ import annotations

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

from measure import FOLDER, ROOT
from sequences import MODEL

sys.path.append(str(ROOT / "tests/e2e/helpers"))
import ggufs

VOCABULARY = 49152  # That of SmolLM2, whose tokenizer they have.
# The original, the converter's file, and two quantized ones.
DISK_BYTES_PER_WEIGHT = 5.2


@dataclass(frozen=True)
class Llama:
    name: str
    width: int
    inner: int
    blocks: int

    @property
    def weights(self) -> int:
        return self.width * (2 * VOCABULARY + self.blocks * (4 * self.width + 3 * self.inner))

    @property
    def folder(self) -> Path:
        return FOLDER / self.name

    @property
    def file(self) -> Path:
        return FOLDER / f"{self.name}.gguf"

    def fits_on_disk(self) -> bool:
        return self.file.exists() or shutil.disk_usage(FOLDER).free > DISK_BYTES_PER_WEIGHT * self.weights

    def save(self) -> None:
        if self.file.exists():
            return
        self._save_original()
        whole = ggufs.convert(self.folder, self.file.with_suffix(".bf16"), "bf16")
        ggufs.quantize(whole, self.file.with_suffix(".part"), "Q4_0").rename(self.file)
        whole.unlink()

    def _save_original(self) -> None:
        heads = self.width // 128
        config = transformers.LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=self.width,
            intermediate_size=self.inner,
            num_hidden_layers=self.blocks,
            num_attention_heads=heads,
            bos_token_id=1,
            eos_token_id=2,
            architectures=["LlamaForCausalLM"],
            dtype="bfloat16",
        )
        config.save_pretrained(self.folder)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(hf_hub_download(MODEL, name), self.folder / name)
        with torch.device("meta"):
            shapes = {name: each.shape for name, each in transformers.LlamaForCausalLM(config).state_dict().items()}
        files = {name: f"model-{name.split('.')[2] if '.layers.' in name else 'ends'}.safetensors" for name in shapes}
        torch.manual_seed(0)
        for file in dict.fromkeys(files.values()):
            save_file(
                {name: self._seeded(name, shape) for name, shape in shapes.items() if files[name] == file},
                self.folder / file,
                {"format": "pt"},
            )
        index = json.dumps({"metadata": {}, "weight_map": files})
        (self.folder / "model.safetensors.index.json").write_text(index, encoding="utf-8")

    def _seeded(self, name: str, shape: torch.Size) -> torch.Tensor:
        values = torch.randn(shape)
        if len(shape) == 1:
            return (1 + 0.1 * values).bfloat16()
        # As in training, a block adds less to the residual stream the more blocks there are.
        share = (2 * self.blocks) ** -0.5 if "o_proj" in name or "down_proj" in name else 1
        return (values if "embed" in name else values.mul_(share * shape[1] ** -0.5)).bfloat16()

    def with_doubled(self, tensor: str) -> Path:
        """Each block of Q4_0 has 18 bytes, and starts with its scale."""
        path = Path(shutil.copy(self.file, self.file.with_suffix(".doubled.gguf")))
        [stored] = [each for each in gguf.GGUFReader(path, "r+").tensors if each.name == tensor]
        stored.data.reshape(-1, 18).view(np.float16)[:, 0] *= 2
        return path


SIZES = [Llama("0.7B", 2048, 5632, 10), Llama("2.2B", 3072, 8192, 17), Llama("7B", 4096, 11008, 32)]
