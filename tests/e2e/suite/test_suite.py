"""suite: stages, strict expectations, limits, resuming and gates."""

import json
import os
import subprocess
from pathlib import Path

import junitparser
import numpy as np
import pytest

import faults
import nets
import twinrun as api
from cases import OPERATOR_TESTS, endings, manifest, packed, save_case
from harness import PROGRAM, ROOT, fake, script, twinrun, wait_until


@pytest.fixture
def zoo():
    save_case("zoo/right")
    save_case("zoo/wrong", 0.1)
    save_case("zoo/odd", op="Unheard", domain="custom")
    save_case("zoo/broken")
    Path("zoo/broken/model.onnx").write_text("no model")
    return "zoo"


def expect(entries, backend="onnxruntime"):
    Path("zoo/expected.yaml").write_text(json.dumps({"version": 1, "backends": {backend: entries}}))


def test_each_case_ends_at_its_stage(zoo):
    result = twinrun("suite", zoo, "--junit", "r.xml", expect="mismatch")
    assert endings(result) == {
        "broken": "failed error import",
        "odd": "failed unsupported compile",
        "right": "passed passed compare",
        "wrong": "failed mismatch compare",
    }
    (read,) = junitparser.JUnitXml.fromfile("r.xml")
    assert [case.name for case in read if not case.is_passed] == ["broken", "odd", "wrong"]


def test_expectations_are_strict(zoo):
    twinrun("suite", zoo, "--update-expectations", expect="match")
    assert [each.split()[0] for each in endings(twinrun("suite", zoo, "--junit", "r.xml", expect=0)).values()] == [
        "xfailed",
        "xfailed",
        "passed",
        "xfailed",
    ]
    assert [case.is_skipped for case in next(iter(junitparser.JUnitXml.fromfile("r.xml")))] == [True, True, False, True]
    twinrun("suite", zoo, "--on", "onnxruntime:opt=none", expect=1)
    save_case("zoo/wrong")
    assert endings(twinrun("suite", zoo, expect=1))["wrong"] == "xpassed passed compare"
    twinrun("suite", zoo, "--update-expectations", "--only", "wrong", expect=0)
    assert endings(twinrun("suite", zoo, expect=0))["wrong"] == "passed passed compare"
    save_case("zoo/odd", 1)
    assert endings(twinrun("suite", zoo, expect=1))["odd"] == "failed mismatch compare"


def test_a_run_in_which_nothing_ran_is_no_match(zoo):
    expect({"*": {"skip": "slow"}})
    twinrun("suite", zoo, expect="inconclusive")
    expect({"*": {"stage": "compile", "reason": "any"}}, "absent")
    result = twinrun("suite", zoo, "--on", "onnxruntime:lib=/no/lib.so,name=absent", "--only", "right", expect=3)
    assert endings(result) == {"right": "failed absent compile"}


def test_archives_and_their_tolerances():
    save_case("tight", 0.1)
    save_case("loose", 0.1)
    Path("loose/data.json").write_text('{"atol": 0.2, "rtol": 0}')
    for name in ("tight", "loose"):
        Path(f"{name}.tar.gz").write_bytes(packed(name))
    models = ["tight.tar.gz", "loose.tar.gz", {"name": "own", "model": "loose.tar.gz", "atol": 0.01}]
    assert [each["outcome"] for each in api.suite(manifest(models)).json["cases"]] == ["failed", "passed", "failed"]


def test_types_beyond_twinrun_are_counted_apart():
    names = ["test_identity_sequence", "test_optional_get_element_optional_tensor", "test_string_concat", "test_abs"]
    names += ["test_cast_FLOAT_to_INT4", "test_cast_FLOAT_to_FLOAT8E4M3FN"]
    result = api.suite(OPERATOR_TESTS, only=names)
    assert {name: how.split()[1] for name, how in endings(result).items() if name != "test_abs"} == dict.fromkeys(
        set(names) - {"test_abs"}, "twinrun_unsupported"
    )
    assert (result.verdict, result.json["totals"]["twinrun_unsupported"]) == ("match", 5)


@pytest.mark.slow
def test_a_crash_a_hang_and_a_glutton_each_cost_one_case():
    save_case("case")
    backends = {
        "crash": script("import os; os.abort()"),
        "hang": script("import time; time.sleep(600)"),
        "glutton": script("import time; held = np.ones(1 << 27); time.sleep(600)"),
        "sound": "onnxruntime",
    }
    manifest(["case"], backends=backends, timeout=8, memory="400M")
    assert "--allow-code" in twinrun("suite", "zoo.yaml", expect=2).error["message"]
    cases = twinrun("suite", "zoo.yaml", "--allow-code", expect=1).json["cases"]
    assert [each["how"] for each in cases] == ["crash", "timeout", "memory", "passed"]


