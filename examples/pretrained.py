"""Pretrained networks and real pictures, for the demo, the tests and the benchmarks."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from numpy.typing import NDArray
from PIL import Image

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
# In the public domain or under CC0, and shipped with scikit-image.
PICTURES = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "camera.png",
    "brick.png",
    "grass.png",
    "coins.png",
)


def picture_paths(count: int = len(PICTURES)) -> list[Path]:
    return [Path(skimage.data.data_dir, name) for name in PICTURES[:count]]


def normalised(path: Path) -> NDArray[np.float32]:
    """As an ImageNet classifier takes it: [1, 3, 224, 224]."""
    pixels = np.asarray(Image.open(path).convert("RGB").resize((224, 224))) / 255
    return np.ascontiguousarray(((pixels - MEAN) / STD).transpose(2, 0, 1)[None], np.float32)


def save_samples(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for path in picture_paths(count):
        np.save(folder / f"{path.stem}.npy", normalised(path))
    return folder


def resnet(depth: int) -> torch.nn.Module:
    """Raises OSError or RuntimeError if the weights cannot be fetched."""
    model: torch.nn.Module = timm.create_model(f"hf-hub:timm/resnet{depth}.a1_in1k", pretrained=True)
    return model.eval()


def export_onnx(model: torch.nn.Module, path: Path, dynamo: bool = False) -> Path:
    """For one picture of 224 x 224."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.zeros(1, 3, 224, 224),)
        opset = 18 if dynamo else 17
        names = {"input_names": ["image"], "output_names": ["logits"]}
        torch.onnx.export(model, example, path, opset_version=opset, dynamo=dynamo, verbose=False, **names)  # type: ignore[arg-type]
    return path
