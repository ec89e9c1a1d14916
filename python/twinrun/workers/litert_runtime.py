"""The LiteRT worker, which runs .tflite files."""

from __future__ import annotations

import os
import re
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from twinrun.workers.litert_file import LiteRtFile
from twinrun.workers.weights import WeightedLayer
from twinrun.workers.wire import Array, InputError, Request, Tensor, from_array

KERNELS = {
    "all": OpResolverType.AUTO,
    "basic": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "none": OpResolverType.BUILTIN_REF,
}

NUMBERED = re.compile(r"(?:serving_default_)?(?:args|inputs?|in|outputs?|out|Identity)_?(\d*)(?:_output)?(?::0)?")

# What the interpreter says of an input or an output.
Port = Any


def describe() -> dict[str, Any]:
    return {"version": ai_edge_litert.__version__, "device": "CPU", "settings": {"python": sys.executable}}


def _named(ports: list[Port], signature: dict[str, int]) -> list[Port]:
    """The ports under their names in the signature, which are those that the model's author chose."""
    names = {index: name for name, index in signature.items()}
    named = [{**port, "name": names.get(port["index"], port["name"])} for port in ports]
    # A converter that numbers the ports may store them in any order.
    numbers = [NUMBERED.fullmatch(port["name"]) for port in named]
    places = [int(number[1] or 0) for number in numbers if number]
    return [named[i] for i in np.argsort(places, kind="stable")] if len(places) == len(named) else named


class LiteRtSession:
    """A .tflite file in LiteRT's interpreter. It takes and gives real numbers, unless `io=raw` is set."""

    def __init__(self, request: Request) -> None:
        self._file = LiteRtFile(Path(request.text))
        self._traces = request.option("trace") == "on"
        self._converts = request.option("io") != "raw"
        level = request.option("opt", "all")
        threads = int(request.option("threads", str(len(os.sched_getaffinity(0)))))
        delegates = request.values("plugin") if level == "all" else []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns that keeping all tensors costs memory.
            self._interpreter = Interpreter(
                request.text,
                experimental_delegates=[load_delegate(each) for each in delegates],
                num_threads=threads,
                experimental_op_resolver_type=KERNELS[level],
                experimental_preserve_all_tensors=self._traces,
            )
        self._interpreter.allocate_tensors()
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        signatures = self._interpreter._get_full_signature_list()
        first: Any = next(iter(signatures.values()), {"inputs": {}, "outputs": {}})
        self._inputs, self._outputs = _named(inputs, first["inputs"]), _named(outputs, first["outputs"])

        settings = {**describe()["settings"], "opt": level, "threads": str(threads), **self._file.formats()}
        if self._file.convolves_an_input():
            settings["file.layout"] = "channels_last"
        if len(signatures) > 1:
            settings["signature"] = next(iter(signatures))
        if converted := [port for port in self._inputs + self._outputs if self._is_converted(port)]:
            names = ", ".join(f"'{port['name']}' ({np.dtype(port['dtype'])})" for port in converted)
            by = ", by the file's own scales" if any(port["quantization"][0] for port in converted) else ""
            settings["adapted"] = (
                f"{names} {'was' if len(converted) == 1 else 'were'} converted from and to float32{by}"
            )
        ports = [
            {
                "name": port["name"],
                "dtype": "float32" if self._is_converted(port) else np.dtype(port["dtype"]).name,
                "shape": port["shape_signature"].tolist(),
            }
            for port in self._inputs
        ]
        self.info = {**describe(), "settings": settings, "inputs": ports, "operators": self._file.operators}

    def _is_converted(self, port: Port) -> bool:
        return self._converts and (port["quantization"][0] != 0 or port["dtype"] == np.float16)

    def _stored(self, port: Port, values: Array) -> Array:
        scale, zero_point = port["quantization"]
        if self._converts and scale != 0:
            limits = np.iinfo(port["dtype"])
            values = np.clip(np.rint(values / np.float32(scale)) + zero_point, limits.min, limits.max)
        return values.astype(port["dtype"], copy=False)

    def _output(self, port: Port) -> Array:
        values: Array = self._interpreter.get_tensor(port["index"])
        if not self._is_converted(port):
            return values
        scale, zero_point = port["quantization"]
        return (values.astype(np.float32) - np.float32(zero_point)) * np.float32(scale or 1)

    def _set_inputs(self, inputs: list[Tensor]) -> None:
        given = {tensor.name: tensor.array for tensor in inputs}
        resized = [port for port in self._inputs if tuple(port["shape"]) != given[port["name"]].shape]
        for port in resized:
            port["shape"] = given[port["name"]].shape
            self._interpreter.resize_tensor_input(port["index"], port["shape"], strict=True)
        if resized:
            self._interpreter.allocate_tensors()
        self._interpreter.reset_all_variables()
        for port in self._inputs:
            self._interpreter.set_tensor(port["index"], self._stored(port, given[port["name"]]))

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], None]]:
        self._set_inputs(inputs)
        yield self._interpreter.invoke

    def weights(self, _: list[Tensor]) -> list[WeightedLayer]:
        return self._file.weights()

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        self._set_inputs(inputs)
        self._interpreter.invoke()
        outputs = [from_array(port["name"], self._output(port)) for port in self._outputs]
        if not self._traces:
            return outputs
        trace = self._file.trace(self._interpreter.get_tensor)
        for port in self._outputs:
            trace.add_output(port["name"], port["index"])
        return outputs + trace.tensors()


def load(request: Request) -> LiteRtSession:
    if Path(request.text).suffix.lower() not in (".tflite", ".lite"):
        raise InputError(f"litert runs .tflite files, and {request.text} came. Give the converted model second")
    return LiteRtSession(request)