@pytest.mark.parametrize(
    "keys",
    [
        {"backends": ["exec:touch ran {outputs}"]},
        {"reference": "exec:touch ran {outputs}"},
        {"backends": [{"use": "onnxruntime", "plugin": "ran.so"}]},
        {"backends": [{"use": "iree", "python": "ran"}]},
        {"models": ["code.py:build"]},
        {"models": [{"model": "net.onnx", "original": "pickle.pt"}]},
    ],
)
def test_a_manifest_runs_no_code_unasked(net, keys):
    Path("code.py").write_text("open('ran', 'w')")
    assert "--allow-code" in twinrun("suite", manifest(**{"models": ["net.onnx"], **keys}), expect=2).error["message"]
    assert not Path("ran").exists()


def test_choosing_and_listing():
    models = [
        {"model": f"{name}.onnx", "tags": tags} for name, tags in [("a1", ["small"]), ("a2", []), ("b", ["small"])]
    ]
    models[2]["backends"] = ["ov"]
    manifest(models, backends={"ort": "onnxruntime", "ov": {"use": "openvino", "precision": "fp32"}})

    def listed(**options):
        return [
            f"{each['model']} {each['backend']}" for each in api.suite("zoo.yaml", list=True, **options).json["cases"]
        ]

    assert listed(only="a*", on="ort") == ["a1 ort", "a2 ort"]
    assert listed(tag="small") == ["a1 ort", "a1 ov", "b ov"]
    assert listed(exclude="small") == ["a2 ort", "a2 ov"]
    with pytest.raises(api.InputError, match="nearest name or tag is 'small'"):
        listed(tag="smal")


def test_changes_since_a_baseline(zoo):
    twinrun("suite", zoo, "--exclude", "odd", expect=1)
    Path("before.json").write_text(json.dumps(twinrun("suite", zoo, "--exclude", "odd", expect=1).json))
    save_case("zoo/wrong")
    save_case("zoo/right", 1)
    Path("zoo/broken").rename("gone")
    result = twinrun("suite", zoo, "--baseline", "before.json", expect=1).json
    assert [each["change"] for each in result["cases"]] == ["new", "broke", "fixed"]
    assert result["gone"] == ["broken on onnxruntime"]


def test_a_killed_run_resumes_and_what_changed_runs_again():
    for i in range(4):
        save_case(f"zoo/{i}")
    counting = "import os, time; log = open('runs', 'a'); log.write('.'); log.flush()\n"
    backend = script(counting + "time.sleep(600 * (log.tell() == 3)); save(y=-x['x'])")
    command = ["suite", "zoo", "--on", backend, "--jobs", "1"]
    with subprocess.Popen([PROGRAM, *command]) as process:
        wait_until(lambda: Path("runs").exists() and Path("runs").read_text() == "...")
        process.kill()
    assert twinrun(*command, "--resume", expect="match").json["resumed"] == 2
    assert Path("runs").read_text() == "....."
    save_case("zoo/1", 1)
    assert twinrun(*command, "--resume", expect="mismatch").json["resumed"] == 3


@pytest.mark.slow
def test_a_mismatch_gets_its_culprit_and_reproducer(net):
    manifest(["net.onnx"], backends={"faulty": fake(nodes={"tanh": "scale"}), "sound": "openvino:precision=fp32"})
    faulty, sound = api.suite("zoo.yaml", allow_code=True, locate=True, out="out").json["cases"]
    assert (faulty["culprits"][0]["nodes"], sound["outcome"]) == (["tanh"], "passed")
    assert list(Path(faulty["culprits"][0]["repro"]).glob("*.onnx"))


def test_a_reference_that_fails_blames_no_back_end(net):
    result = twinrun("suite", manifest(["net.onnx"]), "--ref", "exec:false {outputs}", expect=3)
    assert endings(result) == {"net": "failed no_reference compare"}


