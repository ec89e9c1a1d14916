"""The record of a run's layers and inner tensors, which src/layers/trace.h reads."""

from __future__ import annotations

import json
from typing import Any, Iterable

import numpy as np

from twinrun.workers.wire import Array, Tensor, from_array

LAYER_PREFIX = "twinrun.layer."
LAYERS_OUTPUT = "twinrun.layers"


def weight_in_steps(integers: Array, axis: int = 0) -> float:
    """The size of quantized weights in their own steps, which says how much rounding has changed them.

    Each channel along `axis` counts alike, since a channel of small weights matters as much as any other.
    """
    rows = np.moveaxis(np.atleast_1d(integers), axis, 0)
    rows = rows.reshape(len(rows), -1).astype(np.float32)
    # Unsigned weights lie around a zero point.
    squares = rows.var(axis=1) if integers.dtype.kind == "u" else np.square(rows).mean(axis=1)
    squares = squares[squares > 0]
    return float(np.mean(1 / squares) ** -0.5) if squares.size else 0.0


class LayerTrace:
    """Collects the layers of one run, in an order in which they can run."""

    def __init__(self, rounds_reads: bool = True) -> None:
        """`rounds_reads` is whether a layer with integer weights may quantize what it reads as it runs."""
        self._values: list[Tensor] = []
        self._record: dict[str, Any] = {"layers": [], "outputs": {}, "ranges": {}, "rounds_reads": rounds_reads}

    def add_layer(
        self,
        name: str,
        description: str,
        reads: Iterable[object],
        results: Iterable[object],
        has_weights: bool = False,
        weight_steps: float | str = 0,
    ) -> None:
        """A layer that reads nothing is an input.

        `weight_steps` is from weight_in_steps, or 0 for float weights. For weights that were not measured it is the
        name of their number format.
        """
        self._record["layers"].append(
            {
                "name": name,
                "description": description,
                "reads": [f"{LAYER_PREFIX}{key}" for key in reads],
                "results": [f"{LAYER_PREFIX}{key}" for key in results],
                "has_weights": has_weights,
                "weight_steps": weight_steps,
            }
        )

    def add_value(self, key: object, real_values: Array) -> None:
        self._values.append(from_array(f"{LAYER_PREFIX}{key}", real_values))

    def add_range(self, key: object, low: Array, high: Array, steps: int, axis: int = 0) -> None:
        """Says that a tensor is quantized. `low` and `high` hold one value, or one for each place along `axis`."""
        ends = [each.ravel().tolist() for each in np.broadcast_arrays(low, high)]
        self._record["ranges"][f"{LAYER_PREFIX}{key}"] = {"low": ends[0], "high": ends[1], "steps": steps, "axis": axis}

    def add_float_range(self, key: object, format_name: str, scale: float) -> None:
        """Says that a tensor is rounded to narrow floats, which are multiplied by the scale."""
        self._record["ranges"][f"{LAYER_PREFIX}{key}"] = {"floats": format_name, "scale": scale}

    def mark_as_only_rounding(self) -> None:
        """Says that the last layer is meant to give what it reads, on the levels of its range."""
        self._record["layers"][-1]["only_rounds"] = True

    def add_overflowed_biases(self, channels: list[int]) -> None:
        """Says that the last layer's bias did not fit its integer type at these places of its result's last axis."""
        self._record["layers"][-1]["overflowed_biases"] = channels

    def add_output(self, name: str, key: object) -> None:
        self._record["outputs"][name] = f"{LAYER_PREFIX}{key}"

    def tensors(self) -> list[Tensor]:
        text = json.dumps(self._record).encode()
        return [*self._values, Tensor(LAYERS_OUTPUT, "uint8", np.frombuffer(text, np.uint8))]
