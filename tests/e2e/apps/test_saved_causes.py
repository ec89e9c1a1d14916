"""What diff proves of two saved inputs, and boxes of two saved results."""

from pathlib import Path

import numpy as np
import pytest

import programs
import twinrun as api
from programs import IMAGENET, USUAL, causes, detector


@pytest.mark.parametrize(
    ("reference", "fault", "expected"),
    [
        ({}, {"channels": "bgr"}, ["input_channel_order"]),
        (IMAGENET, {"channels": "bgr"}, ["input_channel_order"]),
        (IMAGENET, {"mean": 0, "std": 1}, ["input_scale"]),
        (IMAGENET, {"mean": 0, "std": 255, "channels": "bgr"}, ["input_channel_order", "input_scale"]),
        (IMAGENET, {"reshape": True, "channels": "bgr"}, ["input_channel_order", "input_layout"]),
        ({}, {"fit": "letterbox"}, ["input_geometry"]),
        ({}, {"filter": "opencv area"}, []),
        ({}, {"fit": "crop"}, []),
    ],
)
def test_diff_proves_what_two_inputs_show(reference, fault, expected):
    programs.save_photos()
    for folder, settings in {"a": reference, "b": reference | fault}.items():
        Path(folder).mkdir()
        for path in Path("photos").iterdir():
            np.save(f"{folder}/{path.stem}.npy", programs.prepare(path, USUAL | settings)[0])
    result = api.diff("a", "b")
    assert (result.verdict, causes(result)) == ("mismatch", expected)
    assert ("Another resize filter" in str(result)) == ("filter" in fault)


@pytest.fixture
def boxes():
    programs.save_detector()
    paths = sorted(Path(programs.save_photos(count=12)).iterdir())
    return lambda **fault: api.boxes(*([detector(**s)(each) for each in paths] for s in ({}, fault)), format="xyxy")


@pytest.mark.parametrize(
    ("fault", "expected", "words"),
    [
        ({"iou": 0.3}, ["nms"], "NMS of the test side allows less overlap"),
        ({"iou": 0.7}, ["nms"], "NMS of the reference allows less overlap"),
        ({"across": True}, ["nms"], "ignores classes"),
        ({"corners": True}, ["nms"], "as a width and a height"),
        ({"threshold": 0.7}, ["score_threshold"], "the test side has a higher"),
        ({"threshold": 0.3, "across": True}, ["nms", "score_threshold"], "the reference has a higher"),
        ({"shift": 0.5}, ["scale_offset"], "half a cell"),
        ({"sigmoid_twice": True}, ["activation"], "one sigmoid too many"),
        ({"filter": "opencv area"}, [], "lost"),
    ],
)
def test_boxes_names_the_setting_and_excuses_no_loss(boxes, fault, expected, words):
    result = boxes(**fault)
    assert (result.verdict, sorted(cause["kind"] for cause in result.json["causes"])) == ("mismatch", expected)
    assert words in str(result)
    assert not expected or result.json["totals"]["borderline"] == 0
    assert "cap" not in {box["reason"] for frame in result.json["frames"] for box in frame["unmatched"]}
    assert "--min-recall" not in str(result)
    assert "letterbox" not in str(result)


@pytest.mark.parametrize("fault", [{"across": True}, {"iou": 0.3}, {"threshold": 0.7}])
def test_boxes_that_were_clipped_after_nms_hide_no_cause(fault):
    programs.save_detector()
    paths = sorted(Path(programs.save_photos(count=6)).iterdir())
    sides = ([detector(clip=True, **s)(each) for each in paths] for s in ({}, fault))
    [cause] = api.boxes(*sides, format="xyxy").json["causes"]
    assert cause["kind"] == ("score_threshold" if "threshold" in fault else "nms")
    assert ("ignores classes" in cause["evidence"]) == ("across" in fault)


def test_a_cap_is_no_score_threshold():
    random = np.random.default_rng(0)
    frames = [np.c_[np.arange(30)[:, None] * 20 + [0, 0, 10, 10], np.sort(random.random(30))[::-1]] for _ in range(3)]
    result = api.boxes(frames, [each[:20] for each in frames], format="xyxy")
    assert result.json["causes"] == []
