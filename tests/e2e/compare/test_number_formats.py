"""Every way to quantize, from its real converter: a sound model matches, and a wrong layer is named."""

import copy
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import converters
import format_faults
import nets
import twinrun as api
from harness import script, twinrun

pytestmark = pytest.mark.slow

SAMPLES = list(np.random.default_rng(0).standard_normal((6, 1, 16, 64), np.float32))


def mlp(gain=1.0):
    torch.manual_seed(0)
    layers = [each for _ in range(3) for each in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    module = torch.nn.Sequential(*layers[:-1]).eval().requires_grad_(False)
    module[2].weight *= gain
    return module


def exported(module, stem):
    return converters.to_onnx(module, SAMPLES[:1], stem, opset_version=20)


class Reader:
    def __init__(self):
        self.samples = iter({"in_0": each} for each in SAMPLES)

    def get_next(self):
        return next(self.samples, None)


def bnb4(kind):
    def convert(module, stem):
        quantizer = MatMulBnb4Quantizer(onnx.load(exported(module, stem)), kind, 64)
        quantizer.process()
        onnx.save(quantizer.model.model, f"{stem}.onnx")
        return f"{stem}.onnx"

    return convert


def in_bits(bits):
    def convert(module, stem):
        config = nbits.DefaultWeightOnlyQuantConfig(block_size=16, bits=bits)
        quantizer = nbits.MatMulNBitsQuantizer(onnx.load(exported(module, stem)), algo_config=config)
        quantizer.process()
        onnx.save(quantizer.model.model, f"{stem}.onnx")
        return f"{stem}.onnx"

    return convert


def float8(module, stem):
    kinds = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QFLOAT8E4M3FN)
    method = quantization.CalibrationMethod.Distribution
    quantization.quantize_static(
        exported(module, "floats"),
        f"{stem}.onnx",
        Reader(),
        op_types_to_quantize=["MatMul"],
        calibrate_method=method,
        **kinds,
    )
    return f"{stem}.onnx"


def by_nncf(mode, **options):
    def convert(module, stem):
        import nncf
        import openvino

        model = openvino.Core().read_model(exported(module, "floats"))
        if mode:
            model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode[mode], all_layers=True, **options)
        else:
            model = nncf.quantize(model, nncf.Dataset(SAMPLES), mode=nncf.QuantizationMode.FP8_E4M3, subset_size=6)
        openvino.save_model(model, f"{stem}.xml", compress_to_fp16=False)
        return f"{stem}.xml"

    return convert


def in_litert(bits, granularity):
    def convert(module, stem):
        from ai_edge_quantizer import qtyping, quantizer

        rows = [SAMPLES[0][0]]
        tool = quantizer.Quantizer(converters.to_litert(module, rows, "floats"))
        tool.add_dynamic_config(
            ".*", qtyping.TFLOperationName.FULLY_CONNECTED, bits, qtyping.QuantGranularity[granularity]
        )
        tool.quantize().export_model(f"{stem}.tflite")
        return f"{stem}.tflite"

    return convert


def with_torchao(module, kind):
    from torchao import quantization as ao

    config = {
        "int8": lambda: ao.Int8WeightOnlyConfig(set_inductor_config=False),
        "int4": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
        "8da4w": lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
        "float8": lambda: ao.Float8WeightOnlyConfig(set_inductor_config=False),
    }[kind]()
    ao.quantize_(module, config)
    return module


def in_pte(module, stem):
    return converters.to_executorch(with_torchao(module, "8da4w"), SAMPLES[:1], stem)


CONVERSIONS = {
    "nf4 in MatMulBnb4": (bnb4(1), "nf4"),
    "fp4 in MatMulBnb4": (bnb4(0), "fp4"),
    "8 bits in MatMulNBits": (in_bits(8), "uint8"),
    "float8 Q/DQ": (float8, "float8e4m3fn"),
    "NNCF's FP8 weights": (by_nncf("FP8_E4M3", group_size=32), "float8e4m3fn"),
    "NNCF's FP8 activations": (by_nncf(""), "float8e4m3fn"),
    "NNCF's MXFP4": (by_nncf("MXFP4"), "float4e2m1"),
    "NNCF's NF4": (by_nncf("NF4", group_size=32), "nf4"),
    "LiteRT's blocks of int4": (in_litert(4, "BLOCKWISE_32"), "int4"),
    "8da4w in ExecuTorch": (in_pte, "int4"),
}


