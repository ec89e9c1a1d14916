"""Label files as people save them give the figures of the plain list, or a message that names the cause."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from cases import manifest
from harness import twinrun
from media import save_picture, save_video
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
        ("\tfile\tlabel", lambda i, label: f"{9 - i}\t{i}.png\t{label}"),
        ("id,label", lambda i, label: f"{i},{label}"),
        (",diagnosis,id_code", lambda i, label: f"{9 - i},{label},{i}"),
        ("", lambda i, label: f"{i} {label}"),
        ("", lambda i, label: f"{i}.png {NAMES[label]}"),
        ("path,class_name,class_id", lambda i, label: f"C:\\work\\data\\{i}.png,any,{label}"),
        ("sep=;\nfile;label", lambda i, label: f"{i}.png;{label}"),
        ("Our labels,,\nfile,label,note", lambda i, label: f'{i}.png,{label},"seen; twice, too"'),
        ("age,a,b,c,file", lambda i, label: f"{i + 30},{marks(label)},{i}.png"),
        ("file,dark red,checked,light green,sky blue", lambda i, label: f"{i}.png,{marks(label, (0, 0, 1, 2))}"),
        ("label", lambda i, label: f"{label}"),
        ("", lambda i, label: f"{i}.png {label}\n0.png 0"),
    ],
)
def test_a_table_gives_the_figure_of_the_plain_list(header, row):
    write_labels(header, row)
    assert twinrun(*EVAL, "--set", f"classes: {json.dumps(NAMES)}", expect=0).metrics["top1"] == 0.8


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        ("file,fold,diagnosis", lambda i, label: f"{i}.png,{i % 5},{label}", "diagnosis"),
        ("file,label,target", lambda i, label: f"{i}.png,{i % 2},{label}", "Target"),
    ],
)
def test_columns_that_may_each_hold_the_classes_need_a_setting(header, row, column):
    write_labels(header, row)
    assert "label_column" in twinrun(*EVAL, expect=2).error["message"]
    assert twinrun(*EVAL, "--set", f"label_column: {column}", expect=0).metrics["top1"] == 0.8


def test_names_without_a_list_are_numbered_by_their_letters():
    write_labels("id,breed", lambda i, label: f"{i},{NAMES[label]}")
    result = twinrun(*EVAL, expect=0)
    assert (result.metrics["top1"], "order of their letters" in result.notes) == (0.8, True)


def test_a_picture_with_two_classes_is_refused_unless_it_may_have_both():
    write_labels("", lambda i, label: f"{i}.png {label}" + "\n0.png 1" * (i == 5))
    assert "0.png twice" in twinrun(*EVAL, expect=2).error["message"]
    assert twinrun(*EVAL, "--task", "multi_label", expect=0).json["samples"] == 10


def test_the_index_of_a_table_beside_an_array_is_no_class():
    np.save("x.npy", np.float32([np.tile(np.eye(3)[i % 3][:, None, None], (4, 4)) for i in range(10)]))
    write_labels(",0", lambda i, label: f"{i},{label}")
    assert twinrun("eval", "net.onnx", "--data", "x.npy", "--labels", "labels.csv", expect=0).metrics["top1"] == 0.8
    write_labels("id,label", lambda i, _: f"{9 - i},{LABELS[9 - i]}")
    command = ["eval", "net.onnx", "--data", "x.npy", "--labels", "labels.csv"]
    assert "file_order" in twinrun(*command, expect=2).error["message"]
    assert twinrun(*command, "--set", "file_order: numbers", expect=0).metrics["top1"] == 0.8


def test_a_missing_value_is_no_class():
    write_labels("file,label", lambda i, label: f"{i}.png,{NAMES[label] if i != 3 else '#N/A'}")
    assert "labels.csv:5" in twinrun(*EVAL, expect=2).error["message"]


def test_labels_without_paths_need_an_order_where_two_are_possible():
    command = [*EVAL[:5], "labels.npy", *EVAL[6:]]
    np.save("labels.npy", LABELS)
    assert twinrun(*command, expect=0).metrics["top1"] == 0.8
    Path("data/9.png").rename("data/10.png")
    assert "file_order" in twinrun(*command, expect=2).error["message"]
    assert twinrun(*command, "--set", "file_order: numbers", expect=0).metrics["top1"] == 0.8
    np.save("labels.npy", [LABELS[i] for i in (0, 1, 9, *range(2, 9))])
    assert twinrun(*command, "--set", "file_order: letters", expect=0).metrics["top1"] == 0.8


def test_the_table_of_kinetics():
    rows = ["label,youtube_id,time_start,time_end,split"]
    for i, name in enumerate(NAMES):
        Path("clips", name).mkdir(parents=True)
        frames = [np.tile(np.eye(3, dtype=np.uint8)[i] * 200, (16, 16, 1))] * 4
        save_video(f"clips/{name}/-x_{i}_000007_000017.mp4", frames)
        rows.append(f'"{name}",-x_{i},7,17,val')
    Path("val.csv").write_text("\n".join(rows))
    settings = ["--set", "preprocess: [resize: {size: 4, library: opencv}]", "--set", "frames: {num_clips: 1}"]
    result = twinrun("eval", "net.onnx", "--data", "clips", "--labels", "val.csv", *settings, expect=0)
    assert (result.json["samples"], result.metrics["top1"]) == (3, 1)


def test_labels_that_are_probably_misread_get_a_note():
    write_labels("", lambda i, label: f"{i}.png {(label + 1) % 3}")
    net = Net()
    scores = net.Flatten(net.GlobalAveragePool(net.input("image", [1, 3, 4, 4])))
    net.ending(net.Gather(scores, np.int64([2, 0, 1]), axis=1)).save("turned.onnx")
    notes = twinrun(*EVAL, "--on", "onnxruntime", "--on", "onnxruntime:model=turned.onnx", expect=0).notes
    assert ("guessing would be" in notes, "beats onnxruntime by 0.7" in notes) == (True, True)
    write_labels("", lambda i, label: f"{i}.png {label}")
    assert "misread" not in twinrun(*EVAL, expect=0).notes


@pytest.mark.parametrize(("limit", "verdict", "says"), [(0.25, "match", True), (0.7, "match", False)])
def test_a_gate_says_when_its_interval_reaches_past_the_limit(limit, verdict, says):
    write_labels("", lambda i, label: f"{i}.png {label}")
    net = Net()
    scores = net.Flatten(net.GlobalAveragePool(net.input("image", [1, 3, 4, 4])))
    net.ending(net.Mul(scores, np.float32([1, 1, -1]))).save("blind.onnx")
    sides = ["--on", "onnxruntime", "--on", "onnxruntime:model=blind.onnx", "--max-drop", limit]
    assert ("reaches past" in twinrun(*EVAL, *sides, expect=verdict).json["gates"][0]["text"]) == says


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
