"""What a GGUF file holds beside its weights, as llama.cpp reads it: the tokenizer, the template and the settings."""

from __future__ import annotations

import ctypes
import json
from functools import cached_property
from typing import Any

import numpy as np

from twinrun.workers import network_settings, shipped
from twinrun.workers.gguf_file import GgufFile
from twinrun.workers.llamacpp_api import Library
from twinrun.workers.text import Codec
from twinrun.workers.wire import InputError, Request

POOLINGS = {1: "mean", 2: "cls", 3: "lasttoken"}
CLASSES = {"logits": "ForCausalLM", "scores": "ForSequenceClassification", "embeddings": "Model"}
LONGEST_PIECE = 1024
WORD_START = "\u2581"


class Tokenizer:
    """llama.cpp's tokenizer, with as much of the interface of transformers' as twinrun uses."""

    def __init__(self, library: Library, file: GgufFile) -> None:
        self._library, self._file = library, file
        self._model = library.load_model(file.path, vocabulary_only=True)
        self._vocabulary = library.llama_model_get_vocab(self._model)
        self.size: int = library.llama_vocab_n_tokens(self._vocabulary)
        self.chat_template = file.metadata.get("tokenizer.chat_template")
        self.model_max_length = file.setting("context_length") or 2**31
        self._has_word_pieces = file.metadata.get("tokenizer.ggml.model") == "bert"

    def __del__(self) -> None:
        if hasattr(self, "_model"):
            self._library.llama_model_free(self._model)

    def _ids(self, text: str, add_special: bool) -> list[int]:
        if self._file.metadata.get("tokenizer.ggml.model") in (None, "none", "no_vocab"):
            raise InputError(f"{self._file.path} holds no tokenizer. Name one with --tokenizer")
        encoded = text.encode(errors="replace")
        # A byte gives one token at most, and the mark before a word three more.
        ids = np.empty(4 * len(encoded) + 8, np.int32)
        count = self._library.llama_tokenize(
            self._vocabulary, encoded, len(encoded), ids.ctypes.data, len(ids), add_special, True
        )
        return list(ids[:count].tolist())

    def _added(self, kind: str) -> list[int]:
        asks = f"llama_vocab_get_add_{kind}"
        is_added = getattr(self._library, asks)(self._vocabulary) if self._library.has(asks) else True
        token = getattr(self._library, f"llama_vocab_{kind}")(self._vocabulary)
        return [token] if is_added and token >= 0 else []

    def __call__(self, text: str, second: str | None = None, **options: Any) -> dict[str, list[int]]:
        if second is None:
            ids = self._ids(text, options.get("add_special_tokens", True))
        else:  # As llama-server joins a query and a document.
            start, end, between = map(self._added, ("bos", "eos", "sep"))
            ids = start + self._ids(text, False) + end + between + self._ids(second, False) + end
        if len(ids) > (most := options.get("max_length", len(ids))):
            kept = int(bool(self._added("eos")) or self._has_word_pieces)
            ids = ids[: most - kept] + ids[len(ids) - kept :]
        return {"input_ids": ids, "attention_mask": [1] * len(ids)}

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        tokens = np.array([each for each in ids if 0 <= each < self.size], np.int32)
        text = ctypes.create_string_buffer(LONGEST_PIECE * (len(tokens) + 1))
        size = self._library.llama_detokenize(
            self._vocabulary,
            tokens.ctypes.data,
            len(tokens),
            text,
            len(text),
            skip_special_tokens,
            not skip_special_tokens,
        )
        return text.raw[: max(size, 0)].decode(errors="replace")

    def convert_ids_to_tokens(self, ids: list[int]) -> list[str]:
        pieces = [self._library.llama_vocab_get_text(self._vocabulary, each).decode(errors="replace") for each in ids]
        if not self._has_word_pieces:
            return pieces
        # The converter marks where a word starts, and BERT where it goes on.
        return [
            each[1:] if each.startswith(WORD_START) else each if each[:1] + each[-1:] == "[]" else f"##{each}"
            for each in pieces
        ]

    def get_vocab(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.convert_ids_to_tokens(list(range(self.size))))}

    def end_tokens(self) -> list[int]:
        """Some end a turn by their names, whatever the file's ids say."""
        return [each for each in range(self.size) if self._library.llama_vocab_is_eog(self._vocabulary, each)]

    def apply_chat_template(
        self, conversation: Any, tools: Any = None, add_generation_prompt: bool = False, **_: Any
    ) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        template = (tools and self._file.metadata.get("tokenizer.chat_template.tool_use")) or self.chat_template
        ids = {
            f"{kind}_token": getattr(self._library, f"llama_vocab_{kind}")(self._vocabulary) for kind in ("bos", "eos")
        }
        tokens = {name: self.convert_ids_to_tokens([each])[0] for name, each in ids.items() if each >= 0}
        texts, _ = render_jinja_template(
            [conversation], tools=tools, chat_template=template, add_generation_prompt=add_generation_prompt, **tokens
        )
        return str(texts[0])


