"""Reads the graph of a .tflite file: its precision, and its layers for a trace."""

from __future__ import annotations

import mmap
import struct
from collections import Counter
from pathlib import Path
from typing import Any, Callable

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from twinrun.workers import traces
from twinrun.workers.wire import Array, InputError

OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
ACTIVATIONS = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
WEIGHTED_OPERATORS = {"CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}
LOOKUPS = {"EMBEDDING_LOOKUP", "GATHER"}
PRECISIONS = {"float16": "fp16", "bfloat16": "bf16", "int16": "int8", "int8": "int8", "uint8": "int8", "int4": "int4"}
COARSEST_LAST = ["fp32", "fp16", "bf16", "int8", "int4"]


def _is_quantized(tensor: Any) -> bool:
    return tensor.quantization is not None and tensor.quantization.scale is not None


def _precision_of(tensor: Any) -> str:
    kind = TYPES.get(tensor.type, "")
    return PRECISIONS.get(kind, "fp32") if "float" in kind or _is_quantized(tensor) else "fp32"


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

    def precisions(self) -> dict[str, str]:
        """The coarsest type among the weights, and among the tensors that are computed."""
        found = {"file.weights": ["fp32"], "file.activations": ["fp32"]}
        for index, tensor in enumerate(self._tensors):
            found["file.activations" if index in self._live else "file.weights"].append(_precision_of(tensor))
        return {key: max(each, key=COARSEST_LAST.index) for key, each in found.items()}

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
        return np.frombuffer(data, TYPES[tensor.type]).reshape(tensor.shape)

    def _weight_steps(self, index: int) -> float:
        while index in self._makers:  # A DEQUANTIZE may stand between the weights and their layer.
            index = self._makers[index].inputs[0]
        tensor = self._tensors[index]
        precision = _precision_of(tensor)
        if precision != "int8":
            return traces.INT4_WEIGHT_IN_STEPS if precision == "int4" else 0
        return traces.weight_in_steps(self._stored(tensor), tensor.quantization.quantizedDimension)

    def _overflowed_biases(self, operator: Any) -> list[int]:
        index = operator.inputs[-1]
        if index < 0 or index in self._live or index in self._makers or TYPES.get(self._tensors[index].type) != "int32":
            return []
        magnitudes = np.abs(self._stored(self._tensors[index]).astype(np.int64))
        return [int(each) for each in np.flatnonzero(magnitudes >= np.iinfo(np.int32).max)]

    def _add_value(self, trace: traces.LayerTrace, index: int, read: Callable[[int], Array]) -> None:
        tensor = self._tensors[index]
        if TYPES.get(tensor.type) in ("float32", "float16"):
            trace.add_value(index, read(index))
        elif _is_quantized(tensor) and len(tensor.quantization.scale) == 1:
            values = read(index)
            scale, zero = tensor.quantization.scale[0], np.float32(tensor.quantization.zeroPoint[0])
            limits = np.iinfo(values.dtype)
            trace.add_value(index, (values.astype(np.float32) - zero) * scale)
            trace.add_range(index, (limits.min - zero) * scale, (limits.max - zero) * scale, limits.max - limits.min)

    def trace(self, read: Callable[[int], Array]) -> traces.LayerTrace:
        """`read` gives the value of the tensor with that index."""
        trace = traces.LayerTrace()

        def name_of(index: int) -> str:
            return str((self._tensors[index].name or b"").decode(errors="replace")) or f"tensor {index}"

        for index in self._inputs:
            trace.add_layer(name_of(index), "input", [], [index])
            self._add_value(trace, index, read)
        for place, operator in enumerate(self._operators):
            if self._live.isdisjoint(operator.outputs):
                continue
            kind = self._name_of(operator)
            weights = [each for each in operator.inputs[:2] if each >= 0 and each not in self._live]
            has_weights = kind in WEIGHTED_OPERATORS and bool(weights)
            trace.add_layer(
                name_of(operator.outputs[0]),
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
