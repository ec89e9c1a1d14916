"""IREE, OpenCV, and the cache of compiled models."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nets
from cases import manifest
from harness import twinrun
from twinrun.workers import compiled_cache


@pytest.mark.slow
def test_a_changed_model_or_option_never_meets_a_stale_module(net):
    def cached(spec="iree"):
        return twinrun("compare", *net, "--test", spec, expect="match").comparison["test"]["settings"]["cached"]

    onnx.save(onnx.load("net.onnx"), "net.onnx", save_as_external_data=True, location="weights")
    assert [cached(), cached()] == ["false", "true"]
    (np.fromfile("weights", np.float32) * 2).tofile("weights")
    assert [cached(), cached("iree:flag=--iree-opt-level=O1")] == ["false", "false"]


def test_a_damaged_entry_is_built_again(net):
    files = [Path("net.onnx")]
    assert compiled_cache.fetch(files, "facts", lambda: b"first") == (b"first", False)
    assert compiled_cache.fetch(files, "facts", lambda: b"second") == (b"first", True)
    [entry] = compiled_cache.folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert compiled_cache.fetch(files, "facts", lambda: b"third") == (b"third", False)


@pytest.mark.slow
def test_a_vmfb_file_loads_directly(net):
    tools = Path(sys.executable).parent
    subprocess.run(
        [tools / "iree-import-onnx", "net.onnx", "-o", "net.mlir"],
        check=True,
        env={**os.environ, "LD_LIBRARY_PATH": f"{sys.prefix}/lib"},
    )
    flags = [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ]
    subprocess.run([tools / "iree-compile", "net.mlir", *flags, "-o", "net.vmfb"], check=True)
    assert twinrun("compare", net[0], "net.vmfb", *net[1:], expect="match").comparison["test"]["backend"] == "iree"
    assert twinrun("run", "net.vmfb", "--shape", "2x5", "--save", "run", expect=3).error["stage"] == "run"
    # A suite takes the reference from the format too.
    case = {"model": "net.onnx", "original": "net.vmfb", "inputs": "sample.npz"}
    [tested] = twinrun("suite", manifest([case]), "--allow-code", expect="match").json["cases"]
    assert "net.vmfb on iree" in tested["message"]


@pytest.mark.slow
def test_a_failure_names_its_stage(net):
    assert twinrun("compare", *net, "--test", "iree:flag=--no-such-flag", expect=3).error["stage"] == "compile"
    model = onnx.load("net.onnx")
    model.graph.node[1].input[0] = "never_made"
    onnx.save(model, "broken.onnx")
    assert twinrun("run", "broken.onnx", "--on", "iree", "--save", "run", expect=3).error["stage"] == "import"


@pytest.mark.slow
def test_a_winograd_kernel_is_called_less_exact_and_not_wrong():
    net = nets.Net()
    net.ending(net.conv(net.input("image", [1, 64, 56, 56]), 64, 64, "conv")).save("net.onnx")
    [culprit] = twinrun("locate", "net.onnx", "--test", "opencv", expect="mismatch").comparison["culprits"]
    assert culprit["detail"].startswith("Less exact, not wrong")
    twinrun("locate", "net.onnx", "--test", "opencv:opt=none", expect="match")


def test_opencv_takes_local_functions_and_shows_layers(net):
    nets.classifier(lambda net, y: net.swish(y)).save("net.onnx")
    layers = twinrun("compare", *net, "--test", "opencv:opt=none", "--layers", expect="match").comparison["layers"]
    assert {layer["status"] for layer in layers} == {"ok"}


@pytest.mark.slow
def test_an_older_onnxruntime_through_lib(net):
    fetch = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "old", "onnxruntime==1.20.1"]
    if subprocess.run(fetch, capture_output=True, env={**os.environ, "PIP_RETRIES": "1"}).returncode != 0:
        pytest.skip("ONNX Runtime 1.20.1 could not be fetched")
    old = "onnxruntime:lib=old/onnxruntime/capi"
    comparison = twinrun("compare", *net, "--ref", old, "--test", "onnxruntime", expect="match").comparison
    assert (comparison["reference"]["version"], comparison["test"]["version"], comparison["scope"]) == (
        "1.20.1",
        "1.24.2",
        "runtime",
    )
    assert comparison["checks"][0]["outputs"][0]["bound"] in ("measured", "none")
