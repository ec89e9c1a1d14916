"""Small pictures, videos and models for eval."""

from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from skimage import data

import twinrun as api

PHOTO = data.astronaut()


def picture(height=120, width=160, seed=0):
    """A real photograph, with noise so that every filter's ringing and rounding shows."""
    random = np.random.default_rng(seed)
    part = np.roll(np.tile(PHOTO, (3, 2, 1)), random.integers(0, 512, 2), (0, 1))[:height, :width]
    return np.clip(part + random.normal(0, 12, part.shape), 0, 255).astype(np.uint8)


def save_picture(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return str(path)


def save_video(path, frames, codec="mp4v"):
    """Returns the frames as they decode, in RGB."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 25, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    capture, decoded = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        decoded.append(frame[..., ::-1])
    assert len(decoded) == len(frames)
    return decoded


def export(module, shape, path="net.onnx", free=(), inputs=("input",)):
    """`shape` is an input's shape, or a tuple of example tensors. `free` are the first input's dynamic axes."""
    example = shape if isinstance(shape[0], torch.Tensor) else (torch.zeros(shape),)
    axes = {inputs[0]: list(free)} if free else None
    torch.onnx.export(module.eval(), example, path, input_names=list(inputs), dynamic_axes=axes, dynamo=False)
    return path


def inputs_seen(config):
    """What a model gets from eval, batch by batch."""
    seen = []

    def model(batch):
        seen.append(batch.copy())
        return np.zeros((len(batch), 2), np.float32)

    api.eval({"batch": 1, **config}, on=model, dump_inputs="dump")
    return seen


def predictions(folder, backend=0):
    return [np.load(file) for file in sorted(Path(folder, str(backend)).iterdir())]
