"""Reads the graph of a .tflite file: its number formats, its weights, and its layers for a trace."""

from __future__ import annotations

import math
import mmap
import struct
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Callable

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from twinrun.workers import traces
from twinrun.workers.weights import WeightedLayer, Weights, spread, unpacked
from twinrun.workers.wire import Array, InputError

OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
ACTIVATIONS = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
WEIGHTED_OPERATORS = {"CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}
LOOKUPS = {"EMBEDDING_LOOKUP", "GATHER"}
PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}


def _is_quantized(tensor: Any) -> bool:
    quantization = tensor.quantization
    return quantization is not None and (quantization.scale is not None or quantization.details is not None)


def _format_of(tensor: Any) -> str:
    """Integers that have no scale are indices or masks, and round nothing."""
    kind = TYPES.get(tensor.type, f"type_{tensor.type}")
    return kind if "float" in kind or _is_quantized(tensor) else "float32"


def _options_text(options: Any) -> list[str]:
    values = dict(vars(options)) if options is not None else {}
    if values.get("fusedActivationFunction"):
        values["fusedActivationFunction"] = ACTIVATIONS.get(values["fusedActivationFunction"])
    shown = {
        key: value for key, value in values.items() if np.any(value) and not (value is not True and np.all(value == 1))
    }
    return [f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in shown.items()]


