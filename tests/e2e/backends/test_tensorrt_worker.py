"""The TensorRT worker, on the real TensorRT-RTX as far as that goes without a GPU, and otherwise on a double."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import nets
from harness import ROOT, twinrun
from make_tensorrt import FOLDER, python_for
from released_lists import hold
from tensorrt_double import DOUBLE, VERSIONS, Double, described_bindings, needs_tensorrt

pytestmark = [needs_tensorrt, pytest.mark.large]
BATCHES = {"image": [[1, 3, 12, 12], [2, 3, 12, 12], [4, 3, 12, 12]]}
DATA = ["--data", "images.npy", "--labels", "labels.npy", "--bootstrap", "20", "--method", "minmax"]


@pytest.fixture
def double(request, monkeypatch):
    return Double(getattr(request, "param", "10"), monkeypatch)


def on(*releases):
    return pytest.mark.parametrize("double", releases, indirect=True)


@pytest.fixture
def images(net):
    np.save("images.npy", nets.image(batch=8))
    np.save("labels.npy", np.arange(8))


def sized_net():
    net = nets.Net()
    return net.ending(net.Tanh(net.conv(net.input("x", [1, 2, "height", "width"]), 2, 3), name="y"))


def square(*sides):
    return {"x": [[1, 2, side, side] for side in sides]}


def python(code, interpreter=sys.executable, **variables):
    """Runs the code with the workers' modules, but without the package above them, which needs a newer Python."""
    start = f"import sys; p = sys.modules['twinrun'] = type(sys)(''); p.__path__ = ['{ROOT}/python/twinrun']\n"
    done = subprocess.run(
        [interpreter, "-c", start + code], env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@on(*VERSIONS)
def test_the_conformance_cases(double):
    [result] = twinrun("selftest", "--on", f"{double.name}:precision=fp32", expect="match").json["results"]
    assert (result["backend"]["version"], result["backend"]["settings"]["cuda_driver"]) == (double.version, "11.4")
    lacking = {case["name"] for case in result["cases"] if case["outcome"] != "passed"}
    expected = {f"type {name}" for name in ("float64", "int16", "uint16", "uint32", "uint64")}
    if double.release == "rtx":
        expected |= {"shape that depends on data", "type uint8"}
        assert len(double.events("real build")) >= len(result["cases"]) - len(expected)
    if double.release.startswith("8"):
        expected |= {"type bfloat16", "type int64", "shape as an output", "shape that depends on data"}
        assert all(
            "int32" in case["detail"]
            for case in result["cases"]
            if case["name"] in expected and "shape" in case["name"]
        )
    assert lacking == expected


def test_each_member_of_the_double_is_in_a_real_release(double):
    imitated = json.loads(python("import json, tensorrt, bindings_double as b; print(json.dumps(b.IMITATED))"))
    releases = [json.loads(described_bindings(release)) for release in VERSIONS]
    assert sum(map(len, imitated.values())) > 50
    for owner, members in imitated.items():
        for name, is_method in members.items():
            real = [release[owner]["members"][name] for release in releases if name in release[owner]["members"]]
            assert real, f"{owner}.{name}"
            assert all(bool(each.get("signatures")) == is_method for each in real), f"{owner}.{name}"


@on("8.5")
def test_the_double_refuses_what_its_release_would(double):
    code = """
import pytest, tensorrt as trt
logger = trt.ILogger()
pytest.raises(AttributeError, setattr, trt.Runtime(logger), "engine_host_code_allowed", True)
pytest.raises(AttributeError, getattr, trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")
pytest.raises(TypeError, trt.Builder(logger).create_network, "1")
pytest.raises(TypeError, trt.Builder(logger).create_builder_config().set_flag, 0)
print("refused")"""
    assert python(code) == "refused\n"


@on("8.5")
def test_an_engine_that_lies_on_a_board_with_python_3_8(net, double, board):
    variables = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("DOUBLE_")]
    Path("python").write_text(f'#!/bin/sh\nexec env PYTHONPATH={DOUBLE} {shlex.join(variables)} {board.python} "$@"\n')
    Path("python").chmod(0o755)
    spec = f"tensorrt:host=board,python={Path('python').absolute()}"
    [result] = twinrun("selftest", "--on", spec, expect="match").json["results"]
    assert result["backend"]["settings"]["host.python"].startswith("3.8")
    engine = Path(double.engine(nets.classifier(), BATCHES)).absolute()
    result = twinrun("compare", net[0], "--test", f"{spec},model=board:{engine}", expect="match")
    assert "was made as float32[2,3,12,12]" in result.notes


