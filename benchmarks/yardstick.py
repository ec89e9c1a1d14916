"""Where sound conversions and planted faults lie on the yardstick, and so what its limits let through.

Each further sound conversion of planted_faults.py is saved as an .ort file, which shows no layers.

usage: yardstick.py [FAULTS_IN_EACH_CONVERSION [SEED]]
"""

from __future__ import annotations

import json
import logging
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

import measure

sys.path.append(str(measure.ROOT / "examples"))
from conversions import Network
from low_precision_faults import plant_fault
from planted_faults import FOLDER, PROGRAM, converted_networks
from targets import onnx_answer

# None of these saturates on a CPU without VNNI, where the planted fault would not be the only one.
WITH_FAULTS = ("fp16", "bf16", "int8 signed in 7 bits", "int8 in 7 bits", "int8 dynamic", "int4")


class Reading(NamedTuple):
    precision: str
    is_sound: bool
    ratio: float  # Not a number if the outputs mismatch, as the yardstick is not asked then.
    verdict: str


def read(network: Network, name: str, path: Path, is_sound: bool) -> Reading:
    options, hidden = onnxruntime.SessionOptions(), path.with_suffix(".ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(hidden)
    onnxruntime.InferenceSession(path, options)
    precision = name.split()[0]
    command = ["compare", network.model, hidden, "--inputs", FOLDER / network.name, "--precision", precision]
    done = subprocess.run([PROGRAM, *map(str, command), "--json", "-"], capture_output=True)
    hidden.unlink()
    result = json.loads(done.stdout)
    checks = [check for each in result.get("comparisons", []) for check in each["checks"]]
    found = re.search(r"([\d.,]+) x, where", " ".join(check["reason"] for check in checks))
    return Reading(precision, is_sound, float(found[1].replace(",", "")) if found else np.nan, result["verdict"])


def read_fault(network: Network, name: str, path: Path, seed: int) -> Reading | None:
    """Nothing for a fault that costs less than the conversion itself."""
    model, faulty = onnx.load(path), path.with_suffix(f".{seed}.onnx")
    plant_fault(model, np.random.default_rng(seed))
    onnx.save(model, faulty)
    sound = onnx_answer(path, [network.sample])
    effect, rounding = (np.linalg.norm(onnx_answer(each, [network.sample]) - sound) for each in (faulty, network.model))
    reading = read(network, name, faulty, False) if effect > rounding else None
    faulty.unlink()
    return reading


def main() -> None:
    per_conversion = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    groups: dict[tuple[str, bool], list[Reading]] = defaultdict(list)
    conversions = converted_networks()
    for network, *_ in conversions:
        (FOLDER / network.name).mkdir(exist_ok=True)
        for index, sample in enumerate([network.sample, *network.calibration[:3]]):
            np.savez(FOLDER / network.name / f"{index}.npz", allow_pickle=False, **sample)
    with ThreadPoolExecutor(2) as pool:
        tasks: list[tuple[str, str, Callable[[], Reading | None]]] = []
        for network, name, path in conversions:
            tasks.append((network.name, name, pool.submit(read, network, name, path, True).result))
            for _ in range(per_conversion if name in WITH_FAULTS else 0):
                task = pool.submit(read_fault, network, name, path, 1000 * seed + len(tasks))
                tasks.append((network.name, name, task.result))
        for network_name, name, result in tasks:
            if (reading := result()) is None:
                continue
            groups[reading.precision, reading.is_sound].append(reading)
            if reading.is_sound or reading.verdict == "match":
                print(network_name, name, reading, flush=True)
    for (precision, is_sound), readings in sorted(groups.items()):
        verdicts = [each.verdict for each in readings]
        ratios = [each.ratio for each in readings if not np.isnan(each.ratio)] or [np.nan]
        counts = ", ".join(f"{verdicts.count(each)} {each}" for each in sorted(set(verdicts)))
        spread = f"{min(ratios):g} to {max(ratios):g}, median {np.median(ratios):.2g}"
        print(f"{precision:5} {'sound' if is_sound else 'faults':6} {spread}: {counts}")


if __name__ == "__main__":
    main()
