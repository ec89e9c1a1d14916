"""The test formats of the matrix of planted faults: how each is converted to, broken, and run without twinrun."""

from __future__ import annotations

import copy
import runpy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

import converters
import format_faults
from conversions import Convert, Sample
from low_precision_faults import Fault, plant_fault
from subjects import Subject

TORCHAO = """
import runpy, sys
import numpy as np
from torchao import quantization
def build():
    module = runpy.run_path({source!r})["build"]().requires_grad_(False)
    quantization.quantize_(module, quantization.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))
    if {state!r}:
        sys.path.append({examples!r})
        import format_faults
        random = np.random.default_rng()
        random.bit_generator.state = {state!r}
        module.fault = format_faults.plant_in_torchao(module, random, {largest!r})
    return module
"""


def onnx_answer(path: Path, samples: list[Sample]) -> NDArray[np.float64]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    halves = {each.name for each in session.get_inputs() if each.type == "tensor(float16)"}
    fed = [
        {name: value.astype(np.float16) if name in halves else value for name, value in each.items()}
        for each in samples
    ]
    return np.array([session.run(None, each)[0] for each in fed], np.float64)


class Target:
    """One conversion of a subject. Its files lie in the subject's folder, and are made once."""

    suffix = ""

    def __init__(self, subject: Subject, name: str) -> None:
        self.subject = subject
        self.path = subject.folder / f"{name}{self.suffix}"
        self.arrays = [next(iter(each.values())) for each in subject.samples]
        self.calibration = [next(iter(each.values())) for each in subject.network.calibration]

    def convert(self) -> None:
        raise NotImplementedError

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        raise NotImplementedError

    def answer(self, path: Path) -> NDArray[np.float64]:
        """The first output for each sample."""
        raise NotImplementedError

    def argument(self, path: Path) -> str:
        return str(path)


class Onnx(Target):
    suffix = ".onnx"

    def __init__(self, subject: Subject, name: str, convert: Convert) -> None:
        super().__init__(subject, name)
        self._convert = convert

    def convert(self) -> None:
        self._convert(self.subject.network, self.path)

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        fault = plant_fault(model := onnx.load(self.path), random, largest=largest)
        onnx.save(model, faulty)
        return fault

    def answer(self, path: Path) -> NDArray[np.float64]:
        return onnx_answer(path, self.subject.samples)


class Ir(Target):
    """With a `mode`, NNCF compresses the weights alone. A decoder gets its cache inside."""

    suffix = ".xml"

    def __init__(self, subject: Subject, name: str, mode: str = "", **options: Any) -> None:
        super().__init__(subject, name)
        self._mode, self._options = mode, options

    def convert(self) -> None:
        import nncf
        import openvino as ov
        from openvino._offline_transformations import apply_make_stateful_transformation

        model = ov.Core().read_model(self.subject.network.model)
        if pasts := [port.any_name for port in model.inputs if port.any_name.startswith("past")]:
            model.reshape({port.any_name: [1, *port.partial_shape[1:]] for port in model.inputs})
            apply_make_stateful_transformation(
                model, {each: each.replace("past_key_values", "present") for each in pasts}
            )
        if self._mode:
            model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode[self._mode], **self._options)
        else:
            kind = nncf.ModelType.TRANSFORMER if self.arrays[0].dtype.kind == "i" else None
            model = nncf.quantize(
                model, nncf.Dataset(self.calibration), subset_size=len(self.calibration), model_type=kind
            )
        ov.save_model(model, self.path, compress_to_fp16=False)

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        return format_faults.plant_in_ir(self.path, faulty, random, largest)

    def answer(self, path: Path) -> NDArray[np.float64]:
        import openvino as ov

        compiled = ov.Core().compile_model(path, "CPU", {"EXECUTION_MODE_HINT": "ACCURACY"})
        fed = [{port.any_name: each[port.any_name] for port in compiled.inputs} for each in self.subject.samples]
        return np.array([compiled.create_infer_request().infer(each)[0] for each in fed], np.float64)