@pytest.mark.parametrize("release", ["8.5", "8.6", "10", "11"])
def test_the_workers_callbacks_derive_from_the_real_classes(release):
    code = """
import tensorrt as trt
from twinrun.workers import tensorrt_runtime, tensorrt_engine, tensorrt_api
tensorrt_api.load_plugins([])
tensorrt_engine.Profiler()
buffer = tensorrt_engine.Buffer(None, on_host=True)
buffer.notify_shape("y", trt.Dims([2, 0, 3]))
for severity in (trt.ILogger.Severity.INFO, trt.ILogger.Severity.ERROR):
    trt.ILogger.log(tensorrt_api.LOGGER, severity, severity.name)
print(buffer.shape, tensorrt_api.LOGGER.errors)"""
    assert python(code, python_for(release), PYTHONPATH=str(FOLDER / release)) == "(2, 0, 3) ['ERROR']\n"


def test_device_memory_does_not_grow_with_the_runs(double):
    net = nets.Net()
    x = net.input("x", [1000])
    engine = double.engine(net.ending(net.Neg(x), net.NonZero(x)))
    twinrun("run", engine, "--samples", 200, "--no-noise", "--save", "run", expect=0)
    assert 16000 <= max(event["bytes"] for event in double.events("memory")) < 16100


def test_an_engine_is_freed_when_the_next_is_built(double):
    net = nets.Net()
    Path("samples").mkdir()
    for size in range(1000, 1010):
        np.save(f"samples/{size}.npy", np.ones(size, np.float32))
    model = net.ending(net.Neg(net.input("x", ["size"]))).save("net.onnx")
    twinrun(
        "run", model, "--on", "tensorrt:precision=fp32", "--inputs", "samples", "--no-noise", "--save", "run", expect=0
    )
    assert len(double.events("build")) == 10
    assert max(event["bytes"] for event in double.events("memory")) < 8100


def test_seeded_shapes_come_from_the_profile_and_other_sizes_stay_in_it(double):
    engine = double.engine(sized_net(), square(8, 20, 20))
    result = twinrun("compare", sized_net().save("net.onnx"), engine, "--vary-shapes", expect="match")
    assert "was made as float32[1,2,20,20]" in result.notes
    assert [check["name"] for check in result.comparison["checks"]] == ["as_configured", "other_shapes"]
    assert "float32[1,2,20,20]" in " ".join(
        twinrun("run", engine, "--no-noise", "--save", "run", expect=0).json["notes"]
    )


@on("8.6", "11")
def test_the_profile_that_fits_is_chosen_with_its_formats(double):
    profiles = square(4, 8, 16), square(8, 16, 32), square(40, 40, 40)
    engine = double.engine(sized_net(), *profiles, hwc={"x": [1], "y": [1, 2]})
    Path("samples").mkdir()
    for place, side in enumerate([9, 15, 40, 4]):
        np.save(f"samples/{place}.npy", np.random.default_rng(side).random((1, 2, side, side), np.float32))
    twinrun("compare", sized_net().save("net.onnx"), engine, "--inputs", "samples", expect="match")
    assert [event["index"] for event in double.events("profile")] == [1, 2, 0]
    message = twinrun("run", engine, "--shape", "1x2x36x36", "--save", "run", expect=2).error["message"]
    assert "fits 'x' [1, 2, 36, 36]. It takes 'x' from [1, 2, 4, 4] to [1, 2, 16, 16]; or" in message


def test_a_wrong_engine_is_a_mismatch(net, double):
    engine = double.engine(nets.classifier(lambda net, y: net.Mul(y, 1.01)), BATCHES)
    twinrun("compare", net[0], engine, *net[1:], expect="mismatch")


