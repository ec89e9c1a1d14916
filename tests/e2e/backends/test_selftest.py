"""twinrun selftest. test_tensorrt_worker.py runs it on TensorRT."""

import shlex
import sys
from pathlib import Path

import junitparser
import pytest

import twinrun as api
from harness import twinrun

# What each back end is known to lack. All other cases must pass.
LACKING = {
    "onnxruntime": set(),
    "openvino": set(),
    "torch": {"layer times"},
    "onnx-reference": {"layer times"},
}


def outcomes(result):
    return {case["name"]: case["outcome"] for case in result["cases"] if case["outcome"] != "passed"}


@pytest.mark.parametrize("backend", LACKING)
@pytest.mark.slow
def test_a_sound_runtime_passes(backend):
    [result] = twinrun("selftest", "--on", backend, expect="match").json["results"]
    assert outcomes(result) == dict.fromkeys(LACKING[backend], "unsupported")
    assert len(result["cases"]) == 23
    assert result["backend"]["version"][0].isdigit()


def test_known_limits_are_skipped_cases_in_the_reports():
    result = api.selftest(on="opencv", junit="junit.xml", html="page.html", markdown="page.md")
    assert outcomes(result.json["results"][0])["empty tensors"] == "unsupported"
    cases = {case.name: case for suite in junitparser.JUnitXml.fromfile("junit.xml") for case in suite}
    assert (cases["convolution"].is_passed, cases["type int64"].is_skipped) == (True, True)
    assert all("it takes no empty tensor" in Path(page).read_text() for page in ("page.html", "page.md"))


@pytest.fixture
def faulty(monkeypatch):
    """The reference evaluator, with a line of Python that runs after each run, and may change `outputs`."""

    def spec(line):
        Path("fault").mkdir()
        Path("fault/sitecustomize.py").write_text(f"""
import os, onnx.reference
real = onnx.reference.ReferenceEvaluator.run
def run(self, names, inputs, *rest, **more):
    outputs, ops = real(self, names, inputs, *rest, **more), [node.op_type for node in self.nodes_]
    {line}
    return outputs
onnx.reference.ReferenceEvaluator.run = run
""")
        monkeypatch.setenv("PYTHONPATH", str(Path("fault").resolve()))
        return "onnx-reference"

    return spec


@pytest.mark.parametrize(
    ("line", "verdict", "found"),
    [
        ("if 'NonZero' in ops: outputs[0] = outputs[0] + 1", "mismatch", {"shape that depends on data": "wrong"}),
        ("if 'Reshape' in ops: outputs[0] = outputs[0].ravel()", "mismatch", {"shape as an input": "wrong"}),
        ("if 'Shape' in ops: outputs[0] = outputs[0] * float('nan')", "mismatch", {"shape as an output": "wrong"}),
        ("if 'NonZero' in ops: os.abort()", "error", {"shape that depends on data": "error"}),
        ("assert 'NonZero' not in ops", "error", {"shape that depends on data": "error"}),
    ],
)
@pytest.mark.slow
def test_a_fault_fails_its_case_alone_even_if_that_is_optional(faulty, line, verdict, found):
    result = twinrun("selftest", "--on", faulty(line), "--on", "onnxruntime", expect=1 if verdict == "mismatch" else 3)
    assert [each["verdict"] for each in result.json["results"]] == [verdict, "match"]
    assert outcomes(result.json["results"][0]) == {**found, "layer times": "unsupported"}


def test_an_absent_runtime_is_an_error():
    [result] = twinrun("selftest", "--on", "tensorrt:python=false", expect=3).json["results"]
    assert [(case["outcome"], case["error"]["stage"]) for case in result["cases"]] == [("error", "start")]


def test_without_any_runtime_nothing_is_shown(monkeypatch, tmp_path):
    monkeypatch.setenv("TWINRUN_LIBEXEC", str(tmp_path))
    result = twinrun("selftest", expect="inconclusive")
    assert "Not here, and not checked: onnxruntime" in result.notes


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("onnxruntime:model=net.onnx", "brings its own models"),
        (f"exec:{shlex.quote(sys.executable)} {{outputs}}", "needs {model}"),
        ("tensort", "the nearest is tensorrt"),
    ],
)
def test_a_bad_spec_is_refused(spec, words):
    assert words in twinrun("selftest", "--on", "onnxruntime", "--on", spec, expect=2).error["message"]
