"""eval and quantize on recordings."""

from pathlib import Path

import jiwer
import numpy as np
import pytest

import text_data
from harness import twinrun
from text_data import save_wav, sound

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")]

SPOKEN = ["cat dog", "dog cat bird", "fish", "bird fish cat", "dog dog", "cat"]
# With a substitution, a deletion and an insertion.
WRITTEN = ["Cat, dog.", "dog FISH bird", "fish and", "“bird” cat!", "dog dog", "cat"]


@pytest.fixture(scope="module")
def recogniser(tmp_path_factory):
    model = text_data.recogniser(SPOKEN)
    return model, text_data.save_recogniser(model, tmp_path_factory.mktemp("recogniser"))


@pytest.fixture
def clips():
    for i, words in enumerate(SPOKEN):
        rate, channels = (44100, 2) if i == 1 else (16000, 1)
        save_wav(f"clips/{i}.wav", sound(words, rate), rate, channels)
    Path("said.txt").write_text("".join(f"{i} {words}\n" for i, words in enumerate(WRITTEN)), encoding="utf-8")
    return ["--data", "clips", "--labels", "said.txt"]


def word_error_rate(heard):
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.ReduceToListOfListOfWords()])
    return jiwer.wer(WRITTEN, heard, plain, plain)


def test_the_word_error_rate_is_that_of_jiwer(recogniser, clips):
    model, export = recogniser
    worse = text_data.save_recogniser(text_data.damaged(model, 0.5), "worse")
    save_wav("clips/long.wav", np.tile(sound("cat"), 5))
    with open("said.txt", "a") as file:
        file.write("long.wav cat cat cat cat cat\n")
    source = text_data.save_source(model, "source")
    sides = ["--on", "torch", "--on", f"onnxruntime:model={export}", "--on", f"onnxruntime:model={worse}"]
    flags = ["--tokenizer", export, "--max-drop", 0.05, "--skip-bad"]
    result = twinrun("eval", source, *clips, *sides, *flags, expect="mismatch")

    heard = [[each["text"] for each in run["transcripts"]] for run in result.json["results"]]
    assert heard[0] == heard[1] == text_data.heard_by(model, SPOKEN) == SPOKEN
    rates = [run["metrics"]["wer"] for run in result.json["results"]]
    assert rates == pytest.approx([word_error_rate(each) for each in heard])
    assert 0 < rates[0] < rates[2]
    assert [gate["holds"] for gate in result.json["gates"]] == [True, False]
    change = result.json["results"][2]["differences"]["wer"]
    assert change["low"] < change["value"] < change["high"]
    assert "lasts 1.5 s, and the model hears 1 s" in result.json["skipped"][0]["reason"]


def test_an_encoder_is_quantized_by_its_word_error_rate(recogniser, clips):
    encoder = recogniser[1] / "encoder_model.onnx"
    result = twinrun("quantize", encoder, *clips, "--max-drop", 0.05, "-o", "int8.onnx", expect="match")
    assert result.json["metric"] == "wer"
    assert result.json["all"]["before"] == pytest.approx(word_error_rate(SPOKEN))
    assert result.json["all"]["after"] <= result.json["all"]["before"] + 0.05
    assert result.json["bytes_after"] < result.json["bytes_before"]