def inputs_of(file: GgufFile) -> list[dict[str, Any]]:
    if file.output == "logits":
        return [{"name": "input_ids", "dtype": "int64", "shape": [1, -1]}]
    return [{"name": name, "dtype": "int64", "shape": [-1, -1]} for name in ("input_ids", "attention_mask")]


def output_of(file: GgufFile) -> str:
    return "last_hidden_state" if file.output == "embeddings" else "logits"


class GgufCodec(Codec):
    def __init__(self, library: Library, file: GgufFile, request: Request) -> None:
        super().__init__(request)
        self._library, self._file = library, file
        settings = {"files": json.dumps(self._files()), "output": output_of(file)}
        self.info = {
            "inputs": inputs_of(file),
            "settings": {**settings, **({"state": "on"} if file.output == "logits" else {})},
        }

    @cached_property
    def tokenizer(self) -> Any:
        return Tokenizer(self._library, self._file)

    def _files(self) -> dict[str, Any]:
        file = self._file
        config = {
            "architectures": [f"Gguf{CLASSES[file.output]}"],
            "vocab_size": self.tokenizer.size,
            "max_position_embeddings": file.setting("context_length"),
            "hidden_size": file.setting("embedding_length"),
            "settings": network_settings.of_gguf(file),
        }
        if labels := file.setting("classifier.output_labels"):
            config["id2label"] = dict(enumerate(labels))
        own = {"file": str(file.path.resolve()), "library": str(self._library.path)}
        files: dict[str, Any] = {"config.json": config, "tokenizer.json": own}
        if file.output == "logits":
            config["eos_token_id"] = self.tokenizer.end_tokens()
            files["generation_config.json"] = {"eos_token_id": config["eos_token_id"], "sampled_by_caller": True}
        if self.tokenizer.chat_template:
            files["chat_template.jinja"] = own
        if pooling := POOLINGS.get(file.setting("pooling_type")):
            files["1_Pooling/config.json"] = {"pooling_mode": pooling, "embedding_dimension": config["hidden_size"]}
        return files

    def _answer(self, question: str, argument: Any) -> Any:
        if question == "network_settings":
            return network_settings.of_gguf(self._file)
        if question == "traits":
            keys = [f"tokenizer.ggml.{key}" for key in ("model", "pre", "add_bos_token", "add_eos_token")]
            named = [f"{key} = {json.dumps(self._file.metadata[key])}" for key in keys if key in self._file.metadata]
            return {
                "settings": {},
                "special": self.tokenizer.convert_ids_to_tokens(self.tokenizer.end_tokens()),
                "named": ", ".join(named),
            }
        if question == "readings":
            # Only a reranker is ever given a pair.
            readings = shipped.readings(self.tokenizer, None, argument)
            return [
                each if len(texts) == 1 or self._file.output == "scores" else {}
                for texts, each in zip(argument, readings)
            ]
        return super()._answer(question, argument)
