"""`eval` beside a bare loop and beside a PyTorch DataLoader.

usage: evaluation.py [arrays] [pictures] [memory]
"""

from __future__ import annotations

import json
import os
import statistics
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from measure import FOLDER, ROOT, Job, run_parts, twinrun

sys.path.append(str(ROOT / "examples"))
import pretrained


def export(model: torch.nn.Module, name: str, side: int) -> None:
    example, axes = (torch.zeros(1, 3, side, side),), {"image": [0]}
    torch.onnx.export(model.eval(), example, FOLDER / name, input_names=["image"], dynamic_axes=axes, dynamo=False)


def small_model(first_stride: int) -> torch.nn.Module:
    torch.manual_seed(0)
    layers: list[torch.nn.Module] = [torch.nn.Conv2d(3, 16, 4, first_stride), torch.nn.ReLU()]
    for width in (16, 32):
        layers += [torch.nn.Conv2d(width, 2 * width, 3, 2), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(64, 10))


def save_pictures(count: int) -> Path:
    """JPEG files of 500x375, the commonest size in ImageNet."""
    folder = FOLDER / f"jpeg{count}"
    for i, path in enumerate(pretrained.picture_paths(4)):
        Image.open(path).convert("RGB").resize((500, 375)).save(FOLDER / f"{i}.jpg", quality=90)
    for i in range(0 if folder.exists() else count):
        (folder / str(i % 10)).mkdir(parents=True, exist_ok=True)
        (folder / f"{i % 10}/{i}.jpg").symlink_to(FOLDER / f"{i % 4}.jpg")
    return folder


def save_arrays(count: int, side: int) -> None:
    random = np.random.default_rng(0)
    np.save(FOLDER / "x.npy", random.random((count, 3, side, side), np.float32))
    np.save(FOLDER / "y.npy", random.integers(10, size=count))


def contest(ours: str, peers: dict[str, str], target: float, rounds: int = 5) -> None:
    """Each ratio is the median over the rounds."""
    rates: dict[str, list[float]] = {name: [] for name in ("twinrun eval", *peers)}
    for _ in range(rounds):
        twinrun(f"eval {ours} --json evaluated.json").run()
        result = json.loads((FOLDER / "evaluated.json").read_text())
        rates["twinrun eval"].append(result["samples"] / result["seconds"])
        for name, arguments in peers.items():
            Job(name, [[sys.executable, ROOT / "benchmarks/eval_peer.py", *arguments.split()]], FOLDER).run()
            rate, top1 = map(float, (FOLDER / "log.txt").read_text().split()[-2:])
            if abs(top1 - result["results"][0]["metrics"]["top1"]) > 1e-9:
                raise RuntimeError(f"{name} gives another top-1")
            rates[name].append(rate)
    for name, own in rates.items():
        line = f"    {name:28}{statistics.median(own):8.0f} samples/s ({min(own):.0f} to {max(own):.0f})"
        if name in peers:
            low, ratio, high = np.quantile(np.divide(rates["twinrun eval"], own), [0.25, 0.5, 0.75])
            line += f"  {ratio:.2f} x, with quartiles of {low:.2f} and {high:.2f} (target: {target:g})"
        print(line, flush=True)


def arrays() -> None:
    # A round of under a second varies by more than the target's margin, so there are more of those.
    for name, model, side, count, rounds in (
        ("ResNet-18", pretrained.resnet(18), 224, 192, 7),
        ("3 layers", small_model(1), 32, 32_000, 21),
    ):
        export(model, "arrays.onnx", side)
        save_arrays(count, side)
        for batch in (1, 32):
            print(f"  {name}, {side}x{side}, batch {batch}")
            peers = {f"bare loop, {kind}": f"{kind} arrays.onnx x.npy y.npy {batch}" for kind in ("mapped", "loaded")}
            contest(f"arrays.onnx --data x.npy --labels y.npy --batch {batch}", peers, 0.9, rounds)


def pictures() -> None:
    export(small_model(4), "small.onnx", 224)
    folder, cores = save_pictures(2000), len(os.sched_getaffinity(0))
    peers = {
        f"DataLoader, {count} workers": f"pictures small.onnx {folder.name} {count} 32" for count in (cores - 1, cores)
    }
    contest(f"small.onnx --data {folder.name} --preset imagenet", peers, 1.5)


def memory() -> None:
    export(small_model(4), "small.onnx", 224)
    for count in (1000, 10_000):
        job = twinrun(f"eval small.onnx --data {save_pictures(count).name} --preset imagenet --out predictions")
        print(f"  {count:6} pictures: peak {job.run(watch_memory=True):.0f} MB", flush=True)


if __name__ == "__main__":
    run_parts([arrays, pictures, memory])
