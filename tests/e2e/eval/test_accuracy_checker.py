"""Accuracy Checker's configurations, against what its components do, written out with OpenCV, Pillow and NumPy."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import oracles
import scenes
import twinrun as api
from harness import twinrun
from media import export, picture, save_picture


def write(adapter, conversion, launcher=None, **dataset):
    """The definition has a metric and a step of its own, which the model's lists replace."""
    base = {"name": "set", "data_source": "pictures", "annotation": "cache.pickle", "annotation_conversion": conversion}
    base.update(preprocessing=[{"type": "unknown"}], metrics=[{"type": "accuracy", "name": "top", "reference": 0.5}])
    Path("dataset_definitions.yml").write_text(yaml.safe_dump({"datasets": [{"name": "other", "odd": 1}, base]}))
    launchers = [
        {"framework": "tf", "adapter": adapter},
        {"framework": "onnx_runtime", "model": "net.onnx", "adapter": adapter, **(launcher or {})},
    ]
    Path("net").mkdir(exist_ok=True)
    model = {"name": "net", "launchers": launchers, "datasets": [{"name": "set", **dataset}]}
    Path("net/accuracy-check.yml").write_text(yaml.safe_dump({"models": [model]}))
    return "net/accuracy-check.yml"


def run(config, answer):
    """Returns the metrics, and the inputs that the model got."""
    seen = []
    result = api.eval(config, source="root", batch=1, on=lambda x: answer(seen.append(x.copy()) or len(seen) - 1))
    return result.metrics[0], seen


@pytest.fixture
def imagenet():
    pixels = [picture(61, 90), picture(100, 57, 1)]
    for i, each in enumerate(pixels):
        save_picture(f"root/pictures/{i}.png", each)
    Path("root/val.txt").write_text("0.png 0\n1.png 1\n")
    return {"converter": "imagenet", "annotation_file": "val.txt", "has_background": True}, pixels


def test_classification_with_opencv(imagenet):
    steps = [{"type": "bgr_to_rgb"}, {"type": "crop", "central_fraction": 0.875}, {"type": "resize", "size": 32}]
    steps.append({"type": "normalization", "mean": "(1, 2, 3)", "std": 127.5})
    metrics, seen = run(write("classification", imagenet[0], preprocessing=steps), lambda i: np.float32([[0, 1, 0]]))
    assert metrics == {"top": 0.5}
    for pixels, ours in zip(imagenet[1], seen, strict=True):
        height, width = (int(side * 0.875) for side in pixels.shape[:2])
        part = pixels[(len(pixels) - height) // 2 :, (pixels.shape[1] - width) // 2 :][:height, :width]
        np.testing.assert_allclose(
            ours[0].transpose(1, 2, 0), (cv2.resize(part, (32, 32)) - [1.0, 2, 3]) / 127.5, atol=1e-6
        )


def test_classification_with_pillow_and_a_gate(imagenet):
    resize = {
        "type": "resize",
        "size": 36,
        "aspect_ratio_scale": "greater",
        "use_pillow": True,
        "interpolation": "BICUBIC",
    }
    steps = [resize, {"type": "crop", "size": 32, "use_pillow": True}, {"type": "rgb_to_bgr"}]
    _, seen = run(
        write("classification", imagenet[0], reader="pillow_imread", preprocessing=steps), lambda i: np.ones((1, 3))
    )
    expected = Image.fromarray(imagenet[1][0]).resize((53, 36), Image.Resampling.BICUBIC).crop((10, 2, 42, 34))
    np.testing.assert_array_equal(seen[0][0].transpose(1, 2, 0)[..., ::-1], expected)

    export(torch.nn.Flatten(), (1, 3, 32, 32))
    for reference, verdict in ((0.99, "match"), (0.9, "mismatch"), ({"other": 1}, 2)):
        metrics = [{"type": "accuracy", "top_k": 3071, "reference": reference, "abs_threshold": 0.01}]
        config = write("classification", imagenet[0], preprocessing=steps, metrics=metrics)
        result = twinrun("eval", config, "--source", "root", expect=verdict)
        assert "no reference" in result.error["message"] if verdict == 2 else "entry 2" in result.notes


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({}, "'type' is 'unknown', which is not supported"),
        (
            {"preprocessing": [{"type": "resize", "size": 3, "use_tensorflow": True}]},
            "'use_tensorflow' is not a supported key",
        ),
        ({"preprocessing": [], "metrics": [{"type": "psnr"}]}, "'psnr'"),
        ({"preprocessing": [], "postprocessing": [{"type": "nms"}]}, "'nms'"),
        ({"preprocessing": [], "subsample_size": 5}, "'subsample_size'"),
        ({"preprocessing": [], "reader": "nifti_reader"}, "'nifti_reader'"),
        ({"launcher": {"adapter": "yolo_v2"}}, "'yolo_v2'"),
        ({"name": "undefined"}, "--definitions"),
    ],
)
def test_what_is_not_supported_is_named(imagenet, dataset, message):
    assert (
        message
        in twinrun("eval", write("classification", imagenet[0], **dataset), "--source", "root", expect=2).error[
            "message"
        ]
    )


