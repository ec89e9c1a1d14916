"""The noise model: moves each element of an array at random, by as much as one rounding could.

docs/verdict.md gives the formula. workers/common/noise.cpp implements the same model with other random numbers, and
tests/noise_vectors.json holds both to the same results.
"""

from __future__ import annotations

import math
from enum import IntEnum, IntFlag
from typing import Dict, NamedTuple, Tuple

import numpy as np

from twinrun.workers import noise_kernels
from twinrun.workers.wire import Array

NOISE_INPUT = "twinrun.noise"
FP32_UNIT = 2.0**-23
LARGEST_FP16 = 65504
# For each float type: the relative error of one rounding, and the magnitude below which the error stops shrinking.
ROUNDING_OF_DTYPE = {
    "float64": (2.0**-52, 2.0**-74),
    "float32": (FP32_UNIT, 2.0**-103),
    "float16": (2.0**-11, 2.0**-14),
    "bfloat16": (2.0**-8, 2.0**-118),
}

# A large tensor's median is estimated from evenly spaced elements, roughly this many. It only scales the noise, so a
# rough value is enough, and reading every element would cost more than perturbing it.
MEDIAN_SAMPLE_SIZE = 127
# The rounding errors of n additions partly cancel, so their total grows as sqrt(n). That figure is divided by this,
# since kernels add in blocks and vector lanes, which loses far less than one running sum does.
SUMMATION_ERROR_DIVISOR = 16
# DynamicQuantizeLinear spreads a tensor's range, widened to include zero, over the 256 levels of uint8.
DYNAMIC_QUANTIZATION_STEPS = 255
# Symmetric int8 quantization maps a tensor's largest magnitude to the level 127.
SYMMETRIC_INT8_STEPS = 127
# Converters to 4 bits give this many weights one range, with 16 levels.
INT4_BLOCK_SIZE = 32
INT4_STEPS = 15
# A step that is longer by up to this share rounds every value anew, and about as coarsely.
MOST_STEP_STRETCH = 0.1
# Each block of elements reads its random numbers from a fixed table, starting at a random offset. A block is large
# enough to hide the cost of NumPy's calls, and small enough for its temporary arrays to stay in the CPU's cache.
BLOCK_SIZE = 1 << 15
RANDOM_TABLE = np.random.default_rng(1).uniform(-1, 1, 2 * BLOCK_SIZE).astype(np.float32)


class Overflow(IntEnum):
    """What becomes of a value beyond the range of fp16."""

    NONE = 0
    TO_INFINITY = 1
    SATURATES = 2


class Really(IntFlag):
    """What a perturbed run really rounds. src/core/rounding.h describes each."""

    INT8_OPERANDS = 1
    INT4_WEIGHTS = 2
    INT8_WEIGHTS = 4
    FLOATS = 8


class Role(IntEnum):
    """What a tensor is to the operator beside it. Weights have their output channels on their first or last axis."""

    RESULT = 0
    OPERAND = 1
    WEIGHTS_BY_FIRST_AXIS = 2
    WEIGHTS_BY_LAST_AXIS = 3


# For each site by its id, the lowest and the highest value so far: the range that a converter would calibrate.
SeenRanges = Dict[float, Tuple[float, float]]


class Rounding(NamedTuple):
    """The rounding that one perturbed run imitates. src/core/rounding.h describes the fields."""

    seed: float
    unit: float
    tiny: float
    really: float
    overflow: float

    def has(self, flag: Really) -> bool:
        return bool(int(self.really) & flag)


class NoiseSite(NamedTuple):
    """What is known of the operator whose tensor is perturbed. src/core/rounding.h describes the fields."""

    id: float
    terms: float = 0
    absolute: float = 0
    step: float = 0
    role: float = 0


class Amplitude(NamedTuple):
    """An element x moves by up to relative * max(|x|, floor) + absolute."""

    relative: float = 0
    floor: float = 0
    absolute: float = 0
    # Whole numbers up to this magnitude are left unchanged, since they may be indices, categories or sentinels.
    exact_up_to: float = 0


