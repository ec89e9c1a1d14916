"""eval on videos: frames, crops, and their regrouping for models of a fixed shape."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch import nn

import twinrun as api
from media import export, inputs_seen, picture, predictions, save_picture, save_video


def frames_seen(total, **sampling):
    for i in range(total):
        save_picture(f"raw/clip 1/img_{i + 1:05}.png", np.full((2, 2), i, np.uint8))
    Path("list.txt").write_text(f"clip 1 {total} 0\n")
    config = {"data": "raw", "labels": "list.txt", "preprocess": [], "frames": {"pattern": "img_{:05}.png", **sampling}}
    return np.concatenate([batch[:, :, 0, ..., 0, 0].ravel() for batch in inputs_seen(config)]).tolist()


@pytest.mark.parametrize(
    ("total", "sampling", "expected"),
    [
        (10, {"num_clips": 4}, [1, 3, 6, 8]),
        (10, {"num_clips": 4, "twice_sample": True}, [1, 3, 6, 8, 0, 2, 5, 7]),
        (2, {"num_clips": 3}, [0, 1, 1]),
        (20, {"clip_len": 3, "frame_interval": 2}, [7, 9, 11]),
        (10, {"clip_len": 3, "frame_interval": 2, "num_clips": 3}, [0, 2, 4, 2, 4, 6, 5, 7, 9]),
        (4, {"clip_len": 4, "frame_interval": 2}, [0, 2, 0, 2]),
        (4, {"clip_len": 4, "frame_interval": 2, "out_of_bound_opt": "repeat_last"}, [0, 2, 2, 2]),
        (5, {"clip_len": 2, "num_clips": 2, "twice_sample": True}, [0, 1, 3, 4, 1, 2, 4, 0]),
        (13, {"mode": "dense", "num_clips": 2, "sample_range": 8, "num_sample_positions": 3}, [0, 4, 2, 6, 5, 9]),
        (21, {"mode": "uniform", "clip_len": 4, "num_clips": 2}, [1, 6, 11, 16, 3, 8, 13, 18]),
    ],
)
def test_frames_worked_out_by_hand(total, sampling, expected):
    assert frames_seen(total, **sampling) == expected


class Tsn(nn.Module):
    """[N, segments, 3, H, W]. With `shift`, channels move between a pass's 8 frames, as in TSM."""

    def __init__(self, shift=False):
        super().__init__()
        self.shift, self.first, self.second, self.head = (
            shift,
            nn.Conv2d(3, 6, 5, 4),
            nn.Conv2d(6, 8, 3),
            nn.Linear(32, 5),
        )

    def forward(self, x):
        y = self.first(x.flatten(0, -4)).relu()
        if self.shift:
            y = y.reshape(-1, 8, *y.shape[1:])
            y = torch.cat([y[:, :, :3].roll(1, 1), y[:, :, 3:]], 2).flatten(0, 1)
        y = self.head(nn.functional.avg_pool2d(self.second(y).relu(), 2).flatten(1)) * 4
        return y.reshape(-1, 8 if self.shift else x.shape[1], 5).mean(1)


class Clips(nn.Module):
    """[N, views, 3, T, H, W], with a score for each view. Each pathway is a stride in time and a kernel's length."""

    def __init__(self, *pathways):
        super().__init__()
        self.strides = [stride for stride, _ in pathways]
        self.pathways = nn.ModuleList(nn.Conv3d(3, 4, (length, 8, 8), (1, 8, 8)) for _, length in pathways)
        self.head = nn.Linear(4 * 16 * len(pathways), 5)

    def forward(self, x):
        x = x.flatten(0, 1)
        parts = [
            conv(x[:, :, ::stride]).relu().mean(2).flatten(1)
            for stride, conv in zip(self.strides, self.pathways, strict=True)
        ]
        return self.head(torch.cat(parts, 1)) * 4


