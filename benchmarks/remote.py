"""`eval` and `bench` over ssh on loopback, beside the same commands without host=.

usage: remote.py [rate] [median]
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from evaluation import export, save_arrays
from measure import FOLDER, ROOT, run_parts, twinrun

sys.path += [str(ROOT / "examples"), str(ROOT / "tests/e2e/helpers")]
import pretrained
import sshd

ROUNDS = 9


def result_of(arguments: str) -> Any:
    twinrun(f"{arguments} --json remote.json").run()
    return json.loads((FOLDER / "remote.json").read_text())


def in_turn(measure: Callable[[str], float], unit: str, target: str) -> None:
    """Both sides use one library: that of the far side's package. Each goes first in every other round."""
    with sshd.running() as board:
        os.environ["PATH"] = board.path
        [library] = sshd.old_environment().glob("lib/python3.8/site-packages/onnxruntime/capi/libonnxruntime.so*")
        specs = [f"onnxruntime:lib={library}", "onnxruntime:host=board"]
        rounds = [[measure(spec) for spec in specs[::order]][::order] for order in ((-1) ** i for i in range(ROUNDS))]
    near, far = np.median(rounds, 0)
    low, ratio, high = np.percentile([there / here for here, there in rounds], [25, 50, 75])
    print(f"    here {near:.2f} {unit}, over ssh {far:.2f} {unit}")
    print(f"    ratio {ratio:.3f}, quartiles {low:.3f} and {high:.3f} (target: {target})", flush=True)


def rate() -> None:
    export(pretrained.resnet(18), "arrays.onnx", 224)
    save_arrays(96, 224)
    for batch in (1, 32):

        def samples_per_second(spec: str, batch: int = batch) -> float:
            result = result_of(f"eval arrays.onnx --data x.npy --labels y.npy --batch {batch} --on {spec}")
            return float(result["samples"] / result["seconds"])

        print(f"  batch {batch}")
        in_turn(samples_per_second, "samples/s", "0.8")


def median() -> None:
    export(pretrained.resnet(18), "arrays.onnx", 224)

    def milliseconds(spec: str) -> float:
        return float(result_of(f"bench arrays.onnx --on {spec} --iterations 60")["results"][0]["latency_ms"]["median"])

    in_turn(milliseconds, "ms", "0.95 to 1.05")


if __name__ == "__main__":
    run_parts([rate, median])
