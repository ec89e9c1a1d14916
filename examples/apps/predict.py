"""A classifier as its training code runs it. It prints the three best classes of each picture.

usage: predict.py NET.pt2 PICTURE_OR_FOLDER
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from torchvision import transforms

prepare = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)
network = torch.export.load(sys.argv[1]).module()
given = Path(sys.argv[2])
for path in sorted(given.iterdir()) if given.is_dir() else [given]:
    with torch.no_grad():
        best = network(prepare(Image.open(path).convert("RGB"))[None])[0].softmax(0).topk(3)
    print(path.name, *(f"{label} {score:.4f}" for label, score in zip(best.indices, best.values, strict=True)))
