"""Recordings in every format give the same samples, and one that is not whole is refused."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from twinrun.workers.sound import read_sound
from twinrun.workers.wire import InputError

TONE = 0.5 * np.sin(np.arange(48000) / 9) * np.hanning(48000)
FORMATS = [
    *(("a.wav", subtype, 1e-4) for subtype in ("PCM_16", "PCM_24", "FLOAT")),
    *((f"a.{kind}", None, 1e-4) for kind in ("WAV", "flac", "aiff", "au", "w64", "rf64")),
    ("a.wav", "ULAW", 0.03),
    ("a.mp3", None, 0.05),
    ("a.ogg", "VORBIS", 0.05),
    ("a.ogg", "OPUS", 0.05),
]


@pytest.mark.parametrize(("name", "subtype", "loss"), FORMATS)
def test_a_format_gives_the_tone_unless_it_is_cut_short(name, subtype, loss):
    soundfile.write(name, np.stack([1.5 * TONE, 0.5 * TONE], 1), 16000, subtype)
    np.testing.assert_allclose(read_sound(name, 16000), TONE, atol=loss)
    assert len(read_sound(name, 8000)) == len(TONE) / 2
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 7 // 8])
    with pytest.raises(InputError, match=f"{name} .*cut short"):
        read_sound(name, 16000)


def test_a_wav_from_a_pipe_states_no_size():
    soundfile.write("a.wav", TONE, 16000)
    whole = Path("a.wav").read_bytes()
    Path("a.wav").write_bytes(whole[:4] + b"\xff" * 4 + whole[8:40] + b"\xff" * 4 + whole[44:])
    np.testing.assert_allclose(read_sound("a.wav", 16000), TONE, atol=1e-4)


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"\0\0\0 ftypM4A " * 9, "WAV or FLAC"), (b"version https://git-lfs.github.com", "LFS pointer")],
)
def test_what_is_no_sound_is_named(content, words):
    Path("a.m4a").write_bytes(content)
    with pytest.raises(InputError, match=f"a.m4a .*{words}"):
        read_sound("a.m4a", 16000)
