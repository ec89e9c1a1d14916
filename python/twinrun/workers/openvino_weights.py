"""Reads the weights of an IR's layers, through the nodes that dequantize them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from twinrun.workers.weights import WeightedLayer, Weights
from twinrun.workers.wire import Array

PRODUCTS = ("Convolution", "GroupConvolution", "MatMul")
FLOATS = ("f64", "f32", "f16", "bf16")

_NUMPY_TYPES = {"f16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "boolean"}


def operators() -> Any:
    """Before 2025 they were in openvino.runtime."""
    import openvino

    return (openvino if hasattr(openvino, "opset13") else openvino.runtime).opset13


def values_of(constant: Any) -> Array:
    """OpenVINO itself decodes the types that NumPy lacks, such as u4, nf4 and f8e4m3."""
    from openvino import Tensor, Type

    name = constant.get_output_element_type(0).get_type_name()
    if name in _NUMPY_TYPES:
        return np.asarray(constant.data, np.float32)
    values = Tensor(Type.f32, constant.get_output_shape(0))
    if not operators().convert(constant, Type.f32).evaluate([values], [constant.get_tensor_view()]):
        raise RuntimeError(f"OpenVINO cannot convert {name}")
    return np.array(values.data)


def _fake_quantized(node: Any, reals: Array, bounds: list[Weights]) -> Weights:
    steps = int(node.get_attributes()["levels"]) - 1
    low, high, new_low, new_high = (each.values for each in bounds)
    codes = np.rint((np.clip(reals, low, high) - low) / np.maximum(high - low, 1e-30) * steps)
    scales = (new_high - new_low) / steps
    return Weights(codes * scales + new_low, f"int{max(steps.bit_length(), 2)}", scales)


def dequantized(output: Any) -> Weights | None:
    node = output.get_node()
    kind = node.get_type_name()
    if kind == "Constant":
        return Weights(values_of(node), output.get_element_type().get_type_name())
    known = ("Convert", "Subtract", "Multiply", "Reshape", "Unsqueeze", "Transpose", "FakeQuantize", "Gather")
    operands = [each for each in map(dequantized, node.input_values() if kind in known else ()) if each is not None]
    if not operands or len(operands) < node.get_input_size():
        return None
    first, other = operands[0], operands[-1].values
    if kind == "Subtract":
        return Weights(first.values - other, first.format, first.scales)
    if kind == "Multiply":
        scales = None if first.format in FLOATS else other * (1 if first.scales is None else first.scales)
        return Weights(first.values * other, first.format, scales)
    if kind == "Transpose":
        return first.rearranged(lambda each: each.transpose(other.astype(int).tolist() or None))
    if kind == "FakeQuantize":
        return _fake_quantized(node, first.values, operands[1:])
    if kind == "Gather":
        # A codebook's levels may lie anywhere, so its widest gap is taken as the step.
        is_codebook = first.values.ndim == 1 and first.values.size > 1
        gap = np.diff(np.sort(first.values)).max() if is_codebook else None
        return Weights(first.values[operands[1].values.astype(int)], operands[1].format, gap) if is_codebook else None
    return first if kind == "Convert" else first.rearranged(lambda each: each.reshape(tuple(output.get_shape())))


def _bias_input(node: Any, live: set[str]) -> Any:
    """The input of an Add after the node, if that takes a constant."""
    readers = list(node.output(0).get_target_inputs())
    if len(readers) != 1 or readers[0].get_node().get_type_name() != "Add":
        return None
    other = readers[0].get_node().input(1 - readers[0].get_index())
    return None if other.get_source_output().get_node().get_name() in live else other


def _input_factors(node: Any, columns: int, live: set[str]) -> Array | None:
    """The constant of a Multiply before the node, if that has one value for each input channel."""
    source = node.input_value(0).get_node()
    source = source.input_value(0).get_node() if source.get_type_name() == "FakeQuantize" else source
    if source.get_type_name() != "Multiply" or source.input_value(1).get_node().get_name() in live:
        return None
    factors = dequantized(source.input_value(1))
    return factors.values if factors and factors.values.all() and factors.values.size == columns else None


def _looks_up_rows(gather: Any) -> bool:
    axis = dequantized(gather.input_value(2))
    return axis is not None and not axis.values.any()


def _as_rows(node: Any, stored: Array) -> Array:
    if node.get_type_name() == "GroupConvolution":
        return stored.reshape(-1, *stored.shape[2:])
    if node.get_type_name() != "MatMul":
        return stored
    matrix = stored.reshape(stored.shape[-2:])
    return matrix if node.get_attributes()["transpose_b"] else matrix.T


class IrWeights:
    """The layers of a model that have weights. It can give them others."""

    def __init__(self, model: Any) -> None:
        self._live: set[str] = set()
        self._nodes = []
        for node in model.get_ordered_ops():
            are_live = [each.get_node().get_name() in self._live for each in node.input_values()]
            if any(are_live) or node.get_type_name() in ("Parameter", "ReadValue"):
                self._live.add(node.get_name())
            is_table = node.get_type_name() == "Gather" and are_live[:2] == [False, True]
            if is_table or (node.get_type_name() in PRODUCTS and are_live == [True, False]):
                shape = node.get_input_partial_shape(0 if is_table else 1)
                if shape.is_static and len(shape) >= 2 and node.get_output_element_type(0).is_real():
                    self._nodes.append(node)

    def _read(self, node: Any) -> Weights | None:
        is_table = node.get_type_name() == "Gather"
        stored = dequantized(node.input_value(0 if is_table else 1))
        if stored is None or (is_table and (stored.values.ndim != 2 or not _looks_up_rows(node))):
            return None
        if node.get_type_name() == "MatMul" and stored.values.size != np.prod(stored.values.shape[-2:]):
            return None
        weights = stored.rearranged(partial(_as_rows, node))
        weights.input_factors = None if is_table else _input_factors(node, weights.values.shape[1], self._live)
        place = None if is_table else _bias_input(node, self._live)
        bias = dequantized(place.get_source_output()) if place is not None else None
        return weights.with_bias(bias if bias is not None and bias.values.size == len(weights.values) else None)

    def layers(self) -> list[WeightedLayer]:
        return [
            WeightedLayer(
                node.get_friendly_name(),
                f"{node.get_friendly_name()}: {node.get_type_name()}",
                "table" if node.get_type_name() == "Gather" else "product",
                partial(self._read, node),
            )
            for node in self._nodes
        ]

    def substitute(self, others: dict[tuple[int, str], Array]) -> None:
        opset13 = operators()
        for (index, part), values in others.items():
            node = self._nodes[index]
            is_table = node.get_type_name() == "Gather"
            place = _bias_input(node, self._live) if part == "bias" else node.input(0 if is_table else 1)
            if place is None:
                raise RuntimeError(f"'{node.get_friendly_name()}' has no bias")
            is_transposed = (
                part == "values" and node.get_type_name() == "MatMul" and not node.get_attributes()["transpose_b"]
            )
            stored = np.ascontiguousarray(values.T if is_transposed else values).reshape(tuple(place.get_shape()))
            place.replace_source_output(opset13.convert(opset13.constant(stored), place.get_element_type()).output(0))
