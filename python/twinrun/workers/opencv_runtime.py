"""The OpenCV worker for an installed twinrun, which does not bundle OpenCV's dnn module and uses the user's cv2."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from twinrun.workers.wire import Request, Tensor, from_array, to_array


def describe() -> dict[str, Any]:
    return {"version": cv2.getVersionString(), "device": "CPU", "precision": "fp32"}


def _to_mat(tensor: Tensor) -> Any:
    """Converts an input to float32, in which cv::dnn computes everything, even indices."""
    array = to_array(tensor)
    values = np.atleast_1d(array.astype(np.float32))
    if array.dtype.kind in "iu" and not np.array_equal(values.astype(array.dtype).ravel(), array.ravel()):
        raise ValueError(f"input '{tensor.name}' holds integers that float32 cannot, and OpenCV computes in float32")
    if values.size == 0:
        raise ValueError(f"input '{tensor.name}' is empty, which OpenCV cannot take")
    # Without wrap_channels=False, cv2 takes the last axis of a 3-D array for an image's channels.
    return cv2.Mat(values, wrap_channels=False)


class OpenCvSession:
    """An ONNX model, loaded in cv::dnn."""

    def __init__(self, request: Request) -> None:
        level = request.option("opt", "all")
        self._net = cv2.dnn.readNetFromONNX(request.text)
        self._net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
        self._net.enableFusion(level == "all")
        self._net.enableWinograd(level == "all")
        cv2.setNumThreads(int(request.option("threads", "-1")))
        self._names = request.output_names or list(self._net.getUnconnectedOutLayersNames())
        self.info = {**describe(), "settings": {"opt": level, "threads": str(cv2.getNumThreads())}}

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        for tensor in inputs:
            self._net.setInput(_to_mat(tensor), tensor.name)
        results = self._net.forward(self._names)
        return [from_array(name, np.array(each, np.float32)) for name, each in zip(self._names, results)]


def load(request: Request) -> OpenCvSession:
    return OpenCvSession(request)
