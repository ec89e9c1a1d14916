"""The worker for ONNX's reference evaluator, which is slow but independent of every runtime."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from twinrun.workers import noise
from twinrun.workers.evaluator_ops import mended_operators
from twinrun.workers.wire import Array, Request, Tensor, from_array, to_array


class Perturb(OpRun):
    """The operator that src/graph/perturb.cpp inserts into a model to add rounding noise."""

    op_domain = "ai.twinrun"

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._seen: noise.SeenRanges = {}

    def _run(self, values: Any, rounding_fields: Array, site_fields: Array) -> tuple[Any]:
        if not isinstance(values, (np.ndarray, np.generic)):
            return (values,)
        values = np.asarray(values)
        rounding, site = noise.Rounding(*rounding_fields.tolist()), noise.NoiseSite(*site_fields.tolist())
        stored = values.dtype.name
        if stored in noise.ROUNDING_OF_DTYPE:
            wide = values if stored == "float64" else values.astype(np.float32)
            return (noise.perturb(wide, stored, rounding, site, self._seen).astype(values.dtype),)
        if stored in ("int8", "uint8") and site.step > 0 and rounding.unit > 0:
            return (noise.perturb_quantized(values, rounding, site),)
        return (values,)


def describe() -> dict[str, Any]:
    return {"version": onnx.__version__, "device": "CPU", "settings": {"python": sys.executable}}


class ReferenceSession:
    """An ONNX model, loaded in the reference evaluator."""

    def __init__(self, path: str) -> None:
        model = onnx.load(path)
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        self._evaluator = ReferenceEvaluator(model, new_ops=[Perturb, *mended_operators(opset)])
        self.info = describe()

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        with np.errstate(all="ignore"):
            values = self._evaluator.run(None, {tensor.name: to_array(tensor) for tensor in inputs})
        return [from_array(name, value) for name, value in zip(self._evaluator.output_names, values)]


def load(request: Request) -> ReferenceSession:
    return ReferenceSession(request.text)