def test_ssd_on_coco():
    labels = scenes.coco_labels(5, 2)
    labels["images"].sort(key=lambda image: image["id"])
    found = scenes.coco_detections(labels, 20)
    for image in labels["images"]:
        save_picture(f"root/pictures/{image['file_name']}", np.zeros((480, 640, 3), np.uint8))
    Path("root/labels.json").write_text(json.dumps(labels))
    rows = np.array([[0, each["category_id"] // 2 + 1, each["score"], *each["bbox"]] for each in found]).reshape(
        5, 1, 1, 20, 7
    )
    rows[..., 3:] = np.concatenate([rows[..., 3:5], rows[..., 3:5] + rows[..., 5:]], -1) / [640, 480, 640, 480]
    conversion = {"converter": "mscoco_detection", "annotation_file": "labels.json", "has_background": True}
    metrics = [{"type": "coco_precision"}, {"type": "coco_precision", "name": "AP@0.5", "threshold": 0.5}]
    steps = {"preprocessing": [{"type": "resize", "size": 30}], "postprocessing": [{"type": "resize_prediction_boxes"}]}
    ours, _ = run(write("ssd", conversion, metrics=metrics, **steps), lambda i: rows[i])
    assert list(ours.values()) == pytest.approx(oracles.coco(labels, found).stats[:2], abs=1e-6)


def test_segmentation_is_scored_at_the_inputs_size():
    truth = np.kron(np.uint8([[0, 1, 2], [255, 2, 1]]), np.ones((20, 21), np.uint8))
    save_picture("root/pictures/a.jpg", picture(*truth.shape))
    save_picture("root/masks/a.png", truth)
    Path("root/val.txt").write_text("a\n")
    conversion = {"converter": "voc_segmentation", "imageset_file": "val.txt", "mask_dir": "masks"}
    resize = {
        "type": "resize",
        "size": 33,
        "aspect_ratio_scale": "fit_to_window",
        "use_pillow": True,
        "interpolation": "ANTIALIAS",
    }
    after = [
        {"type": "resize_segmentation_mask", "to_dst_image_size": True, "apply_to": "annotation"},
        {"type": "crop_or_pad", "size": 33},
    ]
    after.append({"type": "encode_segmentation_mask", "apply_to": "annotation"})
    before = [resize, {"type": "padding", "size": 33, "pad_value": "127.5,127.5,127.5"}]
    answer = np.random.default_rng(0).integers(3, size=(1, 33, 33))
    config = write(
        "segmentation", conversion, preprocessing=before, postprocessing=after, metrics=[{"type": "mean_iou"}]
    )
    metrics, seen = run(config, lambda i: answer)
    wanted = np.pad(Image.fromarray(truth % 255).resize((33, 20), Image.Resampling.NEAREST), [(6, 7), (0, 0)])
    overlaps = [((wanted == k) & (answer == k)).sum() / ((wanted == k) | (answer == k)).sum() for k in range(3)]
    assert (metrics, seen[0][0, 0, 0, 0]) == ({"mean_iou": pytest.approx(np.mean(overlaps))}, 128)


def test_clips():
    database = {name: {"subset": "validation", "annotations": {"label": "b"}} for name in ("long", "short", "absent")}
    for name, count in (("long", 11), ("short", 3)):
        for i in range(1, count + 1):
            save_picture(f"root/pictures/b/{name}/image_{i:05}.jpg", np.full((8, 8), 10 * i, np.uint8))
    Path("root/clips.json").write_text(json.dumps({"labels": ["a", "b"], "database": database}))
    conversion = {"converter": "clip_action_recognition", "annotation_file": "clips.json", "clip_duration": 2}
    launcher = {"inputs": [{"name": "x", "type": "INPUT", "layout": "NDHWC"}]}
    config = write("classification", conversion, launcher, preprocessing=[], metrics=[{"type": "clip_accuracy"}])
    metrics, seen = run(config, lambda i: np.float32([[0, [5, -1, -1, 1, 1, -9][i]]]))
    assert [(batch[0, 0, :, 0, 0, 0] / 10).tolist() for batch in seen] == [
        [1, 3],
        [4, 6],
        [7, 9],
        [1, 3],
        [2, 2],
        [3, 3],
    ]
    assert metrics == {"clip_accuracy": 0.5, "video_accuracy": 0.5}
