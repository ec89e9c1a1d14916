"""Recognises quantized PyTorch models: torchao's tensors, PT2E's operators, and the modules of torch.ao."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from twinrun.workers.torch_mapped import loaded
from twinrun.workers.weights import Weights, spread
from twinrun.workers.wire import Array

# The packages whose tensor subclasses stand for quantized weights.
PACKAGES = ("torchao", "bitsandbytes", "optimum", "hqq")


def as_array(tensor: Any) -> Array:
    values: Array = torch.as_tensor(loaded(tensor)).detach().float().cpu().numpy()
    return values


def _type_name(dtype: torch.dtype) -> str:
    return str(dtype).replace("torch.", "")


def _integer_format(steps: float) -> str:
    return f"int{max(round(steps).bit_length(), 2)}"


def _is_subclass(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and type(tensor).__module__.partition(".")[0] in PACKAGES


def is_quantized(tensor: Any) -> bool:
    """Packed weights of torch.ao are no tensors."""
    return (
        _is_subclass(tensor) or isinstance(tensor, torch.ScriptObject) or bool(getattr(tensor, "is_quantized", False))
    )


def rounds_reads(tensor: Any) -> bool:
    """Whether a layer with these weights quantizes its input as it runs."""
    marks = ("input_quant_func", "act_quant_kwargs", "activation_quantization")
    return isinstance(tensor, torch.ScriptObject) or any(getattr(tensor, each, None) is not None for each in marks)


def _of_subclass(tensor: Any) -> Weights:
    tensor = getattr(tensor, "original_weight_tensor", tensor)
    if hasattr(tensor, "get_original_weight"):
        values = as_array(tensor.get_original_weight())
        blocks = np.abs(values.reshape(-1, tensor.block_size)).max(1)
        return Weights(values, "nf4", np.repeat(blocks, tensor.block_size).reshape(values.shape))
    if hasattr(tensor, "tensor_impl"):
        codes, scales, _ = tensor.tensor_impl.get_plain()
    else:
        codes, scales = tensor.qdata, tensor.scale
    values = as_array(tensor.dequantize())
    steps = spread(as_array(scales).reshape(len(values), -1) if scales.numel() > 1 else as_array(scales), values.shape)
    if codes.is_floating_point():
        return Weights(values, _type_name(codes.dtype), steps)
    # Narrow integers are often kept in whole bytes.
    return Weights(values, _integer_format(float(codes.max()) - float(codes.min())), steps)


def dequantized(tensor: Any) -> Weights:
    """Weights of a subclass that cannot be read have no values, and its name as their format."""
    if isinstance(tensor, torch.ScriptObject):
        stored, bias = tensor.unpack() if tensor._has_method("unpack") else torch.ops.quantized.linear_unpack(tensor)  # type: ignore[attr-defined]
        return dequantized(stored).with_bias(None if bias is None else dequantized(bias))
    if _is_subclass(tensor):
        try:
            return _of_subclass(tensor)
        except (AttributeError, RuntimeError, NotImplementedError, ValueError):
            return Weights(np.zeros(0, np.float32), type(tensor).__name__)
    if not tensor.is_quantized:
        return Weights(as_array(tensor), _type_name(tensor.dtype))
    values = as_array(tensor.dequantize())
    if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return Weights(values, "int8", np.array(tensor.q_scale()))
    return Weights(
        values, "int8", spread(as_array(tensor.q_per_channel_scales()), values.shape, tensor.q_per_channel_axis())
    )


def grid_of(function: str, arguments: tuple[Any, ...]) -> tuple[Array, Array, int, int] | None:
    """For a call that gives quantized values as floats: the scales, the zero points, and the first and last integer."""
    if function in ("dequantize_per_tensor", "fake_quantize_per_tensor_affine") and len(arguments) >= 5:
        return as_array(arguments[1]), as_array(arguments[2]), arguments[3], arguments[4]
    if function in ("dequantize_per_channel", "fake_quantize_per_channel_affine") and len(arguments) >= 6:
        shape, zeros = tuple(arguments[0].shape), 0 if arguments[2] is None else arguments[2]
        scales, zero_points = (spread(as_array(each), shape, arguments[3]) for each in (arguments[1], zeros))
        return scales, zero_points, arguments[4], arguments[5]
    if function in ("dequantize_affine", "dequantize_per_channel_group") and arguments[0].ndim == 2:
        start = 2 if function == "dequantize_affine" else 1
        ends = [each for each in arguments[start + 2 :] if type(each) is int][:2] or [-128, 127]
        scales = spread(as_array(arguments[start]).reshape(len(arguments[0]), -1), tuple(arguments[0].shape))
        return scales, np.zeros(1), ends[0], ends[1]
    return None


def on_grid(result: torch.Tensor, grid: tuple[Array, Array, int, int]) -> Weights:
    return Weights(as_array(result), _integer_format(grid[3] - grid[2]), grid[0])


def _formats_in_graph(graph: Any, found: dict[str, set[str]]) -> None:
    live: set[Any] = set()
    for node in graph.nodes:
        if node.op == "placeholder" or not live.isdisjoint(node.all_input_nodes):
            live.add(node)
        if node.op == "call_function" and getattr(node.target, "__name__", "").startswith("dequantize_"):
            start = 3 if "per_channel." in node.target.__name__ + "." else 2
            ends = [each for each in node.args[start + 1 :] if type(each) is int][:2] or [-128, 127]
            found["file.activations" if node in live else "file.weights"].add(_integer_format(ends[1] - ends[0]))


def formats_in(model: torch.nn.Module) -> dict[str, str]:
    """The settings that give the number formats of a quantized model. There are none for any other."""
    found: dict[str, set[str]] = {"file.weights": set(), "file.activations": set()}
    for module in model.modules():
        if isinstance(module, torch.fx.GraphModule):
            _formats_in_graph(module.graph, found)
        if type(module).__module__.startswith(("torch.ao.nn.quantized", "torch.ao.nn.intrinsic.quantized")):
            found["file.weights"].add("int8")
            found["file.activations"].add("int8")
        for weights in filter(_is_subclass, module.parameters(recurse=False)):
            found["file.weights"].add(dequantized(weights).format)
            found["file.activations"].update(["int8"] if rounds_reads(weights) else [])
    return {key: ", ".join(sorted(each)) for key, each in found.items() if each}
