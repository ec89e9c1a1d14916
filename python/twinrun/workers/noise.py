"""Imitates one rounding of an array, as workers/common/noise.cpp does. docs/verdict.md gives the formula."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from twinrun.workers.wire import Array

NOISE_INPUT = "twinrun.noise"
FP32_UNIT = 2.0**-23
LARGEST_FP16 = 65504
BLOCK = 1 << 15
RANDOM_TABLE = np.random.default_rng(1).uniform(-1, 1, 2 * BLOCK).astype(np.float32)
# The unit of rounding, and the magnitude below which the error no longer shrinks.
OWN_ROUNDING = {
    "float64": (2.0**-52, 2.0**-74),
    "float32": (FP32_UNIT, 2.0**-103),
    "float16": (2.0**-11, 2.0**-14),
    "bfloat16": (2.0**-8, 2.0**-118),
}


class Rounding(NamedTuple):
    """src/core/rounding.h describes these fields, and those of Site."""

    seed: float
    unit: float
    tiny: float
    int8: float
    overflow: float


class Site(NamedTuple):
    id: float
    terms: float = 0
    absolute: float = 0
    step: float = 0


class Amplitude(NamedTuple):
    """An element x moves by up to relative * max(|x|, floor) + absolute."""

    relative: float = 0
    floor: float = 0
    absolute: float = 0
    exact_up_to: float = 0  # Whole numbers up to this stay: they may be indices, categories or sentinels.


def _amplitude(values: Array, stored: str, rounding: Rounding, site: Site) -> Amplitude:
    if site.step > 0:
        return Amplitude(absolute=site.step)
    if site.step < 0:
        finite = values[np.isfinite(values)]
        return Amplitude(absolute=float(finite.max(initial=0) - finite.min(initial=0)) / 255)
    own_unit, own_tiny = OWN_ROUNDING[stored]
    relative = max(rounding.unit, own_unit)
    inner_unit = min(relative, FP32_UNIT)
    absolute = site.absolute * inner_unit
    sample = values[:: (values.size // 127) | 1]
    sample = sample[np.isfinite(sample)]
    if site.terms > 0 and sample.size:
        summing = inner_unit * math.sqrt(site.terms) / 16
        relative += summing
        absolute += summing * float(np.median(np.abs(sample)))
    if site.terms > 0 and rounding.int8:
        absolute += float(np.abs(values[np.isfinite(values)]).max(initial=0)) / 127
        return Amplitude(relative, max(rounding.tiny, own_tiny), absolute)
    return Amplitude(relative, max(rounding.tiny, own_tiny), absolute, 1 / relative)


def _move(values: Array, amplitude: Amplitude, random: np.random.Generator) -> None:
    """In place, and in blocks that stay in the cache."""
    for start in range(0, values.size, BLOCK):
        block = values[start : start + BLOCK]
        magnitudes = np.abs(block)
        rounds = (magnitudes > amplitude.exact_up_to) | (magnitudes != np.trunc(magnitudes))
        moved = np.maximum(magnitudes, amplitude.floor)
        moved *= amplitude.relative
        moved += amplitude.absolute
        moved *= RANDOM_TABLE[random.integers(BLOCK) :][: block.size]
        moved += block
        # Rounding keeps zeros and signs: a value pushed below zero would turn a later Log or Sqrt into NaN.
        np.copysign(moved, block, out=block, where=rounds & np.isfinite(moved))


def perturb(values: Array, stored: str, rounding: Rounding, site: Site) -> Array:
    """`values` are float32 or float64, widened from the type `stored`."""
    flat = values.flatten()
    if rounding.unit > 0:
        with np.errstate(all="ignore"):
            random = np.random.default_rng([int(rounding.seed), int(site.id)])
            _move(flat, _amplitude(flat, stored, rounding, site), random)
    if rounding.overflow:
        beyond = np.abs(flat) > LARGEST_FP16
        flat[beyond] = np.copysign(np.inf if rounding.overflow == 1 else LARGEST_FP16, flat[beyond])
    return flat.reshape(values.shape)


def perturb_steps(values: Array, rounding: Rounding, site: Site) -> Array:
    """The result of an integer kernel moves by one step half of the time."""
    limits = np.iinfo(values.dtype)
    steps = np.rint(np.random.default_rng([int(rounding.seed), int(site.id)]).uniform(-1, 1, values.shape))
    moved = np.where(values == limits.min, values, np.clip(values + steps, limits.min, limits.max))
    return moved.astype(values.dtype)
