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

from twinrun.workers.model_folder import shown_to_transformers
from twinrun.workers.wire import InputError, StageError

Named = Dict[str, torch.Tensor]
PAST = re.compile(r"past_key_values\.(\d+)\.(decoder\.|encoder\.|)key")
# What twinrun needs of a live model's configuration, which it cannot read from a file.
FACTS = (
    "vocab_size max_position_embeddings max_target_positions is_encoder_decoder decoder_start_token_id pad_token_id "
    "eos_token_id"
)


def _library() -> Any:
    try:
        return importlib.import_module("transformers")
    except ImportError as error:
        raise StageError("start", "this model needs transformers: pip install transformers") from error


def load_folder(folder: Path, allow_code: bool) -> torch.nn.Module:
    """The model computes in fp32, whatever type its weights are stored in, so that it can serve as a reference."""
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
        model, report = loader.from_pretrained(
            shown, dtype=torch.float32, trust_remote_code=allow_code, output_loading_info=True
        )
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
    return {
        f"present.{index}.{part}{name}": tensor
        for index, layer in enumerate(getattr(cache, "layers", []))
        for name, tensor in (("key", getattr(layer, "keys", None)), ("value", getattr(layer, "values", None)))
        if tensor is not None
    }


class Decoder:
    """Calls a generating model. In a step it keeps the model's own cache; in a plain run the cache goes in and out.

    An encoder-decoder runs its encoder when no encoder_hidden_states are given.
    """

    def __init__(self, model: Any) -> None:
        if not getattr(model, "can_generate", lambda: False)():
            raise InputError(
                f"the other side generates tokens, and {type(model).__name__} is no transformers model that does. "
                "Give inputs for one pass, or pair its state with --state"
            )
        self._model = model
        self._takes_positions = "position_ids" in inspect.signature(model.forward).parameters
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

    def _arguments(self, inputs: Named) -> dict[str, Any]:
        has_past = any(PAST.fullmatch(name) and tensor.numel() > 0 for name, tensor in inputs.items())
        if not self._model.config.is_encoder_decoder:
            names = ["input_ids", "attention_mask"] + (["position_ids"] if self._takes_positions else [])
            arguments: dict[str, Any] = {name: inputs[name] for name in names if name in inputs}
            return {**arguments, "past_key_values": _cache_from(inputs, "") if has_past else None}
        caches = _cache_from(inputs, "decoder."), _cache_from(inputs, "encoder.")
        return {
            "decoder_input_ids": inputs["input_ids"],
            "encoder_outputs": (inputs["encoder_hidden_states"],),
            "attention_mask": inputs.get("encoder_attention_mask"),
            "past_key_values": _library().EncoderDecoderCache(*caches) if has_past else None,
        }

    def __call__(self, inputs: Named) -> Named:
        if self._model.config.is_encoder_decoder and "encoder_hidden_states" not in inputs:
            return {"last_hidden_state": self._model.get_encoder()(**inputs)[0]}
        arguments = self._arguments(inputs)
        had_past = arguments["past_key_values"] is not None
        if self._is_stepping:
            arguments["past_key_values"] = self._cache
        result = self._model(**arguments, use_cache=True, return_dict=True)
        cache = getattr(result, "past_key_values", None)
        if cache is None:
            raise InputError(f"{type(self._model).__name__} returns no past_key_values. Give inputs for one pass")
        if self._is_stepping:
            self._cache = cache
            return {"logits": result.logits}
        if not self._model.config.is_encoder_decoder:
            return {"logits": result.logits, **_presents(cache, "")}
        # The cache of the encoder's output is made once, in the first step.
        crossed = {} if had_past else _presents(cache.cross_attention_cache, "encoder.")
        return {"logits": result.logits, **_presents(cache.self_attention_cache, "decoder."), **crossed}