class LiteRtFile:
    """The first subgraph of a model, which is the one that runs."""

    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if not schema.Model.ModelBufferHasIdentifier(self._bytes, 0):
                raise ValueError("it does not begin as one does")
            self._model = schema.ModelT.InitFromPackedBuf(self._bytes, 0)
            graph = self._model.subgraphs[0]
            self._tensors, self._operators, self._inputs = graph.tensors, graph.operators or [], list(graph.inputs)
            if any(each.offset + each.size > len(self._bytes) for each in self._model.buffers):
                raise ValueError("its weights lie beyond its end")
            # The tensors that depend on an input. All others are weights, or are computed from weights.
            self._live = set(self._inputs)
            self._makers = {index: each for each in self._operators for index in each.outputs}
            for operator in self._operators:
                if not self._live.isdisjoint(operator.inputs):
                    self._live.update(operator.outputs)
            self.operators = dict(Counter(self._name_of(each) for each in self._operators))
        except (ValueError, TypeError, IndexError, struct.error) as error:
            raise InputError(f"{path} is not a whole LiteRT model ({error}). Convert or copy it again") from error

    def _name_of(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        if code.customCode:
            return str(code.customCode.decode(errors="replace"))
        return str(OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN"))

    def formats(self) -> dict[str, str]:
        """The number formats of the weights, and of the tensors that are computed."""
        found: dict[str, set[str]] = {"file.weights": set(), "file.activations": set()}
        for index, tensor in enumerate(self._tensors):
            found["file.activations" if index in self._live else "file.weights"].add(_format_of(tensor))
        # The bodies of loops and branches hold weights too.
        for tensor in (each for graph in self._model.subgraphs[1:] for each in graph.tensors or []):
            found["file.weights"].add(_format_of(tensor))
        return {key: ", ".join(sorted(each)) for key, each in found.items()}

    def convolves_an_input(self) -> bool:
        """Whether an input reaches a convolution with its axes as they came. It then has its channels last."""
        unmoved = set(self._inputs)
        for operator in self._operators:
            kind = self._name_of(operator)
            if unmoved.isdisjoint(operator.inputs) or kind == "TRANSPOSE":
                continue
            if "CONV" in kind:
                return True
            unmoved.update(operator.outputs)
        return False

    def _stored(self, tensor: Any) -> Array:
        buffer = self._model.buffers[tensor.buffer]
        data = buffer.data if buffer.data is not None else self._bytes[buffer.offset : buffer.offset + buffer.size]
        kind = TYPES[tensor.type]
        if kind in PACKED_BITS:
            values = unpacked(np.frombuffer(data, np.uint8), PACKED_BITS[kind], math.prod(tensor.shape), kind[0] == "i")
        else:
            values = np.frombuffer(data, kind)
        return values.reshape(tensor.shape)

    def _behind_dequantize(self, index: int) -> int:
        while index in self._makers and self._name_of(self._makers[index]) == "DEQUANTIZE":
            index = self._makers[index].inputs[0]
        return index

    def _weight_steps(self, index: int) -> float | str:
        while index in self._makers:
            index = self._makers[index].inputs[0]
        tensor = self._tensors[index]
        if _format_of(tensor) not in ("int8", "uint8", "int16"):
            return _format_of(tensor)
        return traces.weight_in_steps(self._stored(tensor), tensor.quantization.quantizedDimension)

    def _dequantized(self, index: int) -> Weights | None:
        index = self._behind_dequantize(index)
        tensor = self._tensors[index]
        kind = TYPES.get(tensor.type, "")
        is_readable = kind in PACKED_BITS or kind in np.sctypeDict
        if index < 0 or index in self._live or index in self._makers or tensor.sparsity or not is_readable:
            return None
        codes, quantization = self._stored(tensor).astype(np.float32), tensor.quantization
        if not _is_quantized(tensor):
            return Weights(codes, kind)
        if quantization.details is None:
            zeros = np.zeros(1) if quantization.zeroPoint is None else quantization.zeroPoint
            scales, zeros = (
                spread(each, codes.shape, quantization.quantizedDimension) for each in (quantization.scale, zeros)
            )
        elif isinstance(quantization.details, schema.BlockwiseQuantizationT) and codes.ndim == 2:
            blocks = self._stored(self._tensors[quantization.details.scales]).reshape(len(codes), -1)
            scales, zeros = spread(blocks.astype(np.float32), codes.shape), np.zeros(1)
            if quantization.details.zeroPoints > 0:
                zeros = spread(
                    self._stored(self._tensors[quantization.details.zeroPoints]).reshape(blocks.shape), codes.shape
                )
        else:
            return None
        return Weights((codes - zeros.astype(np.float32)) * scales, kind, scales)

    def _weights_of(self, operator: Any) -> Weights | None:
        kind = self._name_of(operator)
        stored = self._dequantized(operator.inputs[0 if kind == "GATHER" else 1])
        if stored is None:
            return None
        if kind in LOOKUPS:
            return stored if stored.values.ndim == 2 and not getattr(operator.builtinOptions, "axis", 0) else None
        if kind == "BATCH_MATMUL":
            shape, is_transposed = stored.values.shape[-2:], operator.builtinOptions.adjY
            if math.prod(shape) != stored.values.size:
                return None
            return stored.rearranged(lambda each: each.reshape(shape) if is_transposed else each.reshape(shape).T)
        # A convolution has its input channels last, and a depthwise one its output channels.
        moved = stored.rearranged(lambda each: np.moveaxis(each, -1, 0 if "DEPTHWISE" in kind else 1))
        read, place = (2, 3) if kind == "TRANSPOSE_CONV" else (0, 2)
        bias = self._dequantized(operator.inputs[place]) if len(operator.inputs) > place else None
        source = self._tensors[operator.inputs[read]]
        return moved.with_summed_bias(bias, source.quantization.scale[0] if _is_quantized(source) else None)

    def _tensor_name(self, index: int) -> str:
        return str((self._tensors[index].name or b"").decode(errors="replace")) or f"tensor {index}"

    def weights(self) -> list[WeightedLayer]:
        layers = []
        for place, operator in enumerate(self._operators):
            kind, name = self._name_of(operator), self._tensor_name(operator.outputs[0])
            is_weighted = kind in (WEIGHTED_OPERATORS - {"CONV_3D"}) | LOOKUPS
            if (
                is_weighted
                and operator.inputs[0 if kind == "GATHER" else 1] not in self._live
                and operator.outputs[0] in self._live
            ):
                role = "table" if kind in LOOKUPS else "product"
                layers.append(
                    WeightedLayer(name, f"{name}: {kind}, operator {place}", role, partial(self._weights_of, operator))
                )
        return layers

    def _overflowed_biases(self, operator: Any) -> list[int]:
        index = operator.inputs[-1]
        if index < 0 or index in self._live or index in self._makers or TYPES.get(self._tensors[index].type) != "int32":
            return []
        magnitudes = np.abs(self._stored(self._tensors[index]).astype(np.int64))
        return [int(each) for each in np.flatnonzero(magnitudes >= np.iinfo(np.int32).max)]

    def _add_value(self, trace: traces.LayerTrace, index: int, read: Callable[[int], Array]) -> None:
        tensor = self._tensors[index]
        is_float = TYPES.get(tensor.type) in ("float32", "float16")
        if not is_float and not _is_quantized(tensor):
            return
        try:
            values = read(index)
        except ValueError:
            return  # The interpreter gives no memory to a result that nothing reads, as those of a loop may be.
        if is_float:
            trace.add_value(index, values)
        elif np.size(tensor.quantization.scale) == 1 and tensor.quantization.details is None:
            scale, zero = tensor.quantization.scale[0], np.float32(tensor.quantization.zeroPoint[0])
            limits = np.iinfo(values.dtype)
            trace.add_value(index, (values.astype(np.float32) - zero) * scale)
            trace.add_range(index, (limits.min - zero) * scale, (limits.max - zero) * scale, limits.max - limits.min)

    def trace(self, read: Callable[[int], Array]) -> traces.LayerTrace:
        """`read` gives the value of the tensor with that index."""
        trace = traces.LayerTrace()

        for index in self._inputs:
            trace.add_layer(self._tensor_name(index), "input", [], [index])
            self._add_value(trace, index, read)
        for place, operator in enumerate(self._operators):
            if self._live.isdisjoint(operator.outputs):
                continue
            kind = self._name_of(operator)
            weights = [each for each in operator.inputs[:2] if each >= 0 and each not in self._live]
            has_weights = kind in WEIGHTED_OPERATORS and bool(weights)
            trace.add_layer(
                self._tensor_name(operator.outputs[0]),
                f"{kind}({', '.join(_options_text(operator.builtinOptions))}), operator {place}",
                [each for each in operator.inputs if each in self._live],
                operator.outputs,
                has_weights,
                self._weight_steps(weights[-1]) if has_weights or (kind in LOOKUPS and weights) else 0,
            )
            if has_weights:
                trace.add_overflowed_biases(self._overflowed_biases(operator))
            for index in operator.outputs:
                self._add_value(trace, index, read)
        return trace
