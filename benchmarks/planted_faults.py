"""How many planted faults twinrun catches and locates below fp32, and how many sound conversions it rejects.

usage: planted_faults.py [FAULTS_IN_EACH_CONVERSION [SEED]]
"""

from __future__ import annotations

import json
import logging
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import measure

sys.path.append(str(measure.ROOT / "examples"))
from conversions import Network, conversions_of, picture_network, text_network
from low_precision_faults import plant_fault

PROGRAM = measure.ROOT / "build/bin/twinrun"
FOLDER = measure.FOLDER / "planted"
# None of these saturates on a CPU without VNNI, where the planted fault would not be the only one.
WITH_FAULTS = ("fp16", "bf16", "int8 signed in 7 bits", "int8 in 7 bits", "int8 dynamic", "int4")


@dataclass(frozen=True)
class Outcome:
    precision: str
    counts: tuple[str, ...]
    remark: str = ""


def answer(path: Path, network: Network) -> NDArray[np.float64]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    halves = {each.name for each in session.get_inputs() if each.type == "tensor(float16)"}
    inputs = {name: value.astype(np.float16) if name in halves else value for name, value in network.sample.items()}
    return np.asarray(session.run(None, inputs)[0], np.float64)


def comparison_of(job: str, network: Network, path: Path) -> Any:
    command = [job, network.model, path, "--inputs", FOLDER / f"{network.name}.npz", "--json", "-"]
    return json.loads(subprocess.run([PROGRAM, *map(str, command)], capture_output=True).stdout)["comparisons"][0]


def nodes_check(comparison: Any) -> Any:
    return next((check for check in comparison["checks"] if check["name"] == "nodes"), None)


def try_sound(network: Network, name: str, path: Path) -> Outcome:
    """A conversion that ruins the outputs is rightly a mismatch, as long as no node is blamed for it."""
    comparison = comparison_of("compare", network, path)
    causes = [cause["kind"] for cause in comparison["causes"]]
    if comparison["verdict"] == "match":
        kind = "match" if nodes_check(comparison) else "match by the yardstick"
    elif comparison["verdict"] == "inconclusive":
        kind = "inconclusive"
    else:
        kind = next((each for each in ("int8_saturation", "lossy") if each in causes), "false alarm")
    reasons = [each["reason"] for each in comparison["checks"] if each["verdict"] != "match"] or comparison["notes"]
    reasons = [each["reason"] for each in comparison["not_run"] if kind == "inconclusive"] + reasons
    reasons += [comparison["error"]["message"]] if comparison["error"] else []
    remark = (
        "" if kind.startswith("match") else f"{network.name}, {name}: {kind}: {' '.join(reasons).splitlines()[0][:200]}"
    )
    return Outcome(name.split()[0], ("sound", kind), remark)


def try_fault(network: Network, name: str, path: Path, seed: int) -> Outcome:
    """Only a fault that costs more than the conversion itself counts."""
    model, faulty = onnx.load(path), path.with_suffix(f".{seed}.onnx")
    fault = plant_fault(model, np.random.default_rng(seed))
    onnx.save(model, faulty)
    sound = answer(path, network)
    effect, rounding = (np.linalg.norm(answer(each, network) - sound) for each in (faulty, network.model))
    if effect <= rounding:
        faulty.unlink()
        return Outcome(name.split()[0], ("too small",))
    comparison = comparison_of("locate", network, faulty)
    faulty.unlink()
    # The outputs of a lossy conversion mismatch without any fault, so the check of the nodes must fail.
    caught = (nodes_check(comparison) or {}).get("verdict") == "mismatch"
    blamed = [set(culprit["nodes"]) for culprit in comparison["culprits"]]
    located = bool(caught and blamed and blamed[0] & fault.nodes and len(set.union(*blamed) - fault.nodes) <= 4)
    counts = (
        "faults",
        *["caught"] * caught,
        *["located"] * located,
        *["false match"] * (comparison["verdict"] == "match"),
    )
    missed = f"{network.name}, {name}, seed {seed}: {fault.text}: {comparison['verdict']}, blames {blamed[:2]}"
    return Outcome(name.split()[0], counts, "" if located else missed)


def time_the_check() -> None:
    command = "compare planted/resnet18.onnx planted/int8.onnx --inputs planted/resnet18.npz"
    shutil.copy(FOLDER / "resnet18 int8 unsigned.onnx", FOLDER / "int8.onnx")
    measure.race(measure.twinrun(f"{command} --quick"), [(measure.twinrun(command), 1 / 2.5)], rounds=7)


def converted_networks() -> list[tuple[Network, str, Path]]:
    """Each sound conversion, with its name and its file."""
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    FOLDER.mkdir(parents=True, exist_ok=True)
    found = []
    for network in (
        picture_network("resnet18", "timm/resnet18.a1_in1k", FOLDER),
        picture_network("mobilenetv2", "timm/mobilenetv2_100.ra_in1k", FOLDER),
        text_network(FOLDER),
    ):
        np.savez(FOLDER / f"{network.name}.npz", allow_pickle=False, **network.sample)
        for name, convert in conversions_of(network, PROGRAM).items():
            if not (path := FOLDER / f"{network.name} {name}.onnx").exists():
                convert(network, path)
            found.append((network, name, path))
    return found


def main() -> None:
    per_conversion = int(sys.argv[1]) if len(sys.argv) > 1 else 8
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    tasks = []
    for network, name, path in converted_networks():
        tasks.append(partial(try_sound, network, name, path))
        for _ in range(per_conversion if name in WITH_FAULTS else 0):
            tasks.append(partial(try_fault, network, name, path, 1000 * seed + len(tasks)))
    totals: dict[str, Counter[str]] = {}
    with ThreadPoolExecutor(2) as pool:
        for outcome in pool.map(lambda task: task(), tasks):
            totals.setdefault(outcome.precision, Counter()).update(outcome.counts)
            if outcome.remark:
                print(outcome.remark, flush=True)
    totals["all"] = sum(totals.values(), Counter())
    for precision, counts in totals.items():
        print(f"{precision:5}", ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    time_the_check()


if __name__ == "__main__":
    main()
