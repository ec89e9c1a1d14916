"""Small YOLO models that Ultralytics itself trains and exports, on pictures of coloured squares."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from other_releases import ULTRALYTICS

SIZE = 64
NAMES = ["red square", "it's blue"]


def environment(folder):
    """Keeps Ultralytics off the network, and its settings in the folder."""
    settings = Path(folder, "settings/Ultralytics").absolute()
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "Arial.ttf").touch()
    path = os.pathsep.join([str(ULTRALYTICS.install()), os.environ.get("PYTHONPATH", "")])
    return {"PYTHONPATH": path, "YOLO_CONFIG_DIR": str(settings.parent), "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}


def run(folder, code):
    command = [sys.executable, "-c", f"from ultralytics import YOLO\n{code}"]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment(folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def save_dataset(folder):
    random = np.random.default_rng(0)
    for part, count in (("train", 64), ("val", 8)):
        for kind in ("images", "labels"):
            (folder / kind / part).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(90, 130, (SIZE, SIZE, 3), np.uint8)
            side, (x, y), label = random.integers(20, 30), random.integers(2, 32, 2), index % 2
            pixels[y : y + side, x : x + side] = (20, 20, 240) if label else (240, 20, 20)
            Image.fromarray(pixels).save(folder / f"images/{part}/{index}.png")
            box = np.array([x + side / 2, y + side / 2, side, side]) / SIZE
            (folder / f"labels/{part}/{index}.txt").write_text(f"{label} {' '.join(map(str, box))}")
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images/train\nval: images/val\nnames: {NAMES}")


def train(folder):
    """Leaves best.pt in the folder."""
    save_dataset(folder)
    steps = "epochs=30, batch=8, nbs=8, optimizer='AdamW', lr0=0.002, lrf=0.2, warmup_epochs=0"
    plain = "mosaic=0, scale=0, hsv_h=0, hsv_s=0, hsv_v=0, val=False, plots=False, workers=0, amp=False"
    place = f"project={str(folder)!r}, name='run'"
    run(folder, f"YOLO('yolov8n.yaml').train(data='data.yaml', imgsz={SIZE}, {steps}, {plain}, {place})")
    (folder / "run/weights/last.pt").rename(folder / "best.pt")
