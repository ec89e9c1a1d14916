"""Plants a converter's fault in an IR, a LiteRT, ExecuTorch or ncnn file, or a quantized PyTorch model.

Each format is edited through its makers' library or in its bytes, and never through twinrun's own readers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from low_precision_faults import Change, Fault


@dataclass
class Place:
    """A layer, with a function for each of its parts that applies a change to it."""

    names: set[str]  # Blaming any of these nodes, or PyTorch modules, is right.
    parts: dict[str, Callable[[Change], None]] = field(default_factory=dict)


def changes_of(size: float, random: np.random.Generator) -> dict[str, tuple[str, Change]]:
    """By the kind of fault: the part that it changes, and how. Output channels lie on the first axis."""

    def disturbed(values: NDArray[Any]) -> Any:
        moved = values + size * values.astype(np.float64).std() * random.standard_normal(values.shape)
        if values.dtype.kind == "f":
            return moved
        return np.clip(np.round(moved), max(np.iinfo(values.dtype).min, -127), np.iinfo(values.dtype).max)

    def one_channel(scales: NDArray[Any]) -> Any:
        scales.flat[random.integers(scales.size)] *= 1 + 30 * size
        return scales

    return {
        "weight scale": ("scales", lambda scales: scales * (1 + size)),
        "reversed scales": ("scales", lambda scales: scales[::-1]),
        "one channel's scale": ("scales", one_channel),
        "other weights": ("codes", disturbed),
        "swapped nibbles": ("packed", lambda packed: (packed >> 4) | (packed << 4)),
        "lost bias": ("bias", np.zeros_like),
        "float weight scale": ("floats", lambda weights: weights * (1 + size / 10)),
        "other float weights": ("floats", lambda weights: weights + (disturbed(weights) - weights) / 10),
        "dequantize scale": ("range", lambda ends: ends * (1 + size)),
        "zero point": ("range", lambda ends: ends + (ends[1] - ends[0]) * (1 + round(40 * min(size, 1))) / 255),
        "lost activation": ("activation", np.zeros_like),
    }


def plant_among(places: list[Place], random: np.random.Generator, largest: float) -> Fault:
    """A fault of a random kind, place and size."""
    size = float(np.exp(random.uniform(np.log(0.1), np.log(largest))))
    changes = changes_of(size, random)
    kind = str(
        random.choice([kind for kind, (part, _) in changes.items() if any(part in each.parts for each in places)])
    )
    part, change = changes[kind]
    suited = [each for each in places if part in each.parts]
    place = suited[random.integers(len(suited))]
    place.parts[part](change)
    return Fault(f"{kind} of size {size:.2f} at {min(place.names)}", place.names)


def _in_place(values: NDArray[Any]) -> Callable[[Change], None]:
    def apply(change: Change) -> None:
        values[...] = change(values.copy())

    return apply


def _replace_constant(place: Any, change: Change) -> None:
    import openvino as ov

    constant = place.get_source_output().get_node()
    changed = ov.Tensor(constant.get_element_type(), constant.get_output_shape(0))
    changed.data[...] = change(constant.data.copy())
    place.replace_source_output(ov.op.Constant(changed).output(0))


def _stored_behind(place: Any) -> Any:
    """The input that takes a Constant, from which this one is reached through first inputs."""
    while place.get_source_output().get_node().get_type_name() in ("Convert", "Subtract", "Multiply", "Reshape"):
        place = place.get_source_output().get_node().input(0)
    return place if place.get_source_output().get_node().get_type_name() == "Constant" else None


def _change_range(node: Any, change: Change) -> None:
    places = [_stored_behind(node.input(index)) for index in (3, 4)]
    ends = change(np.stack([each.get_source_output().get_node().data for each in places]))
    for place, end in zip(places, ends, strict=True):
        _replace_constant(place, partial(lambda value, _: value, end))


def _places_in_ir(model: Any) -> Iterator[Place]:
    for node in model.get_ordered_ops():
        if node.get_type_name() == "FakeQuantize":
            yield Place({node.get_friendly_name()}, {"range": partial(_change_range, node)})
        stored = _stored_behind(node.input(1)) if node.get_type_name() in ("MatMul", "Convolution") else None
        scaling = node.input_value(1).get_node() if stored is not None else None
        while scaling is not None and scaling.get_type_name() in ("Convert", "Reshape"):
            scaling = scaling.input_value(0).get_node()
        if stored is None or scaling is None or scaling.get_type_name() != "Multiply":
            continue
        is_bytes = stored.get_element_type().get_type_name() in ("i8", "u8")
        place = Place(
            {node.get_friendly_name()}, {"scales": partial(_replace_constant, _stored_behind(scaling.input(1)))}
        )
        if is_bytes or stored.get_element_type().bitwidth == 4:
            place.parts["codes" if is_bytes else "packed"] = partial(_replace_constant, stored)
        for reader in (each.get_node() for each in node.output(0).get_target_inputs()):
            biases = [each for each in map(_stored_behind, reader.inputs()) if each is not None]
            if reader.get_type_name() == "Add" and biases:
                place.names.add(reader.get_friendly_name())
                place.parts["bias"] = partial(_replace_constant, biases[0])
        yield place


def plant_in_ir(source: Path, target: Path, random: np.random.Generator, largest: float) -> Fault:
    import openvino as ov

    model = ov.Core().read_model(source)
    fault = plant_among(list(_places_in_ir(model)), random, largest)
    ov.save_model(model, target, compress_to_fp16=False)
    return fault


def plant_in_litert(source: Path, target: Path, random: np.random.Generator, largest: float) -> Fault:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(data := bytearray(source.read_bytes()), 0)
    for buffer in (each for each in model.buffers if each.size):
        buffer.data, buffer.offset, buffer.size = np.frombuffer(data, np.uint8, buffer.size, buffer.offset), 0, 0
    graph, places = model.subgraphs[0], []
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if code.builtinCode not in (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.FULLY_CONNECTED):
            continue
        weights, bias = (graph.tensors[index] for index in operator.inputs[1:3])
        scales = [each.quantization.scale for each in (weights, bias)]

        def change_scales(change: Change, scales: list[Any] = scales) -> None:
            # The bias's scale must stay the product of the others, or the kernel refuses the layer.
            factors = change(scales[0].copy()) / scales[0]
            for each in scales:
                each *= factors

        parts = {
            "scales": change_scales,
            "codes": _in_place(model.buffers[weights.buffer].data.view(np.int8)),
            "bias": _in_place(model.buffers[bias.buffer].data.view(np.int32)),
        }
        places.append(Place({graph.tensors[operator.outputs[0]].name.decode()}, parts))
    fault = plant_among(places, random, largest)
    builder = flatbuffers.Builder(len(data))
    builder.Finish(model.Pack(builder), b"TFL3")
    target.write_bytes(builder.Output())
    return fault


def layers_of_pt2e(module: Any) -> Iterator[tuple[str, dict[str, NDArray[Any]]]]:
    """Each layer's name in the original module, with its stored tensors, which can be changed in place."""
    for node in module.graph.nodes:
        if node.target in (torch.ops.aten.conv2d.default, torch.ops.aten.linear.default):
            stored = {"codes": node.args[1].args[0], "scales": node.args[1].args[1]}
            stored.update({"bias": node.args[2]} if len(node.args) > 2 and node.args[2] is not None else {})
            state = module.state_dict()
            yield (
                list(node.meta["nn_module_stack"].values())[-1][0],
                {key: state[each.target].numpy() for key, each in stored.items()},
            )