def all_views(frames, clip_len, interval, clips, twice, crop, size):
    """mmaction2's test pipeline in NumPy: [views, 3, T, H, W]."""
    total = len(frames)
    if clip_len == 1:
        starts = np.concatenate(
            [np.arange(clips) * (total / clips) + half * (total / clips) for half in (0.5, 0)[: 1 + twice]]
        )
    else:
        starts = np.round(
            np.arange(clips * (1 + twice)) * (max(total - (clip_len - 1) * interval - 1, 0) / (clips - 1))
        )
    chosen = (np.add.outer(starts, np.arange(clip_len) * interval) % total).astype(int)
    height, width = (int(side * 32 / min(frames[0].shape[:2]) + 0.5) for side in frames[0].shape[:2])
    video = np.stack([cv2.resize(frame, (width, height)) for frame in frames])[chosen]
    if crop == "three_crop":
        views = [
            video[:, :, k * ((height - size) // 2) :, k * ((width - size) // 2) :][:, :, :size, :size]
            for k in (0, 2, 1)
        ]
    else:
        origins = [
            (y * ((height - size) // 4), x * ((width - size) // 4)) for x, y in ((0, 0), (4, 0), (0, 4), (4, 4), (2, 2))
        ]
        views = [video[:, :, y : y + size, x : x + size][:, :, :, ::step] for y, x in origins for step in (1, -1)]
    pixels = (np.concatenate(views) - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 4, 1, 2, 3)


@pytest.fixture
def videos():
    made = {
        "wide one.mp4": save_video("videos/wide one.mp4", [picture(48, 70, i) for i in range(83)]),
        "tall.avi": save_video("videos/tall.avi", [picture(62, 48, i) for i in range(30)], "MJPG"),
    }
    Path("list.txt").write_text("wide one.mp4 1\r\ntall.avi 4\r\n", newline="")
    return list(made.values())


def config(preset, crop="three_crop", size=32, **more):
    normalize = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
    steps = [{"resize": {"short": 32, "library": "opencv", "round": True}}, {crop: size}, {"normalize": normalize}]
    return {"model": "net.onnx", "data": "videos", "labels": "list.txt", "preset": preset, "preprocess": steps, **more}


KINDS = {
    "tsn": (Tsn, (1, 1, 25), [(1, 25, 3), (1, 1, 3), (4, 5, 3)]),
    "tsm": (lambda: Tsn(shift=True), (1, 1, 8), [(1, 8, 3), (8, 3), (4, 8, 3)]),
    "i3d": (lambda: Clips((1, 5)), (32, 2, 10), [(1, 1, 3, 32), (7, 2, 3, 32)]),
    "slowonly": (lambda: Clips((1, 1)), (4, 16, 10), [(1, 1, 3, 4), (1, 10, 3, 4)]),
    "slowfast": (lambda: Clips((8, 1), (1, 5)), (32, 2, 10), [(1, 1, 3, 32)]),
}


@pytest.mark.parametrize(("crop", "twice"), [("three_crop", False), ("ten_crop", False), ("three_crop", True)])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_fixed_batches_give_the_scores_of_all_views_at_once(videos, kind, crop, twice):
    make, sampling, shapes = KINDS[kind]
    size = 27 if crop == "ten_crop" and kind in ("tsn", "tsm") else 32
    torch.manual_seed(0)
    module = make()
    sides = [f"onnxruntime:model={export(module, (*shape, size, size), f'{i}.onnx')}" for i, shape in enumerate(shapes)]
    api.eval(config(kind, crop, size, frames={"twice_sample": twice}), on=[*sides, module], out="out")
    with torch.no_grad():
        views = [all_views(frames, *sampling, twice, crop, size) for frames in videos]
        scores = [module((each if sampling[0] > 1 else each[:, :, 0])[None]) for each in views]
    expected = [(each if kind == "tsn" else each.softmax(1)).mean(0) for each in scores]
    assert not np.allclose(*expected, atol=1e-3)
    for backend in range(len(sides) + 1):
        np.testing.assert_allclose(predictions("out", backend), expected, atol=2e-5)


class ChannelsLast(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x.permute(0, 4, 1, 2, 3)[None]).softmax(1)


@pytest.mark.slow
def test_channels_last_and_a_softmax_that_is_not_applied_twice(videos):
    module = Clips((1, 1))
    export(ChannelsLast(module), (4, 4, 32, 32, 3))
    result = api.eval(config("slowonly"), out="out")
    assert "second one" in result.json["notes"][0]
    expected = [
        module(all_views(frames, 4, 16, 10, False, "three_crop", 32)[None]).softmax(1).mean(0).detach()
        for frames in videos
    ]
    np.testing.assert_allclose(predictions("out"), expected, atol=1e-5)


def test_what_cannot_be_done_is_refused(videos):
    export(Clips((1, 1)), (1, 4, 3, 4, 32, 32))
    for more, message in (
        ({}, "takes 4 views at once"),
        ({"size": 20}, "three_crop needs"),
        ({"frames": {"num_clips": 1, "twice_sample": True}}, "twice_sample"),
    ):
        with pytest.raises(api.InputError, match=message):
            api.eval(config("slowonly", **more))


@pytest.mark.parametrize("stated", [3, 31, 500])
@pytest.mark.slow
def test_a_header_with_the_wrong_frame_count(videos, stated):
    Path("list.txt").write_text("tall.avi 0")
    right = inputs_seen(config("slowonly"))
    data = bytearray(Path("videos/tall.avi").read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", data, data.index(chunk) + offset, stated)
    Path("videos/tall.avi").write_bytes(data)
    assert cv2.VideoCapture("videos/tall.avi").get(cv2.CAP_PROP_FRAME_COUNT) == stated
    np.testing.assert_array_equal(inputs_seen(config("slowonly")), right)


def test_an_unreadable_video_stops_the_run_or_is_counted(videos):
    export(Clips((1, 1)), (1, 1, 3, 4, 32, 32))
    Path("videos/wide one.mp4").write_bytes(Path("videos/wide one.mp4").read_bytes()[:5000])
    with pytest.raises(api.InputError, match=r"wide one\.mp4"):
        api.eval(config("slowonly"))
    result = api.eval(config("slowonly"), skip_bad=True).json
    assert (result["samples"], len(result["skipped"])) == (1, 1)


@pytest.mark.parametrize(
    ("preset", "views", "shape"),
    [("tsn", 10, (25, 3, 224, 224)), ("tsm", 6, (8, 3, 256, 256)), ("slowonly", 30, (1, 3, 4, 256, 256))],
)
@pytest.mark.slow
def test_presets_have_mmaction2s_shapes(videos, preset, views, shape):
    seen = inputs_seen({"data": "videos", "preset": preset, "limit": 1})
    assert [batch.shape for batch in seen] == [(1, *shape)] * views
