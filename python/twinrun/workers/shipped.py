"""What a folder's tokenizer, chat template and processor do. src/checks/shipped compares the answers of two folders."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

WORDS_IN_TEXT = 150


def file_tokenizer(folder: Path) -> Any:
    """tokenizer.json as most runtimes read it: by itself, without what transformers puts over it. None if absent."""
    if not (folder / "tokenizer.json").is_file():
        return None
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _reading(tokenizer: Any, ids: list[int], types: list[int]) -> dict[str, Any]:
    text = tokenizer.decode(ids, skip_special_tokens=True)
    return {"ids": ids, "count": len(ids), "types": types if any(types) else [], "text": text}


def readings(tokenizer: Any, alone: Any, texts: list[list[str]]) -> list[dict[str, Any]]:
    """Each of `texts` is one text, or a pair."""
    found = []
    for parts in texts:
        encoded = tokenizer(*parts, verbose=False)
        reading = _reading(tokenizer, encoded["input_ids"], encoded.get("token_type_ids", []))
        reading["pieces"] = tokenizer.convert_ids_to_tokens(encoded["input_ids"])
        if alone is not None:
            by_file = alone.encode(*parts)
            reading["by_file"] = {"ids": by_file.ids, "count": len(by_file.ids), "pieces": by_file.tokens}
        found.append(reading)
    return found


def words(tokenizer: Any) -> dict[str, list[str]]:
    """Texts that have each token that is a word or a part of one, in a line of its own. They reach every merge."""
    tokens = (tokenizer.decode([each], skip_special_tokens=True) for each in sorted(tokenizer.get_vocab().values()))
    found: dict[str, list[str]] = {"ordinary": [], "rare": []}
    for token in tokens:
        if token.lstrip(" ").isalpha():
            found["ordinary" if token.isascii() else "rare"].append(token)
    return {
        kind: ["\n".join(each[start : start + WORDS_IN_TEXT]) for start in range(0, len(each), WORDS_IN_TEXT)]
        for kind, each in found.items()
    }


def traits(tokenizer: Any) -> dict[str, Any]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    pipeline = json.loads(backend.to_str()) if backend else {}
    added = [each for each in tokenizer.added_tokens_decoder.values() if each.special]
    return {
        "settings": {key: pipeline.get(key) for key in ("normalizer", "pre_tokenizer", "post_processor", "decoder")},
        "special": sorted({*tokenizer.all_special_tokens, *map(str, added)}),
    }


def vocabulary(tokenizer: Any) -> list[str]:
    """By id. A gap is an empty text."""
    tokens = {number: token for token, number in tokenizer.get_vocab().items()}
    return [tokens.get(number, "") for number in range(max(tokens, default=-1) + 1)]


def rendered(tokenizer: Any, chats: list[dict[str, Any]]) -> list[dict[str, str]]:
    """transformers runs a template in Jinja's sandbox. A template may refuse a chat, as one with a system message."""
    found = []
    for chat in chats:
        try:
            found.append({"text": tokenizer.apply_chat_template(tokenize=False, **chat)})
        except ImportError:
            raise
        except Exception as error:
            found.append({"refusal": str(error)[:200]})
    return found


def processed_probes(processor: Any) -> dict[str, Any]:
    rate = getattr(processor, "sampling_rate", None)
    if rate is not None:
        time = np.arange(2 * rate) / rate
        rising_tone = (0.1 + 0.2 * time * np.sin(2 * np.pi * (100 + 900 * time) * time)).astype(np.float32)
        return dict(processor(rising_tone, sampling_rate=rate, return_tensors="np"))
    from PIL import Image

    found = {}
    for width, height in ((701, 467), (90, 130)):
        pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        arrays = processor(Image.fromarray(pixels), return_tensors="np")
        found.update({f"{name} of a picture of {width}x{height}": array for name, array in arrays.items()})
    return found
