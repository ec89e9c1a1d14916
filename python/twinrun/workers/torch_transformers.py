"""Loads a transformers model from its folder, and gives a generating one the ports that optimum's exports have."""

from __future__ import annotations

import importlib
import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict

import torch

from twinrun.workers import network_settings
from twinrun.workers.model_folder import shown_to_transformers
from twinrun.workers.torch_mapped import Checkpoint
from twinrun.workers.wire import InputError, StageError

Named = Dict[str, torch.Tensor]
PAST = re.compile(r"past_key_values\.(\d+)\.(decoder\.|encoder\.|)key")
# What twinrun needs of a live model's configuration, which it cannot read from a file.
FACTS = (
    "vocab_size max_position_embeddings max_target_positions is_encoder_decoder decoder_start_token_id pad_token_id "
    "eos_token_id image_token_id"
)
TOKEN_INPUTS = ("input_ids", "attention_mask", "position_ids", "token_type_ids", "cache_position")
# With this input a plain run gives the logits of only that many positions, and no cache.
LAST_POSITIONS = "twinrun.last_positions"


def _library() -> Any:
    try:
        return importlib.import_module("transformers")
    except ImportError as error:
        raise StageError("start", "this model needs transformers: pip install transformers") from error


def load_folder(
    folder: Path, allow_code: bool, settings: dict[str, str], checkpoint: Checkpoint | None = None
) -> torch.nn.Module:
    """The model computes in fp32, whatever type its weights are stored in, so that it can serve as a reference.

    `settings` has other values, as JSON, for some of network_settings. With a `checkpoint`, the weights are its own.
    """
    transformers = _library()
    transformers.utils.logging.disable_progress_bar()
    stated = json.loads((folder / "config.json").read_bytes())
    name = (stated.get("architectures") or ["AutoModel"])[0]
    own_code = [auto for auto, target in stated.get("auto_map", {}).items() if str(target).endswith(f".{name}")]
    if not hasattr(transformers, name) and not (own_code and allow_code):
        advice = "Read its code, and give --allow-code" if own_code else "Upgrade transformers"
        raise InputError(f"{folder} holds a {name}, which transformers {transformers.__version__} lacks. {advice}")
    loader = getattr(transformers, own_code[0] if own_code and allow_code else name)
    with shown_to_transformers(folder, allow_code) as shown:
        arguments: dict[str, Any] = {"dtype": torch.float32, "trust_remote_code": allow_code}
        if settings or checkpoint:
            arguments["config"] = transformers.AutoConfig.from_pretrained(shown, trust_remote_code=allow_code)
        for setting, value in settings.items():
            network_settings.change(arguments["config"], setting, json.loads(value))
        if checkpoint:
            arguments["state_dict"], checkpoint.tensors = checkpoint.tensors, {}
        if checkpoint and own_code and allow_code:
            code = importlib.import_module("transformers.dynamic_module_utils")
            loader = code.get_class_from_dynamic_module(stated["auto_map"][own_code[0]], shown)
        model, report = loader.from_pretrained(None if checkpoint else shown, output_loading_info=True, **arguments)
    # One call for all experts would hide their weights, and take no noise.
    if hasattr(model, "set_experts_implementation"):
        model.set_experts_implementation("eager")
    # The fused attention silently leaves out Gemma 2's soft cap.
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")
    model.name_or_path = model.config.name_or_path = str(folder)
    # Only training reads this weight of wav2vec 2.0, and the published checkpoints lack it.
    if missing := [key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")]:
        raise InputError(f"{folder} lacks weights such as {min(missing)}, which would be random. Save the model again")
    model.config.use_cache = False
    loaded: torch.nn.Module = model.eval()
    return loaded


def _cache_from(inputs: Named, part: str) -> Any:
    cache = _library().DynamicCache()
    layers = [int(found[1]) for found in map(PAST.fullmatch, inputs) if found and found[2] == part]
    for layer in sorted(layers):
        key, value = (inputs[f"past_key_values.{layer}.{part}{name}"] for name in ("key", "value"))
        if key.numel() > 0:
            cache.update(key, value, layer)
    return cache


def _presents(cache: Any, part: str) -> Named:
    """Empty if a layer holds a recurrent state, which exports lay out in ways of their own."""
    layers = getattr(cache, "layers", [])
    if not all(isinstance(getattr(layer, "keys", None), torch.Tensor) for layer in layers):
        return {}
    return {
        f"present.{index}.{part}{name}": tensor
        for index, layer in enumerate(layers)
        for name, tensor in (("key", layer.keys), ("value", layer.values))
    }


def _crops_cache(config: Any) -> bool:
    """Whether the model's own cache forgets what lies outside a window. An export keeps that, and masks it."""
    text = config.get_text_config()
    kinds = set(getattr(text, "layer_types", None) or [])
    has_window = getattr(text, "sliding_window", None) or getattr(text, "attention_chunk_size", None)
    return bool(has_window) and kinds <= {"full_attention", "sliding_attention", "chunked_attention"}


class Decoder:
    """Calls a generating model. In a step it keeps the model's own cache; in a plain run the cache goes in and out.

    Other inputs run one part alone: an encoder's without encoder_hidden_states, pictures without tokens, or
    ids_to_embed.
    """

    def __init__(self, model: Any) -> None:
        if not model.can_generate():
            raise InputError(
                f"the other side generates tokens, and {type(model).__name__} is no transformers model that does. "
                "Give inputs for one pass, or pair its state with --state"
            )
        self._model = model
        self._parameters = inspect.signature(model.forward).parameters
        self._state = "cache_params" if "cache_params" in self._parameters else "past_key_values"
        self._cache: Any = None
        self._is_stepping = False

    def settings(self) -> dict[str, str]:
        config = self._model.config
        facts = {key: getattr(config, key) for key in FACTS.split() if hasattr(config, key)}
        return {"config": json.dumps(facts), "pretrained": str(self._model.name_or_path)}

    def reset(self) -> None:
        self._cache = None

    @contextmanager
    def stepping(self) -> Iterator[None]:
        self._is_stepping = True
        try:
            yield
        finally:
            self._is_stepping = False

    def _past(self, inputs: Named) -> Any:
        if self._is_stepping:
            return self._cache
        if not any(PAST.fullmatch(name) and tensor.numel() > 0 for name, tensor in inputs.items()):
            return None
        if not self._model.config.is_encoder_decoder:
            return _cache_from(inputs, "")
        return _library().EncoderDecoderCache(_cache_from(inputs, "decoder."), _cache_from(inputs, "encoder."))

    def _pictures(self, inputs: Named) -> Named:
        return {name: each for name, each in inputs.items() if name in self._parameters and name not in TOKEN_INPUTS}

    def _arguments(self, inputs: Named, past: Any) -> dict[str, Any]:
        if self._model.config.is_encoder_decoder:
            return {
                "decoder_input_ids": inputs["input_ids"],
                "encoder_outputs": (inputs["encoder_hidden_states"],),
                "attention_mask": inputs.get("encoder_attention_mask"),
            }
        names = ["inputs_embeds" if "inputs_embeds" in inputs else "input_ids", "attention_mask", "position_ids"]
        # A recurrent model masks its prompt only, and some releases must be told that a later step is one.
        if self._state == "cache_params" and past is not None:
            names = ["input_ids", "cache_position"]
        # Some models place a picture's tokens on a grid, so they count the positions themselves.
        if "pixel_values" in inputs:
            names = names[:2]
        known = [*names[:2], *(name for name in names[2:] if name in self._parameters)]
        arguments = {name: inputs[name] for name in known if name in inputs}
        if "pixel_values" in inputs and past is None and "inputs_embeds" not in inputs:
            arguments.update(self._pictures(inputs))
            for name in {"token_type_ids", "mm_token_type_ids"} & set(self._parameters):
                if "token_type_ids" in inputs:
                    arguments[name] = inputs["token_type_ids"]
        return arguments

    def _part_alone(self, inputs: Named) -> Named | None:
        if self._model.config.is_encoder_decoder and "encoder_hidden_states" not in inputs:
            return {"last_hidden_state": self._model.get_encoder()(**inputs)[0]}
        if "ids_to_embed" in inputs:
            return {"inputs_embeds": self._model.get_input_embeddings()(inputs["ids_to_embed"])}
        if "input_ids" in inputs or "inputs_embeds" in inputs:
            return None
        result = self._model.get_image_features(**inputs)
        features = getattr(result, "pooler_output", result)
        return {"image_features": features if isinstance(features, torch.Tensor) else torch.stack(list(features))}

    def __call__(self, inputs: Named) -> Named:
        if (alone := self._part_alone(inputs)) is not None:
            return alone
        past = self._past(inputs)
        arguments = self._arguments(inputs, past)
        if LAST_POSITIONS in inputs:
            count = int(inputs[LAST_POSITIONS])
            arguments.update({"logits_to_keep": count} if "logits_to_keep" in self._parameters else {})
            return {"logits": self._model(**arguments, use_cache=False, return_dict=True).logits[:, -count:]}
        keeps_all = past is None and not self._is_stepping and _crops_cache(self._model.config)
        arguments[self._state] = _library().DynamicCache() if keeps_all else past
        result = self._model(**arguments, use_cache=True, return_dict=True)
        cache = getattr(result, self._state, None)
        if cache is None:
            raise InputError(f"{type(self._model).__name__} returns no {self._state}. Give inputs for one pass")
        if self._is_stepping:
            self._cache = cache
            return {"logits": result.logits}
        if not self._model.config.is_encoder_decoder:
            return {"logits": result.logits, **_presents(cache, "")}
        # The cache of the encoder's output is made once, in the first step.
        crossed = _presents(cache.cross_attention_cache, "encoder.") if past is None else {}
        return {"logits": result.logits, **_presents(cache.self_attention_cache, "decoder."), **crossed}