@on("8.5", "10")
def test_a_missing_plugin_is_named_and_its_library_supplies_it(net, double):
    arguments = ["compare", net[0], double.engine(nets.classifier(), BATCHES, plugin="PillarScatter"), *net[1:]]
    message = twinrun(*arguments, expect=3).error["message"]
    assert "it needs the plugin PillarScatter; name that library with plugin=" in message
    assert "another release" not in message
    source = "void PillarScatter(void) {} void setLoggerFinder(void) {}"
    subprocess.run([os.environ["CC"], "-shared", "-xc", "-", "-o", "pillars.so"], input=source, text=True, check=True)
    twinrun(*arguments, "--test", "tensorrt:plugin=pillars.so", expect="match")
    assert bool(double.events("load_library")) == (double.release != "8.5")
    Path("pillars.so").write_text("for another processor")
    error = twinrun(*arguments, "--test", "tensorrt:plugin=pillars.so", expect=3).error
    assert "It must be built for this machine" in error["message"]


@pytest.mark.parametrize(
    ("double", "facts", "spec", "words"),
    [
        ("10", {"version": "8.6.1"}, "tensorrt", "built by another release than 10.13"),
        ("10", {"context_error": "Error Code 2: OutOfMemory"}, "tensorrt", "no context to run it in: the GPU has too"),
        ("8.6", {"implicit_batch": True}, "tensorrt", "implicit batch axis"),
        ("10", {}, "tensorrt:device=3", "no GPU number 3: cuDeviceGet failed: invalid device ordinal"),
    ],
    indirect=["double"],
)
def test_an_engine_that_cannot_run_is_explained(double, facts, spec, words):
    engine = double.engine(nets.classifier(), BATCHES, **facts)
    assert words in twinrun("run", engine, "--on", spec, "--save", "run", expect=3).error["message"]


def test_a_full_device_is_an_error(double, monkeypatch):
    monkeypatch.setenv("DOUBLE_MEMORY", "1000")
    engine = double.engine(nets.classifier(), BATCHES)
    assert "out of memory" in twinrun("run", engine, "--save", "run", expect=3).error["message"]


@on("8.6")
def test_int64_goes_through_tensorrt_8_as_int32(double):
    net = nets.Net()
    model = net.ending(net.Neg(net.input("ids", [3], np.int64))).save("net.onnx")
    np.save("small.npy", [1, -2, 3])
    np.save("large.npy", [1, 2**40, 3])
    twinrun("compare", model, "--test", "tensorrt:precision=fp32", "--inputs", "small.npy", expect="match")
    error = twinrun("compare", model, "--test", "tensorrt", "--inputs", "large.npy", expect=3).error
    assert "beyond int32" in error["message"]


def test_a_saved_torch2trt_module_runs_as_its_engine_in_the_modules_order(double, monkeypatch):
    monkeypatch.syspath_prepend(DOUBLE)
    from torch2trt import TRTModule

    def model(*names):
        net = nets.Net()
        inputs = {name: net.input(name, [3]) for name in names}
        outputs = {names[0]: "Sub", names[1]: "Div"} if names[0] == "a" else {names[1]: "Sub", names[0]: "Div"}
        first, second = (inputs[name] for name in sorted(names))
        return net.ending(*(getattr(net, outputs[name])(first, second, name=f"{name}_out") for name in names))

    engine = Path(double.engine(model("input_1", "input_0"))).read_bytes()
    module = TRTModule(engine, ["input_0", "input_1"], ["input_0_out", "input_1_out"])
    torch.save(module.state_dict(), "net_trt.pth")
    twinrun("compare", model("a", "b").save("net.onnx"), "net_trt.pth", "--test", "tensorrt", expect="match")


def named_net():
    net = nets.Net()
    x = net.Relu(net.conv(net.input("image", ["batch", 3, 12, 12]), 3, 6, "/stem/conv/Conv"), name="/stem/Relu")
    x = net.Tanh(net.conv(x, 6, 10, "/layer1/layer1.0/conv1/Conv"), name="/act/Tanh")
    return net.ending(net.ReduceMean(x, axes=[2, 3], keepdims=0, name="/pool/ReduceMean"))


