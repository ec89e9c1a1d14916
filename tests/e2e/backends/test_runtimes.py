"""Options of the native runtimes, and runtimes that fail."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import nets
from harness import PROGRAM, descendants, fake, script, twinrun, wait_until

sys.modules["openvino_telemetry"] = None  # The tests make no network request through it.


def test_a_missing_provider_or_device_is_an_error(net):
    assert (
        "no execution provider 'nonesuch'"
        in twinrun("compare", *net, "--test", "onnxruntime:provider=nonesuch", expect=3).error["message"]
    )
    assert (
        "this machine has 'CPU'"
        in twinrun("compare", *net, "--test", "openvino:device=NONESUCH", expect=3).error["message"]
    )


def test_lib_chooses_the_release(net):
    older = next(Path(sys.prefix, "lib").glob("libopenvino_c.so.*"), None)
    if older is None:
        pytest.skip("this environment has no second release of OpenVINO")
    result = twinrun("compare", *net, "--ref", "openvino", "--test", f"openvino:lib={older}", expect="match")
    assert result.comparison["test"]["version"] != result.comparison["reference"]["version"]
    assert result.comparison["scope"] == "runtime"
    assert "OrtGetApiBase" in twinrun("compare", *net, "--test", f"onnxruntime:lib={older}", expect=3).error["message"]


@pytest.mark.slow
def test_an_absent_runtime_says_how_to_get_it(net):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    for backend in ("openvino", "onnx-reference"):
        error = twinrun("compare", *net, "--test", f"{backend}:python=bare/bin/python", expect=3).error
        assert (error["stage"], "pip install" in error["message"]) == ("start", True)
    Path("helpers").mkdir()
    Path("helpers/guard").symlink_to(PROGRAM.parents[1] / "libexec/twinrun/guard")
    listed = twinrun("backends", expect=0, env={**os.environ, "TWINRUN_LIBEXEC": "helpers"}).json["backends"]
    assert (listed[0]["available"], "built without onnxruntime" in listed[0]["detail"]) == (False, True)


def test_the_program_needs_no_active_environment(net):
    twinrun("compare", *net, "--test", "openvino", "--test", "onnx-reference", expect="match", env={"PATH": "/nowhere"})


def test_openvino_ir(net):
    import openvino

    model = openvino.Core().read_model("net.onnx")
    for name, precision in (("full.xml", "fp32"), ("half.xml", "fp16")):
        openvino.save_model(model, name, compress_to_fp16=precision == "fp16")
        checks = twinrun("compare", net[0], name, *net[1:], expect="match").comparison["checks"]
        assert [check["precision"] for check in checks if check["outputs"]][-1] == precision
    shown = twinrun("inspect", "half.xml", expect=0).json
    assert (shown["inputs"][0]["shape"], shown["operators"]["Convolution"], shown["precision"]) == (
        [-1, 3, 12, 12],
        3,
        "fp16",
    )


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_custom_operator_is_named_and_a_plugin_supplies_it(net, backend):
    nets.classifier(lambda net, y: net.Neg(y, name="last")).save("net.onnx")
    model = nets.classifier(lambda net, y: net.Negate(y, name="last", domain="example")).model()
    onnx.save(model, "custom.onnx")
    arguments = ["compare", net[0], "custom.onnx", *net[1:], "--test"]
    error = twinrun(*arguments, backend, expect=3).error
    assert (error["stage"], error["node"]) == ("load", "last")
    twinrun(*arguments, f"{backend}:plugin={PROGRAM.parents[1]}/plugins/lib{backend}_plugin.so", expect="match")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import os; os.abort()", "crashed (Aborted)"),
        ("sys.exit(7)", "status 7"),
        ("import time; time.sleep(99)", "no answer in 2 s"),
        ("pass", "wrote no outputs"),
        ("open(sys.argv[2], 'w').write('nonsense')", "garbage"),
    ],
)
@pytest.mark.slow
def test_a_program_that_fails_gives_its_stage_and_last_words(net, code, words):
    result = twinrun(
        "compare", *net, "--test", script(f"print('last words', flush=True)\n{code}"), "--timeout", "2", expect=3
    )
    assert words in result.error["message"]
    assert (result.error["stage"], result.error["log"]) == ("run", "last words\n")
    assert "last words" in result.stderr


def test_a_mismatch_wins_over_a_crash(net):
    result = twinrun(
        "compare", *net, "--test", script("sys.exit(1)"), "--test", fake(nodes={"tanh": "scale"}), expect="mismatch"
    )
    assert [each["verdict"] for each in result.json["comparisons"]] == ["error", "mismatch"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_program(net, sent):
    Path("tmp").mkdir()
    stubborn = script(
        "import subprocess, time; subprocess.Popen(['sleep', '99'], start_new_session=True)\n"
        "open('started', 'w'); time.sleep(99)"
    )
    command = [PROGRAM, "compare", *net, "--test", "openvino", "--test", stubborn]
    process = subprocess.Popen(
        command, env={**os.environ, "TMPDIR": "tmp"}, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        wait_until(Path("started").exists)
        started = descendants(process.pid)
    finally:
        process.send_signal(sent)
    assert process.wait() == -sent
    assert len(started) >= 8
    wait_until(lambda: not any(map(is_running, started)))
    assert list(Path("tmp").glob("twinrun-*")) == []


def test_a_package_without_its_library_is_not_swapped_for_another(net):
    package = Path("old/lib/python3.9/site-packages/onnxruntime")
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    assert (
        "no C library" in twinrun("compare", *net, expect=3, env={**os.environ, "VIRTUAL_ENV": "old"}).error["message"]
    )
