"""The worker that looks inside an OpenVINO IR. OpenVINO's C library cannot change a graph, and its Python API can.

With `trace=on` it returns the inner tensors of a run on the real kernels. With `perturb=on` every result passes
through Python, which can add rounding noise to it, or hand its readers another value.
"""

from __future__ import annotations

import importlib
import math
import sys
from typing import Any, Callable

import numpy as np

from twinrun.workers import noise, traces
from twinrun.workers.openvino_weights import FLOATS, IrWeights, operators, values_of
from twinrun.workers.weights import WeightedLayer, substitutes_in
from twinrun.workers.wire import Array, Request, Tensor, from_array, to_array

# Importing the converter is slow, and reports the import to its makers.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
ov: Any = importlib.import_module("openvino")

# These only move, select or compare values, so their results are not rounded.
EXACT_OPERATORS = frozenset(
    "Reshape Squeeze Unsqueeze Transpose Concat Split VariadicSplit Slice StridedSlice Gather GatherElements GatherND "
    "Pad Broadcast Tile Select Relu Clamp Abs Negative Sign Maximum Minimum MaxPool ReduceMax ReduceMin TopK Floor "
    "Ceiling Round Roll DepthToSpace SpaceToDepth ShuffleChannels ScatterUpdate ScatterNDUpdate Convert".split()
)
# The kernels of these are accurate to a number of decimal places, even where the result is near zero.
ABSOLUTE_ERROR_OPERATORS = frozenset(
    "Sigmoid Tanh Erf Gelu Swish SoftPlus Mish Elu Selu HSigmoid HSwish Sin Cos Log LogSoftmax LSTMSequence "
    "GRUSequence".split()
)
REDUCTIONS = frozenset(
    "ReduceSum ReduceMean ReduceL2 CumSum Einsum AdaptiveAvgPool ScaledDotProductAttention MVN".split()
)
UNKNOWN_TERMS = 256  # As in torch_noise.py.
PRECISION_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def describe() -> dict[str, Any]:
    return {"version": ov.get_version(), "settings": {"python": sys.executable}}


class Hook(ov.Op):  # type: ignore[misc]
    """An operator that passes its input through a function."""

    def __init__(self, inputs: Any, change: Callable[[Array], Array]) -> None:
        # Release 2024.4, the last for Python 3.8, crashes if the constructor is given the inputs.
        super().__init__(self)
        self.set_arguments(inputs)
        self.constructor_validate_and_infer_types()
        self._change = change

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, self.get_input_element_type(0), self.get_input_partial_shape(0))

    def clone_with_new_inputs(self, inputs: Any) -> Hook:
        return Hook(inputs, self._change)

    def visit_attributes(self, visitor: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: Any, inputs: Any) -> bool:
        outputs[0].shape = inputs[0].shape
        outputs[0].data[...] = self._change(inputs[0].data)
        return True


def _key(output: Any) -> str:
    return f"{output.get_node().get_name()}.{output.get_index()}"


def _applies_weights(node: Any) -> bool:
    return "Convolution" in node.get_type_name() or node.get_type_name() == "MatMul"


def _constant(output: Any) -> Array | None:
    """The value of a Constant, which may be stored in another type and converted."""
    node = output.get_node()
    if node.get_type_name() == "Convert":
        return _constant(node.input_value(0))
    return values_of(node) if node.get_type_name() == "Constant" else None


def _range_of(node: Any) -> tuple[Array, Array, int] | None:
    """The range that a FakeQuantize clips to, and its number of steps."""
    if node.get_type_name() != "FakeQuantize":
        return None
    low, high = _constant(node.input_value(1)), _constant(node.input_value(2))
    return None if low is None or high is None else (low, high, int(node.get_attributes()["levels"]) - 1)


