"""The worker for TensorRT-RTX, which is TensorRT's interface in a package of another name."""

import importlib
import sys

# A process serves one back end, so nothing else in it asks for TensorRT.
sys.modules["tensorrt"] = importlib.import_module("tensorrt_rtx")
_worker = importlib.import_module("twinrun.workers.tensorrt_runtime")
describe, load = _worker.describe, _worker.load