def _median_magnitude(values: Array) -> float:
    """Of two middle values this takes the larger, as upper_median in src/core/median.h does."""
    # An odd stride does not keep landing in the same column when the last axis is a power of two.
    sample = values[:: (values.size // MEDIAN_SAMPLE_SIZE) | 1]
    magnitudes = np.sort(np.abs(sample[np.isfinite(sample)]))
    return float(magnitudes[magnitudes.size // 2]) if magnitudes.size else 0.0


def _range_with_zero(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))


def _amplitude_of(values: Array, stored: str, rounding: Rounding, site: NoiseSite) -> Amplitude:
    # The model's own rounding moves a value by half a step at most.
    steps = 0.5 if rounding.has(Really.FLOATS) else 1
    if site.step > 0:
        return Amplitude(absolute=steps * site.step)
    if site.step < 0:
        low, high = _range_with_zero(values)
        return Amplitude(absolute=steps * (high - low) / DYNAMIC_QUANTIZATION_STEPS)
    own_unit, own_tiny = ROUNDING_OF_DTYPE[stored]
    relative, floor = max(rounding.unit, own_unit), max(rounding.tiny, own_tiny)
    # Kernels accumulate sums and evaluate functions in fp32, even when the tensors are narrower.
    accumulator_unit = min(relative, FP32_UNIT)
    absolute = site.absolute * accumulator_unit
    if site.terms > 0:
        summation_error = accumulator_unit * math.sqrt(site.terms) / SUMMATION_ERROR_DIVISOR
        relative += summation_error
        absolute += summation_error * _median_magnitude(values)
    # Above this magnitude one rounding exceeds 1, so being a whole number is no sign of being exact.
    return Amplitude(relative, floor, absolute, exact_up_to=1 / relative)


def _generator_for(rounding: Rounding, site: NoiseSite) -> np.random.Generator:
    return np.random.default_rng([int(rounding.seed), int(site.id)])


def _move_in_place(values: Array, amplitude: Amplitude, random: np.random.Generator) -> None:
    for start in range(0, values.size, BLOCK_SIZE):
        block = values[start : start + BLOCK_SIZE]
        magnitudes = np.abs(block)
        rounds = magnitudes != np.trunc(magnitudes)
        moved = np.maximum(magnitudes, amplitude.floor)
        moved *= amplitude.relative
        moved += amplitude.absolute
        moved *= RANDOM_TABLE[random.integers(BLOCK_SIZE) :][: block.size]
        moved += block
        # Rounding keeps zeros and signs: a value pushed below zero would turn a later Log or Sqrt into NaN.
        if rounds.all() and np.isfinite(moved).all():
            np.copysign(moved, block, out=block)
        else:
            rounds |= magnitudes > amplitude.exact_up_to
            np.copyto(block, np.copysign(moved, block), where=rounds & np.isfinite(moved))


def _moved(values: Array, stored: str, rounding: Rounding, site: NoiseSite, out: Array | None) -> Array:
    amplitude = _amplitude_of(values, stored, rounding, site)
    seed = hash((int(rounding.seed), int(site.id))) % 2**53
    moved = noise_kernels.apply("move_values", values, [*amplitude, seed], out)
    if moved is None:
        moved = values.copy()
        with np.errstate(all="ignore"):
            _move_in_place(moved, amplitude, _generator_for(rounding, site))
    return moved.ravel()


def _on_grid(values: Array, step: Array | float) -> Array:
    with np.errstate(all="ignore"):
        rounded = np.rint(values / step) * step
    is_finite = np.isfinite(rounded)
    return (rounded if is_finite.all() else np.where(is_finite, rounded, values)).astype(values.dtype, copy=False)


def _rounded_rows(rows: Array, is_int4: bool, stretch: float) -> Array:
    length = rows.shape[1]
    block = INT4_BLOCK_SIZE if is_int4 else length
    groups = (np.pad(rows, [(0, 0), (0, -length % block)]) if length % block else rows).reshape(-1, block)
    # NumPy is slow along a short last axis, so short blocks become columns.
    groups, axis = (np.ascontiguousarray(groups.T), 0) if is_int4 else (groups, 1)
    low, high = groups.min(axis, keepdims=True, initial=0), groups.max(axis, keepdims=True, initial=0)
    step = (high - low) / INT4_STEPS if is_int4 else np.maximum(high, -low) / SYMMETRIC_INT8_STEPS
    rounded = _on_grid(groups, stretch * step)
    return (rounded.T if is_int4 else rounded).reshape(len(rows), -1)[:, :length]


def _rounded_weights(values: Array, axis: int, is_int4: bool, stretch: float, out: Array | None) -> Array:
    by_row = np.moveaxis(values, axis, 0)
    if (compiled := noise_kernels.apply("round_rows", by_row, [len(by_row), is_int4, stretch], out)) is not None:
        return np.ascontiguousarray(np.moveaxis(compiled, 0, axis))
    rows = by_row.reshape(len(by_row), -1)
    rounded, count = np.empty(rows.shape, rows.dtype), max(2 * BLOCK_SIZE // rows.shape[1], 1)
    for start in range(0, len(rows), count):
        rounded[start : start + count] = _rounded_rows(rows[start : start + count], is_int4, stretch)
    return np.ascontiguousarray(np.moveaxis(rounded.reshape(by_row.shape), 0, axis))


def _rounded_to_integers(
    values: Array, rounding: Rounding, site: NoiseSite, seen: SeenRanges, out: Array | None
) -> Array | None:
    """None if the run does not round this tensor to integers."""
    if site.role == Role.RESULT or values.size == 0:
        return None
    stretch = 1 if rounding.has(Really.FLOATS) else 1 + MOST_STEP_STRETCH * _generator_for(rounding, site).random()
    if site.role == Role.OPERAND:
        if not rounding.has(Really.INT8_OPERANDS):
            return values.copy()
        ends = [*_range_with_zero(values), *seen.get(site.id, ())]
        seen[site.id] = min(ends), max(ends)
        return _on_grid(values, stretch * (max(ends) - min(ends)) / DYNAMIC_QUANTIZATION_STEPS)
    if values.ndim < 2 or not rounding.has(Really.INT4_WEIGHTS | Really.INT8_WEIGHTS):
        return None
    axis = 0 if site.role == Role.WEIGHTS_BY_FIRST_AXIS else -1
    return _rounded_weights(values, axis, rounding.has(Really.INT4_WEIGHTS), stretch, out if axis == 0 else None)


def perturb(
    values: Array, stored: str, rounding: Rounding, site: NoiseSite, seen: SeenRanges, out: Array | None = None
) -> Array:
    """Returns a perturbed copy of float32 or float64 `values`. `stored` is the type that the model keeps them in.

    `seen` lives as long as the model is loaded. The copy may be made in `out`, which has the shape of the values.
    """
    rounded = _rounded_to_integers(values, rounding, site, seen, out)
    if rounded is not None:
        return rounded
    # A value that is stored that coarsely already moves at random, as it does when another kernel computes it.
    if rounding.has(Really.FLOATS) and site.step == 0 and rounding.unit > ROUNDING_OF_DTYPE[stored][0]:
        if (rounded := noise_kernels.apply("round_floats", values, [rounding.unit, rounding.tiny], out)) is not None:
            return rounded.reshape(values.shape)
        exponents = np.frexp(np.maximum(np.abs(values), rounding.tiny))[1]
        return _on_grid(values, np.ldexp(values.dtype.type(rounding.unit), exponents))
    flat = _moved(values.ravel(), stored, rounding, site, out) if rounding.unit > 0 else values.flatten()
    if rounding.overflow != Overflow.NONE:
        beyond = np.abs(flat) > LARGEST_FP16
        flat[beyond] = np.copysign(LARGEST_FP16 if rounding.overflow == Overflow.SATURATES else np.inf, flat[beyond])
    return flat.reshape(values.shape)


def perturb_quantized(values: Array, rounding: Rounding, site: NoiseSite) -> Array:
    """Moves half of the results of an integer kernel, such as QLinearConv, by one quantization step.

    The lowest value stays, since it usually marks a result that was clamped, as by a fused Relu.
    """
    limits = np.iinfo(values.dtype)
    # With one in twelve, the error is as large as that of the kernel's own rounding.
    reach = 6 / 11 if rounding.has(Really.FLOATS) else 1
    steps = np.rint(_generator_for(rounding, site).uniform(-reach, reach, values.shape))
    moved = np.where(values == limits.min, values, np.clip(values + steps, limits.min, limits.max))
    return moved.astype(values.dtype)
