"""A model of Ultralytics, with the outputs that its exports have.

It runs as it does in predict. The exporter's own path through the head is part of what is under test.
"""

from __future__ import annotations

import importlib
import json
from contextlib import suppress
from typing import Any

import torch


class Yolo(torch.nn.Module):
    """`form` is the JSON of src/passes/metadata_options.cpp, which says how the export ends."""

    def __init__(self, network: Any, form: str) -> None:
        super().__init__()
        self._form = json.loads(form or "{}")
        self._predict = network.predict
        self._classes = len(network.names)
        self._keypoint_size = getattr(network.model[-1], "kpt_shape", [0, 0])[1]
        # Its layers keep the names that they have in an export.
        self.model = network.model
        head = network.model[-1]
        if hasattr(head, "one2one_cv2"):
            head.end2end = self._form.get("end_to_end", False)
        with suppress(KeyError):
            head.max_det = self._form["max_boxes"]
        # The head keeps the grid of its last input, and a checkpoint holds that in fp16.
        head.dynamic = True
        for name in ("anchors", "strides"):
            vars(head).pop(name, None)
        self._head = [head]

    def _after_nms(self, rows: torch.Tensor) -> torch.Tensor:
        """`rows` are one picture's, as [anchors, 4 + classes + others]."""
        boxes, scores, others = rows.tensor_split([4, 4 + self._classes], 1)
        boxes = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
        score, label = scores.max(1)
        rows = torch.cat([boxes, score[:, None], label[:, None].to(boxes.dtype), others], 1)
        rows = rows[score > self._form["score_threshold"]]
        groups = rows[:, 5].long() * (not self._form["across_classes"])
        batched_nms = importlib.import_module("torchvision.ops").batched_nms
        rows = rows[batched_nms(rows[:, :4], rows[:, 4], groups, self._form["nms_iou"])[: self._form["max_boxes"]]]
        return torch.nn.functional.pad(rows, (0, 0, 0, self._form["max_boxes"] - len(rows)))

    def _in_shares(self, raw: torch.Tensor, height: int, width: int) -> torch.Tensor:
        sizes = [width, height, width, height] + [1] * self._classes
        point = [width, height, 1][: self._keypoint_size] or [1]
        sizes += point * ((raw.shape[1] - len(sizes)) // len(point))
        return raw / raw.new_tensor(sizes)[:, None]

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        result = self._predict(images)
        for name in ("anchors", "strides", "shape"):
            vars(self._head[0]).pop(name, None)
        first = result[0] if isinstance(result, (tuple, list)) else result
        outputs = list(first) if isinstance(first, tuple) else [first]
        # Older releases return the masks' prototypes among the raw results.
        if hasattr(self._head[0], "proto") and len(outputs) == 1:
            outputs.append(result[1][-1])
        if self._form.get("nms"):
            outputs[0] = torch.stack([self._after_nms(picture.T) for picture in outputs[0]])
        if self._form.get("in_shares"):
            outputs[0] = self._in_shares(outputs[0], *images.shape[2:])
        return {f"output{index}": each for index, each in enumerate(outputs)}
