"""Rounding noise for PyTorch, added to each operator's result as it is dispatched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from twinrun.workers import noise


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their results are elements of their inputs. Views are told by their storage, and need no entry.
EXACT = _words(
    "clone copy cat stack constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d pad "
    "index index_select gather where masked_fill relu clamp clamp_min clamp_max hardtanh abs neg sign max min amax "
    "amin maximum minimum max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices topk sort "
    "floor ceil round trunc flip roll repeat tril triu reshape flatten contiguous pixel_shuffle upsample_nearest2d "
    "fill zero zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty"
)
ABSOLUTE = _words(
    "sigmoid tanh erf gelu silu softplus mish elu selu celu hardsigmoid hardswish sin cos log log_softmax "
    "lstm gru mkldnn_rnn_layer"
)
CONVOLUTIONS = _words("convolution conv1d conv2d conv3d")
PRODUCTS = _words("mm addmm bmm baddbmm matmul linear")
SUMS = _words("sum mean cumsum einsum adaptive_avg_pool2d linalg_vector_norm")
UNKNOWN_TERMS = 256


def _summed_terms(name: str, arguments: Sequence[Any]) -> float:
    if name in CONVOLUTIONS:
        weight_shape = arguments[1].shape
        is_transposed = name == "convolution" and arguments[6]
        # A transposed convolution counts its input channels, as ConvTranspose does in src/graph/perturb.cpp.
        return int(weight_shape[0] if is_transposed else math.prod(weight_shape[1:]))
    if name in PRODUCTS:
        return int(arguments[1 if "add" in name else 0].shape[-1])
    return UNKNOWN_TERMS if name in SUMS or "attention" in name else 0


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided and not tensor.is_nested else 0


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class NoiseMode(TorchDispatchMode):
    """Only what depends on the inputs' values is perturbed: sizes and grids that are kept in floats must stay exact."""

    def __init__(self, rounding: noise.Rounding) -> None:
        super().__init__()
        self._rounding = rounding
        self.saw_arithmetic = False
        self._sites = 0
        self._data: set[int] = set()

    def admit(self, tensor: torch.Tensor) -> None:
        """Marks and perturbs an input."""
        self._data.add(_storage(tensor))
        self._perturb(tensor, 0, False)

    def _perturb(self, tensor: torch.Tensor, terms: float, absolute: bool) -> None:
        stored = str(tensor.dtype).removeprefix("torch.")
        if stored not in noise.ROUNDING_OF_DTYPE or _storage(tensor) == 0 or 0 in tensor.stride():
            return
        self._sites += 1
        wide = tensor.detach().cpu() if stored == "float64" else tensor.detach().float().cpu()
        moved = noise.perturb(wide.numpy(), stored, self._rounding, noise.NoiseSite(self._sites, terms, absolute))
        tensor.detach().copy_(torch.as_tensor(moved))

    def _rounded_if_weight(self, argument: Any) -> Any:
        if not isinstance(argument, torch.Tensor) or _storage(argument) in self._data:
            return argument
        weight = argument.clone()
        self._perturb(weight, 0, False)
        return weight

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        sources = {_storage(tensor) for tensor in _tensors((args, kwargs))}
        name = func.overloadpacket.__name__.strip("_")
        carries_data = not self._data.isdisjoint(sources)
        if carries_data and name in CONVOLUTIONS | PRODUCTS and self._rounding.unit > noise.FP32_UNIT:
            args = tuple(map(self._rounded_if_weight, args))
        result = func(*args, **(kwargs or {}))
        for tensor in _tensors(result):
            storage = _storage(tensor)
            is_view = storage in sources and (not func._schema.is_mutable or torch.Tag.inplace_view in func.tags)
            if carries_data:
                self._data.add(storage)
            elif storage not in sources:
                self._data.discard(storage)  # Memory that was freed and is in use again.
            self.saw_arithmetic |= carries_data and not is_view and name not in ("clone", "copy", "to_copy")
            if (carries_data or name in ("sin", "cos")) and not is_view and name not in EXACT:
                self._perturb(tensor, _summed_terms(name, args), name in ABSOLUTE)
        return result