def save_samples(samples):
    Path("samples").mkdir()
    for index, sample in enumerate(samples):
        np.save(f"samples/{index}.npy", sample)
    return ["--inputs", "samples"]


def reason_of(comparison, name):
    return next(check["reason"] for check in comparison["checks"] if check["name"] == name)


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_sound_file_matches_and_a_wrong_layer_is_named(name):
    convert, stored = CONVERSIONS[name]
    samples = [each[0] for each in SAMPLES] if "LiteRT" in name else SAMPLES
    inputs = save_samples(samples)
    if name == "float8 Q/DQ":
        # ONNX Runtime's optimiser fuses these into a QLinearMatMul, which takes no float8.
        inputs += ["--test", "onnxruntime:opt=none"]
    torch.export.save(torch.export.export(mlp(), (torch.from_numpy(samples[0]),)), "net.pt2")
    sound = twinrun("compare", "net.pt2", convert(mlp(), "sound"), *inputs, expect="match").comparison
    assert "3 have the reference's" in reason_of(sound, "weights")
    assert stored in reason_of(sound, "weights")
    wrong = twinrun("locate", "net.pt2", convert(mlp(1.6), "wrong"), *inputs, expect="mismatch").comparison
    assert "are 1.6" in reason_of(wrong, "weights") or "are 1.5" in reason_of(wrong, "weights")
    assert len(wrong["culprits"]) == 1


@pytest.mark.parametrize("convert", [in_bits(2), in_litert(2, "CHANNELWISE")], ids=["ONNX", "LiteRT"])
def test_two_bits_ruin_a_model_and_no_layer_is_blamed(convert):
    inputs = save_samples([each[0] for each in SAMPLES] if "litert" in convert.__qualname__ else SAMPLES)
    original = converters.to_onnx(mlp(), [np.load("samples/0.npy")], "net")
    result = twinrun("locate", original, convert(mlp(), "sound"), *inputs, expect="mismatch")
    assert (result.causes, result.culprits) == (["lossy"], [])
    assert "int2" in reason_of(result.comparison, "weights")


def with_torch_ao(module, kind):
    if kind == "dynamic":
        return torch.ao.quantization.quantize_dynamic(module)
    stubs = torch.nn.Sequential(torch.ao.quantization.QuantStub(), *module, torch.ao.quantization.DeQuantStub())
    stubs.qconfig = torch.ao.quantization.get_default_qconfig("x86")
    prepared = torch.ao.quantization.prepare(stubs.eval())
    for each in SAMPLES:
        prepared(torch.from_numpy(each))
    return torch.ao.quantization.convert(prepared)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("kind", ["int8", "int4", "8da4w", "float8", "dynamic", "static"])
def test_a_quantized_module_needs_no_precision(kind):
    quantize = with_torch_ao if kind in ("dynamic", "static") else with_torchao
    inputs = (torch.from_numpy(SAMPLES[0]),)
    sound = api.compare(mlp(), quantize(mlp(), kind), inputs=inputs)
    assert sound.verdict == "match"
    [culprit] = api.locate(mlp(), quantize(mlp(1.6), kind), inputs=inputs).comparisons[0].culprits
    assert culprit.source.call.startswith("model[2]:")


def embedder(table):
    net = nets.Net(opset=21)
    rows = net.Gather(table, net.input("ids", [1, 12], np.int64), name="lookup")
    return net.ending(net.MatMul(rows, net.weight(64, 16), name="y"))


@pytest.mark.parametrize("bits", [32, 4])
def test_a_wrong_row_that_no_sample_looks_up_is_a_mismatch(bits):
    table = nets.Net().weight(50, 64)
    np.save("ids.npy", np.arange(12)[None])
    embedder(table).save("net.onnx")
    for name, row in (("sound", 40), ("wrong", 41)):
        other = copy.copy(table)
        other[40] = table[row]
        model = embedder(other).model()
        if bits == 4:
            config = nbits.DefaultWeightOnlyQuantConfig(
                32, op_types_to_quantize=("Gather",), quant_axes=(("Gather", 1),)
            )
            quantizer = nbits.MatMulNBitsQuantizer(model, algo_config=config)
            quantizer.process()
            model = quantizer.model.model
            assert model.graph.node[0].op_type == "GatherBlockQuantized"
        onnx.save(model, f"{name}.onnx")
    twinrun("compare", "net.onnx", "sound.onnx", "--inputs", "ids.npy", expect="match")
    [culprit] = twinrun("locate", "net.onnx", "wrong.onnx", "--inputs", "ids.npy", expect="mismatch").comparison[
        "culprits"
    ]
    assert "row 40 of its table" in culprit["detail"]


