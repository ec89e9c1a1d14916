"""The same classifier as an app ships it, without PyTorch. With --hasty it makes three common mistakes.

usage: app.py NET.onnx PICTURE_OR_FOLDER [--hasty]
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

HASTY = "--hasty" in sys.argv


def prepare(picture: Image.Image) -> NDArray[np.float32]:
    width, height = (256 * side // min(picture.size) for side in picture.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    resized = picture.resize((width, height), Image.Resampling.NEAREST if HASTY else Image.Resampling.BILINEAR)
    pixels = np.asarray(resized)[top : top + 224, left : left + 224, :: -1 if HASTY else 1] / 255
    values = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)


session = onnxruntime.InferenceSession(sys.argv[1])
given = Path(sys.argv[2])
for path in sorted(given.iterdir()) if given.is_dir() else [given]:
    logits = session.run(None, {"image": prepare(Image.open(path).convert("RGB"))})[0][0]
    scores = logits if HASTY else np.exp(logits) / np.exp(logits).sum()
    print(path.name, *(f"{label} {scores[label]:.4f}" for label in np.argsort(-scores)[:3]))