def plant_in_pt2e(module: Any, random: np.random.Generator, largest: float) -> Fault:
    places = [
        Place({name}, {key: _in_place(each) for key, each in parts.items()}) for name, parts in layers_of_pt2e(module)
    ]
    return plant_among(places, random, largest)


def plant_in_executorch(source: Path, target: Path, module: Any, random: np.random.Generator, largest: float) -> Fault:
    """`module` is what the file was lowered from. Its tensors are looked for in the file's bytes."""
    data, places = bytearray(source.read_bytes()), []
    for name, parts in layers_of_pt2e(module):
        stored = {"scales": parts["scales"].astype(np.float32), "codes": np.moveaxis(parts["codes"], 1, -1)}
        starts = {key: data.index(each.tobytes()) for key, each in stored.items()}
        views = {key: np.frombuffer(data, each.dtype, each.size, starts[key]) for key, each in stored.items()}
        places.append(Place({name}, {key: _in_place(each) for key, each in views.items()}))
    fault = plant_among(places, random, largest)
    target.write_bytes(data)
    return fault


def plant_in_torchao(module: Any, random: np.random.Generator, largest: float) -> Fault:
    places = []
    for name, layer in module.named_modules():
        if isinstance(layer, torch.nn.Linear):
            weight: Any = getattr(layer.weight, "original_weight_tensor", layer.weight)
            stored = weight.tensor_impl
            parts = {"codes": stored.int_data, "scales": stored.scale, "bias": layer.bias}
            places.append(
                Place(
                    {name}, {key: _in_place(each.detach().numpy()) for key, each in parts.items() if each is not None}
                )
            )
    return plant_among(places, random, largest)


def plant_in_ncnn(source: Path, target: Path, random: np.random.Generator, largest: float) -> Fault:
    """For weights in fp16, each set of which begins with a tag."""
    data, lines = (
        bytearray(source.with_suffix(".bin").read_bytes()),
        [each.split() for each in source.read_text().splitlines()],
    )
    starts = 4 * np.flatnonzero(np.frombuffer(data, np.uint32) == 0x01306B47) + 4
    places = []
    for words, start in zip(
        [each for each in lines if each[0] in ("Convolution", "InnerProduct")], starts, strict=True
    ):
        settings = dict(each.split("=") for each in words if "=" in each)
        count = int(settings["6" if words[0] == "Convolution" else "2"])
        place = Place({words[1]}, {"floats": _in_place(np.frombuffer(data, np.float16, count, start))})
        place.parts["bias"] = _in_place(np.frombuffer(data, np.float32, int(settings["0"]), start + -(-count // 2) * 4))
        if "9=1" in words:
            place.parts["activation"] = partial(lambda words, _: words.remove("9=1"), words)
        places.append(place)
    fault = plant_among(places, random, largest)
    target.write_text("".join(" ".join(words) + "\n" for words in lines))
    target.with_suffix(".bin").write_bytes(data)
    return fault
