"""Converts a PyTorch module to each format with that format's real converter. Each function returns the file's name."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

# Without this package, OpenVINO's converter and NNCF report nothing to their makers.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def _tensors(inputs: Any) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, inputs))


def to_onnx(module: Any, inputs: Any, stem: str, **options: Any) -> str:
    names = [f"in_{index}" for index in range(len(inputs))]
    torch.onnx.export(module, _tensors(inputs), f"{stem}.onnx", dynamo=False, **{"input_names": names, **options})
    return f"{stem}.onnx"


def to_ir(module: Any, inputs: Any, stem: str, fp16: bool = False, calibration: Any = None, **quantizing: Any) -> str:
    """With `calibration`, a list of samples, NNCF quantizes the model, with the options in `quantizing`."""
    import openvino as ov

    model = ov.convert_model(module, example_input=_tensors(inputs), input=[list(each.shape) for each in inputs])
    if calibration:
        import nncf

        model = nncf.quantize(model, nncf.Dataset(calibration), subset_size=len(calibration), **quantizing)
    ov.save_model(model, f"{stem}.xml", compress_to_fp16=fp16)
    return f"{stem}.xml"


def to_litert(module: Any, inputs: Any, stem: str, fp16: bool = False, **options: Any) -> str:
    """Goes through ONNX and onnx2tf, which puts the channels last."""
    return onnx_to_litert(to_onnx(module, inputs, stem, **options), stem, fp16)


def onnx_to_litert(source: str, stem: str, fp16: bool = False, **options: Any) -> str:
    import onnx2tf

    onnx2tf.convert(source, output_folder_path=stem, not_use_onnxsim=True, non_verbose=True, **options)
    return str(Path(stem, f"{Path(stem).name}_float{16 if fp16 else 32}.tflite").rename(f"{stem}.tflite"))


def quantize_litert(model: str, stem: str, calibration: Any = None) -> str:
    """`calibration` is a list of inputs with their channels first. Without it, only the weights are quantized."""
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import quantizer, recipe

    tool = quantizer.Quantizer(model)
    tool.load_quantization_recipe(recipe.static_wi8_ai8() if calibration else recipe.dynamic_wi8_afp32())
    # The quantizer fails on the constant that this operator pads with.
    tool.update_quantization_recipe(".*", "PADV2", algorithm_key="no_quantize")
    [name] = Interpreter(model).get_signature_list()["serving_default"]["inputs"] if calibration else [""]
    samples = [{name: np.ascontiguousarray(np.moveaxis(each, 1, -1))} for each in calibration or []]
    tool.quantize(tool.calibrate({"serving_default": samples}) if samples else None).export_model(f"{stem}.tflite")
    return f"{stem}.tflite"


def to_ncnn(module: Any, inputs: Any, stem: str, fp16: bool = False) -> str:
    import pnnx

    torch.jit.trace(module, _tensors(inputs)).save(f"{stem}.pt")  # type: ignore[no-untyped-call]
    types = {"float32": "", "int64": "i64"}
    shapes = ",".join(str(list(each.shape)).replace(" ", "") + types[each.dtype.name] for each in inputs)
    command = [pnnx.EXEC_PATH, f"{stem}.pt", f"inputshape={shapes}", f"fp16={int(fp16)}"]
    subprocess.run(command, capture_output=True, check=True)
    return f"{stem}.ncnn.param"


def quantize_pt2e(module: Any, example: tuple[Any, ...], calibration: Any) -> Any:
    """As for XNNPACK: int8 activations, and int8 weights with a scale for each channel."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(True))
    prepared = prepare_pt2e(torch.export.export(module, example).module(), quantizer)
    for each in calibration:
        prepared(torch.from_numpy(each))
    return convert_pt2e(prepared)


def to_executorch(
    module: Any,
    inputs: Any,
    stem: str,
    delegate: bool = True,
    calibration: Any = None,
    integer_io: bool = False,
    data_file: bool = False,
    **options: Any,
) -> str:
    """`calibration` is a list of inputs, to quantize with. `options` are those of torch.export."""
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted
    from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs

    example = tuple(torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in inputs)
    if calibration:
        module = quantize_pt2e(module, example, calibration)
    if data_file and delegate:
        module = torch.export.export(module, example).module()
        delegate_external_constants_pass_unlifted(module=module, gen_tag_fn=lambda _: Path(stem).name)
    program = torch.export.export(module, example, **options)
    config = exir.EdgeCompileConfig(_check_ir_validity=False)
    if integer_io:
        edge = exir.to_edge(program, compile_config=config)
        edge = edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])]).to_backend(XnnpackPartitioner())
    else:
        partitioners = [XnnpackPartitioner()] if delegate else []
        edge = exir.to_edge_transform_and_lower(program, partitioner=partitioners, compile_config=config)
    lowered = edge.to_executorch(exir.ExecutorchBackendConfig(external_constants=data_file and not delegate))
    Path(f"{stem}.pte").write_bytes(lowered.buffer)
    lowered.write_tensor_data_to_file(str(Path(stem).parent))
    return f"{stem}.pte"
