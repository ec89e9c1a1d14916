"""How many planted faults twinrun catches and locates below fp32, and how many sound conversions it rejects.

usage: planted_faults.py [FAULTS_IN_EACH_ROW [SEED [ROWS]]]

ROWS is a pattern for the names of the rows in matrix.py. "sound" stands for the further conversions that get no fault,
and "time" for the cost of the checks.
"""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

import measure

sys.path += [str(measure.ROOT / "examples"), str(measure.ROOT / "tests/e2e/helpers")]
import subjects
import warm_workers
from conversions import Network, conversions_of, picture_network, text_network
from matrix import ROWS, Outcome, Trials, kind_of_sound

PROGRAM = measure.ROOT / "build/bin/twinrun"
FOLDER = measure.FOLDER / "planted"


def try_sound(network: Network, name: str, path: Path) -> Outcome:
    command = ["compare", network.model, path, "--inputs", FOLDER / f"{network.name}.npz", "--json", "-"]
    result = json.loads(subprocess.run([PROGRAM, *map(str, command)], capture_output=True).stdout)
    outcome = kind_of_sound(result["comparisons"][0])
    return Outcome(outcome.counts, outcome.remark and f"{network.name}, {name}: {outcome.remark}")


def time_the_check() -> None:
    command = "compare planted/resnet18.onnx planted/int8.onnx --inputs planted/resnet18.npz"
    shutil.copy(FOLDER / "resnet18 int8 unsigned.onnx", FOLDER / "int8.onnx")
    measure.race(measure.twinrun(f"{command} --quick"), [(measure.twinrun(command), 1 / 2.5)], rounds=7)


def converted_networks() -> list[tuple[Network, str, Path]]:
    """Each sound conversion, with its name and its file."""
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


def report(name: str, outcomes: list[Outcome]) -> Counter[str]:
    counts = sum((each.counts for each in outcomes), Counter[str]())
    print(f"{name}: {', '.join(f'{count} {kind}' for kind, count in counts.items())}", flush=True)
    for each in (each for each in outcomes if each.remark):
        print(f"    {each.remark}", flush=True)
    return counts


@cache
def subject_named(name: str) -> subjects.Subject:
    subject: subjects.Subject = getattr(subjects, name)(measure.FOLDER / "matrix" / name)
    return subject


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    wanted = re.compile(sys.argv[3] if len(sys.argv) > 3 else "")
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    totals = []
    # Nothing here is timed, and most of a run would go into importing PyTorch.
    with warm_workers.running(), ThreadPoolExecutor(2) as pool:
        for row in (each for each in ROWS if wanted.search(each.name)):
            trials = Trials(row, subject_named(row.subject), PROGRAM)
            tasks = [pool.submit(trials.sound), *map(pool.submit, trials.faulty(count, seed))]
            totals.append(Outcome(report(row.name, [each.result() for each in tasks])))
        if wanted.search("sound"):
            outcomes = pool.map(lambda each: try_sound(*each), converted_networks())
            totals.append(Outcome(report("further sound conversions", list(outcomes))))
    report("all", totals)
    if wanted.search("time"):
        converted_networks()
        time_the_check()


if __name__ == "__main__":
    main()
