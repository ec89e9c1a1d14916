"""ONNX Runtime's other providers. Those for GPUs are played by tests/plugins/onnxruntime_gpu.cpp."""

import os
import shutil
import subprocess
from pathlib import Path

import onnxruntime
import pytest

import nets
from harness import PROGRAM, twinrun

PLUGINS = PROGRAM.parents[1] / "plugins"
PROVIDER = f"plugin={PLUGINS}/libonnxruntime_provider.so"


def pip_library(folder, name, *needed):
    Path("site", folder).mkdir(parents=True, exist_ok=True)
    command = [os.environ["CC"], "-shared", f"-Wl,-soname,{name},--no-as-needed", *needed, "-xc", "/dev/null"]
    subprocess.run([*command, "-o", f"site/{folder}/{name}"], check=True)
    return f"site/{folder}/{name}"


@pytest.fixture
def gpu_build(monkeypatch):
    Path("site/onnxruntime/capi").mkdir(parents=True)
    shutil.copy(PLUGINS / "libonnxruntime_gpu.so", "site/onnxruntime/capi/libonnxruntime.so.1")
    [real] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    monkeypatch.setenv("REAL_ONNXRUNTIME", str(real))
    return "onnxruntime:lib=site/onnxruntime/capi"


@pytest.mark.parametrize("folder", ["nvidia/cublas/lib", "nvidia/cu13/lib"])
def test_the_cuda_provider_finds_the_libraries_that_pip_installed(net, gpu_build, folder):
    arguments = ["run", *net, "--on", f"{gpu_build},provider=cuda", "--no-noise", "--save", "run"]
    assert "libcublas.so.99: cannot open" in twinrun(*arguments, expect=3).error["message"]
    pip_library(folder, "libcublas.so.99", pip_library("nvidia/cuda_runtime/lib", "libcudart.so.99"))
    assert twinrun(*arguments, expect=0).json["backend"]["device"] == "CUDA"


def test_cuda_on_the_same_device_stands_behind_the_tensorrt_provider(net, gpu_build):
    pip_library("nvidia/cublas/lib", "libcublas.so.99")
    pip_library("tensorrt_libs", "libnvinfer.so.99")
    spec = f"{gpu_build},provider=tensorrt,ep.device_id=1,ep.trt_fp16_enable=1"
    twinrun("run", *net, "--on", spec, "--no-noise", "--save", "run", expect=0)
    assert Path("providers").read_text().splitlines()[:2] == [
        "TensorRT device_id=1 trt_fp16_enable=1",
        "CUDA device_id=1",
    ]


@pytest.mark.parametrize(("provider", "package"), [("webgpu", "onnxruntime-ep-webgpu"), ("qnn", "onnxruntime-qnn")])
def test_a_provider_that_is_not_installed_names_its_package(net, provider, package):
    result = twinrun("run", *net, "--on", f"onnxruntime:provider={provider}", "--save", "run", expect=3)
    assert f"Install {package} beside it" in result.error["message"]


def test_a_provider_in_a_plugin_runs_its_nodes(net):
    nets.classifier(lambda net, y: net.Neg(y, name="last")).save("net.onnx")
    result = twinrun("locate", *net, "--test", f"onnxruntime:provider=example,{PROVIDER}", expect="mismatch")
    assert result.culprits == [["last"]]
    assert result.comparison["test"]["device"].startswith("Example with ")


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("", 2, "its name with provider="),
        ("provider=other,", 3, "offers no provider 'other'"),
        ("provider=example,", 3, "took none of the model's nodes"),
    ],
)
def test_a_provider_in_a_plugin_never_gives_way_to_the_cpu(net, options, status, words):
    result = twinrun("run", *net, "--on", f"onnxruntime:{options}{PROVIDER}", "--save", "run", expect=status)
    assert words in result.error["message"]
