"""The video worker for an installed twinrun, which does not bundle FFmpeg and uses the user's cv2."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from twinrun.workers.wire import InputError, Request, Tensor, from_array


def describe() -> dict[str, Any]:
    return {"version": cv2.getVersionString()}


class VideoSession:
    """A video file whose runs decode frames, with the same inputs and outputs as in workers/video/main.cpp."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.info = {"settings": {"frames": f"{self._open().get(cv2.CAP_PROP_FRAME_COUNT):.0f}"}}

    def _open(self) -> Any:
        capture = cv2.VideoCapture(self._path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        if not capture.isOpened():
            raise InputError("it is damaged, or not a video")
        return capture

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        capture, wanted, frames, count = self._open(), set(inputs[0].array.tolist()), [], 0
        while capture.grab():
            if count in wanted:
                is_decoded, frame = capture.retrieve()
                if not is_decoded:
                    raise InputError(f"its frame {count} cannot be decoded")
                frames.append(from_array(str(count), frame))
            count += 1
        return [from_array("frames", np.int64(count)), *frames]


def load(request: Request) -> VideoSession:
    return VideoSession(request.text)
