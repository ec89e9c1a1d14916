"""Matching, the verdict and its reasons."""

from collections import Counter

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import oracles
import scenes
import twinrun as api


def lidar(frames=6, boxes=8, seed=0):
    """No two boxes of a frame touch."""
    random = np.random.default_rng(seed)
    low, high = (0, 0, -1, 3, 1.4, 1.4, -3, 0, 0.5), (2, 2, 0, 4.5, 1.9, 2, 3, 3, 0.95)
    rows = random.uniform(low, high, (frames, boxes, 9))
    rows[..., 7] //= 1
    for frame in rows:
        frame[:, :2] += 8 * np.stack(np.divmod(random.permutation(100)[:boxes], 10), 1) - (0, 40)
    return rows


def pictures(**sizes):
    rows = lidar(**sizes)
    centres = (rows[..., :2] + (5, 45)) * 8
    return np.concatenate([centres - rows[..., 3:5] * 5, centres + rows[..., 3:5] * 5, rows[..., [8, 7]]], -1)


def compare(reference, test, verdict, format="lidar", **options):
    result = api.boxes(list(reference), list(test), format=format, **options)
    assert result.verdict == verdict, result.report
    return result.json


def reasons(result):
    return Counter((box["reason"], box["borderline"]) for frame in result["frames"] for box in frame["unmatched"])


def causes(result):
    return sorted(cause["kind"] for cause in result["causes"])


def changed(rows, column, change):
    rows = rows.copy()
    rows[..., column] = change(rows[..., column])
    return rows


@pytest.mark.parametrize("least", [0.1, 0.3, 0.5])
def test_counts_and_pairs_agree_with_shapely_and_scipy(least):
    random = np.random.default_rng(1)
    low, high = (0, 0, 0, 2, 1.5, 1, -7, 0), (2.5, 2.5, 0.3, 4, 3, 1.3, 7, 2)
    sides = [
        [changed(random.uniform(low, high, (random.integers(18), 8)), 7, np.floor) for _ in range(40)] for _ in range(2)
    ]
    result = compare(*sides, "mismatch", iou=least)
    assert result["totals"]["matched"] > 30
    for frame, ours, theirs in zip(result["frames"], *sides, strict=True):
        overlaps = np.reshape(
            [oracles.lidar_iou(a, b) * (a[7] == b[7]) for a in ours for b in theirs], (len(ours), len(theirs))
        )
        overlaps[overlaps < least] = 0
        pairs = [(i, j) for i, j in zip(*linear_sum_assignment(-overlaps), strict=True) if overlaps[i, j]]
        left = {("missing", i + 1) for i in range(len(ours))} | {("extra", j + 1) for j in range(len(theirs))}
        left -= {each for i, j in pairs for each in (("missing", i + 1), ("extra", j + 1))}
        assert {(box["status"], box["line"]) for box in frame["unmatched"]} == left


def test_order_printing_and_whole_turns_raise_no_alarm():
    rows = lidar()
    scenes.write_frames("a", rows, ".2f")
    scenes.write_frames("b", changed(rows, 6, lambda yaw: yaw + 2 * np.pi)[:, ::-1], ".6g")
    assert api.boxes("a", "b", format="lidar").verdict == "match"


@pytest.mark.parametrize("column", [0, 2, 3, 6, 8])
def test_one_field_of_one_box_is_a_mismatch_at_fp32_and_not_at_fp16(column):
    rows, test = lidar(), lidar()
    test[2, 3, column] += 0.01
    assert compare(rows, test, "mismatch")["totals"]["moved"] == 1
    compare(rows, test, "match", precision="fp16")


def test_a_bias_within_the_printed_step_is_a_mismatch():
    rows = pictures()
    scenes.write_frames("a", rows, ".0f")
    scenes.write_frames("b", changed(rows.round(), [0, 2], lambda x: x + 1), ".0f")
    result = api.boxes("a", "b", format="xyxy")
    assert (result.verdict, result.json["reason"]) == (
        "mismatch",
        "x1 is off by +1 throughout; x2 is off by +1 throughout",
    )


def test_equal_counts_do_not_hide_a_loss_and_a_ghost():
    rows, test = lidar(), lidar()
    test[1, 2, :2] = (200, 200)
    result = compare(rows, test, "mismatch")
    assert (result["frames"][1]["missing"], result["frames"][1]["extra"], causes(result)) == (1, 1, [])
    assert reasons(result) == {("unexplained", False): 2}
    assert "mismatch" in compare(rows, test, "match", min_recall=0.97, max_extra=1, tolerance={"score": 0})["notes"][0]
    for gate in ({"min_recall": 0.99}, {"max_extra": 0}):
        compare(rows, test, "mismatch", **gate)
    compare(rows, changed(rows, 8, lambda score: score - 0.02), "mismatch", tolerance={"score": 0.01})
    with pytest.raises(api.InputError, match="'x1'"):
        compare(rows, test, "match", tolerance={"x1": 1})