def layer_times(*arguments):
    result = twinrun("bench", *arguments, "--profile", "--iterations", 5, "--warmup", 1, expect=0)
    return {each["description"].partition("(")[0]: each["ms"] for each in result.json["results"][0]["layers"]}


@on("8.5", "10")
def test_bench_gives_the_layers_under_the_modules_names(images, double):
    twinrun("quantize", named_net().save("net.onnx"), *DATA, "--symmetric", "-o", "int8.onnx", expect=0)
    expected = {"stem.conv: Conv": 1, "layer1.0.conv1: Conv": 1, "Reformat, of the runtime's own making": 0.25}
    for model in ("net.onnx", "int8.onnx"):
        times = layer_times(model, "--on", "tensorrt")
        assert {name: ms for name, ms in times.items() if ms > 0.2} == pytest.approx(expected)
    times = layer_times(double.engine(named_net(), BATCHES, detailed=False))
    assert (times["stem.conv: layer"], times["act: layer"]) == pytest.approx((1, 0.125))


def test_the_profile_file_keeps_its_fields(net, double):
    twinrun("run", *net, "--on", "tensorrt:profile=layers.json", "--no-noise", "--save", "run", expect=0)
    written = json.loads(Path("layers.json").read_text())
    hold("json/tensorrt_profile.txt", [f"{key} present" for key in written], lambda fact: fact.split()[0])
    assert written["layer_ms"]["stem"] == 1


