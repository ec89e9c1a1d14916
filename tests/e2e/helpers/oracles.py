"""Independent answers for boxes and their scores: shapely, pycocotools, and KITTI's rules in plain loops."""

import copy
from functools import cache

import numpy as np
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import affinity


def ground(x, y, dx, dy, yaw):
    return affinity.translate(
        affinity.rotate(shapely.box(-dx / 2, -dy / 2, dx / 2, dy / 2), yaw, use_radians=True), x, y
    )


def lidar_iou(a, b):
    height = max(0, min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2))
    shared = height * ground(*a[[0, 1, 3, 4, 6]]).intersection(ground(*b[[0, 1, 3, 4, 6]])).area
    return shared / (np.prod(a[3:6]) + np.prod(b[3:6]) - shared)


def coco(labels, detections, iou_type="bbox"):
    truth = COCO()
    truth.dataset = copy.deepcopy(labels)
    truth.createIndex()
    run = COCOeval(truth, truth.loadRes(copy.deepcopy(detections)), iou_type)
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run


@cache
def _kitti_overlap(found, label, view, own):
    if view == "bbox":
        a, b = shapely.box(*found[4:8]), shapely.box(*label[4:8])
    else:
        a, b = (ground(row[11], row[13], row[10], row[9], -row[14]) for row in (found, label))
    shared, ours, theirs = a.intersection(b).area, a.area, b.area
    if view == "3d":
        shared *= max(0, min(found[12], label[12]) - max(found[12] - found[8], label[12] - label[8]))
        ours, theirs = ours * found[8], theirs * label[8]
    return shared / (ours if own else ours + theirs - shared)


def kitti(labels, detections, name, view, level, least):
    """R11 and R40 of the precision, then of the orientation similarity."""
    height, occlusion, truncation = [(40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5)][level]
    alike = {"Car": "Van", "Pedestrian": "Person_sitting"}.get(name)

    def counts(label):
        return label[0] == name and label[7] - label[5] > height and label[2] <= occlusion and label[1] <= truncation

    def is_small(found):
        return abs(found[7] - found[5]) < height

    def match(threshold):
        """Without a threshold, each label takes its best-scored detection."""
        hits, wrong = [], 0
        for objects, rows in zip(labels, detections, strict=True):
            left = [tuple(row) for row in rows if (row[0] == name or is_small(row)) and row[15] >= (threshold or 0)]
            for label in (tuple(row) for row in objects if row[0] in (name, alike)):
                near = {row: share for row in left if (share := _kitti_overlap(row, label, view, False)) > least}
                if near:
                    claims = {row: row[15] if threshold is None else near[row] * (not is_small(row)) for row in near}
                    best = max(claims, key=claims.get)
                    left.remove(best)
                    hits += [(best[15], best[3] - label[3])] if counts(label) and not is_small(best) else []
            blind = [tuple(row) for row in objects if row[0] == "DontCare"]
            wrong += sum(
                not is_small(row) and all(_kitti_overlap(row, area, view, True) <= least for area in blind)
                for row in left
            )
        return hits, wrong

    total = sum(counts(label) for objects in labels for label in objects)
    scores = sorted((score for score, _ in match(None)[0]), reverse=True)
    curve, point, wanted = np.zeros((2, 41)), 0, 0.0
    for i, score in enumerate(scores):
        if i + 1 == len(scores) or (i + 2) / total - wanted >= wanted - (i + 1) / total:
            hits, wrong = match(score)
            curve[:, point] = np.divide([len(hits), sum((1 + np.cos(turn)) / 2 for _, turn in hits)], len(hits) + wrong)
            point, wanted = point + 1, wanted + 1 / 40
    curve = np.maximum.accumulate(curve[:, ::-1], axis=1)[:, ::-1]
    return [mean for row in curve for mean in (row[::4].mean(), row[1:].mean())]


def read_kitti(folder):
    frames = [[line.split() for line in file.read_text().splitlines()] for file in sorted(folder.glob("*.txt"))]
    return [[[row[0], *map(float, row[1:])] for row in rows] for rows in frames]
