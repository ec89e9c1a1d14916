"""Finds a PyTorch model's weights in the calls that apply them, and can hand those calls others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from twinrun.workers import torch_quantized as quantized
from twinrun.workers.torch_mapped import MappedWeights
from twinrun.workers.traces import weight_in_steps
from twinrun.workers.weights import WeightedLayer, Weights
from twinrun.workers.wire import Array


class Use(NamedTuple):
    """Where a function takes weights. They may also come as the keywords `weight` and `bias`."""

    role: str
    weights: int
    bias: int | None = None
    rows_are_second: bool = False


def _uses(names: str, *uses: Use) -> dict[str, tuple[Use, ...]]:
    return dict.fromkeys(names.split(), uses)


USES = {
    **_uses("linear conv1d conv2d conv3d", Use("product", 1, 2)),
    **_uses("conv_transpose1d conv_transpose2d conv_transpose3d", Use("product", 1, 2, True)),
    **_uses("linear_dynamic linear_relu conv1d_relu conv2d_relu", Use("product", 1)),
    **_uses("mm matmul __matmul__", Use("product", 1, None, True)),
    **_uses("addmm", Use("product", 2, 0, True)),
    **_uses("multi_head_attention_forward", Use("product", 5, 6), Use("product", 11, 12)),
    # The function takes the table second, and the operator takes it first.
    **_uses("embedding", Use("table", 0), Use("table", 1)),
    **_uses("layer_norm", Use("gains", 2, 3)),
    **_uses("rms_norm", Use("gains", 2)),
    # Most language models write their normalisation out.
    **_uses("mul", Use("gains", 0), Use("gains", 1)),
}
ARGUMENTS_OF_BATCH_NORM = {
    "function": ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"),
    "operator": ("input", "weight", "bias", "running_mean", "running_var", "training", "momentum", "eps"),
}


@dataclass
class Call:
    """A call's arguments, which may be changed before it is made."""

    function: str
    arguments: list[Any]
    keywords: dict[str, Any]

    def get(self, place: int | None, keyword: str) -> Any:
        if place is None:
            return None
        return self.arguments[place] if place < len(self.arguments) else self.keywords.get(keyword)

    def put(self, place: int, keyword: str, value: torch.Tensor) -> None:
        if place < len(self.arguments):
            self.arguments[place] = value
        else:
            self.keywords[keyword] = value


