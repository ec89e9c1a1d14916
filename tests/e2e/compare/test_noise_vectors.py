"""Holds the Python noise model to tests/noise_vectors.json, as tests/unit/noise_test.cpp does the C++ one."""

from __future__ import annotations

import ctypes
import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - it gives NumPy the type "bfloat16"
import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from harness import PROGRAM
from twinrun.workers import noise, noise_kernels
from twinrun.workers.onnx_reference import Perturb
from twinrun.workers.torch_noise import NoiseMode
from twinrun.workers.wire import Array

Case = dict[str, Any]

VECTORS = json.loads((Path(__file__).parents[2] / "noise_vectors.json").read_text(encoding="utf-8"))
SEEDS = range(64)
# The model computes a movement in float32, so it is off by a few roundings of that type.
AMPLITUDE_TOLERANCE = 1e-6
GRAPH = """
<ir_version: 9, opset_import: ["ai.twinrun": 1]>
perturb (x, rounding, site) => (y) { y = ai.twinrun.Perturb(x, rounding, site) }
"""
EVALUATOR = ReferenceEvaluator(onnx.parser.parse_model(GRAPH), new_ops=[Perturb])


@pytest.fixture(autouse=True, params=["numpy", "compiled"])
def loops(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    library = ctypes.CDLL(PROGRAM.parents[1] / "libexec/twinrun/noise-kernels.so")
    monkeypatch.setattr(noise_kernels, "_library", lambda: library if request.param == "compiled" else None)


def numbers(case: Case, key: str) -> Array:
    return np.tile([float(each) for each in case[key]], case.get("repeat", 1))


def rounded_to(dtype: str, values: Array) -> Array:
    """Narrow floats are rounded by way of float32, as in the model."""
    return values if dtype == "float64" else values.astype(np.float32).astype(dtype).astype(np.float64)


def perturbed(case: Case, seed: int) -> Array:
    precision, site = VECTORS["precisions"][case["precision"]], case.get("site", {})
    rounding = [
        seed,
        precision["unit"],
        precision["tiny"],
        case.get("really", precision["really"]),
        case.get("overflow", 0),
    ]
    inputs = {
        "x": numbers(case, "values").astype(case["dtype"]).reshape(case.get("shape", -1)),
        "rounding": np.array(rounding, np.float32),
        "site": np.array([site.get(key, 0) for key in ("id", "terms", "absolute", "step", "role")], np.float32),
    }
    (result,) = EVALUATOR.run(None, inputs)
    assert result.dtype == case["dtype"]
    return result.astype(np.float64).ravel()


def random_draws(count: int, seed: int, dtype: str = "float64") -> Array:
    """The draws depend only on the seed, the site's id and the position, so a step of 1 reveals them."""
    probe = {"dtype": dtype, "precision": "fp32", "site": {"step": 1}, "values": [2], "repeat": count}
    return perturbed(probe, seed) - 2


def test_the_draws_cover_minus_one_to_one() -> None:
    assert np.quantile(random_draws(20_000, 0), [0, 0.25, 0.5, 0.75, 1]) == pytest.approx(
        [-1, -0.5, 0, 0.5, 1], abs=0.03
    )


@pytest.mark.parametrize("case", VECTORS["amplitude_cases"], ids=lambda case: case["name"])
def test_each_element_moves_by_its_amplitude(case: Case) -> None:
    values, amplitudes, dtype = numbers(case, "values"), numbers(case, "amplitudes"), case["dtype"]
    for seed in SEEDS:
        result = perturbed(case, seed)
        magnitudes = np.abs(
            values + random_draws(values.size, seed, "float64" if dtype == "float64" else "float32") * amplitudes
        )
        stays = (amplitudes == 0) | (magnitudes > np.finfo(np.float32).max)
        np.testing.assert_array_equal(np.signbit(result), np.signbit(values))
        np.testing.assert_array_equal(result[stays], values[stays])
        expected, slack, found = magnitudes[~stays], AMPLITUDE_TOLERANCE * amplitudes[~stays], np.abs(result[~stays])
        allowed = np.clip(found, rounded_to(dtype, expected - slack), rounded_to(dtype, expected + slack))
        np.testing.assert_array_equal(found, allowed, err_msg=f"seed {seed}")


@pytest.mark.parametrize("case", VECTORS["outcome_cases"], ids=lambda case: case["name"])
def test_each_element_takes_exactly_its_outcomes(case: Case) -> None:
    results = np.stack([perturbed(case, seed) for seed in SEEDS], axis=1)
    for found, outcomes in zip(results, case["outcomes"], strict=True):
        np.testing.assert_array_equal(np.unique(found), [float(each) for each in outcomes])


@pytest.mark.parametrize(("layer", "terms"), [(torch.nn.Conv2d, 4 * 3 * 3), (torch.nn.ConvTranspose2d, 4)])
def test_pytorch_counts_the_terms_of_a_convolution_as_for_onnx(
    layer: type[torch.nn.Module], terms: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    counted = []

    def count_terms(
        values: Array, stored: str, rounding: noise.Rounding, site: noise.NoiseSite, seen: noise.SeenRanges
    ) -> Array:
        counted.append(site.terms)
        return values

    monkeypatch.setattr(noise, "perturb", count_terms)
    convolution, image = layer(4, 6, 3), torch.ones(1, 4, 5, 5)
    mode = NoiseMode(noise.Rounding(seed=0, overflow=0, **VECTORS["precisions"]["fp32"]), {})
    mode.perturb_input(image)
    with torch.no_grad(), mode:
        convolution(image)
    assert counted[-1] == terms
