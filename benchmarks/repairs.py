"""What a repair by `fix` costs in speed, beside turning the optimiser off. ONNX Runtime alone judges and times both."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime

from measure import FOLDER, ROOT, twinrun

sys.path.append(str(ROOT / "examples"))
import faults
import pretrained

ROUNDS = 40


def runner(name: str, optimised: bool = True) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(FOLDER / name, options)
    # fix is given the first picture only.
    feed = {session.get_inputs()[0].name: pretrained.normalised(pretrained.picture_paths()[-1])}
    return lambda: session.run(None, feed)[0]


def cpu_seconds(run: Callable[[], Any]) -> float:
    start = time.thread_time()
    run()
    return time.thread_time() - start


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (FOLDER / "resnet50.onnx").exists():
        pretrained.export_onnx(pretrained.resnet(50), FOLDER / "resnet50.onnx")
    np.save(FOLDER / "picture.npy", pretrained.normalised(pretrained.picture_paths()[0]))
    for place in ("layer1.0/conv3", "layer3.1/conv3"):
        model = onnx.load(FOLDER / "resnet50.onnx")
        faults.add_padded_pool(model, faults.find_node(model, "Conv", place))
        onnx.save(model, FOLDER / "padded.onnx")
        twinrun("fix padded.onnx --inputs picture.npy --no-bench -o repaired.onnx").run()
        faulty, repaired, plain = runner("padded.onnx"), runner("repaired.onnx"), runner("padded.onnx", optimised=False)
        right = plain()
        before, after = (np.linalg.norm(run() - right) / np.linalg.norm(right) for run in (faulty, repaired))
        times = np.array([[cpu_seconds(run) for run in (faulty, repaired, plain)] for _ in range(ROUNDS)])
        cost, blunt = times[:, 1] / times[:, 0], times[:, 2] / times[:, 0]
        medians = np.median(np.random.default_rng(0).choice(cost, (2000, ROUNDS)), axis=1)
        low, high = np.percentile(medians, [2.5, 97.5])
        interval = f"{np.median(cost):.3f} ({low:.3f} to {high:.3f})"
        print(f"| {place} | {before:.1e}, {after:.1e} | {interval} | {np.median(blunt):.2f} |", flush=True)


if __name__ == "__main__":
    main()