def test_centre_distance_matches_what_does_not_overlap():
    test = changed(lidar(), 2, lambda z: z + 1.9)
    assert compare(lidar(), test, "mismatch")["totals"]["matched"] == 0
    for options in ({"distance": 2}, {"overlap": "bev"}):
        assert compare(lidar(), test, "mismatch", **options)["totals"]["matched"] == 48


def test_nothing_on_either_side_is_no_match():
    compare([np.zeros((0, 9))], [np.zeros((0, 9))], "inconclusive")


def test_flat_boxes_match_themselves_and_nan_matches_nothing():
    rows = pictures()
    rows[0, 0, 2] = rows[0, 0, 0]
    compare(rows, rows.astype(np.float32), "match", "xyxy")
    rows[1, 1, 4] = np.nan
    assert reasons(compare(rows, rows, "mismatch", "xyxy")) == {("not_finite", False): 2}


def test_a_box_that_changed_class():
    test = lidar()
    test[0, 0, 7] = 7
    result = compare(lidar(), test, "mismatch")
    assert (result["totals"]["class_changed"], reasons(result), causes(result)) == (
        1,
        {("class_changed", False): 2},
        [],
    )


def test_a_score_at_the_threshold_is_harmless_only_if_the_threshold_is_known():
    rows = lidar()
    rows[0, 0, 8] = 0.30001
    test = [rows[0, 1:], *rows[1:]]
    compare(rows, test, "mismatch")
    compare(rows, test, "mismatch", score_threshold=0.25)
    assert reasons(compare(rows, test, "match", score_threshold=0.3)) == {("threshold", True): 1}
    rows[1:3, :, 8] = np.linspace(0.301, 0.33, 16).reshape(2, 8)
    assert reasons(compare(rows, test, "match")) == {("threshold", True): 1}


def test_another_threshold_is_a_real_loss():
    rows = lidar(frames=40)
    assert set(reasons(compare(rows, [frame[frame[:, 8] > 0.6] for frame in rows], "mismatch"))) == {
        ("threshold", False)
    }
    rows[:, 0, 8] = 0.505
    noisy = changed(rows, 8, lambda score: score + np.random.default_rng(0).normal(0, 0.002, score.shape))
    test = [frame[1:] for frame in noisy]
    assert set(reasons(compare(rows, test, "mismatch", precision="fp16", score_threshold=0.5))) == {
        ("threshold", False)
    }


def test_nms():
    rows = pictures()
    width = rows[0, 0, 2] - rows[0, 0, 0]

    def neighbour(overlap, score):
        return (
            rows[0, 0] + np.multiply([1, 0, 1, 0, 0, 0], width * (1 - overlap) / (1 + overlap)) - [0, 0, 0, 0, score, 0]
        )

    tied = [np.vstack([neighbour(0.4, 0), rows[0, 1:]]), *rows[1:]]
    assert reasons(compare(rows, tied, "match", "xyxy", nms_iou=0.3)) == {("nms", True): 2}
    assert reasons(compare(rows, tied, "mismatch", "xyxy")) == {("displaced", False): 2}
    at_edge = [np.vstack([rows[0], neighbour(0.45, 0.1)]), *rows[1:]]
    assert reasons(compare(rows, at_edge, "match", "xyxy", nms_iou=0.45)) == {("nms", True): 1}
    assert reasons(compare(rows, at_edge, "mismatch", "xyxy", nms_iou=0.3)) == {("nms", False): 1}


def test_a_cap_a_range_and_a_stale_frame():
    rows = lidar(frames=12, boxes=20)
    best = [
        frame[np.argsort(-frame[:, 8])]
        for frame in changed(rows, 8, lambda score: score * np.linspace(0.3, 1, 12)[:, None])
    ]
    assert reasons(compare(best, [frame[:18] for frame in best], "mismatch")) == {("cap", False): 24}
    near = [frame[frame[:, 0] < 70] for frame in rows]
    assert set(reasons(compare(rows, near, "mismatch"))) == {("range", False)}
    assert set(reasons(compare(rows, near, "mismatch", range=[0, -50, 70, 50]))) == {("range", False)}
    assert reasons(compare([rows[0], rows[0, :0]], [rows[0], rows[0]], "mismatch")) == {("stale", False): 20}


FAULTS = {
    "xy_swapped": lambda rows: rows[..., [1, 0, *range(2, 9)]],
    "length_width_swapped": lambda rows: rows[..., [0, 1, 2, 4, 3, *range(5, 9)]],
    "z_origin": lambda rows: changed(rows, 2, lambda z: z - rows[..., 5] / 2),
    "yaw_units": lambda rows: changed(rows, 6, np.degrees),
    "heading_flipped": lambda rows: changed(rows, 6, lambda yaw: yaw + np.pi),
    "yaw_convention": lambda rows: changed(rows, 6, lambda yaw: -yaw - np.pi / 2),
    "class_offset": lambda rows: changed(rows, 7, lambda label: label + 1),
    "class_names": lambda rows: changed(rows, 7, lambda label: 2 - label),
    "scale_offset": lambda rows: changed(rows, 1, lambda y: y + 39.68),
}


