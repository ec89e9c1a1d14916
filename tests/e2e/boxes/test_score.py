import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as masks

import oracles
import scenes
import twinrun as api
from harness import twinrun


def saved(name, data):
    Path(name).write_text(json.dumps(data))
    return name


def assert_equal_to_pycocotools(labels, detections, iou_type="bbox"):
    result = twinrun(
        "score", "coco", saved("a.json", labels), saved("b.json", detections), "--iou-type", iou_type, expect=0
    )
    expected = oracles.coco(labels, detections, iou_type)
    assert expected.stats[0] > 0.01
    assert list(result.metrics.values()) == pytest.approx(expected.stats, abs=1e-12)
    for entry in result.json["results"][0]["classes"]:
        place = [str(each) for each in expected.params.catIds].index(entry["id"])
        assert entry["metrics"]["AP"] == pytest.approx(expected.eval["precision"][:, :, place, 0, 2].mean(), abs=1e-12)


@pytest.mark.parametrize(("seed", "categories", "each_image"), [(0, 80, 40), (1, 2, 260), (2, 5, 12)])
def test_boxes_equal_pycocotools(seed, categories, each_image):
    labels = scenes.coco_labels(25, categories, seed)
    assert_equal_to_pycocotools(labels, scenes.coco_detections(labels, each_image, seed=seed))


def test_ties_in_score_overlap_and_size_fall_as_in_pycocotools():
    labels = scenes.coco_labels(40, 2)
    detections = scenes.coco_detections(labels, 40, error=0.15)
    for entry in labels["annotations"] + detections:
        entry["bbox"] = [32 * round(value / 32) for value in entry["bbox"]]
        entry.update(
            {"score": round(entry["score"], 1)} if "score" in entry else {"area": entry["bbox"][2] * entry["bbox"][3]}
        )
    assert_equal_to_pycocotools(labels, detections)


@pytest.mark.parametrize("with_boxes", [False, True])
@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_masks_equal_pycocotools(iou_type, with_boxes):
    labels, random = scenes.coco_labels(30, 3), np.random.default_rng(0)
    detections = []
    for label in labels["annotations"]:
        moved = [
            np.add(part, random.normal(0, label["bbox"][2] / 30, len(part))).tolist() for part in label["segmentation"]
        ]
        mask = masks.merge(masks.frPyObjects(moved, 480, 640))
        detections.append({key: label[key] for key in ("image_id", "category_id", "bbox")[: 2 + with_boxes]})
        detections[-1].update(score=random.random(), segmentation={**mask, "counts": mask["counts"].decode()})
        if label["iscrowd"]:
            edges = np.flatnonzero(np.diff(masks.decode(mask).ravel("F"), prepend=0))
            label["segmentation"] = {"size": [480, 640], "counts": np.diff([0, *edges, 480 * 640]).tolist()}
    assert_equal_to_pycocotools(labels, detections, iou_type)


def test_ids_that_are_strings_and_sizes_without_labels():
    labels = scenes.coco_labels(10, 2)
    labels["annotations"] = [each for each in labels["annotations"] if each["area"] > 2000]
    detections = scenes.coco_detections(labels, 20)
    for entry in labels["images"] + labels["annotations"] + detections:
        key = "image_id" if "image_id" in entry else "id"
        entry[key] = f"picture {entry[key]}"
    assert_equal_to_pycocotools(labels, detections)
    assert api.score("coco", labels, detections).metrics[0]["APs"] == -1


