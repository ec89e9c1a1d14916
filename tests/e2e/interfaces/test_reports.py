"""The command line's contract: statuses, files, and users' text."""

import json
import os
import pty
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import nets
from harness import PROGRAM, fake, twinrun

HOSTILE = '</testcase>"&\x1b[2J\x01 日本'


def plain(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)


def test_one_result_in_three_forms_with_names_as_text(net):
    nets.classifier(lambda net, y: net.Neg(y, name=HOSTILE)).save("net.onnx")
    tests = ["--test", "onnxruntime", "--test", fake(nodes={"tanh": "scale"}), "--test", "exec:false {outputs}"]
    done = plain("compare", *net, *tests, "--json", "r.json", "--junit", "r.xml")
    assert (done.returncode, done.stderr) == (1, "")
    assert [line.split()[0] for line in done.stdout.splitlines() if " against onnxruntime" in line] == [
        "MATCH",
        "MISMATCH",
        "ERROR",
    ]
    assert "\x1b" not in done.stdout
    assert "\\x1b[2J\\x01 日本" in done.stdout
    result = json.loads(Path("r.json").read_text())
    assert (result["schema_version"], result["comparisons"][1]["checks"][0]["outputs"][0]["name"]) == (1, HOSTILE)
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert [[child.tag for child in case] for case in suite.iter("testcase")] == [[], ["failure"], ["error"]]
    assert '</testcase>"&' in suite.find("testcase/failure").text


def test_values_that_are_not_finite_are_strings(net):
    output = twinrun("compare", *net, "--test", fake(nodes={"logits": "nan"}), expect="mismatch").outputs[0]
    assert (output["noise_ratio"], output["max_abs"]["test"]) == ("inf", "nan")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "MODEL is required"),
        (["net.onnx", "--no-such-flag"], "--no-such-flag"),
        (["net.onnx", "--atol", "-1"], "at least 0"),
        (["net.onnx", "--precision", "fp8"], "fp32, tf32, fp16"),
        (["net.onnx", "--shape", "image=1x3"], "float32[batch,3,12,12]"),
        (["missing.onnx"], "no such file"),
        (
            ["net.onnx", "--test", "exec:touch started {outputs}", "--junit", "no/folder.xml"],
            "cannot write no/folder.xml",
        ),
    ],
)
def test_bad_usage_is_status_2_with_the_json_written(net, arguments, words):
    result = twinrun("compare", *arguments, expect=2)
    assert result.json["verdict"] == "error"
    assert words in result.error["message"]
    assert words in result.stderr
    assert not Path("started").exists()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_and_progress_are_for_terminals(net, no_color):
    ours, theirs = pty.openpty()
    subprocess.run(
        [PROGRAM, "compare", *net],
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "NO_COLOR": no_color},
    )
    shown = os.read(ours, 1 << 16).decode()
    assert "Comparing 0/1" in shown
    assert ("\x1b[1;32mMATCH" in shown) == (no_color == "")


@pytest.mark.slow
def test_inspect_and_backends(net):
    shown = twinrun("inspect", "net.onnx", expect=0).json
    assert shown["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 3, 12, 12]}]
    assert (shown["outputs"][0]["name"], shown["operators"]["Conv"], shown["precision"]) == ("logits", 3, "fp32")
    ready = {each["name"] for each in twinrun("backends", expect=0).json["backends"] if each["available"]}
    assert ready >= {"onnxruntime", "openvino", "torch", "onnx-reference", "iree", "opencv", "exec"}


@pytest.mark.parametrize("flags", [["--json", "./net.onnx"], ["--junit=sample.npz"]])
def test_a_result_is_not_written_over_an_input(net, flags):
    before = [Path(name).read_bytes() for name in ("net.onnx", "sample.npz")]
    done = plain("compare", *net, *flags)
    assert (done.returncode, "would be written over" in done.stderr) == (2, True)
    assert [Path(name).read_bytes() for name in ("net.onnx", "sample.npz")] == before
