"""Box labels as people's tools save them give the figures of the clean file, or a message that names the cause."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import twinrun
from media import save_picture
from nets import Net

NAMES = ["red", "green", "blue"]
# Each picture has one square of its class's colour, here. The detector knows that.
BOX = [8, 16, 24, 12]
COUNT = 12
EVAL = ["eval", "det.yaml"]


def detector(path, shift=0, box=BOX):
    net = Net()
    colours = net.Flatten(net.GlobalMaxPool(net.input("image", [1, 3, 48, 64])))
    label = net.Add(net.Cast(net.ArgMax(colours, axis=1), to=1), float(shift))
    x, y, width, height = box
    net.ending(net.Concat(np.float32([[x, y, x + width, y + height, 0.9]]), label, axis=1)).save(path)


def annotations():
    return {
        "images": [{"id": 100 + i, "file_name": f"p{i}.png", "width": 64, "height": 48} for i in range(COUNT)],
        "annotations": [
            {"id": i + 1, "image_id": 100 + i, "category_id": i % 3 + 1, "bbox": BOX, "area": 288} for i in range(COUNT)
        ],
        "categories": [{"id": i + 1, "name": name, "supercategory": "all"} for i, name in enumerate(NAMES)],
    }


def results(image_id=lambda i: 100 + i, count=COUNT):
    return [{"image_id": image_id(i), "category_id": i % 3 + 1, "bbox": BOX, "score": 0.9} for i in range(count)]


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.fixture(autouse=True)
def dataset():
    for i in range(COUNT):
        pixels = np.zeros((48, 64, 3), np.uint8)
        pixels[16:28, 8:32, i % 3] = 255
        save_picture(f"set/valid/images/p{i}.png", pixels)
    detector("net.onnx")
    save("coco.json", annotations())
    save("det.yaml", "model: net.onnx\ndata: set/valid/images\nlabels: coco.json\npreprocess: []\ndecode: boxes")


def test_the_clean_file_and_whose_map_it_is():
    result = twinrun(*EVAL, expect=0)
    assert (result.json["metric"], result.metrics["AP"], "are VOC's" in result.notes) == ("AP", 1, True)


def test_windows_paths():
    truth = annotations()
    for image in truth["images"]:
        image["file_name"] = "valid\\images\\" + image["file_name"]
    save("coco.json", truth)
    assert twinrun(*EVAL, expect=0).metrics["AP"] == twinrun(*EVAL, "--data", "set", expect=0).metrics["AP"] == 1


def test_a_picture_under_two_ids_is_refused():
    truth = annotations()
    truth["images"].append({**truth["images"][0], "id": 7})
    save("coco.json", truth)
    assert "p0.png twice" in twinrun(*EVAL, expect=2).error["message"]


@pytest.mark.parametrize("shift", [0, 1])
def test_an_unused_parent_category_is_read_alike_for_every_back_end(shift):
    truth = annotations()
    truth["categories"].insert(0, {"id": 0, "name": "all", "supercategory": "none"})
    save("coco.json", truth)
    detector("net.onnx", shift)
    detector("other.onnx", 1 - shift)
    sides = ["--on", "onnxruntime", "--on", "onnxruntime:model=other.onnx", "--max-drop", 0.01]
    assert [each["metrics"]["AP"] for each in twinrun(*EVAL, *sides, expect="mismatch").json["results"]] == [1, 0]
    if shift:
        assert "class_ids" in twinrun(*EVAL, "--limit", 2, expect=2).error["message"]
        assert twinrun(*EVAL, "--limit", 2, "--set", "decode: {class_ids: dataset}", expect=0).metrics["AP"] > 0.999


@pytest.mark.parametrize(("factor", "setting"), [(2, "stated"), (1, "picture")])
def test_pictures_of_another_size_need_a_setting(factor, setting):
    truth = annotations()
    truth["images"][5] |= {"width": 128, "height": 96}
    truth["annotations"][5]["bbox"] = [factor * each for each in BOX]
    save("coco.json", truth)
    assert "p5.png is 64x48, and its labels state 128x96" in twinrun(*EVAL, expect=2).error["message"]
    assert twinrun(*EVAL, "--set", f"label_size: {setting}", expect=0).metrics["AP"] == 1


def save_yolo(row="0.3125 0.4583333 0.375 0.25"):
    for i in range(COUNT):
        save(f"set/valid/labels/p{i}.txt", f"{i % 3} {row}\n")


@pytest.mark.parametrize("row", ["0.3125 0.4583333 0.375 0.25", "0.125 0.33333 0.5 0.33333 0.5 0.58333"])
def test_yolo_labels_have_the_figures_of_coco(row):
    save_yolo(row)
    detector("net.onnx", box=[10, 17, 24, 12])
    metrics = twinrun(*EVAL, "--labels", "set/valid/labels", expect=0).metrics
    assert metrics == pytest.approx(twinrun(*EVAL, expect=0).metrics)
    assert 0.3 < metrics["AP"] < 0.9


def test_a_picture_without_a_yolo_file_is_background():
    save_yolo()
    Path("set/valid/labels/p0.txt").unlink()
    result = twinrun(*EVAL, "--labels", "set/valid/labels", expect=0)
    assert (result.json["samples"], result.metrics["AP"] < 1, "no object" in result.notes) == (COUNT, True, True)


@pytest.mark.parametrize(("row", "words"), [("20 22 24 12", "shares"), ("0.3 0.4 0.3 0.2 0.9", "prediction")])
def test_other_rows_are_no_yolo_labels(row, words):
    save_yolo(row)
    assert words in twinrun(*EVAL, "--labels", "set/valid/labels", expect=2).error["message"]


@pytest.mark.parametrize(
    "text",
    [
        "val: ../valid/images\nnc: 3\nnames: [red, green, blue]",
        "path: /gone\ntrain: x\nval: valid/images\nnames:\n  2: blue\n  0: red\n  1: green",
        "val: val.txt\nnames: [red, green, blue]",
    ],
)
def test_the_data_yaml_of_ultralytics(text):
    save_yolo()
    save("set/val.txt", "\n".join(f"./valid/images/p{i}.png" for i in range(COUNT)))
    path = save("set/data.yaml", text)
    model = ["--set", "preprocess: []", "--set", "decode: boxes"]
    for words in (
        [*EVAL, "--labels", path],
        ["eval", "net.onnx", "--data", path, *model],
        ["eval", path, "--model", "net.onnx", *model],
    ):
        [scores] = twinrun(*words, expect=0).json["results"]
        assert (scores["metrics"]["AP"], [each["name"] for each in scores["classes"]]) == (1, NAMES)


@pytest.mark.parametrize("image_id", ["p{}".format, "p{}.png".format])
def test_results_may_name_pictures_by_their_files(image_id):
    assert twinrun("score", "coco", "coco.json", save("found.json", results(image_id)), expect=0).metrics["AP"] == 1


def test_results_for_a_part_of_the_pictures_pass_no_gate_until_that_part_is_named():
    command = ["score", "coco", "coco.json", save("a.json", results(count=3)), save("b.json", results(count=3))]
    assert "no detection in 9 of the 12" in twinrun(*command, "--max-drop", 0.01, expect="inconclusive").notes
    result = twinrun(*command, "--max-drop", 0.01, "--split", save("part.txt", "p0\np1.png\n102"), expect="match")
    assert (result.json["samples"], result.metrics["AP"]) == (3, pytest.approx(1))


def test_masks_are_not_scored_where_a_side_has_none():
    command = ["score", "coco", "coco.json", save("found.json", results()), "--iou-type", "segm"]
    assert "12 annotations in coco.json have no segmentation" in twinrun(*command, expect=2).error["message"]
    truth = annotations()
    for each in truth["annotations"]:
        each["segmentation"] = [[8, 16, 32, 16, 32, 28]]
    save("coco.json", truth)
    assert "no detection in found.json has a segmentation" in twinrun(*command, expect=2).error["message"]


def test_saved_predictions_are_drawn_with_their_classes():
    detector("other.onnx", box=[40, 30, 10, 10])
    twinrun(
        *EVAL,
        "--on",
        "onnxruntime",
        "--on",
        "onnxruntime:model=other.onnx",
        "--out",
        "out",
        "--html",
        "eval.html",
        expect=0,
    )
    assert '"tag":"green 0.90"' in Path("eval.html").read_text()
    command = ["boxes", "out/0", "out/1", "--images", "set/valid/images", "--html", "boxes.html"]
    twinrun(*command, expect="mismatch")
    assert '"tag":"1 0.90"' in Path("boxes.html").read_text()


def test_a_minimum_score_leaves_out_weak_boxes_and_forgives_those_at_it():
    strong = "".join(f"{50 * i} 0 {50 * i + 20} 20 0.9 1\n" for i in range(4))
    first = save("a.txt", strong + "0 50 20 70 0.01 1\n0 90 20 110 0.25001 1")
    command = ["boxes", first, save("b.txt", strong + "0 90 20 110 0.24999 1"), "--format", "xyxy"]
    twinrun(*command, expect="mismatch")
    twinrun(*command, "--min-score", 0.25, expect="match")


def test_one_separator_serves_the_whole_file():
    rows = [[10, 20, 30, 40, 0.5, 1], [50.5, 60.5, 70.5, 80.5, 0.75, 1], [90, 20, 110, 40, 0.25, 1]]
    plain = save("a.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    german = save("b.txt", "sep=;\n" + "\n".join(";".join(map(str, row)).replace(".", ",") for row in rows))
    twinrun("boxes", plain, german, "--format", "xyxy", expect="match")