class Masked(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.layers = mlp(gain)
        self.register_buffer("mask", torch.ones(64, 64, dtype=torch.uint8).tril())

    def forward(self, x):
        states = self.layers(x)
        scores = (states @ states.transpose(1, 2)).masked_fill(self.mask[: x.shape[1], : x.shape[1]] == 0, -1e4)
        return scores.softmax(-1) @ states


def test_a_mask_in_uint8_leaves_an_ir_at_fp32():
    import openvino

    model = openvino.convert_model(Masked(1.01), example_input=torch.from_numpy(SAMPLES[0]))
    openvino.save_model(model, "wrong.xml", compress_to_fp16=False)
    assert 'element_type="u8"' in Path("wrong.xml").read_text()
    arguments = [exported(Masked(1.0), "net"), "wrong.xml", *save_samples(SAMPLES), "--test", "openvino:precision=fp32"]
    assert twinrun("compare", *arguments, expect="mismatch").comparison["checks"][0]["precision"] == "fp32"


def test_ncnn_weights_in_bf16_match():
    weights = nets.Net().weight(64, 64)
    net = nets.Net()
    net.ending(net.Gemm(net.input("x", [1, 64]), weights, transB=1)).save("net.onnx")
    Path("net.param").write_text("7767517\n2 2\nInput in0 0 1 in0\nInnerProduct fc 1 1 in0 out0 0=64 1=0 2=4096\n")
    halves = torch.from_numpy(weights).bfloat16().view(torch.int16).numpy()
    Path("net.bin").write_bytes(np.uint32(0x01348B83).tobytes() + halves.tobytes())
    assert "bfloat16" in reason_of(twinrun("compare", "net.onnx", "net.param", expect="match").comparison, "weights")


def test_a_format_that_is_not_in_the_table_is_named():
    net = nets.Net()
    net.ending(net.MatMul(net.input("x", [4, 64]), net.weight(64, 64), name="y")).save("net.onnx")
    model = onnx.load("net.onnx")
    # No runtime has a kernel for this, so a program stands in for one.
    model.graph.initializer.append(numpy_helper.from_array(np.zeros((64, 1, 8), np.uint8), "codes"))
    odd = helper.make_node("MatMulNBits", ["x", "codes"], ["odd"], domain="com.microsoft", bits=1, K=64, N=64)
    model.graph.node.append(odd)
    model.graph.output.append(helper.make_tensor_value_info("odd", TensorProto.FLOAT, None))
    onnx.save(model, "odd.onnx")
    program = script("import onnxruntime; save(y=onnxruntime.InferenceSession('net.onnx').run(None, dict(x))[0])")
    result = twinrun("compare", "net.onnx", "odd.onnx", "--test", program, expect="inconclusive")
    assert "has uint1, whose rounding twinrun does not know" in result.comparison["not_run"][0]["reason"]


@pytest.mark.parametrize("delegate", [True, False])
def test_the_wrong_layer_of_a_pte_in_fp32_is_named(delegate):
    wrong = converters.to_executorch(mlp(1.01), SAMPLES[:1], "wrong", delegate=delegate, data_file=True)
    [culprit] = twinrun("locate", exported(mlp(), "net"), wrong, expect="mismatch").comparison["culprits"]
    assert "its weights are 1.010 times too large" in culprit["detail"]
    assert "/2/MatMul" in culprit["detail"]


def test_a_factor_that_the_next_layer_undoes_is_no_fault():
    moved = mlp(4.0)
    moved[2].bias *= 4
    moved[4].weight /= 4
    file = converters.to_executorch(moved, SAMPLES[:1], "moved", calibration=SAMPLES)
    result = twinrun("locate", exported(mlp(), "net"), file, *save_samples(SAMPLES), expect="match")
    assert "2 differ" in reason_of(result.comparison, "weights")


def test_a_wrong_scale_in_a_pte_also_scales_the_bias():
    module = mlp()
    module[2].bias += 0.5
    data = Path(converters.to_executorch(module, SAMPLES[:1], "net", calibration=SAMPLES)).read_bytes()
    quantized = converters.quantize_pt2e(module, (torch.from_numpy(SAMPLES[0]),), SAMPLES)
    scales = list(format_faults.layers_of_pt2e(quantized))[1][1]["scales"].astype(np.float32)
    Path("wrong.pte").write_bytes(data.replace(scales.tobytes(), (scales * 1.2).tobytes()))
    result = twinrun("locate", exported(module, "net"), "wrong.pte", *save_samples(SAMPLES), expect="mismatch")
    [culprit] = result.comparison["culprits"]
    assert "its scales are 1.20 times too large" in culprit["detail"]


def test_a_bias_correction_is_blamed_where_it_doubles_the_error():
    import nncf
    import openvino

    torch.manual_seed(1)
    nn = torch.nn
    layers = nn.Conv1d(16, 16, 3), nn.LeakyReLU(0.1), nn.Conv1d(16, 16, 4, 2, 1), nn.ELU(), nn.Conv1d(16, 4, 3)
    module = nn.Sequential(*layers).eval().requires_grad_(False)
    errors, results, inputs = [], [], save_samples(SAMPLES)
    for is_off in (True, False):
        options = nncf.AdvancedQuantizationParameters(disable_bias_correction=is_off)
        file = converters.to_ir(module, SAMPLES[:1], "net", calibration=SAMPLES[:4], advanced_parameters=options)
        compiled = openvino.compile_model(file, "CPU")
        errors.append(np.linalg.norm([compiled(x)[0] - module(torch.from_numpy(x)).numpy() for x in SAMPLES]))
        results.append(
            twinrun("locate", exported(module, "net"), file, *inputs, expect="match" if is_off else "mismatch")
        )
    assert errors[1] > 2 * errors[0]
    assert "its bias is off" in results[1].comparison["culprits"][0]["detail"]


@pytest.mark.parametrize("shift", [0.002, 0.004])
def test_a_bias_that_is_off_by_less_than_rounding_costs_is_not_blamed(shift):
    moved = mlp()
    moved[2].bias += shift * torch.randn(64, generator=torch.Generator().manual_seed(0))
    file = converters.to_ir(moved, SAMPLES[:1], "net", calibration=SAMPLES)
    [comparison] = api.locate(exported(mlp(), "net"), file, inputs=save_samples(SAMPLES)[1]).comparisons
    assert (comparison.verdict in ("match", "inconclusive"), comparison.culprits) == (True, [])


def test_an_ir_can_be_the_reference():
    original = converters.to_ir(mlp(), SAMPLES[:1], "net")
    wrong = converters.to_executorch(mlp(1.1), SAMPLES[:1], "wrong", calibration=SAMPLES)
    result = twinrun("locate", original, wrong, *save_samples(SAMPLES), expect="mismatch")
    assert "1.10 times too large" in result.comparison["culprits"][0]["detail"]


def test_zero_points_that_are_off_in_every_layer_are_one_fault():
    model = onnx.load(in_bits(4)(mlp(), "sound"))
    names = {node.input[3] for node in model.graph.node if node.op_type == "MatMulNBits"}
    for tensor in (each for each in model.graph.initializer if each.name in names):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) + np.uint8(0x11), tensor.name))
    onnx.save(model, "wrong.onnx")
    result = twinrun("compare", exported(mlp(), "net"), "wrong.onnx", *save_samples(SAMPLES), expect="mismatch")
    assert "wrong zero point, and 2 more layers are off in the same way" in reason_of(result.comparison, "weights")


@pytest.mark.parametrize(("layer", "factor"), [(2, 3), (1, 2)])
def test_one_wrong_channel_is_named_though_4_bits_cost_as_much(layer, factor):
    model = onnx.load(in_bits(4)(mlp(), "sound"))
    name = [node.input[2] for node in model.graph.node if node.op_type == "MatMulNBits"][layer]
    tensor = next(each for each in model.graph.initializer if each.name == name)
    scales = numpy_helper.to_array(tensor).copy()
    scales.reshape(64, -1)[3] *= factor
    tensor.CopyFrom(numpy_helper.from_array(scales, name))
    onnx.save(model, "wrong.onnx")
    result = twinrun("compare", exported(mlp(), "net"), "wrong.onnx", *save_samples(SAMPLES), expect="mismatch")
    assert "only channel 3 is wrong" in reason_of(result.comparison, "weights")
