"""The ncnn worker, which runs a .param file with the .bin file beside it."""

from __future__ import annotations

import re
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Callable, Iterator

import ncnn
import numpy as np

from twinrun.workers import ncnn_trace, ncnn_weights, traces
from twinrun.workers.weights import WeightedLayer
from twinrun.workers.wire import Array, InputError, Request, Tensor, from_array

FP16_OPTIONS = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")
OPTIMIZATIONS = ("use_winograd_convolution", "use_sgemm_convolution", "use_packing_layout")
# A Mat has no batch axis in older releases, and each row of a batch then runs alone.
HAS_BATCHES = hasattr(ncnn.Mat, "batch")


def describe() -> dict[str, Any]:
    return {"version": ncnn.__version__, "device": "CPU", "settings": {"python": sys.executable}}


def _by_number(names: list[str]) -> list[str]:
    """pnnx numbers the inputs and outputs in the original's order, and ncnn lists them as the layers come."""
    numbered = all(re.fullmatch(r"(in|out)\d+", name) for name in names)
    return sorted(names, key=lambda name: (len(name), name)) if numbered else names


def _configure(options: Any, request: Request) -> None:
    is_plain = request.option("opt") == "none"
    if is_plain or request.option("precision") == "fp32":
        # Winograd's convolution is tens of times less exact than fp32 rounding.
        for name in (*FP16_OPTIONS, "use_winograd_convolution", *(OPTIMIZATIONS if is_plain else ())):
            setattr(options, name, False)
    if request.option("precision") == "bf16":
        # fp16 would take bf16's place on Arm, and the two together crash ncnn on Vulkan.
        for name in FP16_OPTIONS:
            setattr(options, name, False)
        options.use_bf16_storage = True
        if hasattr(options, "use_bf16_packed"):  # Not every Vulkan device can store bf16 in another way.
            options.use_bf16_packed = True
    for count in request.values("threads"):
        options.num_threads = int(count)
    if request.option("alone") != "on":
        options.openmp_blocktime = 0
    options.lightmode = request.option("trace") != "on"
    for key, value in request.options:
        name = key[len("config.") :]
        if key.startswith("config."):
            if not name.startswith("use_") or not hasattr(options, name) or value not in ("0", "1"):
                known = ", ".join(each for each in dir(options) if each.startswith("use_"))
                raise InputError(f"ncnn has {key}={value}; config. takes 0 or 1 for one of {known}")
            setattr(options, name, value == "1")


def _vulkan_device(net: Any) -> str:
    """ncnn goes on with the CPU if it has no device, and for each layer that has no shader."""
    if not net.opt.use_vulkan_compute:
        raise RuntimeError(
            "ncnn found no Vulkan device, so all of the model would run on the CPU. Install libvulkan.so.1 and the "
            "device's driver, or leave out config.use_vulkan_compute"
        )
    layers = [each for each in net.layers() if each.type not in ("Input", "Split")]
    count = sum(not each.support_vulkan for each in layers)
    if layers and count == len(layers):
        raise RuntimeError("ncnn has a Vulkan shader for none of the model's layers, so all of it would run on the CPU")
    name = f"Vulkan ({net.vulkan_device().info().device_name()})"
    return f"{name} with {count} layer{'' if count == 1 else 's'} on CPU" if count else name


