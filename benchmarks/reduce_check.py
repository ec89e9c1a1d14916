"""The check script that Polygraphy's `debug reduce` needs: fails if optimising changes the cut's answer."""

from __future__ import annotations

import sys

import numpy as np
import onnxruntime
from numpy.typing import NDArray


def run(level: onnxruntime.GraphOptimizationLevel) -> list[NDArray[np.float32]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    session = onnxruntime.InferenceSession("polygraphy_debug.onnx", options)
    random = np.random.default_rng(0)
    inputs = {port.name: random.standard_normal(port.shape, np.float32) for port in session.get_inputs()}
    outputs: list[NDArray[np.float32]] = session.run(None, inputs)
    return outputs


if __name__ == "__main__":
    levels = onnxruntime.GraphOptimizationLevel
    pairs = zip(run(levels.ORT_DISABLE_ALL), run(levels.ORT_ENABLE_ALL), strict=True)
    sys.exit(0 if all(np.allclose(a, b, rtol=1e-3, atol=1e-3) for a, b in pairs) else 1)
