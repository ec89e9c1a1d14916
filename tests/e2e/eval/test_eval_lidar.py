"""From clouds to KITTI's AP, through a network of PointPillars' shape whose weights are set by hand."""

from pathlib import Path

import numpy as np
import pytest
import torch

import oracles
import scenes
import twinrun as api
from media import export, predictions

RANGE, CELL, SIDE = (0, -16, -3, 32, 16, 1), 0.5, 64
CALIBRATION = (
    "P2: 300 0 600 0 0 720 170 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
)
CONFIG = {
    "data": "velodyne",
    "labels": "label_2",
    "preset": "pointpillars",
    "pillars": {"size": CELL, "range": RANGE, "max_points": 4},
}


class Pillars(torch.nn.Module):
    """A bright point is the centre of a car that lies along x. Its brightness is the score, and its place the box's."""

    def forward(self, voxels, coords, counts):
        real = (torch.arange(voxels.shape[1])[None] < counts[:, None]).float()
        features = (voxels[:, 0] * real[:, :1])[:, [0, 1, 3]]
        cells = torch.where(counts > 0, coords[:, 2].long() * SIDE + coords[:, 3], SIDE * SIDE)
        x, y, brightness = (
            torch.zeros(SIDE * SIDE + 1, 3).index_put((cells,), features)[:-1].reshape(1, SIDE, SIDE, 3).split(1, -1)
        )
        anchor_y, anchor_x = torch.meshgrid(torch.linspace(-16, 16, SIDE), torch.linspace(0, 32, SIDE), indexing="ij")
        zeros, diagonal = torch.zeros(1, SIDE, SIDE, 42), float(np.hypot(3.9, 1.6))
        logits = torch.cat([brightness * 10 - 6, zeros[..., :17] - 9], -1)
        residuals = torch.cat(
            [(x - anchor_x[..., None]) / diagonal, (y - anchor_y[..., None]) / diagonal, zeros[..., :40]], -1
        )
        return logits, residuals, torch.cat([zeros[..., :1], brightness + 1, zeros[..., :10]], -1)


def exported(cap, path):
    example = torch.zeros(cap, 4, 10), torch.zeros(cap, 4, dtype=torch.int32), torch.zeros(cap, dtype=torch.int32)
    return "onnxruntime:model=" + export(Pillars(), example, path, inputs=("voxels", "coords", "counts"))


def as_label(x, y, score=None):
    depths, sides = (x - 1.95, x + 1.95), (-y - 0.8, -y + 0.8)
    columns = np.clip([600 + 300 * side / depth for side in sides for depth in depths], 0, 1241)
    rows = np.clip([170 + 720 * down / depth for down in (0.22, 1.78) for depth in depths], 0, 374)
    corners = [columns.min(), rows.min(), columns.max(), rows.max()]
    return [
        "Car",
        0,
        0,
        np.arctan2(y, x) - np.pi / 2,
        *corners,
        1.56,
        1.6,
        3.9,
        -y,
        1.78,
        x,
        -np.pi / 2,
        *([score] if score else []),
    ]


@pytest.fixture
def cars():
    random, frames = np.random.default_rng(0), []
    for folder in ("velodyne", "calib"):
        Path(folder).mkdir()
    for i in range(16):
        places = np.array([(x, y) for x in (14, 26) for y in (-6, 0, 6)]) + random.uniform(-0.9, 0.9, (6, 2))
        bright = np.column_stack([places, np.full(6, -1), random.uniform(0.7, 1, 6)])
        ground = random.uniform((8, -7, -1.8, 0), (12, 7, -1.7, 0.1), (600, 4))
        cloud = np.float32(np.vstack([bright[:3], ground, bright[3:], [[-5, 0, 0, 1], [1, 15, 0, 1]]]))
        np.save(f"velodyne/{i:06}.npy", cloud) if i % 2 else cloud.tofile(f"velodyne/{i:06}.bin")
        Path(f"calib/{i:06}.txt").write_text(CALIBRATION)
        frames.append(bright)
    labels = [[as_label(*(row[:2] + random.normal(0, 0.17, 2))) for row in frame] for frame in frames]
    scenes.write_frames("label_2", labels, ".6f")
    return frames


def test_clouds_to_kitti_ap_and_what_a_cap_costs(cars):
    result = api.eval(CONFIG, on=[exported(400, "all.onnx"), exported(100, "capped.onnx")], max_drop=0.01, out="out")
    found = [[as_label(x, y, 1 / (1 + np.exp(6 - 10 * bright))) for x, y, _, bright in frame] for frame in cars]
    for view in ("bbox", "bev", "3d"):
        expected = oracles.kitti(oracles.read_kitti(Path("label_2")), found, "Car", view, 1, 0.7)
        assert result.metrics[0][f"Car/{view}/R40/moderate"] == pytest.approx(expected[1], abs=1e-6)
        assert view != "bbox" or result.metrics[0]["Car/aos/R40/moderate"] == pytest.approx(expected[3], abs=1e-6)
    assert 0.5 < result.metrics[0]["Car/3d/R40/moderate"] < 0.99
    assert ([len(each) for each in predictions("out", 1)], result.verdict) == ([3] * 16, "mismatch")
    assert ["cap of 100 pillars" in note for note in result.json["notes"] if "pillars" in note] == [True]


def test_pillar_features_equal_numpys(cars):
    api.eval(CONFIG, on=exported(400, "all.onnx"), dump_inputs="seen", limit=1)
    seen, pillars = np.load("seen/0/0000.npz"), {}
    for point in np.fromfile("velodyne/000000.bin", np.float32).reshape(-1, 4)[:-2]:
        pillars.setdefault((int((point[1] + 16) // CELL), int(point[0] // CELL)), []).append(point)
    expected = np.zeros((400, 4, 10))
    for features, ((row, column), points) in zip(expected, pillars.items(), strict=False):
        kept = np.array(points[:4])
        centre = (column + 0.5) * CELL, (row + 0.5) * CELL - 16, -1
        features[: len(kept)] = np.hstack([kept, kept[:, :3] - kept[:, :3].mean(0), kept[:, :3] - centre])
    np.testing.assert_allclose(seen["voxels"], expected, atol=1e-5)
    assert seen["coords"][: len(pillars)].tolist() == [[0, 0, *cell] for cell in pillars]
    assert seen["counts"].tolist() == [min(len(points), 4) for points in pillars.values()] + [0] * (400 - len(pillars))
