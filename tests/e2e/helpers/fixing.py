"""Runs fix, and judges what it writes without twinrun."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

import faults
import nets
from harness import twinrun

FIXED = "fixed.onnx"


def answers(path, images, optimised=True):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = sorted(output.name for output in session.get_outputs())
    return session.run(names, {"image": images})


def error_of(path, original="net.onnx", images=None, optimised=True):
    """The worst relative error of the model, by default as it would be shipped."""
    images = nets.image(seed=99, batch=5) if images is None else images
    pairs = zip(answers(original, images, optimised=False), answers(path, images, optimised), strict=True)
    return max(np.linalg.norm(b - a) / np.linalg.norm(a) if a.shape == b.shape else np.inf for a, b in pairs)


def fix(*arguments, expect="match"):
    np.savez("sample.npz", image=nets.image())
    inputs = [] if "--inputs" in arguments else ["--inputs", "sample.npz"]
    result = twinrun("fix", *arguments, *inputs, "-o", FIXED, "--no-bench", expect=expect)
    assert Path(FIXED).exists() == (result.json.get("output") is not None)
    if Path(FIXED).exists():
        onnx.checker.check_model(FIXED, full_check=True)
    return result


def kinds(result):
    return [repair["kind"] for repair in result.json["repairs"]]


def names_in(path):
    return [node.name for node in onnx.load(path).graph.node]


def save_pooled(**saving):
    model = nets.classifier().model()
    nodes = faults.add_padded_pool(model, faults.find_node(model, "Conv", "outer"))
    onnx.helper.set_model_props(model, {"licence": "mine"})
    onnx.save(model, "net.onnx", **saving)
    return nodes


def save_small_pair():
    """Two small models, one with a wrong slope, and a sample, as arguments of a command."""
    for path, slope in {"net.onnx": 0.1, "wrong.onnx": 0.3}.items():
        net = nets.Net()
        x = net.LeakyRelu(net.input("x", ["batch", 8]), alpha=slope, name="leaky")
        net.ending(net.Mul(x, x, name="square")).save(path)
    np.savez("rows.npz", x=np.random.default_rng(0).standard_normal((2, 8), np.float32))
    return ["net.onnx", "wrong.onnx", "--inputs", "rows.npz"]


def convert(form):
    """Returns the path of a sound conversion of net.onnx."""
    if form == "fp16":
        converted = OnnxModel(nets.convert_float_to_float16(onnx.load("net.onnx"), keep_io_types=True))
        converted.topological_sort(is_deterministic=True)
        onnx.save(converted.model, "sound.onnx")
    elif form == "dynamic":
        quantization.quantize_dynamic("net.onnx", "sound.onnx", op_types_to_quantize=["MatMul"], reduce_range=True)
    elif form == "4 bits":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(onnx.load("net.onnx"), block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, "sound.onnx")
    else:
        options = {"per_channel": True, "reduce_range": True, "quant_format": quantization.QuantFormat[form]}
        activations = quantization.QuantType.QUInt8
        quantization.quantize_static(
            "net.onnx", "sound.onnx", nets.Calibration(), activation_type=activations, **options
        )
    return "sound.onnx"