class WeightFinder:
    """Watches the calls of one run. `is_live` tells whether a tensor depends on an input."""

    def __init__(self, is_live: Callable[[Any], bool], substitutes: dict[tuple[int, str], Array]) -> None:
        self._is_live, self._substitutes = is_live, substitutes
        self.layers: list[WeightedLayer] = []
        self._grids = WeakIdKeyDictionary()  # Of the weights that a call has dequantized.
        self._makers = WeakIdKeyDictionary()  # From a layer's result to its index.
        self._experts = WeakIdKeyDictionary()  # From one expert's weights to those of all, and its number.
        self._first_experts: dict[int, int] = {}
        self._folds: dict[int, dict[str, Any]] = {}

    def _uses_in(self, call: Call) -> list[Use]:
        def has_weights(use: Use) -> bool:
            stored = call.get(use.weights, "weight")
            if not isinstance(stored, torch.Tensor):
                return quantized.is_quantized(stored)
            has_rank = use.role == "gains" or stored.ndim == 2 or "conv" in call.function
            if call.function == "mul":
                other = call.get(1 - use.weights, "other")
                has_rank = isinstance(other, torch.Tensor) and self._is_live(other) and stored.shape == other.shape[-1:]
                has_rank = has_rank and stored.numel() > 1
            is_stored = stored in self._experts or not self._is_live(stored)
            return (stored.is_floating_point() or stored.is_quantized) and has_rank and is_stored

        return list(filter(has_weights, USES.get(call.function, ())))

    def _stored(self, tensor: Any) -> Weights:
        has_grid = isinstance(tensor, torch.Tensor) and tensor in self._grids
        return quantized.on_grid(tensor, self._grids[tensor]) if has_grid else quantized.dequantized(tensor)

    def _shape_for_parts(self, use: Use, stored: Any) -> tuple[int, ...]:
        is_plain = type(stored) in (torch.Tensor, torch.nn.Parameter) and not stored.is_quantized
        is_mapped = isinstance(stored, MappedWeights) and not stored.rows.is_transposed
        has_rows = (is_plain or is_mapped) and stored.ndim == 2 and use.role != "gains" and not use.rows_are_second
        return tuple(stored.shape) if has_rows and stored not in self._grids else ()

    def _read(
        self, index: int, use: Use, stored: Any, bias: Any, rows: slice | None = None, columns: int = 0
    ) -> Weights | None:
        if rows is None:
            weights = self._stored(stored)
        else:
            is_mapped = isinstance(stored, MappedWeights)
            weights = self._stored(stored.part(rows, columns) if is_mapped else stored.detach()[rows, :columns])
        if use.rows_are_second:
            weights = weights.rearranged(lambda each: each.swapaxes(0, 1)) if weights.values.size else weights
        count = weights.values.size if use.role == "gains" else len(weights.values if rows is None else stored)
        if isinstance(bias, torch.Tensor) and bias.numel() == count and not self._is_live(bias):
            weights.with_bias(self._stored(bias))
        elif bias is None and weights.bias is None and use.bias is not None:
            weights.bias = np.zeros(count, np.float32)
        if index in self._folds and self._folds[index]["running_var"].numel() == count:
            norm = self._folds[index]
            mean, variance = quantized.as_array(norm["running_mean"]), quantized.as_array(norm["running_var"])
            gains = 1 if norm.get("weight") is None else quantized.as_array(norm["weight"])
            weights.fold_factors = gains / np.sqrt(variance + norm["eps"])
            shifts = 0 if norm.get("bias") is None else quantized.as_array(norm["bias"])
            weights.fold_shifts = shifts - mean * weights.fold_factors
        return weights if rows is None else weights.of_rows(rows)

    def _index_of_expert(self, layer: WeightedLayer, use: Use, experts: torch.Tensor, number: int) -> int:
        """The first that runs lists them all, so that no layer's index depends on which ones the inputs pick."""
        if id(experts) not in self._first_experts:
            self._first_experts[id(experts)] = len(self.layers)
            for each, stored in enumerate(experts):
                read = partial(self._read, len(self.layers), use, stored, None)
                self.layers.append(replace(layer, name=f"{layer.name}, expert {each}", read=read))
        return self._first_experts[id(experts)] + number

    def before(self, call: Call, describe: Callable[[], tuple[str, str, tuple[str, int]]]) -> dict[str, Any]:
        """Lists the call's weights, and puts substitutes in their place. Returns what a trace needs to know of them.

        `describe` gives the call's name, its description, and its file and line.
        """
        facts: dict[str, Any] = {}
        for use in self._uses_in(call):
            index, stored, bias = len(self.layers), call.get(use.weights, "weight"), call.get(use.bias, "bias")
            name, description, source = describe()
            read = partial(self._read, index, use, stored, bias)
            layer = WeightedLayer(name, description, use.role, read, source, self._shape_for_parts(use, stored))
            is_further_expert = False
            if isinstance(stored, torch.Tensor) and stored in self._experts:
                is_further_expert = id(self._experts[stored][0]) in self._first_experts
                index = self._index_of_expert(layer, use, *self._experts[stored])
            else:
                self.layers.append(layer)
            facts.update(name=name, has_weights=use.role == "product")
            if is_further_expert:
                # A token meets only its own experts, side by side, so to a trace they are one node with weights.
                facts.update(name=name.replace(": ", ": another expert's ", 1), has_weights=False)
            if quantized.is_quantized(stored) or stored in self._grids:
                weights = self._stored(stored)
                is_measured = weights.format == "int8" and weights.scales is not None
                steps = weights.values / np.maximum(weights.scales, 1e-30) if is_measured else None  # type: ignore[arg-type]
                facts["weight_steps"] = weights.format if steps is None else weight_in_steps(steps)
                facts["rounds_reads"] = quantized.rounds_reads(stored)
            self._substitute(call, use, index, stored)
        return facts

    def _substitute(self, call: Call, use: Use, index: int, stored: Any) -> None:
        if (index, "values") in self._substitutes:
            values, shape = torch.tensor(self._substitutes[index, "values"]), list(stored.shape)
            if use.rows_are_second:
                values = values.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1)
            call.put(use.weights, "weight", values.reshape(shape).to(stored.device, stored.dtype))
        if (index, "bias") in self._substitutes:
            if use.bias is None:
                raise RuntimeError(f"{call.function} takes no bias")
            bias = torch.tensor(self._substitutes[index, "bias"]).to(stored.device, stored.dtype)
            call.put(use.bias, "bias", bias.reshape(stored.shape) if use.role == "gains" else bias)

    def after(self, call: Call, result: Any, has_weights: bool, is_operator: bool) -> dict[str, Any]:
        """Returns the range that the call's result is quantized to, as a fact for a trace."""
        if not isinstance(result, torch.Tensor) or not call.arguments:
            return {}
        whole = call.arguments[0]
        is_picked = call.function == "__getitem__" and isinstance(call.arguments[1], (int, torch.Tensor))
        if is_picked and isinstance(whole, torch.nn.Parameter) and whole.ndim == 3 and result.ndim == 2:
            self._experts[result] = whole, int(call.arguments[1])
        if has_weights:
            self._makers[result] = len(self.layers) - 1
        if call.function == "batch_norm" and call.arguments[0] in self._makers:
            names = ARGUMENTS_OF_BATCH_NORM["operator" if is_operator else "function"]
            norm = {**dict(zip(names, call.arguments)), **call.keywords}
            if not norm.get("training") and norm.get("running_var") is not None:
                self._folds[self._makers[call.arguments[0]]] = norm
        grid = quantized.grid_of(call.function, tuple(call.arguments))
        if result.is_quantized and result.qscheme() == torch.per_tensor_affine:
            limits = torch.iinfo(result.dtype)
            grid = np.array(result.q_scale()), np.array(result.q_zero_point()), limits.min, limits.max
        if grid is None:
            return {}
        self._grids[result] = grid
        scale, zero, first, last = grid
        ends = [((end - zero) * scale).item() for end in (first, last)] if scale.size == 1 else []
        return {"range": [*ends, last - first]} if ends else {}
