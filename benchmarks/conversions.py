"""Pretrained networks with real inputs, and sound conversions of them by ONNX Runtime's tools, NNCF and twinrun."""

from __future__ import annotations

import subprocess
import venv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import timm
import tokenizers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.fusion_layernorm import FusionLayerNormalization
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model

import pretrained

Sample = dict[str, NDArray[Any]]
SENTENCES = (
    "The engine gives other answers than the original model did, and nobody knows which layer is wrong.",
    "A wrong scale hides in the noise of a whole network, but not in the noise of one node taken alone.",
    "She sold the old boat in the spring and bought a small house near the harbour with the money.",
    "Rain is expected in the north tomorrow, while the south stays dry and warm until the weekend comes.",
    "To make the soup, fry two onions in butter, add the stock, and let it simmer for twenty minutes or so.",
    "The court ruled on Tuesday that the company must pay its former workers the wages that it had held back.",
    "Why does my laptop keep dropping the wireless connection whenever I close the lid and open it again later?",
    "After a slow first half, the visitors scored three goals in ten minutes and won the match with some ease.",
    "Patients who took the drug for six months had lower blood pressure than those in the control group did.",
)


@dataclass(frozen=True)
class Network:
    name: str
    model: Path
    calibration: list[Sample]
    sample: Sample  # It is not among those that calibrate.


def picture_network(name: str, repository: str, folder: Path) -> Network:
    path = folder / f"{name}.onnx"
    if not path.exists():
        pretrained.export_onnx(timm.create_model(f"hf-hub:{repository}", pretrained=True).eval(), path)
    samples = [{"image": pretrained.normalised(each)} for each in pretrained.picture_paths()]
    mirrored = [{"image": each["image"][..., ::-1].copy()} for each in samples[1:]]
    return Network(name, path, samples[1:] + mirrored, samples[0])


def text_network(folder: Path) -> Network:
    source, words = (hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json"))
    if not (model := folder / "minilm.onnx").exists():
        # Scales for each channel need opset 13.
        onnx.save(onnx.version_converter.convert_version(onnx.load(source), 13), model)
    tokenizer = tokenizers.Tokenizer.from_file(words)
    tokenizer.no_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    rows = [tokenizer.encode(each) for each in SENTENCES]
    samples = [{name: np.array([getattr(row, field)[:18]]) for name, field in fields.items()} for row in rows]
    return Network("minilm", model, samples[1:], samples[0])


class Reader:
    def __init__(self, samples: list[Sample]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self.samples, None)


Convert = Callable[[Network, Path], None]


def static(**options: Any) -> Convert:
    def convert(network: Network, path: Path) -> None:
        # As is usual for a transformer, only its matrix products are quantized.
        only = ["MatMul"] if network.name == "minilm" else None
        quantization.quantize_static(
            network.model, path, Reader(network.calibration), op_types_to_quantize=only, **options
        )

    return convert


def dynamic(**options: Any) -> Convert:
    return lambda network, path: quantization.quantize_dynamic(network.model, path, **options)


def fp16(**options: Any) -> Convert:
    def convert(network: Network, path: Path) -> None:
        # ONNX Runtime's optimiser fails on an fp16 model whose layer normalisations are written out node by node.
        model = OnnxModel(onnx.load(network.model))
        FusionLayerNormalization(model).apply()
        model.topological_sort()
        onnx.save(convert_float_to_float16(model.model, **options), path)

    return convert


def fused_fp16(network: Network, path: Path) -> None:
    model = optimize_model(str(network.model), "bert", num_heads=12, hidden_size=384, opt_level=0)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))


def bf16(network: Network, path: Path) -> None:
    """CPU runtimes have few bf16 kernels, so each layer stays in fp32, and its weights and results are rounded."""
    model = onnx.load(network.model)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1:
            rounded = numpy_helper.to_array(tensor).astype(ml_dtypes.bfloat16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            result, wide, narrow = node.output[0], f"{node.name} wide", f"{node.name} narrow"
            node.output[0] = wide
            nodes.append(helper.make_node("Cast", [wide], [narrow], narrow, to=TensorProto.BFLOAT16))
            nodes.append(helper.make_node("Cast", [narrow], [result], f"{node.name} back", to=TensorProto.FLOAT))
    graph = helper.make_graph(nodes, "bf16", model.graph.input, model.graph.output, model.graph.initializer)
    model.graph.CopyFrom(graph)
    onnx.save(model, path)


def by_nncf(method: str) -> Convert:
    def convert(network: Network, path: Path) -> None:
        python, data = path.parent / "nncf/bin/python", path.with_suffix(".npz")
        if not python.exists():
            venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "nncf==3.4.0", "onnx", "onnxruntime"], check=True)
        rows = {name: np.concatenate([each[name] for each in network.calibration]) for name in network.sample}
        np.savez(data, allow_pickle=False, **rows)
        script = Path(__file__).with_name("quantize_with_nncf.py")
        subprocess.run([python, script, network.model, data, path, method], check=True, stdout=subprocess.DEVNULL)

    return convert


def weights_only(bits: int, block_size: int) -> Convert:
    def convert(network: Network, path: Path) -> None:
        quantizer = MatMulNBitsQuantizer(onnx.load(network.model), bits=bits, block_size=block_size)
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return convert


def by_twinrun(program: Path, *flags: str) -> Convert:
    def convert(network: Network, path: Path) -> None:
        data = path.with_suffix(".npy")
        np.save(data, np.concatenate([each["image"] for each in network.calibration]))
        command = ["quantize", network.model, "--data", data, "--task", "classification", "-o", path, *flags]
        subprocess.run([program, *map(str, command)], check=True, capture_output=True)

    return convert


def conversions_of(network: Network, program: Path) -> dict[str, Convert]:
    """By name. A name starts with the precision."""
    unsigned = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    seven_bits = {"activation_type": QuantType.QUInt8, "reduce_range": True, "per_channel": True}
    found = {
        "fp16": fp16(keep_io_types=True),
        "fp16 throughout": fp16(keep_io_types=False),
        "bf16": bf16,
        "int8 by NNCF": by_nncf("transformer" if network.name == "minilm" else "default"),
        "int8 per channel": static(per_channel=True),
        "int8 per tensor": static(),
        "int8 unsigned": static(**unsigned),
        "int8 in 7 bits": static(**seven_bits),
        "int8 signed in 7 bits": static(per_channel=True, reduce_range=True),
        "int8 symmetric": static(per_channel=True, extra_options={"ActivationSymmetric": True}),
        "int8 percentile": static(
            per_channel=True, calibrate_method=CalibrationMethod.Percentile, extra_options={"CalibPercentile": 99.9}
        ),
        "int8 with float weights": static(per_channel=True, extra_options={"AddQDQPairToWeight": True}),
        "int8 operators": static(
            quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8, reduce_range=True
        ),
        "int8 operators, unsigned": static(quant_format=QuantFormat.QOperator, **unsigned),
        "int8 dynamic, unsigned": dynamic(weight_type=QuantType.QUInt8),
    }
    if network.name == "minilm":
        found["int8 dynamic"] = dynamic(per_channel=True, reduce_range=True)
        found["fp16 fused"] = fused_fp16
        found["int4 by NNCF"] = by_nncf("weights")
        found["int8 weights"] = weights_only(8, 32)
        found["int4"] = weights_only(4, 32)
        found["int4 in large blocks"] = weights_only(4, 128)
    else:
        found["int8 by twinrun"] = by_twinrun(program, "--method", "mse", "--weight-bits", "7")
    return found
