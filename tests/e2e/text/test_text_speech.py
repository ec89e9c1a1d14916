"""eval and quantize on recordings."""

import json
import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import transformers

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


def test_a_collection_of_flac_and_mp3_is_scored_in_shards(recogniser):
    Path("clips/19/198").mkdir(parents=True)
    for i, words in enumerate(SPOKEN):
        soundfile.write(f"clips/19/198/19-{i}.{['flac', 'WAV', 'mp3'][i % 3]}", sound(words), 16000)
    Path("clips/19/198/19.trans.txt").write_text("".join(f"19-{i} {words}\n" for i, words in enumerate(WRITTEN)))
    command = ["eval", recogniser[1], "--data", "clips"]
    whole = twinrun(*command, "--out", "out", expect=0)
    heard = [each["text"] for each in whole.json["results"][0]["transcripts"]]
    assert (len(heard), whole.metrics["wer"]) == (len(SPOKEN), pytest.approx(word_error_rate(heard)))
    assert heard[:2] == SPOKEN[:2]
    assert np.load("out/0/000000_19-0.npy").tobytes().decode().split("\n") == ["cat dog"] * 3
    for index in (1, 2):
        Path(f"{index}.json").write_text(json.dumps(twinrun(*command, "--shard", f"{index}/2", expect=0).json))
    assert twinrun("report", "1.json", "2.json", expect=0).json["results"] == whole.json["results"]


@pytest.mark.parametrize(
    ("stated", "asked"),
    [
        ({}, None),
        ({"forced_decoder_ids": [[1, None], [2, 8]]}, None),
        ({"forced_decoder_ids": [[1, 5], [2, 9], [3, 10]]}, None),
        ({"forced_decoder_ids": [[1, None], [2, 8]], "language": "french", "task": "translate"}, None),
        ({"language": "<|en|>"}, None),
        ({"language": "en", "task": "translate"}, "fr"),
    ],
)
def test_whisper_starts_as_its_configuration_says(recogniser, stated, asked):
    model, export = recogniser
    tables = {"lang_to_id": {"<|en|>": 4, "<|fr|>": 5}, "task_to_id": {"transcribe": 8, "translate": 9}}
    config = {**tables, **stated, "is_multilingual": True, "no_timestamps_token_id": 10, "decoder_start_token_id": 2}
    (shutil.copytree(export, Path("model")) / "generation_config.json").write_text(json.dumps(config))
    save_wav("clips/0.wav", sound("cat dog"))
    setting = ["--set", f"language: {asked}"] if asked else []
    twinrun("eval", "model/decoder_model.onnx", "--data", "clips", "--dump-inputs", "seen", *setting, expect=0)

    seen = []
    hook = model.model.decoder.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(kwargs["input_ids"][0].tolist()), with_kwargs=True
    )
    generation = transformers.GenerationConfig(**config, eos_token_id=3, max_new_tokens=1)
    model.generate(text_data.features(["cat dog"]), generation_config=generation, language=asked)
    hook.remove()
    assert np.load("seen/0/0000.npz")["input_ids"][0, : len(seen[-1])].tolist() == seen[-1]
    assert seen[-1][-1] == 10
