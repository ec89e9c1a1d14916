"""Tiny transformers models, and exports of them with optimum's ports. The exports do their own attention, so that a
fault can be planted in it."""

import shutil
import warnings
from pathlib import Path

import onnx
import tokenizers
import torch
import transformers
from onnx import helper

WORDS = ["<pad>", "<unk>", *(f"w{index}" for index in range(62))]
LAYERS, HEADS, WIDTH = 2, 2, 32
PROMPTS = ["w1 w2 w3 w4 w5", "w9 w8", "w20 w30 w40"]


def save_tokenizer(folder):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(folder)


def gpt(folder):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(WORDS), n_positions=64, n_embd=WIDTH, n_layer=LAYERS, n_head=HEADS, initializer_range=0.2
    )
    config.bos_token_id = config.eos_token_id = 0
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


def _heads(states):
    return states.reshape(states.shape[0], -1, HEADS, WIDTH // HEADS).transpose(1, 2)


def _attend(query, key, value, allowed=None):
    scores = query @ key.transpose(2, 3) / (WIDTH // HEADS) ** 0.5
    if allowed is not None:
        scores = torch.where(allowed, scores, torch.tensor(-1e9))
    return (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)


def _causal(new, past):
    return torch.arange(past + new)[None] <= torch.arange(new)[:, None] + past


class _Gpt(torch.nn.Module):
    def __init__(self, model, fault):
        super().__init__()
        self.model, self.fault = model, fault

    def forward(self, ids, mask, positions, *past):
        body = self.model.transformer
        if self.fault == "restart":
            positions = positions - past[0].shape[2]
        if self.fault == "late":
            positions = positions.clamp(max=20)
        allowed = _causal(ids.shape[1], past[0].shape[2]) & (mask[:, None, None] >= (0 if self.fault == "mask" else 1))
        states, presents = body.wte(ids) + body.wpe(positions), []
        for index, block in enumerate(body.h):
            query, key, value = map(_heads, block.attn.c_attn(block.ln_1(states)).split(WIDTH, 2))
            key, value = torch.cat([past[2 * index], key], 2), torch.cat([past[2 * index + 1], value], 2)
            presents += [key, value * 1.01 if self.fault == "stored" and index == 1 else value]
            states = states + block.attn.c_proj(_attend(query, key, value, allowed))
            states = states + block.mlp(block.ln_2(states))
        logits = self.model.lm_head(body.ln_f(states))
        return logits + 5 if self.fault == "shifted" else logits, *presents


def _export(module, inputs, outputs, path):
    """`inputs` gives each name its example and its dynamic axes."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(example for example, _ in inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
            dynamo=False,
        )


def _slots(*parts):
    return [f"{layer}.{part}{name}" for layer in range(LAYERS) for part in parts for name in ("key", "value")]


def _past(length):
    return torch.zeros(2, HEADS, length, WIDTH // HEADS), {0: "batch", 2: f"past{length}"}


def export_gpt(model, original, folder, fault="", past="past_key_values.", present="present."):
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    inputs = {
        "input_ids": (torch.ones(2, 3).long(), {0: "batch", 1: "new"}),
        "attention_mask": (torch.ones(2, 7).long(), {0: "batch", 1: "all"}),
        "position_ids": (torch.full((2, 3), 5), {0: "batch", 1: "new"}),
        **{past + slot: _past(4) for slot in _slots("")},
    }
    _export(_Gpt(model, fault), inputs, ["logits", *(present + slot for slot in _slots(""))], f"{folder}/model.onnx")
    return folder


def whisper(folder, seconds=1):
    torch.manual_seed(0)
    sizes = {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(WORDS),
        num_mel_bins=8,
        d_model=WIDTH,
        max_source_positions=50 * seconds,
        max_target_positions=40,
        init_std=0.2,
        suppress_tokens=None,
        begin_suppress_tokens=None,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
        decoder_start_token_id=2,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder)
    transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=seconds).save_pretrained(folder)
    return model


class _WhisperDecoder(torch.nn.Module):
    def __init__(self, model, scale):
        super().__init__()
        self.model, self.scale = model, scale

    def forward(self, ids, *rest):
        body, has_past = self.model.model.decoder, len(rest) > 1
        before = rest[0].shape[2] if has_past else 0
        states = body.embed_tokens(ids) + body.embed_positions.weight[torch.arange(ids.shape[1]) + before]
        presents = []
        for index, layer in enumerate(body.layers):
            own, cross, normed = layer.self_attn, layer.encoder_attn, layer.self_attn_layer_norm(states)
            cache = [_heads(own.k_proj(normed)), _heads(own.v_proj(normed))]
            if has_past:
                cache = [torch.cat([rest[4 * index + i], cache[i]], 2) for i in (0, 1)]
                heard = rest[4 * index + 2 : 4 * index + 4]
            else:
                heard = [_heads(cross.k_proj(rest[0])), _heads(cross.v_proj(rest[0]))]
            presents += cache if has_past else cache + heard
            states = states + own.out_proj(_attend(_heads(own.q_proj(normed)), *cache, _causal(ids.shape[1], before)))
            query = _heads(cross.q_proj(layer.encoder_attn_layer_norm(states)))
            states = states + cross.out_proj(_attend(query, *heard))
            hidden = layer.activation_fn(layer.fc1(layer.final_layer_norm(states)))
            states = states + layer.fc2(hidden.clamp(max=self.scale) if self.scale and index == 1 else hidden)
        return self.model.proj_out(body.layer_norm(states)), *presents


def _as_branch(path, prefix, outputs):
    """The file's graph as a branch that gives `outputs`. Those that it lacks are empty, as optimum has them."""
    graph = onnx.load(path).graph
    given = {each.name for each in graph.output}
    for name in sorted(set(outputs) - given):
        empty = helper.make_tensor(name, onnx.TensorProto.FLOAT, [0, HEADS, 1, WIDTH // HEADS], [])
        graph.node.append(helper.make_node("Constant", [], [name], name, value=empty))
    outer = {each.name for each in graph.input}
    for node in graph.node:
        node.name = prefix + node.name
        for names in (node.input, node.output):
            names[:] = [name if name in outer or not name else prefix + name for name in names]
    for weight in graph.initializer:
        weight.name = prefix + weight.name
    ports = [helper.make_tensor_value_info(prefix + name, onnx.TensorProto.FLOAT, None) for name in outputs]
    return helper.make_graph(graph.node, prefix, [], ports, graph.initializer)


def export_whisper(model, original, folder, merged, faulty=""):
    """`faulty` is "first" or "later": the decoder that gets a Clip which the original lacks."""
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    first, later = Path(folder, "decoder_model.onnx"), Path(folder, "decoder_with_past_model.onnx")
    sound = {"input_features": (torch.zeros(2, 8, 100), {0: "batch"})}
    _export(model.model.encoder, sound, ["last_hidden_state"], f"{folder}/encoder_model.onnx")
    ids = {"input_ids": (torch.ones(2, 3).long(), {0: "batch", 1: "new"})}
    outputs = ["logits", *(f"present.{slot}" for slot in _slots("decoder.", "encoder."))]
    heard = {"encoder_hidden_states": (torch.zeros(2, 50, WIDTH), {0: "batch"})}
    _export(_WhisperDecoder(model, 0.5 * (faulty == "first")), ids | heard, outputs, first)
    past = {f"past_key_values.{slot}": _past(50 if "encoder" in slot else 4) for slot in _slots("decoder.", "encoder.")}
    fewer = [name for name in outputs if "encoder" not in name]
    _export(_WhisperDecoder(model, 0.5 * (faulty == "later")), ids | past, fewer, later)
    if merged:
        whole, with_past = onnx.load(first), onnx.load(later)
        branches = {
            "then_branch": _as_branch(later, "later", outputs),
            "else_branch": _as_branch(first, "first", outputs),
        }
        flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
        ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(
            [helper.make_node("If", ["use_cache_branch"], outputs, "if", **branches)],
            "merged",
            [*whole.graph.input, *with_past.graph.input[1:], flag],
            ports,
        )
        both = helper.make_model(graph, opset_imports=whole.opset_import, ir_version=whole.ir_version)
        onnx.save(both, f"{folder}/decoder_model_merged.onnx")
    return folder
