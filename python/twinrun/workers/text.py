"""The worker that turns text and sound into a model's inputs, and tokens into text, with the model's own libraries."""

from __future__ import annotations

import importlib
import json
import unicodedata
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.workers import chats, network_settings, shipped
from twinrun.workers.model_folder import shown_to_transformers
from twinrun.workers.sound import read_sound
from twinrun.workers.wire import InputError, Request, Tensor, from_array


def _plain_words(text: str) -> str:
    kept = (each for each in unicodedata.normalize("NFC", text).lower() if unicodedata.category(each)[0] != "P")
    return " ".join("".join(kept).split())


def _language_token(language: str) -> str:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.lower().strip("<|>")
    return f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"


def _weights_in(path: str) -> dict[str, Any]:
    try:
        state = importlib.import_module("torch").load(path, map_location="cpu", weights_only=True)
        return {name: tensor.float().numpy() for name, tensor in state.items()}
    except Exception as error:
        raise InputError(f"cannot read {path}: {str(error)[:200]}. Save the model again, with safetensors") from error


class Codec:
    """Answers one question in each run. The name of the first tensor says which."""

    def __init__(self, request: Request) -> None:
        self._source = request.option("source")
        self._allow_code = request.option("allow_code") == "on"
        self.info: dict[str, Any] = {}

    def _open(self, name: str, what: str) -> Any:
        # The import takes seconds, which a codec with another tokenizer has no need of.
        loader = getattr(importlib.import_module("transformers"), name)
        try:
            with shown_to_transformers(Path(self._source), self._allow_code) as shown:
                return loader.from_pretrained(shown, trust_remote_code=self._allow_code)
        except InputError:
            raise
        except Exception as error:
            advice = "--allow-code runs its code" if "trust_remote_code" in str(error) else "--tokenizer names another"
            raise InputError(f"cannot load the {what} in {self._source}: {str(error)[:300]}. {advice}") from error

    @cached_property
    def tokenizer(self) -> Any:
        return self._open("AutoTokenizer", "tokenizer")

    @cached_property
    def _extractor(self) -> Any:
        return self._open("AutoFeatureExtractor", "feature extractor")

    @cached_property
    def _file_tokenizer(self) -> Any:
        return shipped.file_tokenizer(Path(self._source))

    @cached_property
    def _picture_processor(self) -> Any:
        return self._open("AutoImageProcessor", "picture processor")

    @cached_property
    def _processor(self) -> Any:
        return self._open("AutoProcessor", "processor")

    def _pixels(self, path: str) -> Any:
        return self._picture_processor(chats.read_picture(path), return_tensors="np")

    def _chat(self, text: str) -> Any:
        chat = json.loads(text)
        pictures = chats.pictures_in(chat)
        return chats.encode(self._processor if pictures else self.tokenizer, chat, pictures)

    def _probes(self, _: str) -> Any:
        hears = b'"sampling_rate"' in Path(self._source, "preprocessor_config.json").read_bytes()
        return shipped.processed_probes(self._extractor if hears else self._picture_processor)

    def _answer(self, question: str, argument: Any) -> Any:
        if question == "readings":
            return shipped.readings(self.tokenizer, self._file_tokenizer, argument)
        if question == "network_settings":
            return network_settings.of_config(self._open("AutoConfig", "configuration"))
        if question == "rendered":
            return shipped.rendered(self.tokenizer, argument)
        return {"traits": shipped.traits, "vocabulary": shipped.vocabulary, "words": shipped.words}[question](
            self.tokenizer
        )

    def _features(self, path: str) -> Any:
        rate = self._extractor.sampling_rate
        samples = read_sound(path, rate)
        most = getattr(self._extractor, "n_samples", len(samples))
        if len(samples) > most:
            raise InputError(
                f"{path} lasts {len(samples) / rate:.1f} s, and the model hears {most / rate:g} s. Cut it into pieces"
            )
        return self._extractor(samples, sampling_rate=rate, return_tensors="np")

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        question = inputs[0].name
        if question in ("tokens", "all_tokens"):
            text = self.tokenizer.decode(inputs[0].array.tolist(), skip_special_tokens=question == "tokens")
            return [from_array("text", np.frombuffer(text.encode(), np.uint8))]
        if question in ("words", "language"):
            answer = _plain_words if question == "words" else _language_token
            text = answer(inputs[0].array.tobytes().decode(errors="replace"))
            return [from_array("text", np.frombuffer(text.encode(), np.uint8))]
        if question == "ask":
            text = json.dumps(self._answer(*json.loads(inputs[0].array.tobytes())))
            return [from_array("text", np.frombuffer(text.encode(), np.uint8))]
        readers: dict[str, Any] = {
            "sound": self._features,
            "picture": self._pixels,
            "chat": self._chat,
            "probes": self._probes,
            "weights": _weights_in,
        }
        if question in readers:
            arrays = readers[question](inputs[0].array.tobytes().decode(errors="surrogateescape"))
        else:
            limits = {}
            if question == "most_tokens":
                most = min(int(inputs[0].array[0]), self.tokenizer.model_max_length)
                inputs, limits = inputs[1:], {"truncation": True, "max_length": most}
            texts = [each.array.tobytes().decode(errors="replace") for each in inputs]
            arrays = {name: np.array([row], np.int64) for name, row in self.tokenizer(*texts, **limits).items()}
        return [from_array(name, np.asarray(array)) for name, array in arrays.items()]


def describe() -> dict[str, Any]:
    return {"version": importlib.import_module("transformers").__version__}


def load(request: Request) -> Codec:
    return Codec(request)
