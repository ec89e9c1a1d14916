"""What every back end must do, checked against NumPy. `scripts/test --gpu` adds those that need a GPU."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

import software_devices
from harness import PROGRAM, descendants, fake, twinrun, wait_until
from nets import Net
from other_releases import NEWEST_LIBRARY, NEWEST_ONNXRUNTIME, WEBGPU

BACKENDS = {
    "onnxruntime": "onnxruntime",
    "onnxruntime-newest": f"onnxruntime:lib={NEWEST_LIBRARY}",
    "openvino": "openvino:precision=fp32",
    "onnx-reference": "onnx-reference",
    "torch": "torch:model=model.py:build",
    "iree": "iree",
    "opencv": "opencv",
    "litert": "litert:model=model.tflite",
    "executorch": "executorch:model=model.pte",
    "ncnn": "ncnn:model=model.ncnn.param,precision=fp32,batch=off",
    "exec": fake(),
}
# The same on another machine, for the runtimes that have a release for Python 3.8.
BACKENDS |= {
    f"{name}-ssh": BACKENDS[name] + ("," if ":" in BACKENDS[name] else ":") + "host=board"
    for name in ("onnxruntime", "openvino", "onnx-reference", "torch", "opencv")
}
# TWINRUN_GPU_PYTHON names the interpreter that has them.
PYTHON = f",python={os.environ['TWINRUN_GPU_PYTHON']}" if "TWINRUN_GPU_PYTHON" in os.environ else ""
GPU_BACKENDS = {
    "tensorrt": f"tensorrt:precision=fp32{PYTHON}",
    "torch-cuda": f"torch:model=model.py:build,device=cuda,precision=fp32{PYTHON}",
    "onnxruntime-cuda": f"onnxruntime:provider=cuda,precision=fp32{PYTHON}",
}
# These are large downloads.
IN_SOFTWARE = {
    "onnxruntime-webgpu": software_devices.WEBGPU_SPEC,
    "onnxruntime-qnn": software_devices.QNN_SPEC,
    "iree-vulkan": software_devices.IREE_SPEC,
    "ncnn-vulkan": BACKENDS["ncnn"] + ",config.use_vulkan_compute=1",
    "onnxruntime-arm": "onnxruntime:host=board",
    "litert-arm": BACKENDS["litert"] + ",host=board",
    "ncnn-arm": BACKENDS["ncnn"] + ",host=board",
}
TYPES = "float64 float32 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split()
# Strict: one that passes fails the run.
KNOWN_FAILURES = {
    ("exec", "bfloat16"): "the fake runtime's ONNX Runtime for Python takes no bfloat16 array",
    ("onnxruntime-ssh", "bfloat16"): "ONNX Runtime for Python takes it from release 1.20, which needs Python 3.10",
    **{(name, "types"): "cv::dnn computes and answers in float32 alone" for name in ("opencv", "opencv-ssh")},
    **{(name, "empty"): "a cv::Mat cannot be empty and have a shape" for name in ("opencv", "opencv-ssh")},
    **{("executorch", name): "its portable kernels have no such type" for name in ("uint16", "uint32", "uint64")},
    **{
        (backend, name): "onnx2tf does not keep this type"
        for backend in ("litert", "litert-arm")
        for name in ("float16", "bfloat16")
    },
    **{(name, "empty"): "an empty Mat is ncnn's sign of a failure" for name in ("ncnn", "ncnn-vulkan", "ncnn-arm")},
    **{(name, "types"): "ncnn answers in float32 alone" for name in ("ncnn", "ncnn-vulkan", "ncnn-arm")},
    ("iree-vulkan", "empty"): "its Vulkan driver refuses an empty buffer",
    ("iree-vulkan", "float64"): "the target has no such type",
    **{("tensorrt", name): "TensorRT has no such type" for name in ("float64", "int16", "uint16", "uint32", "uint64")},
}
# These get a vector of one element in place of a scalar.
NO_SCALARS = {
    "litert": "onnx2tf turns a scalar into a vector",
    "executorch": "its Python binding aborts on an input of no axes",
    "ncnn": "pnnx refuses an input of no axes",
}


def is_remote(backend):
    return backend.endswith(("-ssh", "-arm"))


def runtime_of(backend):
    return backend.partition("-")[0]


@pytest.fixture(
    params=[*BACKENDS, *GPU_BACKENDS, *(pytest.param(name, marks=pytest.mark.large) for name in IN_SOFTWARE)]
)
def backend(request, monkeypatch):
    if request.param in GPU_BACKENDS and not request.config.getoption("--gpu"):
        pytest.skip("it needs an NVIDIA GPU; run scripts/test --gpu on a machine that has one")
    if is_remote(request.param):
        request.getfixturevalue("board")
    if request.param.endswith(("-vulkan", "-webgpu")):
        request.getfixturevalue("lavapipe")
    if request.param == "iree-vulkan":
        monkeypatch.setenv(*software_devices.WIDE_SUBGROUPS)
    if request.param == "onnxruntime-webgpu":
        WEBGPU.install()
    if request.param == "onnxruntime-qnn":
        software_devices.require_qnn()
    if request.param == "onnxruntime-newest":
        NEWEST_ONNXRUNTIME.install()
    return request.param


def expect_known_failure(request, backend, case):
    if (backend, case) in KNOWN_FAILURES:
        request.applymarker(pytest.mark.xfail(reason=KNOWN_FAILURES[backend, case], strict=True))


def convert(backend, torch_code):
    """Makes the file of a back end that reads neither model.onnx nor model.py."""
    if backend not in ("litert", "executorch", "ncnn"):
        return
    import torch

    import converters

    ports = {each.name: each.type.tensor_type for each in onnx.load("model.onnx").graph.input}
    if backend == "litert":
        converters.onnx_to_litert("model.onnx", "model", keep_shape_absolutely_input_names=list(ports))
        return

    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return eval(torch_code)(*inputs)

    examples, dynamic = [], []
    for port in ports.values():
        dtype = getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(port.elem_type).name)
        examples.append(torch.ones([axis.dim_value or 3 for axis in port.shape.dim], dtype=dtype))
        free = [index for index, axis in enumerate(port.shape.dim) if axis.dim_param]
        dynamic.append({index: torch.export.Dim("rows", max=8) for index in free})
    if backend == "executorch":
        converters.to_executorch(Model(), examples, "model", delegate=False, dynamic_shapes=(tuple(dynamic),))
    else:
        converters.to_ncnn(Model(), [each.numpy() for each in examples], "model")


def run_arguments(backend, net, torch_code):
    Path("model.py").write_text(f"import torch\ndef build():\n    return {torch_code}\n")
    model = net.save("model.onnx")
    convert(runtime_of(backend), torch_code)
    spec = {**BACKENDS, **GPU_BACKENDS, **IN_SOFTWARE}[backend]
    if backend.endswith("-arm"):
        spec += f",python={software_devices.arm_python()}"
    return ["run", model, "--on", spec, "--no-noise", "--save", "run"]


def record(backend, net, torch_code, inputs="x.npz"):
    """The result, and each sample's outputs."""
    result = twinrun(*run_arguments(backend, net, torch_code), "--inputs", inputs, expect=0)
    files = map(safetensors.numpy.load_file, sorted(Path("run").glob("*/outputs.*")))
    return result, [[file[port["name"]] for port in result.json["outputs"]] for file in files]


