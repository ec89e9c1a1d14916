"""version= and bisect, on wheels that the tests make and hand to the real pip, and on the real releases."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import converters
import twinrun as api
from cases import manifest
from harness import script, twinrun
from nets import Net
from other_releases import NEWEST_LIBRARY, NEWEST_ONNXRUNTIME

pytestmark = pytest.mark.slow

# The environment's ONNX Runtime under another number, without its C library, and with a fault if it is told so.
PACKAGE = """
import sys
own = sys.modules.pop("onnxruntime")
sys.path.remove(own.__path__[0].rpartition("/")[0])
import onnxruntime as real
real.__version__, Session = VERSION, real.InferenceSession
def load(path, *more):
    if FAULT == "refuses":
        raise RuntimeError("Unsupported model IR version")
    if FAULT == "once":
        open("loaded", "x").close()
    if FAULT == "slope":
        import onnx
        model = onnx.load(path)
        for node in model.graph.node:
            if node.op_type == "LeakyRelu":
                node.attribute[0].f *= 2
        path = model.SerializeToString()
    return Session(path, *more)
real.InferenceSession = load
"""


def make_wheel(version, fault="", files=None):
    with zipfile.ZipFile(f"wheels/onnxruntime-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("onnxruntime/__init__.py", f"VERSION, FAULT = {version!r}, {fault!r}\n{PACKAGE}")
        for name, path in (files or {}).items():
            wheel.write(path, name)
        info = f"onnxruntime-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def publish(monkeypatch):
    """Makes the releases 0.1, 0.2 and so on, each with its fault. pip knows no others."""
    Path("wheels").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", os.path.abspath("wheels"))

    def make(*faults):
        for number, fault in enumerate(faults, 1):
            make_wheel(f"0.{number}", fault)

    return make


def tried(result):
    return {each["version"]: each["verdict"] for each in result.json["releases"]}


def test_a_release_is_installed_once_and_listed_and_pruned(publish, net):
    publish("", "slope")
    sound = twinrun("compare", *net, "--test", "onnxruntime:version=0.1", expect="match")
    assert sound.comparison["test"]["version"] == "0.1"
    twinrun("compare", *net, "--test", "onnxruntime:version=0.2", expect="mismatch")
    shutil.rmtree("wheels")
    twinrun("compare", *net, "--test", "onnxruntime:version=0.2", "--offline", expect="mismatch")
    items = twinrun("cache", "verify", expect=0).json["items"]
    assert {(each["kind"], each["source"], each["state"]) for each in items} == {
        ("release", f"pip install onnxruntime=={version}", "whole") for version in ("0.1", "0.2")
    }
    twinrun("cache", "prune", "--max-size", "0", expect=0)
    gone = twinrun("compare", *net, "--test", "onnxruntime:version=0.2", "--offline", expect=3)
    assert "is not in the cache" in gone.error["message"]


def test_a_wheel_with_a_library_runs_in_the_native_worker(publish, net):
    NEWEST_ONNXRUNTIME.install()
    make_wheel("0.1", "refuses", {f"onnxruntime/capi/{NEWEST_LIBRARY.name}": NEWEST_LIBRARY})
    result = twinrun("compare", *net, "--test", "onnxruntime:version=0.1", expect="match")
    assert result.comparison["test"]["version"] == NEWEST_ONNXRUNTIME.version


def test_what_cannot_be_installed_is_named_and_leaves_nothing(publish, net):
    def message(spec, status):
        return twinrun("compare", *net, "--test", f"onnxruntime:{spec}", expect=status).error["message"]

    assert "probably offline" in message("version=0.1", 3)
    assert "probably offline" in twinrun("bisect", *net, expect=3).error["message"]
    publish("", "")
    Path("wheels/onnxruntime-0.3.tar.gz").write_text("It would have to be built.")
    assert "no wheel of onnxruntime 0.3 for this Python. It has 0.1, 0.2" in message("version=0.3", 2)
    Path("wheels/onnxruntime-0.2-py3-none-any.whl").write_text("cut short")
    assert "pip could not install onnxruntime 0.2" in message("version=0.2", 3)
    assert "the number of one release" in message("version=--pre", 2)
    assert "leave one out" in message("version=0.1,host=board", 2)
    assert "It has 0.1, 0.2" in twinrun("bisect", *net, "--from", "9", expect=2).error["message"]
    assert "Name one of those" in twinrun("bisect", *net, "--test", "opencv", expect=2).error["message"]
    zoo = manifest([{"model": "net.onnx"}], backends=["onnxruntime:version=0.1"])
    assert "--allow-code" in twinrun("suite", zoo, expect=2).error["message"]
    assert twinrun("cache", "list", expect=0).json["items"] == []


def test_bisect_finds_where_a_fault_begins_and_locates_it(publish, net):
    publish(*[""] * 5, *["slope"] * 4)
    result = twinrun("bisect", *net, "--repro", "repro", expect="mismatch")
    assert (result.json["change"], len(tried(result))) == ({"before": "0.5", "after": "0.6", "skipped": []}, 5)
    assert [result.comparison[side]["version"] for side in ("reference", "test")] == ["0.5", "0.6"]
    assert result.culprits == [["leaky"]]
    assert [node.op_type for node in onnx.load("repro/model.onnx").graph.node] == ["LeakyRelu"]


def test_bisect_finds_where_a_fault_ends_past_releases_that_refuse_the_model(publish, net):
    publish("refuses", "slope", "refuses", "")
    result = api.bisect("net.onnx", inputs="sample.npz", to="0.4")
    assert result.json["change"] == {"before": "0.2", "after": "0.4", "skipped": ["0.3"]}
    assert "The fault ends between" in result.report
    assert "0.3: RuntimeError: Unsupported model IR version" in result.report


def test_bisect_is_no_match_if_the_newest_release_refuses_the_model(publish, net):
    publish("", "refuses")
    assert (
        "0.1 matches, and no later release" in twinrun("bisect", *net, expect="inconclusive").json["report"]["summary"]
    )


def test_bisect_tells_of_a_change_that_the_precision_allows(publish):
    publish("", "slope")
    net = Net()
    x = net.input("x", [256])
    net.ending(net.Add(net.LeakyRelu(x, alpha=0.001), x)).save("net.onnx")
    result = twinrun("bisect", "net.onnx", "--precision", "bf16", "--quick", expect="match")
    assert "The answers do change between 0.1 and 0.2" in " ".join(result.json["notes"])
    assert "which rounding at this precision explains" in " ".join(result.json["notes"])
    notes = " ".join(twinrun("bisect", "net.onnx", "--atol", 1, expect="match").json["notes"])
    assert ("which the given tolerance allows" in notes, "rounding" in notes) == (True, False)


def test_bisect_says_so_if_the_two_releases_could_not_be_compared(publish, net):
    publish("once", "slope")
    result = twinrun("bisect", *net, expect="mismatch")
    assert "0.2 could not be compared with 0.1 itself" in " ".join(result.json["notes"])
    assert result.culprits == [["leaky"]]
    (releases,) = result.json["report"]["sections"][-1]["figures"]
    assert [(bar["label"], bar["stands_out"]) for bar in releases["bars"]] == [("0.1", False), ("0.2", True)]


def test_bisect_runs_the_reference_once_for_all_releases(publish):
    publish("", "", "")
    net = Net()
    net.ending(net.Neg(net.input("x", [4]))).save("net.onnx")
    np.save("x.npy", np.arange(4, dtype=np.float32))
    arguments = ["net.onnx", "--inputs", "x.npy", "--ref", script("open('runs', 'a').write('.'); save(-x['x'])")]
    twinrun("compare", *arguments, expect="match")
    once = Path("runs").read_text()
    result = twinrun("bisect", *arguments, expect="match")
    assert (result.json["change"], tried(result)) == (None, dict.fromkeys(["0.1", "0.2", "0.3"], "match"))
    assert Path("runs").read_text() == 2 * once


@pytest.mark.large
def test_the_real_release_that_ends_the_fusion_of_pad_and_max_pool():
    net = Net()
    padded = net.Pad(net.input("x", [1, 2, 8, 8]), np.array([0, 0, 1, 1, 0, 0, 1, 1]))
    net.ending(net.MaxPool(padded, kernel_shape=[3, 3])).save("net.onnx")
    np.save("x.npy", -np.random.default_rng(0).random((1, 2, 8, 8), np.float32))
    result = twinrun("bisect", "net.onnx", "--inputs", "x.npy", "--to", "1.32.0", expect="mismatch")
    change = result.json["change"]
    assert (tried(result)[change["before"]], tried(result)[change["after"]]) == ("mismatch", "match")
    assert (len(tried(result)) <= 8, change["skipped"]) == (True, [])
    assert "Pad_Fusion" in result.comparison["causes"][0]["evidence"]


@pytest.mark.large
def test_the_real_release_that_made_average_pool_agree_with_pytorch():
    pool, x = torch.nn.AvgPool2d(3, 2, ceil_mode=True).eval(), torch.zeros(1, 2, 8, 8)
    torch.export.save(torch.export.export(pool, (x,)), "net.pt2")
    torch.onnx.export(pool, x, "net.onnx", dynamo=False, opset_version=19)
    result = twinrun("bisect", "net.pt2", "net.onnx", "--to", "1.24.2", expect="mismatch")
    assert (result.json["change"]["before"], result.json["change"]["after"]) == ("1.20.1", "1.21.0")


@pytest.mark.large
@pytest.mark.parametrize(
    "spec",
    [
        "onnxruntime:version=1.17.3",
        "openvino:version=2024.1.0",
        "openvino:version=2025.1.0",
        "iree:version=3.10.0",
        "litert:version=1.4.0",
        "ncnn:version=1.0.20250503",
    ],
)
def test_a_real_release_of_each_runtime(spec):
    name, version = spec.split(":version=")
    module, x = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval(), [torch.rand(1, 3, 8, 8).numpy()]
    convert = {"litert": converters.to_litert, "ncnn": converters.to_ncnn}.get(name, converters.to_onnx)
    original = converters.to_onnx(module, x, "original")
    result = twinrun("compare", original, convert(module, x, "net"), "--test", spec, expect="match")
    assert result.comparison["test"]["version"].startswith(version)
