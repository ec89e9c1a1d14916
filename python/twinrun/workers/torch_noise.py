"""Adds rounding noise to the result of each PyTorch operator as it is dispatched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from twinrun.workers import noise
from twinrun.workers.torch_mapped import Change, MappedWeights, loaded
from twinrun.workers.wire import Array


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These operators only move, select or fill in values, so their results are not rounded. Operators that return a view
# need no entry, since a view is recognised by the storage that it shares.
EXACT_OPERATORS = _words(
    "clone copy cat stack constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d pad "
    "index index_select gather where masked_fill relu clamp clamp_min clamp_max hardtanh abs neg sign max min amax "
    "amin maximum minimum max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices topk sort "
    "floor ceil round trunc flip roll repeat tril triu reshape flatten contiguous pixel_shuffle upsample_nearest2d "
    "fill zero zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty"
)
# The kernels of these operators are accurate to a number of decimal places, even where the result is near zero.
ABSOLUTE_ERROR_OPERATORS = _words(
    "sigmoid tanh erf gelu silu softplus mish elu selu celu hardsigmoid hardswish sin cos log log_softmax "
    "lstm gru mkldnn_rnn_layer"
)
# Exports write SiLU as x * sigmoid(x), which multiplies the sigmoid's absolute error by x. Below this, that shows.
SILU_TAIL = -8
CONVOLUTIONS = _words("convolution conv1d conv2d conv3d")
MATRIX_PRODUCTS = _words("mm addmm bmm baddbmm matmul linear")
REDUCTIONS = _words("sum mean cumsum einsum adaptive_avg_pool2d linalg_vector_norm")
# The length assumed for a sum whose length is not read from its arguments. src/graph/perturb.cpp assumes the same.
UNKNOWN_TERMS = 256


def _summed_terms(name: str, arguments: Sequence[Any]) -> float:
    if name in CONVOLUTIONS:
        weight_shape = arguments[1].shape
        is_transposed = name == "convolution" and arguments[6]
        # A transposed convolution counts its input channels, as ConvTranspose does in src/graph/perturb.cpp.
        return int(weight_shape[0] if is_transposed else math.prod(weight_shape[1:]))
    if name in MATRIX_PRODUCTS:
        return int(arguments[1 if "add" in name else 0].shape[-1])
    return UNKNOWN_TERMS if name in REDUCTIONS or "attention" in name else 0


def _storage_address(tensor: torch.Tensor) -> int:
    if isinstance(tensor, MappedWeights):
        return -1
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided and not tensor.is_nested else 0


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class NoiseMode(TorchDispatchMode):
    """A dispatch mode that perturbs the tensors that are computed from the model's inputs.

    Other tensors may be sizes or grids stored as floats, which must stay exact. There are two exceptions: the results
    of sin and cos, such as a rotary embedding's table, and weights when the precision is below fp32.
    """

    def __init__(self, rounding: noise.Rounding, seen: noise.SeenRanges) -> None:
        super().__init__()
        self._rounding = rounding
        self._seen = seen
        self.saw_arithmetic = False
        self._site_count = 0
        self._input_dependent: set[int] = set()

    def perturb_input(self, tensor: torch.Tensor) -> None:
        """Perturbs a model input in place, and marks it so that what is computed from it is perturbed too."""
        self._input_dependent.add(_storage_address(tensor))
        self._perturb(tensor, 0, False)

    def _perturb(self, tensor: torch.Tensor, terms: float, absolute: bool) -> None:
        if (
            0 not in tensor.stride()
            and (moved := self._moved(tensor, terms, absolute, noise.Role.RESULT)) is not tensor
        ):
            tensor.detach().copy_(moved)

    def _moved(self, tensor: torch.Tensor, terms: float, absolute: bool, role: noise.Role) -> torch.Tensor:
        stored = str(tensor.dtype).replace("torch.", "")
        if stored not in noise.ROUNDING_OF_DTYPE or _storage_address(tensor) == 0:
            return tensor
        self._site_count += 1
        wide = tensor.detach().cpu() if stored == "float64" else tensor.detach().float().cpu()
        site = noise.NoiseSite(self._site_count, terms, absolute, role=role)
        moved = noise.perturb(wide.numpy(), stored, self._rounding, site, self._seen)
        return torch.as_tensor(moved).to(tensor.device, tensor.dtype)

    def _moved_rows(self, rows: Array, number: int, out: Array) -> Array:
        site = noise.NoiseSite(number, role=noise.Role.WEIGHTS_BY_FIRST_AXIS)
        return noise.perturb(rows, "float32", self._rounding, site, {}, out)

    def _tail_error(self, x: torch.Tensor) -> torch.Tensor | None:
        """What the sigmoid's error adds to SiLU far below zero. None if no element lies there."""
        if not (x < SILU_TAIL).any():
            return None
        # A value that is small enough to move by the absolute error alone.
        small = torch.full_like(x, 8 * noise.FP32_UNIT)
        return (x * (self._moved(small, 0, True, noise.Role.RESULT) - small)).where(x.isfinite() & (x < SILU_TAIL), 0)

    def _as_read(self, name: str, place: int, argument: Any) -> Any:
        """An argument of a convolution or a matrix product, as a model below fp32 would hold it."""
        if not isinstance(argument, torch.Tensor):
            return argument
        factor = place - ("add" in name)
        if _storage_address(argument) in self._input_dependent:
            if factor not in (0, 1) or not self._rounding.has(noise.Really.INT8_OPERANDS):
                return argument
            role = noise.Role.OPERAND
        elif factor not in (0, 1):
            role = noise.Role.RESULT  # A bias stays a float.
        elif factor == 0 or name == "linear" or name in CONVOLUTIONS:
            role = noise.Role.WEIGHTS_BY_FIRST_AXIS
        else:
            role = noise.Role.WEIGHTS_BY_LAST_AXIS
        if (
            role == noise.Role.WEIGHTS_BY_LAST_AXIS
            and name in ("mm", "addmm")
            and isinstance(argument, MappedWeights)
            and argument.rows.is_transposed
        ):
            return argument.changed_by(Change(self._rounding, self._moved_rows))
        argument = loaded(argument)
        # A linear layer's weights come as a transposed view, and are moved far faster in the order in which they lie.
        if role == noise.Role.WEIGHTS_BY_LAST_AXIS and argument.ndim == 2 and argument.T.is_contiguous():
            return self._moved(argument.T, 0, False, noise.Role.WEIGHTS_BY_FIRST_AXIS).T
        return self._moved(argument, 0, False, role)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        sources = {_storage_address(tensor) for tensor in _tensors((args, kwargs))}
        name = func.overloadpacket.__name__.strip("_")
        depends_on_input = not self._input_dependent.isdisjoint(sources)
        if depends_on_input and name in CONVOLUTIONS | MATRIX_PRODUCTS and self._rounding.unit > noise.FP32_UNIT:
            args = tuple(self._as_read(name, place, each) for place, each in enumerate(args))
        tail = self._tail_error(args[0]) if depends_on_input and name == "silu" else None
        result = func(*args, **(kwargs or {}))
        for tensor in _tensors(result):
            if isinstance(tensor, MappedWeights):
                continue
            storage = _storage_address(tensor)
            is_view = storage in sources and (not func._schema.is_mutable or torch.Tag.inplace_view in func.tags)
            if depends_on_input:
                self._input_dependent.add(storage)
            elif storage not in sources:
                # This address may have belonged to an input-dependent tensor that has since been freed.
                self._input_dependent.discard(storage)
            self.saw_arithmetic |= depends_on_input and not is_view and name not in ("clone", "copy", "to_copy")
            if (depends_on_input or name in ("sin", "cos")) and not is_view and name not in EXACT_OPERATORS:
                self._perturb(tensor, _summed_terms(name, args), name in ABSOLUTE_ERROR_OPERATORS)
        if tail is not None:
            result.detach().add_(tail)
        return result