@pytest.mark.parametrize(
    ("double", "precision", "flags"),
    [("8.5", "fp32", ["INT8"]), ("10", "fp16", ["FP16", "INT8", "TF32"]), ("10", "tf32", ["TF32"])],
    indirect=["double"],
)
def test_a_weakly_typed_network_with_qdq_gets_the_int8_flag(net, double, precision, flags):
    arguments = ["--on", f"tensorrt:precision={precision}", *net[1:], "--no-noise"]
    twinrun("run", nets.convert("net.onnx", "int8"), *arguments, "--save", "int8", expect=0)
    twinrun("run", "net.onnx", *arguments, "--save", "float", expect=0)
    built = [event["flags"] for event in double.events("build")]  # A lowered precision is followed by a run at fp32.
    assert (built[0], built[len(built) // 2]) == (flags, [flag for flag in flags if flag != "INT8"])


@on("8.6")
def test_a_model_that_computes_in_fp16_gets_the_flag_in_tensorrt_8(images, double):
    twinrun("quantize", "net.onnx", *DATA[:-2], "--to", "fp16", "-o", "fp16.onnx", expect=0)
    twinrun("run", "fp16.onnx", "--on", "tensorrt", "--inputs", "sample.npz", "--no-noise", "--save", "run", expect=0)
    assert "FP16" in double.events("build")[0]["flags"]


@pytest.mark.parametrize("least", [1, 3])
def test_eval_takes_batches_that_the_profile_holds(images, double, least):
    engine = double.engine(nets.classifier(), {"image": [[rows, 3, 12, 12] for rows in (least, 3, 3 + least // 3)]})
    np.save(
        "labels.npy", onnxruntime.InferenceSession("net.onnx").run(None, {"image": np.load("images.npy")})[0].argmax(1)
    )
    assert twinrun("eval", engine, *DATA[:-2], expect=0).metrics["top1"] == 1


@on("8.6", "11")
def test_the_calibration_cache_names_the_release_that_it_is_made_on(images, double):
    arguments = ["quantize", "net.onnx", *DATA, "--on", "tensorrt", "--tensorrt-cache", "cache"]
    if double.release == "11":
        assert "have no calibrator" in twinrun(*arguments, expect=2).error["message"]
        assert not Path("cache").exists()
    else:
        twinrun(*arguments, expect=0)
        assert Path("cache").read_text().startswith("TRT-8601-EntropyCalibration2\n")


@on("rtx")
def test_the_real_builder_takes_what_quantize_writes(images, double):
    result = twinrun("quantize", "net.onnx", *DATA, "--on", double.name, "-o", "int8.onnx", expect=0)
    assert (result.json["weight_bits"], result.json["provenance"]["settings"]["symmetric"]) == (8, "yes")
    assert {"QUANTIZE", "DEQUANTIZE"} <= set(double.events("real build")[-1]["types"])
    arguments = ["--on", double.name, "--inputs", "sample.npz", "--no-noise", "--save"]
    twinrun("quantize", "net.onnx", *DATA[:-2], "--to", "fp16", "-o", "fp16.onnx", expect=0)
    twinrun("run", "fp16.onnx", *arguments, "half", expect=0)
    # What quantize writes for a CPU is refused, which is why the back end decides.
    twinrun("quantize", "net.onnx", *DATA, "-o", "uint8.onnx", expect=0)
    assert twinrun("run", "uint8.onnx", *arguments, "unsigned", expect=3).error["stage"] in ("import", "compile")


@on("rtx")
@pytest.mark.parametrize("model", ["net.onnx", "int8.onnx"])
def test_the_real_builder_takes_the_graph_that_stands_for_the_fp16_flag(images, double, model):
    twinrun("quantize", "net.onnx", *DATA, "--symmetric", "-o", "int8.onnx", expect=0)
    python(f"""
import numpy as np, pathlib
from twinrun.workers import tensorrt_rtx_runtime
from twinrun.workers.tensorrt_builder import build
build(pathlib.Path("{model}"), dict(np.load("sample.npz")), "fp16")""")
    assert "CAST" in double.events("real build")[0]["types"]


@on("rtx")
def test_the_real_builder_takes_the_cuts_of_locate(net, double):
    wrong = onnx.load("net.onnx")
    next(node for node in wrong.graph.node if node.name == "leaky").attribute[0].f = 0.3
    onnx.save(wrong, "wrong.onnx")
    spec = f"{double.name}:precision=fp32"
    assert twinrun("locate", net[0], "wrong.onnx", *net[1:], "--test", spec, expect="mismatch").culprits == [["leaky"]]
    before = len(double.events("real build"))
    result = twinrun("compare", *net, "--test", spec, "--layers", expect="match")
    assert len(result.comparison["layers"]) > 5
    assert len(double.events("real build")) > before + 1


@on("rtx")
def test_the_double_names_and_places_inputs_as_the_real_parser_does(double):
    net = nets.Net()
    x, size = net.input("x", [2, 3]), net.input("size", [2], np.int64)
    net.ending(net.Reshape(x, size), x).save("net.onnx")
    code = """
import onnx, tensorrt_rtx as trt, graph_double
logger = trt.Logger()
network = trt.Builder(logger).create_network(0)
assert trt.OnnxParser(network, logger).parse_from_file("net.onnx")
print([(each.name, each.is_shape_tensor) for each in map(network.get_input, range(2))])
print([(each.name, each.is_shape) for each in graph_double.ports_of(onnx.load("net.onnx").graph)[:2]])"""
    assert python(code).splitlines()[-2:] == ["[('__x', False), ('size', True)]"] * 2


@on("rtx")
def test_the_real_parsers_errors_are_those_of_the_model_at_hand(double):
    nets.classifier(lambda net, y: net.Scatter3d(y, name="last", domain="example")).save("custom.onnx")
    error = twinrun("run", "custom.onnx", "--on", double.name, "--save", "run", expect=3).error
    assert (error["stage"], error["node"]) == ("import", "last")
    assert "name that library with plugin=" in error["message"]
    net = nets.Net()
    net.ending(net.Reshape(net.input("x", ["size"]), np.int64([7, 11]), name="second")).save("net.onnx")
    code = """
import numpy as np, pytest
from twinrun.workers import tensorrt_rtx_runtime as worker, wire
pytest.raises(wire.StageError, worker.load, wire.Request("load", "custom.onnx"))
session = worker.load(wire.Request("load", "net.onnx"))
print(pytest.raises(wire.StageError, session.run, [wire.from_array("x", np.ones(5, np.float32))]).value)"""
    message = python(code)
    assert "could not build" in message
    assert "second" in message
    assert "Scatter3d" not in message
    assert "last" not in message
