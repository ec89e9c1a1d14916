"""Quantizes an ONNX model with NNCF. It runs in an environment of its own, because NNCF pins other libraries.

usage: quantize_with_nncf.py MODEL CALIBRATION.npz OUTPUT default|transformer|weights
"""

import sys

import nncf
import numpy as np
import onnx


def main() -> None:
    source, calibration, target, method = sys.argv[1:]
    model, arrays = onnx.load(source), dict(np.load(calibration))
    count = len(next(iter(arrays.values())))
    samples = nncf.Dataset([{name: rows[i : i + 1] for name, rows in arrays.items()} for i in range(count)])
    if method == "weights":
        model = onnx.version_converter.convert_version(model, 21)
        quantized = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=32)
    else:
        # Both correct the biases, and that for a transformer also applies SmoothQuant.
        kind = nncf.ModelType.TRANSFORMER if method == "transformer" else None
        quantized = nncf.quantize(model, samples, subset_size=count, model_type=kind)
    onnx.save(quantized, target)


if __name__ == "__main__":
    main()