@pytest.mark.parametrize("noise", [0, 0.005])
@pytest.mark.parametrize(
    "kinds", [[kind] for kind in FAULTS] + [["class_offset", "yaw_units", "z_origin"]], ids="+".join
)
def test_systematic_faults_are_named(kinds, noise):
    test = changed(lidar(), slice(7), lambda values: values + np.random.default_rng(0).normal(0, noise, values.shape))
    for kind in kinds:
        test = FAULTS[kind](test)
    assert causes(compare(lidar(), test[:, :0:-1], "mismatch")) == kinds


def test_letterboxes_and_mixed_up_corners_are_named():
    rows = pictures()
    result = compare(rows, changed(rows, slice(4), lambda box: box * 0.5 + [0, 80, 0, 80])[:, ::-1], "mismatch", "xyxy")
    assert "(0.5 x + 0, 0.5 y + 80)" in result["causes"][0]["evidence"]
    own = changed(rows, slice(4), lambda box: box * np.linspace(0.3, 0.9, 6)[:, None, None] + [20, 0, 20, 0])
    assert "each frame" in compare(rows, own, "mismatch", "xyxy")["causes"][0]["evidence"]
    assert causes(compare(rows, rows[..., [1, 0, 3, 2, 4, 5]], "mismatch", "xyxy")) == ["xy_swapped"]
    assert causes(compare(rows, changed(rows, [2, 3], lambda far: far - rows[..., :2]), "mismatch", "xyxy")) == [
        "box_format"
    ]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_noise_and_unrelated_boxes_get_no_cause(seed):
    sizes = {"frames": 1 + seed % 4, "boxes": 1 + seed}
    for make, format in ((lidar, "lidar"), (pictures, "xyxy")):
        rows = make(**sizes)
        noisy = changed(
            rows, slice(4), lambda values: values + np.random.default_rng(seed).normal(0, 0.2, values.shape)
        )
        assert causes(compare(rows, noisy, "mismatch", format)) == []
        assert causes(compare(rows, make(**sizes, seed=99), "mismatch", format)) == []


def test_losses_that_go_with_a_cap_on_pillars(tmp_path):
    rows, random = lidar(frames=10), np.random.default_rng(0)
    test, counts = [], []
    for i, frame in enumerate(rows):
        cloud = random.uniform((-5, -10, -4, 0), (20, 10, 1, 1), (6000 if i % 2 else 1000, 4)).astype(np.float32)
        cloud.tofile(tmp_path / f"{i}.bin")
        cells = np.floor((cloud[:, :3] - np.float32([0, -8, -3])) / np.float32([0.25, 0.25, 4]))
        sizes = np.unique(cells[((cells >= 0) & (cells < (64, 64, 1))).all(1)], axis=0, return_counts=True)[1]
        counts.append({"points": len(cloud), "pillars": len(sizes), "overfull_pillars": (sizes > 3).sum()})
        test.append(frame[2:] + random.normal(0, 0.02, (6, 9)) * (np.arange(9) != 7) if i % 2 else frame)
    grid = {"points": tmp_path, "pillar_size": 0.25, "point_range": [0, -8, -3, 16, 8, 1]}
    assert causes(compare(rows, test, "mismatch", **grid, max_pillars=1000)) == ["inputs_differ", "pillar_cap"]
    assert [frame["cloud"] for frame in compare(rows, test, "mismatch", **grid, max_points=3)["frames"]] == counts
    for cap, note in ((10, "Every cloud exceeds"), (10_000, "No cloud exceeds")):
        result = compare(rows, test, "mismatch", **grid, max_pillars=cap)
        assert (causes(result), note in result["notes"][0]) == (["inputs_differ"], True)


def test_ten_thousand_equal_boxes():
    rows = np.tile(lidar()[0, 0], (1, 10_000, 1))
    assert compare(rows, rows, "match")["totals"]["matched"] == 10_000


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_excuses_neither_ghosts_nor_a_bias_nor_boxes_apart(precision):
    rows = pictures(frames=10)
    rows[:, 0, 4] = 0.505
    ghosts = rows.copy()
    ghosts[:, 0, :4] += 2000
    compare(rows, ghosts, "mismatch", "xyxy", precision=precision, score_threshold=0.5)
    compare(rows, changed(rows, 4, lambda score: score * 0.995), "mismatch", "xyxy", precision=precision)
    compare([[[0, 0, 6, 400]]], [[[7, 0, 13, 400]]], "mismatch", "xyxy", precision=precision)


def test_map_coordinates_hide_no_shift():
    rows = changed(lidar(), 1, lambda y: y + 5_300_000)
    compare(rows, changed(rows, 1, lambda y: y + 0.2), "mismatch")


def test_a_side_that_is_a_frame_late():
    result = compare(lidar(), np.roll(lidar(), 1, 0), "mismatch")
    assert (causes(result), reasons(result)["stale", False] > 30) == (["frame_lag"], True)