@pytest.mark.slow
def test_every_type_passes_through(backend, request):
    expect_known_failure(request, backend, "types")
    types = [name for name in TYPES if (backend, name) not in KNOWN_FAILURES]
    values = {name: (np.arange(6).reshape(2, 3) * 41).astype(getattr(ml_dtypes, name, name)) for name in types}
    net = Net()
    net.ending(*(net.Transpose(net.input(name, [2, 3], value.dtype)) for name, value in values.items()))
    np.savez("x.npz", **values)
    _, [outputs] = record(backend, net, "lambda *inputs: [x.T for x in inputs]")
    assert [(output.dtype.name, output.tolist()) for output in outputs] == [
        (name, x.T.tolist()) for name, x in values.items()
    ]


@pytest.mark.slow
def test_a_strided_or_fortran_array_gives_what_its_contiguous_copy_gives(backend):
    x = np.random.default_rng(0).standard_normal((4, 6, 5), np.float32)
    spaced = np.repeat(x, 2, axis=1)[:, ::2]
    Path("samples").mkdir()
    for index, variant in enumerate([x, np.asfortranarray(x), spaced, np.asfortranarray(x).astype(">f4")]):
        np.save(f"samples/{index}.npy", variant)
    assert b"'fortran_order': True" in Path("samples/1.npy").read_bytes()
    net = Net()
    net.ending(net.Softmax(net.input("x", x.shape), axis=1))
    _, outputs = record(backend, net, "lambda x: x.softmax(1)", "samples")
    np.testing.assert_allclose(outputs[0][0], np.exp(x) / np.exp(x).sum(1, keepdims=True), atol=1e-5)
    assert [each[0].tobytes() for each in outputs] == [outputs[0][0].tobytes()] * 4


