"""Builds a TensorRT engine from an ONNX model. With TensorRT-RTX this needs no GPU."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import tensorrt as trt
from twinrun.workers import tensorrt_plans
from twinrun.workers.tensorrt_api import LOGGER
from twinrun.workers.wire import Array, StageError


class Network:
    """A parsed ONNX model. Unless it is `weakly_typed`, it keeps the model's types in the releases that can."""

    def __init__(self, path: Path, weakly_typed: bool = False) -> None:
        LOGGER.errors.clear()
        flags = trt.NetworkDefinitionCreationFlag
        self._weakly_typed = weakly_typed or not hasattr(flags, "STRONGLY_TYPED")
        self._builder = trt.Builder(LOGGER)
        # TensorRT 8 needs EXPLICIT_BATCH for ONNX, and 10 ignores it.
        flag = flags.EXPLICIT_BATCH if self._weakly_typed else flags.STRONGLY_TYPED
        self._network = self._builder.create_network(1 << int(flag))
        self._parser = trt.OnnxParser(self._network, LOGGER)  # It owns the weights.
        if not self._parser.parse_from_file(str(path)):
            errors = [str(self._parser.get_error(index)) for index in range(self._parser.num_errors)]
            raise StageError("import", tensorrt_plans.explain_parser_errors(errors or LOGGER.errors))
        inputs = [self._network.get_input(index) for index in range(self._network.num_inputs)]
        outputs = [self._network.get_output(index).name for index in range(self._network.num_outputs)]
        self._inputs = {tensorrt_plans.model_input_name(each.name, outputs): each for each in inputs}
        # The inputs whose values, and not only their shapes, an engine is built for.
        self.shape_inputs = [name for name, each in self._inputs.items() if each.is_shape_tensor]

    def _type_flags(self, precision: str) -> set[Any]:
        """A weakly typed network may use only the types that a flag allows, even where its nodes ask for another."""
        flags = {trt.BuilderFlag.FP16} if precision == "fp16" else set()
        for layer in map(self._network.get_layer, range(self._network.num_layers)):
            if layer.type in (trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE):
                flags.add(trt.BuilderFlag.INT8)
            # Weights that are only stored in fp16 are no reason to compute in it.
            types = [layer.get_output(index).dtype for index in range(layer.num_outputs)]
            if layer.type != trt.LayerType.CONSTANT and trt.DataType.HALF in types:
                flags.add(trt.BuilderFlag.FP16)
        return flags

    def build(self, inputs: dict[str, Array], precision: str) -> bytes:
        config, profile = self._builder.create_builder_config(), self._builder.create_optimization_profile()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        if precision == "fp32":
            config.clear_flag(trt.BuilderFlag.TF32)
        for flag in self._type_flags(precision) if self._weakly_typed else ():
            config.set_flag(flag)
        for name, tensor in self._inputs.items():
            if tensor.is_shape_tensor:
                profile.set_shape_input(tensor.name, *[inputs[name].ravel().tolist()] * 3)
            else:
                profile.set_shape(tensor.name, *[inputs[name].shape] * 3)
        config.add_optimization_profile(profile)
        plan = self._builder.build_serialized_network(self._network, config)
        if plan is None:
            raise StageError("compile", "TensorRT could not build an engine: " + " ".join(LOGGER.errors[-3:]))
        return bytes(plan)


def build(path: Path, inputs: dict[str, Array], precision: str) -> bytes:
    """An engine for exactly the shapes of `inputs`."""
    if precision != "fp16" or hasattr(trt.BuilderFlag, "FP16"):
        return Network(path, weakly_typed=precision == "fp16").build(inputs, precision)
    with tempfile.TemporaryDirectory() as scratch:
        return Network(tensorrt_plans.to_half(path, Path(scratch, "half.onnx"))).build(inputs, precision)