def _weight_steps(output: Any) -> float | str:
    """Follows the weights back through the nodes that dequantize them."""
    node = output.get_node()
    stored = output.get_element_type()
    if node.get_type_name() == "Constant":
        if stored.get_type_name() in FLOATS or stored.bitwidth > 16:
            return 0
        return (
            str(stored.get_type_name())
            if stored.bitwidth < 8 or stored.is_real()
            else traces.weight_in_steps(node.data)
        )
    if node.get_type_name() == "FakeConvert":
        return str(node.get_attributes()["destination_type"])
    if node.get_type_name() == "Gather" and len(node.get_input_partial_shape(0)) == 1:
        return _weight_steps(node.input_value(1))  # The codes of a codebook.
    grid = _range_of(node)
    reals = _constant(node.input_value(0)) if grid is not None else None
    if grid is not None and reals is not None:
        return traces.weight_in_steps(np.rint(reals * grid[2] / np.maximum(grid[1] - grid[0], 1e-30)))
    return _weight_steps(node.input_value(0)) if node.inputs() else 0


def _table_steps(tables: list[Any]) -> float | str:
    """Those of weights that no product applies, such as embeddings. A mask has less than a step."""
    wide = [
        each
        for each in tables
        if each.get_element_type().is_real()
        and each.get_partial_shape().rank.is_static
        and len(each.get_partial_shape()) >= 2
        and each.get_partial_shape()[-1].get_min_length() > 1
    ]
    return next((steps for steps in map(_weight_steps, wide) if isinstance(steps, str) or steps >= 1), 0)


def _weight_role(layer: Any) -> noise.Role:
    is_last = layer.get_type_name() == "MatMul" and not layer.get_attributes()["transpose_b"]
    return noise.Role.WEIGHTS_BY_LAST_AXIS if is_last else noise.Role.WEIGHTS_BY_FIRST_AXIS


def _summed_terms(node: Any) -> float:
    if not _applies_weights(node):
        return UNKNOWN_TERMS if node.get_type_name() in REDUCTIONS else 0
    shape = node.get_input_partial_shape(1)
    if shape.is_dynamic:
        return UNKNOWN_TERMS
    sizes = list(shape.to_shape())
    if node.get_type_name() == "MatMul":
        return float(sizes[-1 if node.get_attributes()["transpose_b"] or len(sizes) < 2 else -2])
    return float(math.prod(sizes[2 if node.get_type_name().startswith("Group") else 1 :]))


def _description(node: Any) -> str:
    shown = {key: value for key, value in node.get_attributes().items() if key not in ("auto_broadcast", "auto_pad")}
    words = [f"{key}={str(value).replace(' ', '')[:40]}" for key, value in shown.items()]
    small = [
        value
        for each in node.input_values()
        if each.get_partial_shape().is_static and math.prod(each.get_shape()) == 1
        for value in [_constant(each)]
        if value is not None
    ]
    return f"{node.get_type_name()}({', '.join([f'{each.item():g}' for each in small] + words)})"


