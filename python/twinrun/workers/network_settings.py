"""The settings that a runtime builds a language model from, under one set of names for GGUF and for transformers."""

from __future__ import annotations

from typing import Any

# For each, the key in a GGUF file after the architecture's name, and what transformers' configurations call it.
NUMBERS = {
    "layers": ("block_count", "num_hidden_layers"),
    "heads": ("attention.head_count", "num_attention_heads"),
    "key_heads": ("attention.head_count_kv", "num_key_value_heads"),
    "rms_epsilon": ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    "epsilon": ("attention.layer_norm_epsilon", "layer_norm_eps", "layer_norm_epsilon"),
    "window": ("attention.sliding_window", "sliding_window"),
    "attention_cap": ("attn_logit_softcapping", "attn_logit_softcapping"),
    "logit_cap": ("final_logit_softcapping", "final_logit_softcapping"),
    "used_experts": ("expert_used_count", "num_experts_per_tok"),
}
# These are off where they are zero, or missing.
SWITCHES = ("window", "attention_cap", "logit_cap")
# Where layers differ in their RoPE, each kind has a base of its own.
ROPE_BASES = {
    "rope_base": ("rope.freq_base", "full_attention"),
    "local_rope_base": ("rope.freq_base_swa", "sliding_attention"),
}
# What llama.cpp takes where a file states no base.
USUAL_ROPE_BASE = 10000.0
# A converter works some kinds of scaling out, and stores a factor for each frequency. LongRoPE has two sets.
BY_FACTORS = "by factors"
FACTORS = {"factors": "rope_freqs", "long_factor": "rope_factors_long", "short_factor": "rope_factors_short"}


def _setting(key: str, value: Any) -> dict[str, Any]:
    return {"key": key, "value": value}


def _scaling(kind: Any, factor: Any, original: Any) -> dict[str, Any]:
    if kind in ("none", "default") or not factor or (kind == "linear" and factor == 1):
        return {"type": "none"}
    return {"type": kind, "factor": factor, **({"original_context": original} if kind == "yarn" and original else {})}


def of_gguf(file: Any) -> dict[str, Any]:
    keys = {"rotated": "rope.dimension_count", **{name: row[0] for name, row in {**NUMBERS, **ROPE_BASES}.items()}}
    found = {
        name: _setting(f"{file.architecture}.{key}", file.setting(key))
        for name, key in keys.items()
        if isinstance(file.setting(key), (int, float))
    }
    for name in SWITCHES:
        if file.setting(keys[name]) is None:
            found[name] = {**_setting(f"{file.architecture}.{keys[name]}", 0), "is_stated": False}
    found.setdefault("rope_base", _setting(f"{file.architecture}.rope.freq_base", USUAL_ROPE_BASE))
    scaling = _scaling(
        file.setting("rope.scaling.type") or "linear",
        file.setting("rope.scaling.factor") or file.setting("rope.scale_linear"),
        file.setting("rope.scaling.original_context_length"),
    )
    key = f"{file.architecture}.rope.scaling"
    stored = {name: f"{tensor}.weight" for name, tensor in FACTORS.items() if f"{tensor}.weight" in file.tensors}
    if stored and scaling["type"] not in ("linear", "yarn"):
        factors = {name: file.tensors[tensor].weights().values.ravel().tolist() for name, tensor in stored.items()}
        key, scaling = " with ".join(stored.values()), {"type": BY_FACTORS, **factors}
    return {**found, "rope_scaling": _setting(key, scaling)}


def _head_size(config: Any) -> int:
    sizes = (getattr(config, key, None) for key in ("qk_rope_head_dim", "global_head_dim", "head_dim"))
    return int(next(filter(None, sizes), 0) or config.hidden_size // config.num_attention_heads)


def _factors_of_llama3(config: Any, rope: dict[str, Any]) -> list[float]:
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    frequencies = ROPE_INIT_FUNCTIONS["llama3"](config, "cpu")[0].tolist()
    return [rope["rope_theta"] ** (-index / len(frequencies)) / each for index, each in enumerate(frequencies)]


def _rope_of(config: Any, layers: str) -> dict[str, Any] | None:
    """Since transformers 5 this is the configuration's own dictionary."""
    stated = getattr(config, "rope_parameters", None)
    if stated is None and layers == "full_attention" and getattr(config, "rope_theta", None):
        return {"rope_theta": config.rope_theta, **(getattr(config, "rope_scaling", None) or {})}
    rope = (stated or {}).get(layers, stated if layers == "full_attention" else None)
    return rope if isinstance(rope, dict) and "rope_theta" in rope else None


def of_config(whole: Any) -> dict[str, Any]:
    config, found = whole.get_text_config(), {}
    for name, (_, *keys) in NUMBERS.items():
        for key in keys:
            # No window, and no cap, are zero in a file.
            if hasattr(config, key) and isinstance(value := getattr(config, key) or 0, (int, float)):
                found[name] = _setting(key, value)
    if "window" in found:
        has_layers = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
        fits_all = found["window"]["value"] >= getattr(config, "max_position_embeddings", float("inf"))
        found["window"]["is_idle"] = fits_all or not has_layers
    for name, (_, layers) in ROPE_BASES.items():
        if rope := _rope_of(config, layers):
            found[name] = _setting("rope_theta", rope["rope_theta"])
    if rope := _rope_of(config, "full_attention"):
        kind = rope.get("rope_type", rope.get("type", "default"))
        share = rope.get("partial_rotary_factor") or getattr(config, "partial_rotary_factor", None) or 1
        if kind != "proportional":
            found["rotated"] = _setting("number of rotated channels", int(_head_size(config) * share))
        if kind == "llama3":
            found["rope_scaling"] = _setting(
                "rope_scaling", {"type": BY_FACTORS, "factors": _factors_of_llama3(config, rope)}
            )
        elif kind == "longrope":
            factors = {name: rope[name] for name in FACTORS if name in rope}
            found["rope_scaling"] = _setting("rope_scaling", {"type": BY_FACTORS, **factors})
        elif kind in ("default", "linear", "yarn"):
            scaling = _scaling(kind, rope.get("factor"), rope.get("original_max_position_embeddings"))
            found["rope_scaling"] = _setting("rope_scaling", scaling)
    return found


def change(whole: Any, name: str, value: Any) -> None:
    """Gives a configuration of transformers another value for one of the settings that of_config has found."""
    config = whole.get_text_config()
    if name in NUMBERS:
        setattr(config, of_config(whole)[name]["key"], value or None)
        return
    rope = _rope_of(config, ROPE_BASES.get(name, ROPE_BASES["rope_base"])[1]) or {}
    if name in ROPE_BASES:
        rope["rope_theta"] = value
    elif name == "rotated":
        rope["partial_rotary_factor"] = config.partial_rotary_factor = value / _head_size(config)
    elif "long_factor" in value and "long_factor" in rope:
        rope.update({key: value[key] for key in FACTORS if key in value})
    else:
        for key in set(rope) - {"rope_theta", "partial_rotary_factor"}:
            del rope[key]
        rope["rope_type"] = "default" if value["type"] == "none" else value["type"]
        if "factors" in value:
            rope.update(rope_type="longrope", long_factor=value["factors"], short_factor=value["factors"], factor=1.0)
            rope["original_max_position_embeddings"] = config.max_position_embeddings
        names = {"factor": "factor", "original_context": "original_max_position_embeddings"}
        rope.update({theirs: value[ours] for ours, theirs in names.items() if ours in value})
    if getattr(config, "rope_parameters", None) is None:
        config.rope_theta = rope.pop("rope_theta")
        config.rope_scaling = rope or None
