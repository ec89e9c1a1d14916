"""The noise model: moves each element of an array at random, by as much as one rounding could.

docs/verdict.md gives the formula. workers/common/noise.cpp implements the same model with other random numbers, and
tests/noise_vectors.json holds both to the same results.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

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
# A step of 4-bit weights is about a third of their standard deviation. Moving each weight by up to a step moves each
# sum as much as this share of the sums' median magnitude does.
INT4_STEP_IN_MEDIANS = 0.5

# Each block of elements reads its random numbers from a fixed table, starting at a random offset. A block is large
# enough to hide the cost of NumPy's calls, and small enough for its temporary arrays to stay in the CPU's cache.
BLOCK_SIZE = 1 << 15
RANDOM_TABLE = np.random.default_rng(1).uniform(-1, 1, 2 * BLOCK_SIZE).astype(np.float32)


class Overflow(IntEnum):
    """What becomes of a value beyond the range of fp16."""

    NONE = 0
    TO_INFINITY = 1
    SATURATES = 2


class Integers(IntEnum):
    """What is imitated in convolutions and matrix products: int8 results, or those and 4-bit weights too."""

    NONE = 0
    INT8 = 1
    INT4 = 2


class Rounding(NamedTuple):
    """The rounding that one perturbed run imitates. src/core/rounding.h describes the fields."""

    seed: float
    unit: float
    tiny: float
    integers: float
    overflow: float


class NoiseSite(NamedTuple):
    """What is known of the operator whose tensor is perturbed. src/core/rounding.h describes the fields."""

    id: float
    terms: float = 0
    absolute: float = 0
    step: float = 0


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
    if site.step > 0:
        return Amplitude(absolute=site.step)
    if site.step < 0:
        low, high = _range_with_zero(values)
        return Amplitude(absolute=(high - low) / DYNAMIC_QUANTIZATION_STEPS)
    own_unit, own_tiny = ROUNDING_OF_DTYPE[stored]
    relative, floor = max(rounding.unit, own_unit), max(rounding.tiny, own_tiny)
    # Kernels accumulate sums and evaluate functions in fp32, even when the tensors are narrower.
    accumulator_unit = min(relative, FP32_UNIT)
    absolute = site.absolute * accumulator_unit
    if site.terms > 0:
        summation_error = accumulator_unit * math.sqrt(site.terms) / SUMMATION_ERROR_DIVISOR
        relative += summation_error
        median = _median_magnitude(values)
        absolute += summation_error * median
        if rounding.integers == Integers.INT4:
            absolute += INT4_STEP_IN_MEDIANS * median
        if rounding.integers != Integers.NONE:
            low, high = _range_with_zero(values)
            return Amplitude(relative, floor, absolute + max(high, -low) / SYMMETRIC_INT8_STEPS)
    # Above this magnitude one rounding exceeds 1, so being a whole number is no sign of being exact.
    return Amplitude(relative, floor, absolute, exact_up_to=1 / relative)


def _generator_for(rounding: Rounding, site: NoiseSite) -> np.random.Generator:
    return np.random.default_rng([int(rounding.seed), int(site.id)])


def _move_in_place(values: Array, amplitude: Amplitude, random: np.random.Generator) -> None:
    for start in range(0, values.size, BLOCK_SIZE):
        block = values[start : start + BLOCK_SIZE]
        magnitudes = np.abs(block)
        rounds = (magnitudes > amplitude.exact_up_to) | (magnitudes != np.trunc(magnitudes))
        moved = np.maximum(magnitudes, amplitude.floor)
        moved *= amplitude.relative
        moved += amplitude.absolute
        moved *= RANDOM_TABLE[random.integers(BLOCK_SIZE) :][: block.size]
        moved += block
        # Rounding keeps zeros and signs: a value pushed below zero would turn a later Log or Sqrt into NaN.
        np.copysign(moved, block, out=block, where=rounds & np.isfinite(moved))


def perturb(values: Array, stored: str, rounding: Rounding, site: NoiseSite) -> Array:
    """Returns a perturbed copy of float32 or float64 `values`. `stored` is the type that the model keeps them in."""
    flat = values.flatten()
    if rounding.unit > 0:
        with np.errstate(all="ignore"):
            _move_in_place(flat, _amplitude_of(flat, stored, rounding, site), _generator_for(rounding, site))
    if rounding.overflow != Overflow.NONE:
        beyond = np.abs(flat) > LARGEST_FP16
        flat[beyond] = np.copysign(LARGEST_FP16 if rounding.overflow == Overflow.SATURATES else np.inf, flat[beyond])
    return flat.reshape(values.shape)


def perturb_quantized(values: Array, rounding: Rounding, site: NoiseSite) -> Array:
    """Moves half of the results of an integer kernel, such as QLinearConv, by one quantization step.

    The lowest value stays, since it usually marks a result that was clamped, as by a fused Relu.
    """
    limits = np.iinfo(values.dtype)
    steps = np.rint(_generator_for(rounding, site).uniform(-1, 1, values.shape))
    moved = np.where(values == limits.min, values, np.clip(values + steps, limits.min, limits.max))
    return moved.astype(values.dtype)
