"""The rows of the matrix of planted faults, and how twinrun's answers in one are counted."""

from __future__ import annotations

import json
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime.quantization import QuantType

import conversions
from low_precision_faults import Fault
from subjects import Subject
from targets import ExecuTorch, Ir, LiteRt, Ncnn, Onnx, Pt2e, Target, TorchAo, onnx_answer

# Few faults of one layer cost more than 4-bit weights do in all of them, so a row may need many draws.
MOST_DRAWS_FOR_A_FAULT = 12


@dataclass(frozen=True)
class Row:
    subject: str
    reference: str  # "PyTorch" or "ONNX".
    test: str
    number_format: str
    state: str
    target: Callable[[Subject, str], Target]
    largest: float = 1  # The size of the largest fault. At 1 a scale is doubled.

    @property
    def name(self) -> str:
        state = f", {self.state}" if self.state else ""
        return f"{self.subject}: {self.reference} against {self.test} in {self.number_format}{state}"


def _onnx(convert: conversions.Convert) -> Callable[[Subject, str], Target]:
    return partial(Onnx, convert=convert)


# Weights of 7 bits do not saturate on a CPU without VNNI, where the planted fault would not be the only one.
STATIC = _onnx(conversions.static(activation_type=QuantType.QUInt8, reduce_range=True, per_channel=True))
DYNAMIC = _onnx(conversions.dynamic(per_channel=True, reduce_range=True))
ROWS = (
    Row("resnet18", "PyTorch", "ONNX", "int8", "", STATIC),
    Row("resnet18", "ONNX", "ONNX", "fp16", "", _onnx(conversions.fp16(keep_io_types=True))),
    Row("resnet18", "PyTorch", "IR", "int8", "", Ir),
    Row("resnet18", "ONNX", "LiteRT", "int8", "", LiteRt),
    Row("resnet18", "PyTorch", "ExecuTorch", "int8", "", ExecuTorch),
    Row("resnet18", "PyTorch", "PT2E", "int8", "", Pt2e),
    Row("resnet18", "PyTorch", "ncnn", "fp16", "", Ncnn),
    Row("minilm", "PyTorch", "ONNX", "dynamic int8", "", DYNAMIC),
    Row("minilm", "ONNX", "ONNX", "int4", "", _onnx(conversions.weights_only(4, 32)), 4),
    Row("minilm", "ONNX", "IR", "int8", "", Ir, 4),
    Row("minilm", "ONNX", "IR", "nf4", "", partial(Ir, mode="NF4", group_size=32), 4),
    Row("minilm", "PyTorch", "torchao", "dynamic int8", "", TorchAo),
    Row("smollm2", "PyTorch", "ONNX", "int4", "cache in ports", _onnx(conversions.weights_only(4, 32)), 8),
    Row("smollm2", "PyTorch", "IR", "int8", "cache inside", partial(Ir, mode="INT8_ASYM")),
    Row("smollm2", "PyTorch", "IR", "int4", "cache inside", partial(Ir, mode="INT4_ASYM", group_size=32), 8),
)


@dataclass(frozen=True)
class Outcome:
    counts: Counter[str]
    remark: str = ""


def kind_of_sound(comparison: Any) -> Outcome:
    """A conversion that ruins the outputs is rightly a mismatch, as long as no layer is blamed for it."""
    causes = [cause["kind"] for cause in comparison["causes"]]
    kind = comparison["verdict"]
    if kind == "mismatch":
        kind = next((each for each in ("int8_saturation", "lossy") if each in causes), "false alarm")
    reasons = [each["reason"] for each in comparison["checks"] if each["verdict"] != "match"] or comparison["notes"]
    reasons = [each["reason"] for each in comparison["not_run"] if kind == "inconclusive"] + reasons
    reasons += [comparison["error"]["message"]] if comparison["error"] else []
    return Outcome(
        Counter(["sound", f"sound {kind}"]),
        "" if kind == "match" else f"{kind}: {' '.join(' '.join(reasons).split())[:300]}",
    )


def is_located(comparison: Any, fault: Fault) -> bool:
    """The guilty layer must be the only culprit. It may have five more nodes, as a dynamically quantized one has."""
    if not comparison["culprits"]:
        return False
    first, *others = comparison["culprits"]
    module = (
        re.sub(r"\[(\d+)\]", r".\1", (first.get("source") or {}).get("call", ""))
        .partition(":")[0]
        .removeprefix("model.")
    )
    innocent = {node for each in [first, *others] for node in each["nodes"]} - fault.nodes
    return bool(fault.nodes & {*first["nodes"], module}) and len(innocent) <= 5 and not others


class Trials:
    """Makes the files of one row, and gives a function for each, which asks twinrun about it."""

    def __init__(self, row: Row, subject: Subject, program: Path) -> None:
        self._row, self._subject, self._program = row, subject, program
        self._target = row.target(subject, f"{row.test}_{row.number_format}".replace(" ", "_"))
        if not self._target.path.exists():
            self._target.convert()

    def _locate(self, path: Path) -> Any:
        reference = self._subject.original if self._row.reference == "PyTorch" else self._subject.network.model
        command = ["locate", reference, self._target.argument(path), *self._subject.options, "--json", "-"]
        done = subprocess.run([self._program, *map(str, command)], capture_output=True)
        return json.loads(done.stdout)["comparisons"][0]

    def sound(self) -> Outcome:
        return kind_of_sound(self._locate(self._target.path))

    def _faulty(self, path: Path, fault: Fault) -> Outcome:
        comparison = self._locate(path)
        # The outputs of a lossy conversion mismatch without any fault.
        is_lossy = any(cause["kind"] == "lossy" for cause in comparison["causes"])
        verdict = "lossy" if is_lossy else comparison["verdict"]
        if is_located(comparison, fault):
            self._remove(path)
            return Outcome(Counter(["faults", verdict, "located"]))
        blamed = [each["nodes"] for each in comparison["culprits"][:3]]
        return Outcome(Counter(["faults", verdict]), f"{path.name}, {fault.text}: {verdict}, blames {blamed}")

    @staticmethod
    def _remove(path: Path) -> None:
        path.unlink()
        path.with_suffix(".bin").unlink(missing_ok=True)

    def faulty(self, count: int, seed: int) -> Iterator[Callable[[], Outcome]]:
        """Only a fault that costs more than the conversion itself counts. The file of one that is missed is kept."""
        target = self._target
        sound = target.answer(target.path)
        rounding = np.linalg.norm(sound - onnx_answer(self._subject.network.model, self._subject.samples))
        for draw in range(count * MOST_DRAWS_FOR_A_FAULT):
            path = target.path.with_name(f"fault_{seed}_{draw}_{self._row.reference}_{target.path.name}")
            fault = target.plant(path, np.random.default_rng([seed, draw, *self._row.name.encode()]), self._row.largest)
            if np.linalg.norm(target.answer(path) - sound) <= rounding:
                self._remove(path)
                continue
            yield partial(self._faulty, path, fault)
            if (count := count - 1) == 0:
                return
