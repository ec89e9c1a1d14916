"""The worker that turns text and sound into a model's inputs, and tokens into text, with the model's own libraries."""

from __future__ import annotations

import unicodedata
from functools import cached_property
from typing import Any

import numpy as np
import transformers

from twinrun.workers.wire import InputError, Request, Tensor, from_array


def _samples_of(path: str, rate: int) -> Any:
    """Reads a WAV file as mono samples between -1 and 1, at the given rate."""
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    try:
        own_rate, stored = wavfile.read(path)
    except Exception as error:
        raise InputError(f"{path} is no WAV file that can be read ({error}). Save it as PCM or float WAV") from error
    if stored.size == 0:
        raise InputError(f"{path} holds no sound")
    samples = stored.astype(np.float64)
    if stored.dtype.kind in "iu":
        half = 2.0 ** (8 * stored.dtype.itemsize - 1)
        samples = (samples - (half if stored.dtype.kind == "u" else 0)) / half
    mono = samples.mean(axis=1) if samples.ndim > 1 else samples
    return resample_poly(mono, rate, own_rate).astype(np.float32)


def _plain_words(text: str) -> str:
    kept = (each for each in unicodedata.normalize("NFC", text).lower() if unicodedata.category(each)[0] != "P")
    return " ".join("".join(kept).split())


class Codec:
    """Answers one question in each run. The name of the first tensor says which."""

    def __init__(self, request: Request) -> None:
        self._source = request.option("source")
        self._allow_code = request.option("allow_code") == "on"
        self.info: dict[str, Any] = {}

    def _open(self, loader: Any, what: str) -> Any:
        try:
            return loader.from_pretrained(self._source, trust_remote_code=self._allow_code)
        except Exception as error:
            advice = "--allow-code runs its code" if "trust_remote_code" in str(error) else "--tokenizer names another"
            raise InputError(f"cannot load the {what} in {self._source}: {str(error)[:300]}. {advice}") from error

    @cached_property
    def _tokenizer(self) -> Any:
        return self._open(transformers.AutoTokenizer, "tokenizer")

    @cached_property
    def _extractor(self) -> Any:
        return self._open(transformers.AutoFeatureExtractor, "feature extractor")

    def _features(self, path: str) -> Any:
        rate = self._extractor.sampling_rate
        samples = _samples_of(path, rate)
        most = getattr(self._extractor, "n_samples", len(samples))
        if len(samples) > most:
            raise InputError(
                f"{path} lasts {len(samples) / rate:.1f} s, and the model hears {most / rate:g} s. Cut it into pieces"
            )
        return self._extractor(samples, sampling_rate=rate, return_tensors="np")

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        question = inputs[0].name
        if question in ("tokens", "all_tokens"):
            text = self._tokenizer.decode(inputs[0].array.tolist(), skip_special_tokens=question == "tokens")
            return [from_array("text", np.frombuffer(text.encode(), np.uint8))]
        if question == "words":
            text = _plain_words(inputs[0].array.tobytes().decode(errors="replace"))
            return [from_array("text", np.frombuffer(text.encode(), np.uint8))]
        if question == "sound":
            arrays = self._features(inputs[0].array.tobytes().decode(errors="surrogateescape"))
        else:
            limits = {}
            if question == "most_tokens":
                most = min(int(inputs[0].array[0]), self._tokenizer.model_max_length)
                inputs, limits = inputs[1:], {"truncation": True, "max_length": most}
            texts = [each.array.tobytes().decode(errors="replace") for each in inputs]
            arrays = {name: np.array([row], np.int64) for name, row in self._tokenizer(*texts, **limits).items()}
        return [from_array(name, array) for name, array in arrays.items()]


def describe() -> dict[str, Any]:
    return {"version": transformers.__version__}


def load(request: Request) -> Codec:
    return Codec(request)
