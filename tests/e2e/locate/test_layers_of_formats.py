"""IR, LiteRT and ncnn models from their real converters: layouts, the check `nodes`, locate and --layers."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import converters
import format_nets
import twinrun as api
from format_damage import double_ir_scale, double_litert_scale
from format_nets import line_of
from harness import script, twinrun

pytestmark = pytest.mark.slow

FLOAT_FORMATS = ["ir.xml", "lite.tflite", "net.ncnn.param"]


def net(name):
    return f"{format_nets.__file__}:{name}"


def pictures(count, shape=(1, 3, 24, 24)):
    return list(np.random.default_rng(0).standard_normal((count, *shape), np.float32))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("converted"), Path.cwd()
    os.chdir(folder)
    try:
        module, samples = format_nets.sound(), pictures(8)
        np.save("x.npy", samples[0])
        converters.to_ir(module, samples[:1], "ir")
        converters.to_ir(module, samples[:1], "ir16", fp16=True)
        converters.to_ir(module, samples[:1], "ir8", calibration=samples)
        converters.to_ncnn(module, samples[:1], "net")
        converters.to_ncnn(module, samples[:1], "net16", fp16=True)
        converters.to_litert(format_nets.cube(), pictures(1, (1, 6, 6, 6)), "cube16", fp16=True)
        converters.to_litert(module, samples[:1], "lite")
        converters.quantize_litert("lite.tflite", "lite8", samples)
        converters.quantize_litert("lite.tflite", "dynamic8")
        for stem, names in {"cube": ["a", "b"], "numbered": ["Identity", "Identity_1"]}.items():
            converters.to_litert(format_nets.cube(), pictures(1, (1, 6, 6, 6)), stem, output_names=names)
    finally:
        os.chdir(before)
    return folder


@pytest.fixture
def files(converted):
    for file in converted.iterdir():
        if file.is_file():
            shutil.copy(file, ".")
    return ["--inputs", "x.npy"]


def lines_of(result):
    return sorted(culprit["source"]["line"] for culprit in result.comparison["culprits"])


def check_of(result, name):
    return next(check for check in result.comparison["checks"] if check["name"] == name)


@pytest.mark.parametrize("model", FLOAT_FORMATS)
def test_a_sound_conversion_matches_at_fp32_in_every_layer(files, model):
    result = twinrun("compare", net("sound"), model, *files, "--layers", expect="match")
    assert "fp32" in [check["precision"] for check in result.comparison["checks"]]
    layers = result.comparison["layers"]
    assert {layer["status"] for layer in layers} <= {"ok", "no_counterpart"}
    assert line_of("interpolate") in [layer["source"]["line"] for layer in layers if layer.get("source")]


@pytest.mark.parametrize("model", FLOAT_FORMATS)
@pytest.mark.parametrize(
    ("variant", "places"),
    [("other_slope", ["leaky_relu"]), ("flipped", ["depthwise"]), ("two_faults", ["stem", "interpolate"])],
)
def test_locate_names_each_line_that_differs(files, model, variant, places):
    result = twinrun("locate", net(variant), model, *files, expect="mismatch")
    assert lines_of(result) == sorted(map(line_of, places))


@pytest.mark.parametrize("model", ["ir16.xml", "net16.ncnn.param", "ir8.xml", "lite8.tflite", "dynamic8.tflite"])
def test_a_sound_conversion_below_fp32_passes_the_check_of_nodes(files, model):
    result = twinrun("compare", "lite.onnx", model, *files, expect="match")
    assert check_of(result, "nodes")["verdict"] == "match"


def test_a_file_that_takes_fp16_gets_its_inputs_converted(files):
    result = twinrun("compare", "cube16.onnx", "cube16.tflite", expect="match")
    assert "(float16)" in result.notes
    assert check_of(result, "nodes")["precision"] == "fp16"


def test_a_call_that_the_converted_model_lacks_is_named(files):
    result = twinrun("locate", net("clamped"), "lite.tflite", *files, expect="mismatch")
    [culprit] = result.comparison["culprits"]
    assert "clamp" in culprit["source"]["call"]


@pytest.mark.parametrize("reference", [net("sound"), "lite.onnx", "ir.xml"])
def test_a_doubled_scale_in_litert_is_named_against_any_reference(files, reference):
    layer = double_litert_scale("lite8.tflite", "bad.tflite", 1)
    result = twinrun("locate", reference, "bad.tflite", *files, expect="mismatch")
    assert check_of(result, "nodes")["verdict"] == "mismatch"
    assert [layer in nodes for nodes in result.culprits] == [True]
    assert "depthwise" in result.comparison["culprits"][0]["detail"]


@pytest.mark.parametrize("of", ["weights", "activations"])
def test_a_doubled_scale_in_an_ir_is_named(files, of):
    layer = double_ir_scale("ir8.xml", "bad.xml", 1, of)
    result = twinrun("locate", "ir.xml", "bad.xml", *files, expect="mismatch")
    assert [layer in nodes for nodes in result.culprits] == [True]
    [culprit] = result.comparison["culprits"]
    assert {"weights": "scales are 2.00 times", "activations": "results are 2 times"}[of] in culprit["detail"]
    assert (culprit["kind"], "file is not at fault" in culprit["detail"]) == ("model_difference", False)


def test_a_fault_that_int8_noise_hides_in_the_outputs_shows_in_its_step(files):
    twinrun("compare", net("near_slope"), "lite8.tflite", *files, "--quick", expect="match")
    result = twinrun("locate", net("near_slope"), "lite8.tflite", *files, expect="mismatch")
    assert lines_of(result) == [line_of("leaky_relu")]


def test_a_small_fault_is_found_on_a_sample_that_is_clipped(files):
    np.save("wide.npy", pictures(16)[14])
    original = converters.to_onnx(format_nets.sound(slope=0.13), pictures(1), "original")
    result = twinrun("locate", original, "lite8.tflite", "--inputs", "wide.npy", expect="mismatch")
    assert ["LeakyRelu" in culprit["detail"] for culprit in result.comparison["culprits"]] == [True]


def test_a_sound_model_whose_ranges_clip_a_sample_matches_with_a_note(files):
    np.save("wide.npy", pictures(16)[9] * 1.1)
    result = twinrun("locate", "lite.onnx", "lite8.tflite", "--inputs", "wide.npy", expect="match")
    assert "rounding and clipping add up to that" in result.notes


def test_smoothed_attention_is_blamed_only_where_it_is_wrong():
    import nncf
    import openvino

    samples = pictures(17, (1, 12, 32))
    np.save("x.npy", samples.pop())
    converters.to_onnx(format_nets.Attention(), samples[:1], "original")
    seven_bits = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    options = {"calibration": samples, "model_type": nncf.ModelType.TRANSFORMER, "advanced_parameters": seven_bits}
    sound = converters.to_ir(format_nets.Attention(), samples[:1], "sound", **options)
    twinrun("compare", "original.onnx", sound, "--inputs", "x.npy", expect="match")
    wrong = converters.to_ir(format_nets.Attention(eps=0.3), samples[:1], "wrong", **options)
    [nodes] = twinrun("locate", "original.onnx", wrong, "--inputs", "x.npy", expect="mismatch").culprits
    assert "layer_norm" in nodes[0]
    model = openvino.Core().read_model(sound)
    rounders = [each for each in model.get_ordered_ops() if each.get_type_name() == "FakeQuantize"]
    node = [each for each in rounders if "smooth" in each.get_friendly_name()][-1]
    low, high = (node.input_value(place).get_node().get_data() for place in (3, 4))
    for place, end in ((3, low), (4, high)):
        node.input(place).replace_source_output(
            openvino.opset13.constant(end + (high - low) * np.float32(8 / 255)).output(0)
        )
    openvino.save_model(model, "shifted.xml", False)
    [culprit] = twinrun("locate", "original.onnx", "shifted.xml", "--inputs", "x.npy", expect="mismatch").comparison[
        "culprits"
    ]
    assert (node.get_friendly_name() in culprit["nodes"], "moves the values by 8 steps" in culprit["detail"]) == (
        True,
        True,
    )


def test_a_transposition_that_keeps_the_shape_is_named():
    inputs = pictures(1, (1, 12, 32))
    original = converters.to_onnx(format_nets.Attention(), inputs, "original")
    wrong = converters.to_ir(format_nets.Attention(is_transposed=True), inputs, "wrong")
    [nodes] = twinrun("locate", original, wrong, expect="mismatch").culprits
    assert [node.rpartition("/")[2].partition("_")[0] for node in nodes] == ["Transpose", "Softmax"]


def test_noise_is_measured_on_an_ir_reference(files):
    for model in ("ir8.xml", "lite.onnx"):
        result = twinrun("compare", "ir.xml", model, *files, expect="match")
        assert {output["bound"] for output in result.outputs} == {"measured"}


def test_an_onnx_model_is_located_against_an_ir(files):
    converters.to_onnx(format_nets.flipped(), pictures(1), "flipped")
    result = twinrun("locate", "ir.xml", "flipped.onnx", *files, expect="mismatch")
    assert result.culprits == [["/depthwise/Conv"]]


@pytest.mark.parametrize("inputs", [[], ["--shape", "1x3x24x24"], ["--inputs", "x.npy"]])
def test_channels_last_is_adapted_to_and_said(files, inputs):
    result = twinrun("compare", net("sound"), "lite.tflite", *inputs, expect="match")
    assert "from float32[1,3,24,24] to float32[1,24,24,3]" in result.notes
    assert "from float32[1,24,24,2] to float32[1,2,24,24]" in result.notes
    assert "values decided" not in result.notes


@pytest.mark.parametrize("variant", ["cube", "cube_in_other_order"])
def test_the_values_decide_where_shapes_cannot(files, variant):
    result = twinrun("compare", net(variant), "cube.tflite", expect="match")
    assert "values decided" in result.notes
    assert ("moved from place 2 to 1" in result.notes) == (variant != "cube")


def test_numbered_outputs_keep_their_order(files):
    twinrun("compare", net("cube"), "numbered.tflite", expect="match")
    twinrun("compare", net("cube_in_other_order"), "numbered.tflite", expect="mismatch")


def test_a_fault_is_located_where_neither_shapes_nor_values_tell_the_layout(files):
    result = twinrun("locate", net("cube_with_other_weights"), "cube.tflite", expect="mismatch")
    [culprit] = result.comparison["culprits"]
    assert "first" in culprit["source"]["call"]


@pytest.mark.parametrize(
    ("variant", "model"),
    [("cube_transposed", "cube.tflite"), *(("mask_reshaped", model) for model in FLOAT_FORMATS)],
)
def test_another_layout_than_the_declared_one_is_a_mismatch(files, variant, model):
    twinrun("compare", net(variant), model, *(files if variant == "mask_reshaped" else []), expect="mismatch")


def test_recordings_are_adapted_too(files):
    twinrun("run", "lite.onnx", *files, "--save", "original", expect=0)
    twinrun("run", "lite.tflite", *files, "--save", "converted", expect=0)
    assert "channels moved first" in twinrun("diff", "original", "converted", expect="match").notes


def test_ncnn_says_that_it_lowers_the_precision(files):
    result = twinrun("compare", "lite.onnx", "net.ncnn.param", *files, expect="match")
    assert result.comparison["precision_lowered"]
    assert [check["precision"] for check in result.comparison["checks"][:2]] == ["fp16", "fp32"]


@pytest.mark.parametrize(
    ("file", "keep", "model", "words"),
    [
        ("lite.tflite", 0.5, "lite.tflite", "not a whole LiteRT model"),
        ("lite.tflite", 0, "lite.tflite", "not a whole LiteRT model"),
        ("net.ncnn.param", 0.5, "net.ncnn.param", "cut short"),
        ("net.ncnn.bin", 0.5, "net.ncnn.param", "does not hold the weights"),
        ("net.ncnn.bin", None, "net.ncnn.param", "no such file"),
        ("x.npy", 1, "net.pnnx.param", "pnnx's own format"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(files, file, keep, model, words):
    data = Path(file).read_bytes()
    Path(file).unlink()
    if keep is not None:
        Path(file).write_bytes(data[: int(len(data) * keep)])
    assert words in twinrun("compare", "lite.onnx", model, *files, expect=2).error["message"]


def layers_of(module, image):
    """What a vendor's tool would dump: fused layers, with their channels last."""
    seen = {}
    hooks = [
        layer.register_forward_hook(lambda _, __, result, name=name: seen.update({name: result}))
        for name, layer in module.named_children()
        if name not in ("stem", "head")
    ]
    with torch.no_grad():
        outputs = module(torch.as_tensor(image))
    for hook in hooks:
        hook.remove()
    return [each.numpy() for each in outputs], {name: each.permute(0, 2, 3, 1).numpy() for name, each in seen.items()}


