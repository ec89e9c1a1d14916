"""What people write in place of eval. Prints the samples a second, from the first sample to the last, and the top-1.

usage: eval_peer.py mapped|loaded MODEL DATA LABELS BATCH | pictures MODEL FOLDER WORKERS BATCH
"""

from __future__ import annotations

import importlib
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime


def report(session: Any, batches: Iterable[tuple[Any, Any]]) -> None:
    start, right, count = time.perf_counter(), 0, 0
    for inputs, labels in batches:
        scores = session.run(None, {"image": np.asarray(inputs)})[0]
        right, count = right + (scores.argmax(1) == np.asarray(labels)).sum(), count + len(labels)
    print(count / (time.perf_counter() - start), right / count)


def main() -> None:
    kind, model, data, more, batch = sys.argv[1:]
    size, options = int(batch), onnxruntime.SessionOptions()
    if kind in ("mapped", "loaded"):
        # A mapped file is read while the clock runs, as eval's is. Slices of a plain array cost less than a memmap's.
        inputs, labels = np.asarray(np.load(data, mmap_mode="r" if kind == "mapped" else None)), np.load(more)
        batches = ((inputs[i : i + size], labels[i : i + size]) for i in range(0, len(labels), size))
        return report(onnxruntime.InferenceSession(model), batches)
    torch, vision = importlib.import_module("torch"), importlib.import_module("torchvision")
    steps = [vision.transforms.Resize(256), vision.transforms.CenterCrop(224), vision.transforms.ToTensor()]
    steps.append(vision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    dataset = vision.datasets.ImageFolder(data, vision.transforms.Compose(steps))
    # A spinning thread would take the cores from the loader's workers, and flatter twinrun.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return report(
        onnxruntime.InferenceSession(model, options), torch.utils.data.DataLoader(dataset, size, num_workers=int(more))
    )


if __name__ == "__main__":
    main()
