"""eval on detection and segmentation. Callables stand in for models, so that the right boxes are known."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import batched_nms, box_convert

import oracles
import scenes
import twinrun as api
from media import export, picture, predictions, save_picture

# Letterboxed to 320, a picture of 640x480 is halved and moved down by 40.
SHIFT = np.array([0, 40, 0, 40])


@pytest.fixture
def coco():
    labels = scenes.coco_labels(6, 3)
    labels["images"].sort(key=lambda image: image["id"])
    for image in labels["images"]:
        save_picture(f"data/{image['file_name']}", np.zeros((480, 640, 3), np.uint8))
    Path("labels.json").write_text(json.dumps(labels))
    found, random = scenes.coco_detections(labels, 60), np.random.default_rng(0)
    rows = np.array([[*each["bbox"], random.uniform(0.1, 0.9), each["category_id"] // 2] for each in found]).reshape(
        6, 60, 6
    )
    rows[..., 2:4] += rows[..., :2] + 1
    return labels, rows


def encoded(kind, rows):
    corners = rows[:, :4] / 2 + SHIFT
    centred = box_convert(torch.tensor(corners), "xyxy", "cxcywh").numpy()
    scores = np.eye(3)[rows[:, 5].astype(int)] * rows[:, 4:5]
    if kind == "boxes":
        return corners[:, [1, 0, 3, 2]], rows[:, 5].astype(np.int64) + 1, rows[:, 4]
    if kind == "ssd":
        table = np.column_stack([np.zeros(60), rows[:, 5] * 2 + 1, rows[:, 4], corners / 320])
        return np.vstack([table, -np.ones(7), table])[None, None]
    if kind == "detr":
        by_id = np.zeros((60, 7))
        by_id[:, 1:6:2], by_id[:, 6] = scores, 1 - rows[:, 4]
        return np.log(by_id + 1e-30)[None], centred[None] / 320
    if kind == "yolov8":
        return np.hstack([centred, scores]).T[None]
    table = np.hstack([centred, np.full((60, 1), 0.95), scores / 0.95])
    if kind == "yolov5":
        return table[None]
    cells = np.array(
        [(x, y, stride) for stride in (8, 16, 32) for y in range(320 // stride) for x in range(320 // stride)]
    )
    grid, at = np.zeros((len(cells), 8)), np.arange(60) * 35
    grid[at] = np.hstack(
        [centred[:, :2] / cells[at, 2:] - cells[at, :2], np.log(centred[:, 2:] / cells[at, 2:]), table[:, 4:]]
    )
    return grid[None]


def replaying(outputs):
    pending = iter(outputs)
    return lambda *inputs: next(pending)


@pytest.mark.parametrize("kind", ["boxes", "ssd", "detr", "yolov5", "yolov8", "yolox"])
def test_each_decoder_gives_pycocotools_ap(coco, kind):
    labels, rows = coco
    named = {"scores": 2, "labels": "output_1", "box_format": "yxyx", "first_class": 1} if kind == "boxes" else {}
    decode = {"kind": kind, **named, **({"nms_iou": 0.5} if "yolo" in kind else {})}
    config = {"data": "data", "labels": "labels.json", "preprocess": [{"letterbox": 320}], "decode": decode}
    result = api.eval(config, on=replaying(encoded(kind, each) for each in rows))
    found = []
    for image, boxes in zip(labels["images"], torch.tensor(rows), strict=True):
        if "yolo" in kind:
            boxes = boxes[batched_nms(boxes[:, :4], boxes[:, 4], boxes[:, 5], 0.5)]
            boxes[:, :4] = boxes[:, :4].clamp(torch.zeros(4), torch.tensor([640, 480] * 2))
        for x1, y1, x2, y2, score, label in boxes.tolist():
            found.append(
                {
                    "image_id": image["id"],
                    "category_id": int(label) * 2 + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "score": score,
                }
            )
    expected = oracles.coco(labels, found).stats
    assert expected[0] > 0.03
    assert list(result.metrics[0].values())[:12] == pytest.approx(expected, abs=1e-6)


def test_lost_boxes_show_as_a_drop_and_without_labels(coco):
    _, rows = coco

    def sides():
        return [replaying([encoded("boxes", each[:kept]) for each in rows]) for kept in (60, 15)]

    decode = {"kind": "boxes", "scores": 2, "labels": 1, "box_format": "yxyx", "first_class": 1}
    config = {"data": "data", "preprocess": [{"letterbox": 320}], "decode": decode, "max_drop": 0.01}
    assert api.eval(config, on=sides(), labels="labels.json", out="out").verdict == "mismatch"
    assert api.boxes("out/0", "out/1", format="xyxy").json["totals"]["missing"] == 6 * 45
    assert api.eval(config, on=sides()).metrics[1]["agreement"] == pytest.approx(0.25, abs=0.04)


def test_voc_map_worked_out_by_hand():
    def xml(*objects):
        parts = "".join(
            f"<object><name>{name}</name><difficult>{hard}</difficult><bndbox><xmin>{x + 1}</xmin><ymin>1</ymin>"
            f"<xmax>{x + 10}</xmax><ymax>10</ymax></bndbox></object>"
            for name, x, hard in objects
        )
        return f"<annotation>{parts}</annotation>"

    Path("xml").mkdir()
    Path("xml/a.xml").write_text(xml(("cat", 0, 0), ("cat", 20, 0), ("cat", 40, 1), ("cat", 60, 0), ("dog", 80, 0)))
    save_picture("data/a.png", picture(10, 100))
    # Right, a duplicate, on the difficult one, right with an IoU of exactly 0.5 (with its edges), and nowhere.
    rows = np.float32(
        [
            [0, 0, 9, 9, 0.9, 7],
            [0, 0, 9, 9, 0.8, 7],
            [40, 0, 49, 9, 0.7, 7],
            [20, 0, 24, 9, 0.6, 7],
            [90, 0, 99, 9, 0.5, 7],
        ]
    )
    result = api.eval({"data": "data", "labels": "xml", "preprocess": [], "decode": "boxes"}, on=lambda x: rows)
    assert result.json["metric"] == "mAP"
    assert result.metrics[0]["mAP"] == pytest.approx((1 / 3 + 1 / 3 * 2 / 3) / 2)
    assert result.metrics[0]["mAP11"] == pytest.approx((4 + 3 * 2 / 3) / 11 / 2)


class Segmenter(torch.nn.Module):
    def __init__(self, form):
        super().__init__()
        torch.manual_seed(0)
        self.form, self.conv = form, torch.nn.Conv2d(3, 4, 4, 4)

    def forward(self, x):
        scores = self.conv(x)
        return {"first": scores, "last": scores.permute(0, 2, 3, 1), "labels": scores.argmax(1)}[self.form]


@pytest.mark.parametrize("form", ["first", "last", "labels"])
def test_miou_equals_numpys(form):
    random, counts = np.random.default_rng(0), np.zeros((4, 4))
    for i, mode in enumerate(["P", "L", "RGB"]):
        pixels = picture(40, 64, i)
        save_picture(f"data/{i}.png", pixels)
        x = torch.tensor(np.pad((pixels - 128.0) / 64, [(12, 12), (0, 0), (0, 0)]), dtype=torch.float32).permute(
            2, 0, 1
        )[None]
        best = (
            torch.nn.functional.interpolate(
                Segmenter("first")(x), 64, mode="nearest" if form == "labels" else "bilinear"
            )[0]
            .argmax(0)[12:52]
            .numpy()
        )
        truth = np.where(random.random(best.shape) < 0.7, best, random.choice([0, 1, 2, 255], best.shape)).astype(
            np.uint8
        )
        mask = Image.fromarray(truth)
        if mode != "L":
            mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0, *[224, 224, 192] * 252])
        save_picture(f"masks/{i}.png", mask.convert(mode))
        np.add.at(counts, (truth[truth != 255], best[truth != 255]), 1)
    steps = [{"normalize": {"mean": 128, "std": 64}}, {"pad": {"size": 64}}]
    result = api.eval(
        export(Segmenter(form), (2, 3, 64, 64)),
        data="data",
        labels="masks",
        task="segmentation",
        preprocess=steps,
        out="out",
    )
    overlaps = counts.diagonal() / (counts.sum(0) + counts.sum(1) - counts.diagonal())
    assert result.metrics[0] == pytest.approx(
        {"mIoU": overlaps.mean(), "pixel_accuracy": counts.trace() / counts.sum()}
    )
    assert predictions("out")[0].shape == (40, 64)
    with pytest.raises(api.InputError, match="label 255"):
        api.eval(
            "net.onnx",
            data="data",
            labels="masks",
            task="segmentation",
            preprocess=steps,
            set={"ignore_label": 9, "classes": list("abcd")},
        )
