"""An installed twinrun has no worker that is linked against OpenCV. The user's cv2 must give the same answers."""

from pathlib import Path

import numpy as np
import pytest

import twinrun as api
from cases import OPERATOR_TESTS
from harness import PROGRAM
from media import inputs_seen, picture, save_video


@pytest.fixture
def install(monkeypatch):
    def leave_out_opencv():
        Path("helpers").mkdir()
        for helper in (PROGRAM.parent.parent / "libexec/twinrun").iterdir():
            if helper.name not in ("opencv-worker", "video-worker"):
                Path("helpers", helper.name).symlink_to(helper)
        monkeypatch.setenv("TWINRUN_LIBEXEC", str(Path("helpers").resolve()))

    return leave_out_opencv


@pytest.mark.slow
def test_the_same_operator_tests_pass(install):
    def passed():
        cases = api.suite(OPERATOR_TESTS, on="opencv", only=["test_[a-c]*", "test_softmax*"]).json["cases"]
        return {each["model"] for each in cases if each["outcome"] == "passed"}

    linked = passed()
    install()
    assert len(linked) > 100
    assert passed() == linked


@pytest.mark.slow
def test_videos_give_the_same_frames(install):
    save_video("videos/a/clip.mp4", [picture(32, 48, seed) for seed in range(9)])
    config = {"data": "videos", "preprocess": [], "frames": {"num_clips": 4}}
    linked = inputs_seen(config)
    install()
    np.testing.assert_array_equal(inputs_seen(config), linked)
    Path("videos/a/clip.mp4").write_text("no video")
    with pytest.raises(api.InputError, match="not a video"):
        inputs_seen(config)
