"""Tiny seeded transformers models, briefly trained so that their metrics mean something, and data for them."""

import copy
import shutil
import wave
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = "the a cat dog bird sees likes eats finds good bad red old fish tree house".split()
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
VOCABULARY = len(SPECIAL) + len(WORDS)
CONTEXT = 16
TONES = {"cat": 300, "dog": 700, "bird": 1500, "fish": 3000}


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    parts = [WORDS[:2], WORDS[9:11], WORDS[2:5], WORDS[5:9], WORDS[:2], WORDS[11:13], WORDS[13:]]
    return [" ".join(rng.choice(part) for part in parts[: rng.integers(4, 8)]) for _ in range(count)]


def tokenizer():
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(SPECIAL + WORDS)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    names = dict(zip(["pad_token", "unk_token", "cls_token", "sep_token"], SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)


def encoded(texts, *pairs, **options):
    batch = tokenizer()(texts, *pairs, return_tensors="pt", padding=True, **options)
    return {name: batch[name] for name in ("input_ids", "attention_mask")}


def trained(model, steps, **batch):
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        model.eval()(**batch).loss.backward()
        optimizer.step()
    return model.requires_grad_(False)


def damaged(model, amount):
    """A copy with noise in its matrices."""
    torch.manual_seed(1)
    other = copy.deepcopy(model)
    for weight in other.parameters():
        if weight.ndim == 2:
            weight += amount * weight.std() * torch.randn_like(weight)
    return other


class _Call(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(*inputs)


def _export(model, call, inputs, output, path, free):
    axes = {name: {0: "batch", 1: "tokens"} if name in free else {0: "batch"} for name in [*inputs, output]}
    module, names = _Call(model, call).eval(), {"input_names": list(inputs), "output_names": [output]}
    torch.onnx.export(module, tuple(inputs.values()), path, dynamic_axes=axes if free else None, dynamo=False, **names)


def _save_beside(model, folder):
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return Path(folder)


def save_source(model, folder):
    model.save_pretrained(folder)
    return _save_beside(model, folder)


def save_export(model, folder, output="logits", fixed_length=None):
    """A folder as optimum writes it, without a cache."""
    inputs = encoded(sentences(2))
    if fixed_length:
        inputs = {name: torch.ones(1, fixed_length, dtype=torch.int64) for name in inputs}
    is_decoder = model.can_generate()
    free = [] if fixed_length else [*inputs, *([output] if is_decoder or output != "logits" else [])]

    def call(input_ids, attention_mask):
        # The library's own way to make a mask cannot be traced.
        seen = attention_mask[:, None, None, :].float()
        if is_decoder:
            places = torch.arange(input_ids.shape[1])
            seen = seen * (places[None, :] <= places[:, None]).float()
        return model(input_ids, attention_mask=(1 - seen) * -1e4)[output]

    _export(model, call, inputs, output, _save_beside(model, folder) / "model.onnx", free)
    return Path(folder)


def language_model():
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": CONTEXT, "vocab_size": VOCABULARY}
    config = transformers.GPT2Config(**sizes, bos_token_id=2, eos_token_id=3, attn_implementation="eager")
    config.use_cache = False
    batch = encoded(sentences(48, seed=1))
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return trained(transformers.GPT2LMHeadModel(config), 40, **batch, labels=labels)


def _bert_config(**more):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.BertConfig(
        **sizes, vocab_size=VOCABULARY, max_position_embeddings=CONTEXT, attn_implementation="eager", **more
    )


def classifier():
    """Tells whether a sentence has the word good."""
    texts = sentences(48, seed=1)
    model = transformers.BertForSequenceClassification(_bert_config(id2label={0: "NEGATIVE", 1: "POSITIVE"}))
    return trained(model, 40, **encoded(texts), labels=torch.tensor([int("good" in text) for text in texts]))


def embedder():
    return transformers.BertModel(_bert_config()).eval().requires_grad_(False)


def sound(transcript, rate=16000):
    """A tone of 0.3 s for each word."""
    times = np.arange(int(0.3 * rate)) / rate
    tones = [0.5 * np.sin(2 * np.pi * TONES[word] * times) * np.hanning(len(times)) for word in transcript.split()]
    return np.concatenate(tones).astype(np.float32)


def save_wav(path, samples, rate=16000, channels=1):
    Path(path).parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.repeat(np.round(samples * 32767).astype("<i2"), channels).tobytes())


def _extractor():
    return transformers.WhisperFeatureExtractor(feature_size=20, chunk_length=1)


def features(transcripts):
    return _extractor()([sound(text) for text in transcripts], sampling_rate=16000, return_tensors="pt").input_features


def recogniser(transcripts):
    """A Whisper that knows these transcripts by their tones."""
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
        **{"pad_token_id": 0, "bos_token_id": 2, "decoder_start_token_id": 2, "eos_token_id": 3},
        **{"d_model": 32, "num_mel_bins": 20, "max_source_positions": 50, "max_target_positions": CONTEXT},
        vocab_size=VOCABULARY,
        begin_suppress_tokens=None,
        init_std=0.1,
        attn_implementation="eager",
    )
    batch = encoded(transcripts)
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)[:, 1:].contiguous()
    model = transformers.WhisperForConditionalGeneration(config)
    return trained(model, 80, input_features=features(transcripts), labels=labels)


def heard_by(model, transcripts):
    """Greedy decoding in PyTorch."""
    texts = []
    for each in features(transcripts):
        tokens = [2]
        while tokens[-1] != 3 and len(tokens) < CONTEXT:
            tokens.append(int(model(each[None], decoder_input_ids=torch.tensor([tokens])).logits[0, -1].argmax()))
        texts.append(tokenizer().decode(tokens, skip_special_tokens=True))
    return texts


def save_recogniser(model, folder):
    folder = _save_beside(model, folder)
    _extractor().save_pretrained(folder)
    encoder, heard = model.model.encoder, {"input_features": features(["cat", "dog"])}

    def decode(input_ids, states):
        places = torch.arange(input_ids.shape[1])
        mask = (places[None, :] > places[:, None]).float()[None, None] * -1e4
        return model.proj_out(model.model.decoder(input_ids, mask, states, use_cache=False).last_hidden_state)

    _export(model, lambda x: encoder(x)[0], heard, "last_hidden_state", folder / "encoder_model.onnx", ["none"])
    inputs = {"input_ids": torch.tensor([[2, 4, 5]] * 2), "encoder_hidden_states": encoder(**heard)[0]}
    _export(model, decode, inputs, "logits", folder / "decoder_model.onnx", ["input_ids", "logits"])
    return folder


def without_tokenizer(folder, copy_name):
    return shutil.copytree(folder, copy_name, ignore=shutil.ignore_patterns("token*", "special*"))
