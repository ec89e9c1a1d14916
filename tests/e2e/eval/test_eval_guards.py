"""eval passes no gate that shows nothing, ignores no setting, and deletes no file of the user's."""

from pathlib import Path

import numpy as np
import pytest
import torch

import twinrun as api
from harness import twinrun
from media import export, save_picture

RANDOM = np.random.default_rng(0)
LABELS = np.arange(40) % 4
SCORES = (RANDOM.normal(size=(40, 4)) + 3 * np.eye(4)[LABELS]).astype(np.float32)
ARRAYS = ["eval", "net.onnx", "--data", "x.npy"]
TWICE = ["--on", "onnxruntime", "--on", "onnxruntime", "--max-drop", "0.01"]


def same(x):
    return x


@pytest.fixture
def arrays():
    np.save("x.npy", SCORES)
    np.save("y.npy", LABELS)
    export(torch.nn.Identity(), (1, 4), free=[0])


@pytest.fixture
def folders():
    """A picture's class is its brightest channel."""
    for i in range(12):
        save_picture(f"data/{i % 3}/{i}.png", np.tile(np.eye(3, dtype=np.uint8)[i % 3] * 200, (4, 4, 1)))
    export(torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()), (1, 3, 4, 4))
    return ["eval", "net.onnx", "--data", "data", "--set", "preprocess: []"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"metric": "top5"}, "only 4 classes"),
        ({"on": [np.ones_like, same]}, "every sample the same class"),
        ({"on": [np.ones_like, np.ones_like], "labels": None}, "every sample the same class"),
        ({"labels": np.zeros(40, int)}, "the same label"),
        ({"reference": 0.005}, "no more than the drop"),
    ],
)
def test_a_gate_that_shows_nothing_is_no_match(options, reason):
    result = api.eval(**{"data": SCORES, "labels": LABELS, "on": [same, same], "max_drop": 0.01, **options})
    assert result.verdict == "inconclusive"
    assert reason in result.report


def test_a_constant_segmenter_is_no_match(folders):
    on = [lambda x: np.zeros((1, 2, 4, 4), np.float32)] * 2
    assert (
        api.eval({"preprocess": []}, data="data/0", task="segmentation", on=on, max_drop=0.01).verdict == "inconclusive"
    )


def test_most_samples_must_be_read(folders):
    for file in sorted(Path("data").glob("*/*"), key=lambda file: int(file.stem))[3:]:
        file.write_text("no picture")
    assert "most samples" in twinrun(*folders, *TWICE, "--skip-bad", expect="inconclusive").notes


def test_boxes_and_labels_that_fade_away_do_not_agree(folders):
    def boxes(score):
        return lambda x: np.float32([[0, 0, 3, 3, score, 0]])

    found = api.eval({"preprocess": [], "decode": "boxes"}, data="data/0", on=[boxes(0.3), boxes(0.24), boxes(0.01)])
    assert [each["agreement"] for each in found.metrics] == [1, 1, 0]
    sets = api.eval(data=SCORES - 1, task="multi_label", on=[same, lambda x: x - 20])
    assert sets.metrics[1]["agreement"] == pytest.approx(40 / np.maximum((SCORES > 1).sum(1), 1).sum())


def test_zeros_and_ones_in_a_text_file_are_marks(arrays):
    np.savetxt("hot.csv", np.eye(4)[LABELS], "%d", ",")
    assert twinrun(*ARRAYS, "--labels", "hot.csv", expect=0).metrics["top1"] == np.mean(SCORES.argmax(1) == LABELS)
    for line, message in (("2 2", "given twice"), ("2 3", "set the task to multi_label")):
        Path("slip.txt").write_text("\n".join([*map(str, LABELS[1:]), line]))
        assert message in twinrun(*ARRAYS, "--labels", "slip.txt", expect=2).error["message"]


def test_a_limit_on_class_folders_takes_every_class(folders):
    classes = twinrun(*folders, "--limit", 6, expect=0).json["results"][0]["classes"]
    assert [each["labels"] for each in classes] == [2, 2, 2]


def test_files_that_are_left_out_are_named(folders):
    Path("data/1/a.heic").touch()
    assert "1/a.heic" in twinrun(*folders, expect=0).notes
    Path("data/0/0.png").rename("data/0.png")
    assert "samples of its own" in twinrun(*folders, expect=2).error["message"]


def test_missing_labels_are_an_error(folders):
    Path("list.csv").write_text("0/0.png,\n1/1.png,\n")
    assert "no sample a class" in twinrun(*folders, *TWICE, "--labels", "list.csv", expect=2).error["message"]
    unlabelled = [*folders[:3], "data/0", *folders[4:], *TWICE]
    assert "no labels" in twinrun(*unlabelled, "--reference", 0.9, expect=2).error["message"]


@pytest.mark.parametrize("setting", ["channels: bgr", "split: y.npy", "ignore_label: 3", "fill: {mask: 1}"])
def test_a_setting_that_would_do_nothing_is_an_error(arrays, setting):
    result = twinrun(*ARRAYS, "--labels", "y.npy", "--set", setting, expect=2)
    assert f"`{setting.split(':')[0]}`" in result.error["message"]


def test_no_file_is_lost(folders):
    twinrun(*folders, "--out", "out", "--dump-inputs", "dump", expect=0)
    for folder in ("out", "dump"):
        Path(folder, "0/mine.npy").touch()
    before = sorted(Path().rglob("*.np?"))
    twinrun(*folders, "--dump-inputs", "dump", expect=2)
    twinrun(*folders, "--out", "new", "--dump-inputs", "new", expect=2)
    twinrun(*folders, "--out", "out", "--set", "preprocess: [center_crop: 2]", expect=2)
    assert sorted(Path().rglob("*.np?")) == before
    twinrun(*folders, "--out", "out", "--limit", 1, expect=0)
    assert sorted(file.name for file in Path("out/0").iterdir()) == ["000000_0.npy", "mine.npy"]
