"""Imitates one rounding of an array, as workers/common/noise.cpp does. docs/verdict.md gives the formula."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from twinrun.workers.wire import Array

NOISE_INPUT = "twinrun.noise"
FP32_UNIT = 2.0**-23
LARGEST_FP16 = 65504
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


def _amplitude(values: Array, stored: str, rounding: Rounding, site: Site) -> Array | float:
    if site.step > 0:
        return site.step
    if site.step < 0:
        finite = values[np.isfinite(values)]
        return float(finite.max(initial=0) - finite.min(initial=0)) / 255
    own_unit, own_tiny = OWN_ROUNDING[stored]
    relative = max(rounding.unit, own_unit)
    inner_unit = min(relative, FP32_UNIT)
    absolute = site.absolute * inner_unit
    magnitudes = np.abs(values)
    sample = magnitudes.reshape(-1)[:: (values.size // 127) | 1]
    sample = sample[np.isfinite(sample)]
    if site.terms > 0 and sample.size:
        summing = inner_unit * math.sqrt(site.terms) / 16
        relative += summing
        absolute += summing * float(np.median(sample))
    if site.terms > 0 and rounding.int8:
        absolute += float(magnitudes[np.isfinite(magnitudes)].max(initial=0)) / 127
    elif all(np.all((part == np.trunc(part)) & (part * relative <= 1)) for part in (sample, magnitudes)):
        return 0.0
    amplitude: Array = relative * np.maximum(magnitudes, max(rounding.tiny, own_tiny)) + absolute
    return amplitude


def perturb(values: Array, stored: str, rounding: Rounding, site: Site) -> Array:
    """`values` are float32 or float64, widened from the type `stored`."""
    if rounding.unit > 0:
        random = np.random.default_rng([int(rounding.seed), int(site.id)]).random(values.shape, np.float32)
        with np.errstate(all="ignore"):
            moved = values + (2 * random - 1) * _amplitude(values, stored, rounding, site)
            values = np.where((values != 0) & np.isfinite(moved), np.copysign(moved, values), values)
    if rounding.overflow:
        beyond = np.inf if rounding.overflow == 1 else LARGEST_FP16
        values = np.where(np.abs(values) > LARGEST_FP16, np.copysign(beyond, values), values)
    return values


def perturb_steps(values: Array, rounding: Rounding, site: Site) -> Array:
    """The result of an integer kernel moves by one step half of the time."""
    limits = np.iinfo(values.dtype)
    steps = np.rint(np.random.default_rng([int(rounding.seed), int(site.id)]).uniform(-1, 1, values.shape))
    moved = np.where(values == limits.min, values, np.clip(values + steps, limits.min, limits.max))
    return moved.astype(values.dtype)
