"""Converts a PyTorch module to each format with that format's real converter. Each function returns the file's name."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

# Without this package, OpenVINO's converter and NNCF report nothing to their makers.
sys.modules["openvino_telemetry"] = None


def _tensors(inputs):
    return tuple(map(torch.from_numpy, inputs))


def to_onnx(module, inputs, stem, **options):
    names = [f"in_{index}" for index in range(len(inputs))]
    torch.onnx.export(module, _tensors(inputs), f"{stem}.onnx", dynamo=False, **{"input_names": names, **options})
    return f"{stem}.onnx"


def to_ir(module, inputs, stem, fp16=False, calibration=None):
    """With `calibration`, a list of samples, NNCF quantizes the model."""
    import openvino as ov

    model = ov.convert_model(module, example_input=_tensors(inputs), input=[list(each.shape) for each in inputs])
    if calibration:
        import nncf

        model = nncf.quantize(model, nncf.Dataset(calibration), subset_size=len(calibration))
    ov.save_model(model, f"{stem}.xml", compress_to_fp16=fp16)
    return f"{stem}.xml"


def to_litert(module, inputs, stem, fp16=False, **options):
    """Goes through ONNX and onnx2tf, which puts the channels last."""
    import onnx2tf

    source = to_onnx(module, inputs, stem, **options)
    onnx2tf.convert(input_onnx_file_path=source, output_folder_path=stem, not_use_onnxsim=True, non_verbose=True)
    return str(Path(stem, f"{Path(stem).name}_float{16 if fp16 else 32}.tflite").rename(f"{stem}.tflite"))


def quantize_litert(model, stem, calibration=None):
    """`calibration` is a list of inputs with their channels first. Without it, only the weights are quantized."""
    from ai_edge_quantizer import quantizer, recipe

    tool = quantizer.Quantizer(model)
    tool.load_quantization_recipe(recipe.static_wi8_ai8() if calibration else recipe.dynamic_wi8_afp32())
    samples = [{"in_0": np.ascontiguousarray(np.moveaxis(each, 1, -1))} for each in calibration or []]
    tool.quantize(tool.calibrate({"serving_default": samples}) if samples else None).export_model(f"{stem}.tflite")
    return f"{stem}.tflite"


def to_ncnn(module, inputs, stem, fp16=False):
    import pnnx

    torch.jit.trace(module, _tensors(inputs)).save(f"{stem}.pt")
    types = {"float32": "", "int64": "i64"}
    shapes = ",".join(str(list(each.shape)).replace(" ", "") + types[each.dtype.name] for each in inputs)
    command = [pnnx.EXEC_PATH, f"{stem}.pt", f"inputshape={shapes}", f"fp16={int(fp16)}"]
    subprocess.run(command, capture_output=True, check=True)
    return f"{stem}.ncnn.param"
