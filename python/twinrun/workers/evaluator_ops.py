"""The operators that ONNX's reference evaluator gets wrong or lacks. Each is mended here, or refuses to answer."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_gru, op_loop, op_lstm, op_rnn
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_19
from onnx.reference.ops.op_quantize_linear import QuantizeLinear_19

from twinrun.workers.wire import Array

# The evaluator finds an operator by the name of its class, and passes it the newest opset's attributes and defaults.


class QuantizeLinear(QuantizeLinear_19):
    """The evaluator has this from opset 19 on, which only added types."""

    op_domain = ""

    def _run(self, x: Array, scale: Array, zero: Array | None = None, axis: int = 1, **_newer: Any) -> Any:  # type: ignore[override]
        return super()._run(x, scale, zero, axis=axis)


class DequantizeLinear(DequantizeLinear_19):
    """The same."""

    op_domain = ""

    def _run(self, x: Array, scale: Array, zero: Array | None = None, axis: int = 1, **_newer: Any) -> Any:  # type: ignore[override]
        return super()._run(x, scale, zero, axis=axis)


class _OnFlattenedRows(OpRun):
    """Before opset 13, Softmax and its kin work on all axes from `axis` on, and that is 1 by default."""

    op_domain = ""

    def on_rows(self, rows: Array) -> Array:
        raise NotImplementedError

    def _run(self, x: Array, **_newer: Any) -> tuple[Array]:
        if x.size == 0:
            return (x,)
        axis = next((each.i for each in self.onnx_node.attribute if each.name == "axis"), 1)
        rows = x.reshape(int(np.prod(x.shape[:axis])), -1)
        return (self.on_rows(rows - rows.max(1, keepdims=True)).reshape(x.shape).astype(x.dtype),)


class Softmax(_OnFlattenedRows):
    def on_rows(self, rows: Array) -> Array:
        return np.asarray(np.exp(rows) / np.exp(rows).sum(1, keepdims=True))


class LogSoftmax(_OnFlattenedRows):
    def on_rows(self, rows: Array) -> Array:
        return np.asarray(rows - np.log(np.exp(rows).sum(1, keepdims=True)))


class Hardmax(_OnFlattenedRows):
    def on_rows(self, rows: Array) -> Array:
        return np.asarray(np.arange(rows.shape[1]) == rows.argmax(1)[:, None])


class BatchNormalization(OpRun):
    """Before opset 14, the evaluator mixes the batch's own statistics in."""

    op_domain = ""

    def _run(self, x: Array, *weights: Array, epsilon: float = 1e-5, **_newer: Any) -> tuple[Array]:
        if len(self.onnx_node.output) > 1:
            raise _refusal(self, "in training mode")
        scale, bias, mean, variance = (each.reshape(each.shape + (1,) * (x.ndim - 1 - each.ndim)) for each in weights)
        return ((scale * (x - mean) / np.sqrt(variance + epsilon) + bias).astype(x.dtype),)


class LRN(OpRun):
    """The evaluator normalises only as many channels as the batch has rows."""

    op_domain = ""

    def _run(self, x: Array, alpha: float, beta: float, bias: float, size: int) -> tuple[Array]:
        padding = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
        sums = np.lib.stride_tricks.sliding_window_view(np.pad(x * x, padding), size, axis=1).sum(-1)
        return ((x / (bias + alpha / size * sums) ** beta).astype(x.dtype),)


class LpNormalization(OpRun):
    """The evaluator sums signed values for p = 1."""

    op_domain = ""

    def _run(self, x: Array, axis: int, p: int) -> tuple[Array]:
        norm = np.linalg.norm(x, ord=p, axis=axis, keepdims=True)
        return (np.where(norm == 0, 0, x / norm).astype(x.dtype),)


class Loop(op_loop.Loop):
    """The evaluator takes a condition that is left out for false."""

    op_domain = ""

    def _run(self, turns: Any, condition: Any, *carried: Any, **rest: Any) -> Any:  # type: ignore[override]
        return super()._run(turns, np.array(True) if condition is None else condition, *carried, **rest)  # type: ignore[no-untyped-call]


class CategoryMapper(OpRun):
    """The evaluator lacks it, and twinrun turns string labels into numbers with it."""

    op_domain = "ai.onnx.ml"

    def _run(self, x: Array, cats_strings: Any, cats_int64s: Any, default_int64: int, default_string: str) -> Any:
        if x.dtype.kind == "i":
            strings = dict(zip(cats_int64s, cats_strings))
            return (np.array([strings.get(each, default_string) for each in x.flat]).reshape(x.shape),)
        numbers = dict(zip(cats_strings, cats_int64s))
        return (np.array([numbers.get(each, default_int64) for each in x.flat], np.int64).reshape(x.shape),)


def _refusal(op: OpRun, case: str) -> NotImplementedError:
    return NotImplementedError(f"ONNX's reference evaluator does not compute {op.onnx_node.op_type} {case} rightly")


def _plain_only(base: type[OpRun], usual_activations: list[bytes]) -> type[OpRun]:
    """A recurrent operator that refuses the attributes and the lengths which the evaluator would silently ignore."""

    def run(self: OpRun, x: Array, *inputs: Any, **attributes: Any) -> Any:
        given = {each.name: onnx.helper.get_attribute_value(each) for each in self.onnx_node.attribute}
        plain = {"direction": b"forward", "activations": usual_activations, "clip": None, "input_forget": 0}
        for name, value in plain.items():
            if given.get(name, value) != value:
                raise _refusal(self, f"with that {name}")
        if len(inputs) > 3 and inputs[3] is not None and np.any(inputs[3] != x.shape[given.get("layout", 0)]):
            raise _refusal(self, "on sequences of several lengths")
        return base._run(self, x, *inputs, **attributes)  # type: ignore[no-untyped-call]

    return type(base.__name__.partition("_")[0], (base,), {"op_domain": "", "_run": run})


def _refused(name: str) -> type[OpRun]:
    def run(self: OpRun, *_inputs: Any, **_attributes: Any) -> Any:
        raise _refusal(self, "at this opset")

    return type(name, (OpRun,), {"op_domain": "", "_run": run})


def mended_operators(opset: int) -> list[type[OpRun]]:
    """The operators to use in place of the evaluator's own, for a model of that opset."""
    before: dict[int, list[type[OpRun]]] = {
        13: [Softmax, LogSoftmax, Hardmax],
        14: [BatchNormalization],
        16: [_refused("RoiAlign")],
        19: [QuantizeLinear, DequantizeLinear],
        21: [_refused("GroupNormalization")],
    }
    recurrent = [
        _plain_only(op_lstm.LSTM, [b"Sigmoid", b"Tanh", b"Tanh"]),
        _plain_only(op_gru.GRU, [b"Sigmoid", b"Tanh"]),
        _plain_only(op_rnn.RNN_14, [b"Tanh"]),
    ]
    older = [operator for newer, operators in before.items() if opset < newer for operator in operators]
    return [LRN, LpNormalization, Loop, CategoryMapper, *recurrent, *older]
