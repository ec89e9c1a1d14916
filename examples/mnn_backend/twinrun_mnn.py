"""A back end for MNN. After `pip install .` in this folder: twinrun locate net.onnx --test mnn"""

import tempfile
from pathlib import Path

import _tools  # MNN's converter. Its wrapper, MNN.tools.mnnconvert, installs a package and reports usage to a server.
import MNN
import numpy as np

from twinrun.plugin import Arrays, Backend, InputError, Model, Source

F = MNN.expr


class MnnModel(Model):
    precision = "fp32"

    def __init__(self, file: Path, source: Source) -> None:
        self.names, self.outputs = list(source.input_names), list(source.output_names)
        threads = int(source.options.get("threads", "1"))
        self.module = MNN.nn.load_module_from_file(
            str(file), self.names, self.outputs, precision_mode=F.PrecisionMode.High, thread_num=threads
        )

    def run(self, inputs: Arrays) -> Arrays:
        given = []
        for array in (inputs[name] for name in self.names):
            dtype, kind = (np.float32, F.float) if array.dtype.kind == "f" else (np.int32, F.int)
            given.append(F.const(np.ascontiguousarray(array, dtype), list(array.shape), F.NCHW, kind))
        results = [F.convert(each, F.NCHW) for each in self.module.forward(given)]
        return {name: np.array(each.read()) for name, each in zip(self.outputs, results, strict=True)}


class Mnn(Backend):
    version = MNN.version()
    takes_onnx = True
    options = {"threads": (), "opt": ("0", "1", "2")}  # noqa: RUF012 - it is only read
    no_optimizer = ("opt", "0")

    def load(self, source: Source) -> Model:
        if not source.output_names:
            raise InputError(f"mnn takes an ONNX model and converts it, and {source.path} is none")
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.mnn")
            flags = ["-f", "ONNX", "--modelFile", str(source.path), "--MNNModel", str(file)]
            _tools.mnnconvert(["mnnconvert", *flags, "--optimizeLevel", source.options.get("opt", "1")])
            if not file.exists():
                raise RuntimeError("MNN's converter refused the model")
            return MnnModel(file, source)
