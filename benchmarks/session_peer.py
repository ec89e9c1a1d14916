"""The bare script that `compare` is held to: two ONNX Runtime sessions in turn.

usage: session_peer.py MODEL SAMPLE.npz
"""

import sys

import numpy as np
import onnxruntime

outputs = []
for level in (onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    outputs.append(onnxruntime.InferenceSession(sys.argv[1], options).run(None, dict(np.load(sys.argv[2])))[0])
print(np.abs(outputs[0] - outputs[1]).max())