def scale_rows(backend, counts):
    Path("samples").mkdir()
    scalar = [1] if runtime_of(backend) in NO_SCALARS else []
    for rows in counts:
        np.savez(f"samples/{rows}.npz", x=np.ones((rows, 2), np.float32), factor=np.full(scalar, rows + 2, np.float32))
    net = Net()
    x, factor = net.input("x", ["rows", 2]), net.input("factor", scalar)
    net.ending(net.Mul(x, factor), net.Neg(factor))
    result, outputs = record(backend, net, "lambda x, factor: (x * factor, -factor)", "samples")
    assert scalar or [negated.shape for _, negated in outputs] == [()] * len(counts)
    return result, [(scaled.shape, scaled.sum(), negated.item()) for scaled, negated in outputs]


@pytest.mark.slow
def test_several_inputs_and_outputs_scalars_and_changing_shapes(backend):
    result, found = scale_rows(backend, (1, 5))
    assert found == [((1, 2), 6, -3), ((5, 2), 70, -7)]
    report = result.json["backend"]
    assert (report["version"] == NEWEST_ONNXRUNTIME.version) == backend.endswith(("-newest", "-webgpu", "-qnn"))
    assert (software_devices.LAVAPIPE in report["device"]) == backend.endswith(("-vulkan", "-webgpu"))
    assert backend == "exec" or (report["version"][0].isdigit() and report["device"] and report["precision"] == "fp32")


@pytest.mark.slow
def test_empty_tensors(backend, request):
    expect_known_failure(request, backend, "empty")
    assert scale_rows(backend, [0])[1] == [((0, 2), 0, -2)]


@pytest.mark.parametrize(
    ("sent", "words"), [(signal.SIGABRT, "crashed (Aborted)"), (signal.SIGSTOP, "no answer in 4 s")]
)
@pytest.mark.slow
@pytest.mark.cold
def test_a_crash_or_a_hang_is_a_result(backend, sent, words, request):
    net = Net()
    arguments = run_arguments(backend, net.ending(net.Neg(net.input("x", [2, 2]))), "lambda x: -x")
    if backend == "exec":
        # Its program ends with each sample, and a signal that comes as it exits is lost. So the first one lasts.
        arguments[arguments.index("--on") + 1] = fake(before="import time; time.sleep(10)")
    command = [PROGRAM, *arguments, "--shape", "2x2", "--samples", "100000", "--timeout", "4"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:

        def signal_its_worker():
            for pid in descendants(request.getfixturevalue("board").pid if is_remote(backend) else process.pid):
                with suppress(OSError):
                    line = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                    if line[0].endswith("-worker") or (
                        re.search("python|qemu", line[0])
                        and re.search(r"workers\.(serve|remote)|fake_runtime", "".join(line))
                    ):
                        os.kill(pid, sent)
                        return True
            return False

        try:
            wait_until(signal_its_worker)
            assert words in process.communicate(timeout=120)[1]
        finally:
            process.terminate()
    assert (process.returncode, Path("run").exists()) == (3, False)
