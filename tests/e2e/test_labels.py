"""Label files as people save them give the figures of the plain list, or a message that names the cause."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from cases import manifest
from harness import twinrun
from media import save_picture
from nets import Net

NAMES = ["dark red", "light green", "sky blue"]
# A picture's class is its brightest channel, and the last two labels are wrong.
LABELS = [i % 3 for i in range(8)] + [0, 1]
EVAL = ["eval", "net.onnx", "--data", "data", "--labels", "labels.csv", "--set", "preprocess: []"]


@pytest.fixture(autouse=True)
def pictures():
    for i in range(10):
        save_picture(f"data/{i}.png", np.tile(np.eye(3, dtype=np.uint8)[i % 3 if i < 8 else 2] * 200, (4, 4, 1)))
    net = Net()
    net.ending(net.Flatten(net.GlobalAveragePool(net.input("image", [1, 3, 4, 4])))).save("net.onnx")


def write_labels(header, row):
    rows = [row(i, label) for i, label in enumerate(LABELS)]
    Path("labels.csv").write_text("\n".join([header, *rows] if header else rows))


def marks(label, order=(0, 1, 2)):
    return ",".join(str(int(label == each)) for each in order)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,a,b,c", lambda i, label: f"{i}.png,{marks(label)}"),
        ("filename,0,1,2", lambda i, label: f"{i}.png,{marks(label)}"),
        ("", lambda i, label: f"{i}.png,{marks(label)}"),
        ("file,sky blue,dark red,light green", lambda i, label: f"{i}.png,{marks(label, (2, 0, 1))}"),
        (",filename,label", lambda i, label: f"{i},{i}.png,{label}"),
        ("label,filename,", lambda i, label: f"{label},{i}.png,{i}"),
        ("Label;Path;Width", lambda i, label: f"{label};{i}.png;4"),
        ("filename\tclass", lambda i, label: f"{i}.png\t{NAMES[label]}"),
    ],
)
def test_a_table_gives_the_figure_of_the_plain_list(header, row):
    write_labels(header, row)
    assert twinrun(*EVAL, "--set", f"classes: {json.dumps(NAMES)}", expect=0).metrics["top1"] == 0.8


def test_a_lost_mark_does_not_turn_the_others_into_classes():
    write_labels("filename,a,b,c", lambda i, label: f"{i}.png,{marks(label) if i != 4 else '0,,0'}")
    assert "labels.csv:6: other lines have a zero or a one" in twinrun(*EVAL, expect=2).error["message"]


def test_numbers_that_can_only_be_names_are_read_as_names():
    write_labels("", lambda i, label: f"{i}.png {[30, 10, 20][label]}")
    assert twinrun(*EVAL, "--set", "classes: [30, 10, 20]", expect=0).metrics["top1"] == 0.8


def test_numbers_that_may_be_names_or_places_need_a_setting():
    write_labels("", lambda i, label: f"{i}.png {[1, 2, 0][label]}")
    command = [*EVAL, "--set", "classes: [1, 2, 0]"]
    assert "label_kind" in twinrun(*command, expect=2).error["message"]
    assert twinrun(*command, "--set", "label_kind: name", expect=0).metrics["top1"] == 0.8
    assert twinrun(*command, "--set", "label_kind: index", expect=0).metrics["top1"] == 0.1


def test_white_in_a_black_and_white_mask_is_the_foreground():
    mask = np.zeros((4, 4), np.uint8)
    mask[0] = 255
    save_picture("scenes/a.png", np.stack([255 - mask, mask, 0 * mask], axis=2))
    save_picture("masks/a.png", mask)
    for path, gains in [("good.onnx", [1, 1, 1]), ("blind.onnx", [1, -1, -1])]:
        net = Net()
        net.ending(net.Mul(net.Add(net.input("image", [1, 3, 4, 4]), 1.0), np.float32(gains)[:, None, None])).save(path)
    command = ["eval", "good.onnx", "--data", "scenes", "--labels", "masks", "--task", "segmentation"]
    sides = ["--on", "onnxruntime", "--on", "onnxruntime:model=blind.onnx", "--max-drop", 0.01]
    results = twinrun(*command, "--set", "preprocess: []", *sides, expect="mismatch").json["results"]
    assert [each["metrics"]["mIoU"] for each in results] == [1, 0.75 / 2]


@pytest.mark.parametrize(("heading", "status"), [("img", "mismatch"), ("shot", 2)])
def test_frames_are_not_merged_under_an_unusual_heading(heading, status):
    for path, frames in [("a.csv", "01"), ("b.csv", "10")]:
        rows = [f"{frame}.jpg,{x},10,{x + 20},30,0.9,1" for frame, x in zip(frames, (10, 100), strict=True)]
        Path(path).write_text("\n".join([f"{heading},x1,y1,x2,y2,score,class", *rows]))
    result = twinrun("boxes", "a.csv", "b.csv", "--format", "xyxy", expect=status)
    assert status == "mismatch" or "--columns" in result.error["message"]


def test_two_pictures_with_one_id_are_refused():
    images = [{"id": 1, "file_name": name, "width": 4, "height": 4} for name in ("0.png", "1.png")]
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2], "area": 4, "score": 1}
    Path("truth.json").write_text(json.dumps({"images": images, "annotations": [box], "categories": [{"id": 1}]}))
    Path("found.json").write_text(json.dumps([box]))
    assert (
        "the id 1 to both 0.png and 1.png"
        in twinrun("score", "coco", "truth.json", "found.json", expect=2).error["message"]
    )


def test_a_resumed_suite_sees_changed_classes():
    write_labels("filename,label", lambda i, label: f"{i}.png,{NAMES[label]}")
    Path("eval.yaml").write_text("model: net.onnx\ndata: data\nlabels: labels.csv\nclasses: names.txt\npreprocess: []")
    cases = manifest([{"name": "net", "eval": {"config": "eval.yaml", "reference": 0.8}}])
    for names, verdict in [(NAMES, "match"), (NAMES[::-1], "mismatch")]:
        Path("names.txt").write_text("\n".join(names))
        twinrun("suite", cases, "--resume", expect=verdict)


def test_an_eval_is_not_resumed_with_a_changed_script():
    write_labels("", lambda i, label: f"{i}.png {label}")
    code = "import sys, numpy as np\nnp.savez(sys.argv[2], np.load(sys.argv[1])['image'].mean((2, 3)))\n"
    Path("run.py").write_text(code)
    command = [*EVAL, "--limit", 2, "--on", f"exec:{shlex.quote(sys.executable)} run.py {{inputs}} {{outputs}}"]
    twinrun(*command, "--out", "out", expect=0)
    saved = Path("out/predictions.json")
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"finished": False}))
    Path("run.py").write_text(code.replace("np.load", "-np.load"))
    assert "unfinished run" in twinrun(*command, "--out", "out", expect=2).error["message"]
    Path("run.py").write_text(code)
    assert twinrun(*command, "--out", "out", expect=0).json["resumed"] == 2