class IrSession:
    """An IR whose inner tensors can be read, perturbed or replaced."""

    def __init__(self, request: Request) -> None:
        self._core, self._path = ov.Core(), request.text
        for plugin in request.values("plugin"):
            self._core.add_extension(plugin)
        self._model = model = self._core.read_model(self._path)
        self._traces = request.option("trace") == "on"
        self._has_hooks = request.option("perturb") == "on"
        if model.get_sinks() and self._has_hooks:
            raise RuntimeError("it holds state, which a single pass cannot show")
        self._rounding: noise.Rounding | None = None
        self._substitutes: dict[str, Array] = {}
        self._seen: dict[str, Array] = {}
        self._seen_ranges: noise.SeenRanges = {}
        self._read_graph(model)
        self._weighted = IrWeights(model).layers()
        if self._has_hooks:
            self._add_hooks()
            self._device, self._config = "CPU", {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}
        else:
            results = [*model.get_results(), *map(operators().result, self._floats.values())]
            self._model = ov.Model(results, model.get_sinks(), model.get_parameters())
            self._device, self._config = request.option("device", "CPU"), self._config_of(request)
        # A session that only lists weights never compiles. A model that takes no hooks must fail as it is loaded.
        self._request = self._compile() if self._has_hooks else None
        self.info = {**describe(), "inputs": [{"name": name, "dtype": dtype} for name, dtype in self._inputs.items()]}

    def _compile(self) -> Any:
        compiled = self._core.compile_model(self._model, self._device, self._config)
        self._rounds_reads = self._device != "CPU" or compiled.get_property("DYNAMIC_QUANTIZATION_GROUP_SIZE") != 0
        return compiled.create_infer_request()

    @staticmethod
    def _config_of(request: Request) -> dict[str, str]:
        config = {key[len("config.") :]: value for key, value in request.options if key.startswith("config.")}
        if request.option("precision"):
            config["INFERENCE_PRECISION_HINT"] = PRECISION_HINTS[request.option("precision")]
        if request.option("precision") == "fp32":
            config["EXECUTION_MODE_HINT"] = "ACCURACY"
        return config

    def _read_graph(self, model: Any) -> None:
        self._inputs = {
            port.any_name if port.names else f"input_{index}": np.dtype(port.element_type.to_dtype()).name
            for index, port in enumerate(model.inputs)
        }
        self._outputs = {
            port.any_name if port.names else f"output_{index}": _key(port.get_node().input_value(0))
            for index, port in enumerate(model.outputs)
        }
        # The nodes that depend on the values of an input, each with the results of such nodes that it reads.
        self._layers: list[tuple[Any, list[str]]] = []
        self._floats: dict[str, Any] = {}
        self._weight_steps: dict[str, float | str] = {}
        self._tables: dict[str, float | str] = {}
        live: set[str] = set()
        for node in model.get_ordered_ops():
            reads = [_key(each) for each in node.input_values() if _key(each) in live]
            if node.get_type_name() in ("Result", "ShapeOf", "Assign") or not (
                reads or node.get_type_name() == "Parameter"
            ):
                continue
            self._layers.append((node, reads))
            live.update(map(_key, node.outputs()))
            self._floats.update((_key(each), each) for each in node.outputs() if each.get_element_type().is_real())
            if _applies_weights(node) and _key(node.input_value(1)) not in live:
                self._weight_steps[node.get_name()] = _weight_steps(node.input_value(1))
            elif self._traces:
                self._tables[node.get_name()] = _table_steps([it for it in node.input_values() if _key(it) not in live])
        if not self._has_hooks:
            # Quantizers correct a bias for the error of the weights, so a layer is right only together with its bias.
            for node, reads in self._layers:
                if (
                    node.get_type_name() == "Add"
                    and len(reads) == 1
                    and self._weight_steps.get(reads[0].rpartition(".")[0])
                ):
                    self._floats.pop(reads[0], None)
        self._descriptions = [_description(node) for node, _ in self._layers] if self._traces else []
        self._ranges = {_key(node.output(0)): grid for node, _ in self._layers for grid in [_range_of(node)] if grid}

    def _perturbed(self, values: Array, site: noise.NoiseSite | None) -> Array:
        if self._rounding is None or site is None:
            return values
        wide = values if values.dtype == np.float64 else values.astype(np.float32, copy=False)
        return noise.perturb(wide, values.dtype.name, self._rounding, site, self._seen_ranges)

    def _add_hooks(self) -> None:
        sites = {}
        for index, (key, output) in enumerate(self._floats.items()):
            node, grid = output.get_node(), self._ranges.get(key)
            step = float(np.mean(grid[1] - grid[0])) / grid[2] if grid else 0
            absolute = node.get_type_name() in ABSOLUTE_ERROR_OPERATORS
            if node.get_type_name() not in EXACT_OPERATORS:
                sites[key] = noise.NoiseSite(index + 1, _summed_terms(node), absolute, step)

        def on_result(key: str) -> Callable[[Array], Array]:
            def change(values: Array) -> Array:
                values = self._perturbed(values, sites.get(key))
                if self._traces:
                    self._seen[key] = np.array(values)
                return self._substitutes.get(traces.LAYER_PREFIX + key, values)

            return change

        def on_read(site: noise.NoiseSite) -> Callable[[Array], Array]:
            def change(values: Array) -> Array:
                is_below_fp32 = self._rounding is not None and self._rounding.unit > noise.FP32_UNIT
                return self._perturbed(values, site if is_below_fp32 else None)

            return change

        self._hooks = []
        for key, output in self._floats.items():
            readers = output.get_target_inputs()
            self._hooks.append(Hook([output], on_result(key)))
            for reader in readers:
                reader.replace_source_output(self._hooks[-1].output(0))
        # The second input ties the hook to the run. Without it, the weights would be perturbed once, at compile time.
        for node in (node for node, _ in self._layers if _applies_weights(node)):
            for place in (0, 1):
                role = (
                    _weight_role(node) if place == 1 and node.get_name() in self._weight_steps else noise.Role.OPERAND
                )
                site = noise.NoiseSite(len(self._hooks) + 1, role=role)
                self._hooks.append(Hook([node.input_value(place), node.input_value(0)], on_read(site)))
                node.input(place).replace_source_output(self._hooks[-1].output(0))

    def _trace(self, values: dict[str, Array]) -> traces.LayerTrace:
        trace = traces.LayerTrace(self._rounds_reads)
        for (node, reads), description in zip(self._layers, self._descriptions):
            applied = self._weight_steps.get(node.get_name())
            results = map(_key, node.outputs())
            steps = self._tables.get(node.get_name(), applied or 0)
            trace.add_layer(node.get_friendly_name(), description, reads, results, applied is not None, steps)
            if node.get_type_name() == "FakeQuantize":
                trace.mark_as_only_rounding()
        for key in self._floats:
            if key in values:
                trace.add_value(key, values[key])
        for key, (low, high, steps) in self._ranges.items():
            shape = np.broadcast(low, high).shape
            if key in values and sum(size > 1 for size in shape) <= 1:
                axis = values[key].ndim - len(shape) + int(np.argmax(shape)) if shape else 0
                trace.add_range(key, low, high, steps, axis)
        for node, _ in self._layers:
            factors = _constant(node.input_value(1)) if node.get_type_name() == "FakeConvert" else None
            if factors is not None:
                trace.add_float_range(
                    _key(node.output(0)), node.get_attributes()["destination_type"], 1 / float(factors.min())
                )
        for name, key in self._outputs.items():
            trace.add_output(name, key)
        return trace

    def weights(self, _: list[Tensor]) -> list[WeightedLayer]:
        return self._weighted

    def _run_with(self, others: dict[tuple[int, str], Array], inputs: list[Array]) -> list[Tensor]:
        model = self._core.read_model(self._path)
        IrWeights(model).substitute(others)
        results = self._core.compile_model(model, self._device, self._config)(inputs).values()
        return [from_array(name, value) for name, value in zip(self._outputs, results)]

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        given = {tensor.name: to_array(tensor) for tensor in inputs}
        if others := substitutes_in(inputs):
            return self._run_with(others, [given[name] for name in self._inputs])
        self._request = self._request or self._compile()
        self._request.reset_state()
        self._rounding = noise.Rounding(*given[noise.NOISE_INPUT].tolist()) if noise.NOISE_INPUT in given else None
        self._substitutes, self._seen = given, {}
        results = list(self._request.infer([given[name] for name in self._inputs]).values())
        outputs = [from_array(name, value) for name, value in zip(self._outputs, results)]
        if not self._traces:
            return outputs
        values = self._seen if self._has_hooks else dict(zip(self._floats, results[len(outputs) :]))
        return outputs + self._trace(values).tensors()


def load(request: Request) -> IrSession:
    return IrSession(request)
