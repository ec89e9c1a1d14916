"""`bench` beside a bare loop on LiteRT, ExecuTorch and ncnn, with pretrained MobileNetV2.

usage: mobile_timing.py [litert] [executorch] [ncnn]
"""

from __future__ import annotations

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import timm
import torch

from measure import FOLDER, ROOT, run_parts, twinrun

sys.path += [str(ROOT / "examples"), str(ROOT / "tests/e2e/helpers")]
import pretrained

ROUNDS = 15
RUNS = 100
WARM_UP_S = 0.3
THREADS = int(os.environ.get("THREADS", len(os.sched_getaffinity(0))))
IMAGE = pretrained.normalised(pretrained.picture_paths()[0])


def converted(converter: str, suffix: str) -> str:
    stem = FOLDER / "mobilenetv2"
    if not stem.with_name(stem.name + suffix).exists():
        model = timm.create_model("hf-hub:timm/mobilenetv2_100.ra_in1k", pretrained=True).eval()
        getattr(importlib.import_module("converters"), converter)(model, [IMAGE], str(stem))
    return f"{stem}{suffix}"


def bare_loop(step: Callable[[], object]) -> float:
    start, times = time.perf_counter(), []
    while time.perf_counter() - start < WARM_UP_S:
        step()
    for _ in range(RUNS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def bench(model: str) -> float:
    flags = f"--inputs picture.npy --threads {THREADS} --iterations {RUNS} --json timed.json"
    twinrun(f"bench {os.path.basename(model)} {flags}").run()
    return float(json.loads((FOLDER / "timed.json").read_text())["results"][0]["latency_ms"]["median"])


def side_by_side(model: str, step: Callable[[], object]) -> None:
    """Many short rounds in turn, since the machine drifts by more than the target."""
    np.save(FOLDER / "picture.npy", IMAGE)
    rounds = [(bench(model), bare_loop(step)) for _ in range(ROUNDS)]
    ours, theirs = np.median(rounds, 0)
    low, ratio, high = np.percentile([a / b for a, b in rounds], [25, 50, 75])
    print(f"  bench {ours:.2f} ms, bare loop {theirs:.2f} ms, threads: {THREADS}")
    print(f"    ratio {ratio:.3f}, quartiles {low:.3f} and {high:.3f} (target: 0.95 to 1.05)", flush=True)


def litert() -> None:
    model = converted("to_litert", ".tflite")
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(model, num_threads=THREADS)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.moveaxis(IMAGE, 1, -1).copy())
    side_by_side(model, interpreter.invoke)


def executorch() -> None:
    model = converted("to_executorch", ".pte")
    importlib.import_module("executorch.extension.pybindings.portable_lib")._unsafe_reset_threadpool(THREADS)
    program = importlib.import_module("executorch.runtime").Runtime.get().load_program(model)
    method, inputs = program.load_method("forward"), [torch.from_numpy(IMAGE).contiguous()]
    side_by_side(model, lambda: method.execute(inputs))


def ncnn() -> None:
    model = converted("to_ncnn", ".ncnn.param")
    library = importlib.import_module("ncnn")
    net = library.Net()
    net.opt.num_threads = THREADS
    net.load_param(model)
    net.load_model(model.removesuffix("param") + "bin")
    pixels = np.ascontiguousarray(IMAGE[0])
    picture = library.Mat(pixels).clone()

    def step() -> None:
        with net.create_extractor() as extractor:
            extractor.input("in0", picture)
            extractor.extract("out0")

    side_by_side(model, step)


if __name__ == "__main__":
    run_parts([litert, executorch, ncnn])
