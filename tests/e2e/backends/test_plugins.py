"""Back ends that other packages add through an entry point, and the ways in for an unknown kind of file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nets
from cases import manifest
from harness import ROOT, twinrun

# ONNX Runtime, on a model whose LeakyRelu gets the wrong slope unless the option says otherwise.
SLOPED = """
import numpy as np, onnx, onnxruntime
from twinrun.plugin import Backend, Input, InputError, Model
open("imported", "w").close()

class Loaded(Model):
    def __init__(self, source):
        model = onnx.load(source.path)
        for node in model.graph.node:
            if node.op_type == "LeakyRelu" and source.options.get("fuse") != "off":
                node.attribute[0].f *= 2
        self.session, self.names = onnxruntime.InferenceSession(model.SerializeToString()), source.output_names
    def run(self, inputs):
        return dict(zip(self.names, self.session.run(self.names, inputs)))

class Sloped(Backend):
    version, takes_onnx, options, no_optimizer = "2.5", True, {"fuse": ["on", "off"]}, ("fuse", "off")
    def load(self, source):
        return Loaded(source)

class Scaled(Model):
    inputs, device = [Input("x", "float32", [-1, 3])], "NPU"
    def __init__(self, factor, precision):
        self.factor, self.precision = factor, precision
    def run(self, inputs):
        return {"y": (inputs["x"] * self.factor).astype("f2" if self.precision == "fp16" else "f4").astype("f4")}

class Factor(Backend):
    options, full_precision = {"precision": []}, ("precision", "fp32")
    def load(self, source):
        if not source.path.read_text().isdigit():
            raise InputError("it holds no factor")
        return Scaled(int(source.path.read_text()), source.options.get("precision", "fp16"))
"""


@pytest.fixture
def installed(monkeypatch):
    """A package as pip leaves it."""
    Path("site/vendor-1.2.dist-info").mkdir(parents=True)
    Path("site/vendor-1.2.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: vendor\nVersion: 1.2\n")
    entries = ["sloped = vendor:Sloped", "factor = vendor:Factor", "broken = absent:X", "onnxruntime = vendor:Sloped"]
    Path("site/vendor-1.2.dist-info/entry_points.txt").write_text("\n".join(["[twinrun.backends]", *entries]))
    Path("site/vendor.py").write_text(SLOPED)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)


@pytest.mark.slow
def test_the_example_for_mnn(monkeypatch):
    assert len((ROOT / "examples/mnn_backend/twinrun_mnn.py").read_text().splitlines()) < 60
    shutil.copytree(ROOT / "examples/mnn_backend", "source")
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, "./source"], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)
    for name, factor in (("net.onnx", 1), ("wrong.onnx", 1.01)):
        net = nets.Net()
        weights = np.random.default_rng(0).standard_normal((4, 3, 1, 1), np.float32) * np.float32(factor)
        net.ending(net.Relu(net.Conv(net.input("x", [1, 3, 6, 6]), weights))).save(name)
    result = twinrun("compare", "net.onnx", "--test", "mnn:threads=2", "--layers", expect="match")
    assert (result.comparison["test"]["version"][0], len(result.comparison["layers"])) == ("3", 2)
    twinrun("compare", "net.onnx", "wrong.onnx", "--test", "mnn", expect="mismatch")


@pytest.mark.slow
def test_plugins_are_listed_and_replace_no_built_in(installed):
    rows = twinrun("backends", expect=0).json["backends"]
    listed = {row["name"]: row for row in rows}
    assert len(listed) == len(rows)
    assert (listed["sloped"]["version"], listed["sloped"]["detail"]) == ("2.5", "from the package vendor 1.2")
    assert (listed["broken"]["available"], "No module named 'absent'" in listed["broken"]["detail"]) == (False, True)
    assert listed["onnxruntime"]["version"].startswith("1.")


@pytest.mark.slow
def test_locate_cuts_for_a_plugin_that_takes_onnx(installed, net):
    result = twinrun("locate", *net, "--test", "sloped", expect="mismatch")
    assert (result.culprits, result.causes) == ([["leaky"]], ["optimizer"])
    twinrun("compare", *net, "--test", "sloped:fuse=off", expect="match")


@pytest.mark.slow
def test_a_plugin_that_only_another_machine_has(installed, net, board, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    Path("python").write_text(f'#!/bin/sh\nPYTHONPATH={Path("site").resolve()} exec {board.python} "$@"\n')
    Path("python").chmod(0o755)
    spec = f"sloped:host=board,python={Path('python').resolve()}"
    result = twinrun("locate", *net, "--test", spec, expect="mismatch")
    assert (result.culprits, result.comparison["test"]["settings"]["host"]) == ([["leaky"]], "board")
    twinrun("compare", *net, "--test", f"{spec},fuse=off", expect="match")
    assert (
        "Install its package there"
        in twinrun("compare", *net, "--test", "sloped:host=board", expect=2).error["message"]
    )


def test_a_plugin_with_a_format_and_a_precision_of_its_own(installed):
    net = nets.Net()
    net.ending(net.Mul(net.input("x", [2, 3]), np.float32(3))).save("net.onnx")
    for text, expect in (("3", "match"), ("4", "mismatch"), ("many", 2)):
        Path("net.npu").write_text(text)
        result = twinrun("compare", "net.onnx", "net.npu", "--test", "factor", expect=expect)
        if expect == "match":
            assert [check["precision"] for check in result.comparison["checks"][:2]] == ["fp16", "fp32"]
            assert result.comparison["test"]["device"] == "NPU"
    assert "it holds no factor" in result.error["message"]


@pytest.mark.parametrize(
    ("spec", "status", "words"),
    [
        ("sloped:fuse=maybe", 2, "it takes on, off"),
        ("sloped:fusion=on", 2, "has no option 'fusion'"),
        ("slopd", 2, "the nearest is sloped"),
        ("broken", 3, "absent:X cannot be used"),
    ],
)
def test_mistakes_are_named(installed, net, spec, status, words):
    assert words in twinrun("compare", *net, "--test", spec, expect=status).error["message"]


def test_a_manifest_needs_allow_code_for_a_plugin(installed, net):
    manifest(["net.onnx"], backends=["sloped:fuse=off"])
    assert "from the package vendor 1.2" in twinrun("suite", "zoo.yaml", expect=2).error["message"]
    assert not Path("imported").exists()
    twinrun("suite", "zoo.yaml", "--allow-code", expect="match")
    assert Path("imported").exists()


def test_an_unknown_kind_of_file_is_answered_with_the_ways_in():
    Path("net.kmodel").touch()
    message = twinrun("inspect", "net.kmodel", expect=2).error["message"]
    assert [way for way in ("--test", "entry point", "exec:", "callable", "diff --layers") if way not in message] == []