def test_gates_of_eval_and_bench(net):
    model = nets.classifier().model()
    faults.flip_kernel(model, faults.find_node(model, "Conv"))
    Path("flipped.onnx").write_bytes(model.SerializeToString())
    np.save("x.npy", nets.image(batch=100) * np.random.default_rng(0).normal(0, 4, (100, 3, 1, 1)).astype(np.float32))
    Path("eval.yaml").write_text("model: net.onnx\ndata: x.npy\n")
    models = [
        {"name": "same", "eval": "eval.yaml"},
        {"name": "worse", "model": "flipped.onnx", "original": "net.onnx", "eval": "eval.yaml"},
        {"name": "fast", "model": "net.onnx", "bench": {"max_ms": 1000, "iterations": 200}},
        {"name": "slow", "model": "net.onnx", "bench": {"max_ms": 1e-6, "iterations": 200}},
    ]
    cases = twinrun("suite", manifest(models), expect=1).json["cases"]
    assert [each["how"] for each in cases] == ["passed", "mismatch", "passed", "mismatch"]


def test_a_slip_in_the_manifest_neither_passes_nor_becomes_expected(net):
    nets.classifier(lambda net, y: net.Neg(y)).save("other.onnx")
    nets.classifier(lambda net, y: net.Cast(y, to=8)).save("strings.onnx")
    np.save("x.npy", nets.image(batch=8))
    Path("a.yaml").write_text("model: net.onnx\ndata: x.npy\n")
    Path("b.yaml").write_text("model: net.onnx\ndata: x.npy\nbackends: ['onnxruntime:model=other.onnx']\n")
    save_case("two", 1)
    Path("two/model.onnx").rename("two/a.onnx")
    nets.classifier().save("two/b.onnx")
    slips = [{"model": "other.onnx", "eval": "a.yaml"}, {"eval": "b.yaml"}, {"model": "two/a.onnx"}]
    slips += [{"model": "net.onnx", "inputs": "none.npy"}, {"model": "net.onnx", "original": "none.onnx"}]
    manifest([{"name": str(i), **each} for i, each in enumerate(slips)])
    assert set(endings(twinrun("suite", "zoo.yaml", "--update-expectations", expect=3)).values()) == {
        "failed error fetch"
    }
    twinrun("suite", manifest([{"model": "strings.onnx", "original": "net.onnx"}]), expect="mismatch")


def test_resuming_sees_a_change_that_kept_the_size_and_the_date():
    for error, status in [(0, 0), (1, 1)]:
        for path in Path(save_case("zoo/case", error)).rglob("*"):
            os.utime(path, (0, 0))
        twinrun("suite", "zoo", "--resume", expect=status)


def test_no_file_of_the_users_is_written_over(net):
    Path("mine").mkdir()
    Path("mine/journal.jsonl").write_text("notes")
    before = Path("net.onnx").read_bytes()
    for flags in (["--html", "net.onnx"], ["--out", "mine"]):
        assert "written over" in twinrun("suite", manifest(["net.onnx"]), *flags, expect=2).error["message"]
    assert (Path("net.onnx").read_bytes(), Path("mine/journal.jsonl").read_text()) == (before, "notes")


@pytest.mark.slow
def test_a_configuration_of_iree_test_suites(zoo):
    Path("cpu.json").write_text("""{
      // The CPU.
      "config_name": "cpu",
      "iree_compile_flags": ["--iree-hal-target-backends=llvm-cpu"],
      "iree_run_module_flags": ["--device=local-sync"],
      "skip_compile_tests": ["onnx/node/generated/broken"],
      "expected_compile_failures": ["onnx/node/generated/odd"],
      "expected_run_failures": ["onnx/node/generated/wrong",],
    }""")
    cases = twinrun("suite", zoo, "--iree-config", "cpu.json", expect="match").json["cases"]
    assert [each["outcome"] for each in cases] == ["skipped", "xfailed", "passed", "xfailed"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("models:\n  - model: a.onnx\n    tag: [x]\n", "zoo.yaml:3"),
        ("version: 2\nmodels: [a.onnx]\n", "later twinrun"),
        ("models: [a.onnx, b/a.onnx]\n", "two models named 'a'"),
        ("models: []\n", "no model"),
        ("backends: [onxruntime]\nmodels: [a.onnx]\n", "onnxruntime"),
    ],
)
def test_a_bad_manifest_is_refused(text, words):
    Path("zoo.yaml").write_text(text)
    assert words in twinrun("suite", "zoo.yaml", expect=2).error["message"]


@pytest.mark.parametrize("path", sorted((ROOT / "suites").glob("*[!d].yaml")), ids=lambda path: path.name)
def test_the_shipped_manifests_can_be_read(path):
    assert len(twinrun("suite", path, "--list", expect=0).json["cases"]) >= 3