class NcnnSession:
    """A network in ncnn. The first axis of each tensor is the batch, which ncnn's layers do not see."""

    def __init__(self, request: Request) -> None:
        self._path = Path(request.text)
        weights = self._path.with_suffix(".bin")
        self._traces = request.option("trace") == "on"
        # pnnx keeps every axis of a model in which no layer shows which one is the batch. The file does not say so.
        self._keeps_first_axis = request.option("batch") == "off"
        self._net = ncnn.Net()
        _configure(self._net.opt, request)
        on_vulkan = self._net.opt.use_vulkan_compute
        if self._net.load_param(str(self._path)) != 0 or not self._net.input_names():
            other = self._path.name.endswith(".pnnx.param")
            raise InputError(
                f"ncnn cannot read {self._path}: "
                + (
                    "it is pnnx's own format. Give the .ncnn.param file beside it"
                    if other
                    else "it is cut short, is no .param file in plain text, or has a layer that this ncnn lacks"
                )
            )
        if not weights.is_file():
            raise InputError(f"{self._path} needs its weights in {weights}, and there is no such file")
        if self._net.load_model(str(weights)) != 0:
            raise InputError(
                f"{weights} does not hold the weights of {self._path}: it is cut short, or is another model's"
            )
        self._outputs = _by_number(self._net.output_names())
        self._fitting_shapes: set[tuple[tuple[int, ...], ...]] = set()
        self._formats = ncnn_weights.stored_formats(weights)

        options = self._net.opt
        lowered = (
            "bf16"
            if options.use_bf16_storage or (on_vulkan and getattr(options, "use_bf16_packed", False))
            else "fp16"
            if any(getattr(options, each) for each in FP16_OPTIONS)
            else "fp32"
        )
        settings = {
            **describe()["settings"],
            **{name: str(int(getattr(options, name))) for name in (*FP16_OPTIONS, *OPTIMIZATIONS)},
            "threads": str(options.num_threads),
            "file.weights": ", ".join(sorted(self._formats)) or "float32",
            "adapted": "the first axis of each input and output was taken as the batch, which ncnn's layers lack",
        }
        self.info = {
            **describe(),
            "device": _vulkan_device(self._net) if on_vulkan else "CPU",
            "precision": lowered,
            "settings": settings,
            "inputs": [{"name": name} for name in _by_number(self._net.input_names())],
            "operators": dict(Counter(layer.type for layer in self._net.layers())),
        }
        if self._keeps_first_axis:
            del settings["adapted"]
        if "int8" in self._formats and self._contents.int8:
            settings["file.activations"] = "int8"

    @cached_property
    def _contents(self) -> ncnn_weights.Contents:
        return ncnn_weights.read_contents(self._path, self._path.with_suffix(".bin"))

    def _settings_of_layers(self) -> dict[str, list[str]]:
        """The key=value words of each layer, by the name of its first result."""
        lines = [line.split() for line in self._path.read_text(errors="replace").splitlines()[2:]]
        return {
            words[4 + int(words[2])]: [each for each in words[4:] if "=" in each] for words in lines if len(words) > 4
        }

    def _mats(self, inputs: list[Tensor]) -> list[dict[str, Any]]:
        """The inputs of each run that the batch needs."""
        arrays = {
            each.name: np.ascontiguousarray(
                np.atleast_2d(each.array[None] if self._keeps_first_axis else each.array),
                np.int32 if each.array.dtype.kind in "iu" else np.float32,
            )
            for each in inputs
        }
        if HAS_BATCHES:
            return [{name: ncnn.Mat(array, batch_index=0).clone() for name, array in arrays.items()}]
        rows = range(max(map(len, arrays.values())))
        return [{name: ncnn.Mat(array[row % len(array)]).clone() for name, array in arrays.items()} for row in rows]

    def _extract(self, mats: dict[str, Any], blobs: list[str]) -> list[Any]:
        with self._net.create_extractor() as extractor:
            for name, mat in mats.items():
                extractor.input(name, mat)
            results = [extractor.extract(blob) for blob in blobs]
        for blob, (status, mat) in zip(blobs, results):
            if status != 0 or mat.empty():
                raise RuntimeError(
                    f"ncnn could not compute '{blob}'. Its layers may not fit the shapes of these inputs"
                )
        return [mat for _, mat in results]

    def _check_sizes(self, inputs: list[Tensor]) -> None:
        """A layer that gets too many values or channels reads past its weights, and gives whatever lies there."""
        shapes = tuple(each.array.shape for each in inputs)
        if shapes in self._fitting_shapes:
            return
        names, settings = [blob.name for blob in self._net.blobs()], self._settings_of_layers()
        for layer in self._net.layers():
            read = names[layer.bottoms[0]] if layer.bottoms else ""
            if layer.type != "InnerProduct" and (layer.type != "Convolution" or read not in self._net.input_names()):
                continue
            stated = dict(word.split("=") for word in settings[names[layer.tops[0]]])
            [mat] = self._extract(self._mats(inputs)[0], [read])
            if layer.type == "Convolution":
                taps = int(stated["1"]) * int(stated.get("11", stated["1"]))
                taken, count = int(stated.get("6", 0)) // int(stated["0"]) // taps, mat.c * mat.elempack
                fits = taken in (0, count) or mat.dims == 1
            else:
                taken, count = int(stated["2"]) // int(stated["0"]), mat.w * mat.h * mat.d * mat.c * mat.elempack
                fits = count == taken or (mat.dims == 2 and mat.w == taken)
            if not fits:
                raise RuntimeError(
                    f"layer '{layer.name}' takes {taken} values or channels, and inputs of the shape "
                    f"{', '.join(str(list(each)) for each in shapes)} give it {count}. {self._path.name} was converted "
                    "for another size: give inputs of that size, or convert it again"
                )
        self._fitting_shapes.add(shapes)

    def _values(self, inputs: list[Tensor], blobs: list[str]) -> dict[str, Array]:
        self._check_sizes(inputs)
        runs = [self._extract(mats, blobs) for mats in self._mats(inputs)]
        if HAS_BATCHES:
            values = {blob: np.array(mat.numpy(batch_index=0)) for blob, mat in zip(blobs, runs[0])}
        else:
            values = {blob: np.stack([np.array(mats[place]) for mats in runs]) for place, blob in enumerate(blobs)}
        return {blob: value[0] for blob, value in values.items()} if self._keeps_first_axis else values

    def _trace(self, inputs: list[Tensor]) -> traces.LayerTrace:
        trace = ncnn_trace.NcnnTrace(self._contents.int8 if "int8" in self._formats else None)
        names, settings = [blob.name for blob in self._net.blobs()], self._settings_of_layers()
        for layer in self._net.layers():
            reads, results = ([names[each] for each in blobs] for blobs in (layer.bottoms, layer.tops))
            trace.add(layer.type, layer.name, settings.get(results[0], []), reads, results)
        integers = {each.name for each in inputs if each.array.dtype.kind in "iu"}
        values = self._values(inputs, [each for each in trace.blobs if each not in integers])
        return trace.finish(values, self._outputs)

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], object]]:
        self._check_sizes(inputs)
        runs = self._mats(inputs)
        yield lambda: [self._extract(mats, self._outputs) for mats in runs]

    def weights(self, _: list[Tensor]) -> list[WeightedLayer]:
        return self._contents.layers

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        outputs = [from_array(name, value) for name, value in self._values(inputs, self._outputs).items()]
        return outputs + self._trace(inputs).tensors() if self._traces else outputs


def load(request: Request) -> NcnnSession:
    if Path(request.text).suffix.lower() != ".param":
        raise InputError(f"ncnn runs .param files, and {request.text} came. Give the converted model second")
    return NcnnSession(request)
