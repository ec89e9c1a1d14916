"""Turns ncnn's layers and blobs into a trace, in which what an int8 layer hides is a tensor with a range."""

from __future__ import annotations

import re

import numpy as np

from twinrun.workers.ncnn_weights import Int8Layer
from twinrun.workers.traces import LayerTrace
from twinrun.workers.wire import Array

WEIGHTED_LAYERS = re.compile(r"(De)?[cC]onvolution.*|InnerProduct|Gemm|LSTM|GRU|RNN|MultiHeadAttention")
LARGEST = 127  # ncnn leaves out -128.


class NcnnTrace:
    """`int8` is None for a file without int8 weights, and is empty if their scales cannot be read."""

    def __init__(self, int8: dict[str, Int8Layer] | None) -> None:
        self._int8, self._trace = int8, LayerTrace()
        self._same: dict[str, str] = {}  # A Split only hands one blob to several readers.
        self._integers: dict[str, float] = {}  # The blobs between two int8 layers, with their scales or 0.
        self._rounded: dict[str, tuple[str, float]] = {}  # What a layer makes of a blob, with the blob and the scale.
        self.blobs: list[str] = []

    def _rounding_of(self, blob: str, name: str, scale: float) -> str:
        """The layer rounds and clips the blob inside its kernel. Unless that is a step of its own, a range that clips
        on purpose looks like a fault of the layer."""
        key = next((key for key, each in self._rounded.items() if each == (blob, scale)), f"{name} (its input)")
        if key not in self._rounded:
            self._rounded[key] = (blob, scale)
            self._trace.add_layer(key, f"Quantize(scale={scale:.6g})", [blob], [key])
            self._trace.mark_as_only_rounding()
        return key

    def add(self, kind: str, name: str, settings: list[str], reads: list[str], results: list[str]) -> None:
        reads = [self._same.get(each, each) for each in reads]
        if kind == "Split":
            self._same.update(dict.fromkeys(results, reads[0]))
            return
        reads = [each for each in reads if each in self.blobs]
        if kind != "Input" and not reads:
            return
        has_weights = WEIGHTED_LAYERS.fullmatch(kind) is not None
        # Key 18 is a convolution's padding value.
        pattern = r"8=(\d+)" if kind.startswith("Convolution") else r"1?8=(\d+)"
        term = max([0, *(int(found[1]) for found in map(re.compile(pattern).fullmatch, settings) if found)])
        known = (self._int8 or {}).get(name)
        steps: float | str = "int8" if has_weights and term and self._int8 is not None else 0
        if known is not None:
            steps = known.weight_steps or steps
            if reads[0] not in self._integers and known.input_scale > 0:
                reads = [self._rounding_of(reads[0], name, known.input_scale)]
        if kind.startswith("Convolution") and term > 100:
            self._integers[results[0]] = known.output_scale if known else 0
        self._trace.add_layer(name, f"{kind}({' '.join(settings)})", reads, results, has_weights, steps)
        self.blobs += results

    def _add_integers(self, key: str, integers: Array, scale: float) -> None:
        self._trace.add_value(key, (integers / scale).astype(np.float32))
        self._trace.add_range(key, np.array(-LARGEST / scale), np.array(LARGEST / scale), 2 * LARGEST)

    def finish(self, values: dict[str, Array], outputs: list[str]) -> LayerTrace:
        for blob, value in values.items():
            if blob not in self._integers and value.dtype == np.float32:
                self._trace.add_value(blob, value)
            elif self._integers.get(blob, 0) > 0:
                self._add_integers(blob, value, self._integers[blob])
            for key, (source, scale) in self._rounded.items():
                if source == blob:
                    self._add_integers(key, np.clip(np.rint(value * scale), -LARGEST, LARGEST), scale)
        for name in outputs:
            self._trace.add_output(name, self._same.get(name, name))
        return self._trace