class LiteRt(Target):
    suffix = ".tflite"

    def convert(self) -> None:
        stem = str(self.path.with_suffix(""))
        floats = converters.onnx_to_litert(str(self.subject.network.model), str(self.subject.folder / "model"))
        converters.quantize_litert(floats, stem, self.calibration)

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        return format_faults.plant_in_litert(self.path, faulty, random, largest)

    def answer(self, path: Path) -> NDArray[np.float64]:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(path))
        interpreter.allocate_tensors()
        [port], [output] = interpreter.get_input_details(), interpreter.get_output_details()
        answers = []
        for each in self.arrays:
            codes = np.rint(np.moveaxis(each, 1, -1) / port["quantization"][0]) + port["quantization"][1]
            interpreter.set_tensor(port["index"], np.clip(codes, -128, 127).astype(np.int8))
            interpreter.invoke()
            scale, zero_point = output["quantization"]
            answers.append((interpreter.get_tensor(output["index"]).astype(np.float64) - zero_point) * scale)
        return np.array(answers)


class Ncnn(Target):
    suffix = ".ncnn.param"

    def convert(self) -> None:
        converters.to_ncnn(self.subject.module(), self.arrays[:1], str(self.path).removesuffix(self.suffix), fp16=True)

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        return format_faults.plant_in_ncnn(self.path, faulty, random, largest)

    def answer(self, path: Path) -> NDArray[np.float64]:
        import ncnn

        net, answers = ncnn.Net(), []
        net.load_param(str(path))
        net.load_model(str(path.with_suffix(".bin")))
        for each in map(np.ascontiguousarray, self.arrays):
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(each[0]).clone())
                answers.append(np.array(extractor.extract("out0")[1])[None])
        return np.array(answers, np.float64)


class Pt2e(Target):
    suffix = ".pt2"

    @cached_property
    def quantized(self) -> Any:
        return converters.quantize_pt2e(self.subject.module(), (torch.from_numpy(self.arrays[0]),), self.calibration)

    def _save(self, module: Any, path: Path) -> None:
        torch.export.save(torch.export.export(module, (torch.from_numpy(self.arrays[0]),)), path)

    def _answers_of(self, run: Callable[[torch.Tensor], Any]) -> NDArray[np.float64]:
        return np.array([run(torch.from_numpy(each)).detach().numpy().copy() for each in self.arrays], np.float64)

    def convert(self) -> None:
        self._save(self.quantized, self.path)

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        fault = format_faults.plant_in_pt2e(module := copy.deepcopy(self.quantized), random, largest)
        self._save(module, faulty)
        return fault

    def answer(self, path: Path) -> NDArray[np.float64]:
        import torch.ao.quantization.fx._decomposed

        return self._answers_of(torch.export.load(path).module())


class ExecuTorch(Pt2e):
    suffix = ".pte"

    def convert(self) -> None:
        converters.to_executorch(self.quantized, self.arrays[:1], str(self.path.with_suffix("")))

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        return format_faults.plant_in_executorch(self.path, faulty, self.quantized, random, largest)

    def answer(self, path: Path) -> NDArray[np.float64]:
        from executorch.extension.pybindings import portable_lib

        program = portable_lib._load_for_executorch(str(path))
        return self._answers_of(lambda each: program.forward([each.contiguous()])[0])


class TorchAo(Pt2e):
    """The file is source, which quantizes the module and plants the fault as it is loaded."""

    suffix = ".py"

    def _write(self, path: Path, state: Any, largest: float) -> None:
        source, examples = self.subject.original.rpartition(":")[0], str(Path(format_faults.__file__).parent)
        path.write_text(TORCHAO.format(source=source, examples=examples, state=state, largest=largest))

    def convert(self) -> None:
        self._write(self.path, None, 0)

    def plant(self, faulty: Path, random: np.random.Generator, largest: float) -> Fault:
        self._write(faulty, random.bit_generator.state, largest)
        fault: Fault = runpy.run_path(str(faulty), run_name="model")["build"]().fault
        return fault

    def answer(self, path: Path) -> NDArray[np.float64]:
        return self._answers_of(runpy.run_path(str(path), run_name="model")["build"]())

    def argument(self, path: Path) -> str:
        return f"{path}:build"