def test_a_callable_that_returns_its_layers_is_located():
    image, faulty = pictures(1)[0], format_nets.flipped()
    result = api.locate(format_nets.sound(), lambda x: api.WithLayers(*layers_of(faulty, x)), inputs=image)
    [culprit] = result.comparisons[0].culprits
    assert (list(culprit.nodes), culprit.source.line) == (["depthwise"], line_of("depthwise"))


def test_a_program_that_returns_its_layers_is_located(files):
    outputs, layers = layers_of(format_nets.flipped(), np.load("x.npy"))
    np.savez("answer.npz", *outputs, **{f"twinrun.layer.{name}": value for name, value in layers.items()})
    program = script("import shutil; shutil.copy('answer.npz', sys.argv[2])")
    result = twinrun("locate", "lite.onnx", "--test", program, *files, expect="mismatch")
    assert result.culprits == [["depthwise"]]
    np.savez("answer.npz", *outputs)
    result = twinrun("locate", "lite.onnx", "--test", program, *files, expect="mismatch")
    assert "twinrun.layer." in result.comparison["location"]["reason"]


def dump(folder, module, raw=False):
    Path(folder).mkdir()
    for index, (name, value) in enumerate(layers_of(module, pictures(1)[0])[1].items()):
        if raw:
            value.tofile(f"{folder}/node{index * 5}.bin")
        else:
            np.save(f"{folder}/{index}_{name}.npy", value.transpose(0, 3, 1, 2))
    return folder


def test_diff_aligns_two_dumps_across_names_and_layouts():
    reference = dump("reference", format_nets.sound())
    twinrun("diff", reference, dump("sound", format_nets.sound(), raw=True), "--layers", expect="match")
    result = twinrun("diff", reference, dump("bad", format_nets.flipped(), raw=True), "--layers", expect="mismatch")
    assert result.culprits == [["node5"]]
    assert [layer["status"] for layer in result.comparison["layers"]] == ["ok", "made", "inherited", "inherited"]


def test_diff_does_not_call_dumps_a_match_while_a_tensor_has_no_equal():
    reference, test = dump("reference", format_nets.sound()), dump("test", format_nets.sound())
    np.save("test/2_pointwise.npy", np.load("test/2_pointwise.npy") + 1)
    assert (
        "2_pointwise"
        in twinrun("diff", reference, test, "--layers", expect="inconclusive").comparison["checks"][-1]["reason"]
    )
    os.rename("test/2_pointwise.npy", "test/pointwise.npy")
    assert "Number the files" in twinrun("diff", reference, test, "--layers", expect=2).error["message"]
