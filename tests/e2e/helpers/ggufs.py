"""Tiny language models as GGUF files, from llama.cpp's own converter and quantizer, and llama-server on loopback."""

import importlib.util
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from functools import cache
from unittest import mock

import gguf
import numpy as np
import tokenizers
import torch
import transformers

from harness import wait_until
from other_releases import Release, environment

SENTENCEPIECE = Release("sentencepiece", "0.2.3")
TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\\nBe kind.<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ '\\n' + m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
PROMPTS = "the cat sat on the mat\nIt costs 1234"
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "max_position_embeddings": 1024, "initializer_range": 0.1}
ARCHITECTURES = {
    "llama": ("Llama", {}),
    "mistral": ("Mistral", {}),
    "qwen2": ("Qwen2", {}),
    "qwen3": ("Qwen3", {"head_dim": 16}),
    "gemma2": ("Gemma2", {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 4}),
    "gemma3": ("Gemma3", {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 4, "num_hidden_layers": 6}),
    "mixtral": ("Mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    # Its RoPE rotates neighbouring channels in PyTorch too.
    "cohere": ("Cohere", {"logit_scale": 0.5}),
}


def build(name="llama"):
    return environment(name)


@cache
def _converter():
    sys.path.append(str(SENTENCEPIECE.install()))
    spec = importlib.util.spec_from_file_location("converter", build("llama-8646") / "bin/convert_hf_to_gguf.py")
    module = sys.modules["converter"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def convert(folder, path, kind="f32", *more, pre=None):
    """The converter knows a pre-tokenizer by the hash of a published vocabulary, so a made-up one must be named."""
    converter = _converter()
    own = converter.TextModel.get_vocab_base_pre
    with (
        mock.patch.object(sys, "argv", ["convert", str(folder), "--outfile", str(path), "--outtype", kind, *more]),
        mock.patch.object(converter.TextModel, "get_vocab_base_pre", (lambda *_: pre) if pre else own),
        mock.patch.object(converter.Gemma2Model, "_set_vocab_sentencepiece", converter.TextModel._set_vocab_gpt2),
    ):
        converter.main()
    return path


def quantize(source, path, kind, *options):
    subprocess.run([build() / "bin/llama-quantize", *options, source, path, kind, "1"], check=True, capture_output=True)
    return path


def save_tokenizer(folder):
    pairs = tokenizers.ByteLevelBPETokenizer()
    text = [PROMPTS, "Hello World 1234 1234 12 34 I'm they'll qzq"] * 2
    pairs.train_from_iterator(text, 320, 1, False, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    saved = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pairs._tokenizer, eos_token="<|im_end|>", bos_token="<|endoftext|>", chat_template=TEMPLATE
    )
    saved.save_pretrained(folder)
    return len(saved)


def original(folder, architecture="llama", **settings):
    """Saves a model, and gives the name of its pre-tokenizer in llama.cpp."""
    torch.manual_seed(0)
    name, own = ARCHITECTURES[architecture]
    tokens = {"vocab_size": save_tokenizer(folder), "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": None}
    config = getattr(transformers, name + ("TextConfig" if name == "Gemma3" else "Config"))
    model = getattr(transformers, f"{name}ForCausalLM")(config(**{**SIZES, **tokens, **own, **settings}))
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return "qwen2" if architecture == "qwen2" else "gpt-2"


def rewrite(source, path, metadata=(), change=lambda tensors: None):
    """`change` edits the dequantized tensors by name. Each is stored in its old type again."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    metadata = dict(metadata)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            value = metadata.pop(name, field.contents())
            if value is not None:
                writer.add_key_value(name, value, field.types[0], field.types[-1] if field.types[1:] else None)
    for name, value in metadata.items():
        is_unsigned = isinstance(value, int)
        writer.add_key_value(
            name, value, gguf.GGUFValueType.UINT32 if is_unsigned else gguf.GGUFValueType.get_type(value)
        )
    before = {each.name: gguf.quants.dequantize(each.data, each.tensor_type) for each in reader.tensors}
    after = dict(before)
    change(after)
    for each in reader.tensors:
        if each.name in after:
            is_kept = after[each.name] is before[each.name]
            data = (
                each.data if is_kept else gguf.quants.quantize(np.ascontiguousarray(after[each.name]), each.tensor_type)
            )
            writer.add_tensor(each.name, data, raw_dtype=each.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def times(name, factor):
    return lambda tensors: tensors.update({name: tensors[name] * factor})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    with suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).status == 200


@contextmanager
def served(path, *options):
    """Yields the server's address."""
    port = free_port()
    command = [build() / "bin/llama-server", "-m", path, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    with subprocess.Popen(
        [*command, "-t", "1", "-c", "512", "-np", "1", *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