@pytest.mark.slow
def test_a_drop_gets_the_interval_of_resampling_with_pycocotools():
    labels = scenes.coco_labels(30, 2)
    sets = [scenes.coco_detections(labels, 20, error) for error in (0.05, 0.08)]
    result = api.score("coco", labels, *sets, sets[0], max_drop=0.01, bootstrap=4000)
    drop, same = (each["differences"]["AP"] for each in result.json["results"][1:])
    assert (result.verdict, [gate["holds"] for gate in result.json["gates"]]) == ("mismatch", [False, True])
    assert same == {"value": 0, "low": 0, "high": 0, "significant": False}
    assert "The drop is real" in result.report

    random, changes = np.random.default_rng(0), []
    for _ in range(60):
        drawn = list(enumerate(random.choice([image["id"] for image in labels["images"]], 30)))
        objects, *found = [
            [{**each, "image_id": new} for new, old in drawn for each in entries if each["image_id"] == old]
            for entries in (labels["annotations"], *sets)
        ]
        objects = [{**each, "id": i + 1} for i, each in enumerate(objects)]
        truth = {**labels, "images": [{"id": new} for new, _ in drawn], "annotations": objects}
        changes.append(oracles.coco(truth, found[1]).stats[0] - oracles.coco(truth, found[0]).stats[0])
    assert drop["high"] - drop["low"] == pytest.approx(3.92 * np.std(changes), rel=0.25)
    assert (drop["high"] + drop["low"]) / 2 == pytest.approx(np.mean(changes), abs=np.std(changes) / 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"image_id": 999, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]', "picture 999"),
        ('[{"image_id": ID, "category_id": 1, "bbox": [1, 2, 3], "score": 1}]', "has 3 numbers"),
        ('[{"image_id": ID, "category_id": 1, "bbox": [1, 2, 3, 4]}]', 'no "score"'),
        ('[\n{"image_id": ID, "category_id": 1, "bbox": [1, 2, 3, 4], "score": NaN}]', "b.json:2"),
        ('[{"image_id": ID, "bbox": [1, 2, 3, 4], "score": 1}]', '"category_id" is missing'),
        ('[{"image_id": ID, "category_id": 1, "bbox": [1, 2,', "cut short"),
        ('[{"image_id": ID, "category_id": 1, "score": 1, "segmentation": {"size": [2, 2], "counts": "9"}}]', "add up"),
        ("[] []", "more follows"),
        ("", "not valid JSON"),
    ],
)
def test_bad_results_are_named(text, message):
    labels = scenes.coco_labels(3)
    Path("b.json").write_text(text.replace("ID", str(labels["images"][0]["id"])))
    assert message in twinrun("score", "coco", saved("a.json", labels), "b.json", expect=2).error["message"]


def test_a_gate_that_cannot_fail_is_inconclusive():
    assert api.score("coco", scenes.coco_labels(3), [], [], max_drop=0.01).verdict == "inconclusive"


def test_no_detections_score_zero_and_unknown_categories_are_noted():
    labels = scenes.coco_labels(3)
    assert api.score("coco", labels, []).metrics[0]["AP"] == 0
    strays = [{**each, "category_id": 2} for each in scenes.coco_detections(labels, 2)]
    assert "6 detections" in api.score("coco", labels, strays).json["notes"][0]
    with pytest.raises(api.InputError, match="list of results"):
        api.score("coco", strays, labels)


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.slow
def test_kitti_equals_the_rules_written_out(loose):
    labels = scenes.kitti_labels(40)
    folders = scenes.write_frames("labels", labels), scenes.write_frames("found", scenes.kitti_detections(labels))
    metrics = api.score("kitti", *folders, loose=loose).metrics[0]
    assert len(metrics) == 3 * 4 * 2 * 3
    assert metrics["Car/3d/R40/moderate"] > 0.1
    frames = [oracles.read_kitti(Path(folder)) for folder in folders]
    for name in ("Car", "Pedestrian", "Cyclist"):
        for view in ("bbox", "bev", "3d"):
            least = ((0.7, 0.5) if name == "Car" else (0.5, 0.25))[loose and view != "bbox"]
            for level, difficulty in enumerate(("easy", "moderate", "hard")):
                kinds = (view, "aos") if view == "bbox" else (view,)
                ours = [metrics[f"{name}/{kind}/{points}/{difficulty}"] for kind in kinds for points in ("R11", "R40")]
                assert ours == pytest.approx(oracles.kitti(*frames, name, view, level, least)[: len(ours)], abs=1e-9)


def test_kitti_says_which_frames_it_scores():
    labels = scenes.kitti_labels(60)
    scenes.write_frames("labels", labels)
    scenes.write_frames("all", scenes.kitti_detections(labels))
    scenes.write_frames("half/data", scenes.kitti_detections(labels)[:30])
    assert "30 of 60" in twinrun("score", "kitti", "labels", "half", expect=0).notes
    both = twinrun("score", "kitti", "labels", "all", "half", "--max-drop", 0.05, expect="mismatch")
    assert "half lacks 30 frames" in both.notes
    assert both.json["results"][1]["differences"]["Car/3d/R40/moderate"]["high"] < 0
    Path("val.txt").write_bytes(b"000001\r\n000059\r\n")
    assert twinrun("score", "kitti", "labels", "half", "--split", "val.txt", expect=0).json["samples"] == 2
    assert "labels/000000.txt:1" in twinrun("score", "kitti", "all", "labels", expect=2).error["message"]
