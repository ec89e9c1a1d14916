"""host=, over a real sshd with Python 3.8 behind it. test_conformance.py holds each worker to NumPy that way too."""

import json
import os
import platform
import pty
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
import torch

import converters
import faults
import nets
import sshd
import twinrun as api
from cases import endings, manifest, save_case
from far_side import kept_files, save_model_that_hangs, start_until_it_hangs, wait_until_gone
from harness import PROGRAM, descendants, twinrun, wait_until
from media import predictions

pytestmark = pytest.mark.usefixtures("board")
slow = pytest.mark.slow
ORT = "onnxruntime:host=board"
OPENVINO = "openvino:precision=fp32,host=board"


def interpreter(script):
    Path("python").write_text(f"#!/bin/sh\n{script}\n")
    Path("python").chmod(0o755)
    return Path("python").absolute()


def cut_the_connection(board):
    sessions = [pid for pid in descendants(board.pid) if Path(f"/proc/{pid}/comm").read_text().startswith("sshd")]
    for pid in reversed(sessions):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def test_a_comparison_logs_in_once_and_records_the_machine(net, board):
    before = board.logins()
    result = twinrun("compare", *net, "--test", ORT, "--test", OPENVINO, expect="match")
    assert board.logins() == before + 1
    first, second = (each["test"] for each in result.json["comparisons"])
    assert (first["version"], second["version"][:6]) == ("1.19.2", "2024.4")
    assert {key: value for key, value in first["settings"].items() if key.startswith("host")} == {
        "host": "board",
        "host.name": platform.node(),
        "host.system": result.json["provenance"]["system"],
        "host.cpu": result.json["provenance"]["cpu"],
        "host.python": "3.8.20",
    }
    wait_until(lambda: not descendants(board.pid))
    wait_until_gone([])


def test_noise_is_measured_here_for_a_reference_that_is_there(net):
    far = twinrun("compare", *net, "--ref", f"{ORT},opt=none", "--test", OPENVINO, expect="match")
    assert far.outputs[0]["bound"] == "measured"
    model = onnx.load("net.onnx")
    faults.flip_kernel(model, faults.find_node(model, "Conv", "inner"))
    onnx.save(model, "wrong.onnx")
    twinrun("compare", net[0], "wrong.onnx", *net[1:], "--ref", f"{ORT},opt=none", "--test", ORT, expect="mismatch")


def test_a_model_travels_once_with_its_weights(net):
    Path("parts").mkdir()
    onnx.save(onnx.load("net.onnx"), "net.onnx", save_as_external_data=True, location="parts/weights", size_threshold=0)
    twinrun("compare", *net, "--test", ORT, expect="match")
    sent = kept_files()
    assert sorted(file.name for file in sent) == ["net.onnx", "weights"]
    twinrun("compare", *net, "--test", OPENVINO, expect="match")
    assert kept_files() == sent

    [weights] = (file for file in sent if file.name == "weights")
    weights.write_bytes(bytes(weights.stat().st_size))
    twinrun("compare", *net, "--test", ORT, expect="match")
    assert weights.read_bytes() == Path("parts/weights").read_bytes()

    # The graph's own file is the same as before.
    Path("parts/weights").write_bytes((np.fromfile("parts/weights", np.float32) * np.float32(1.5)).tobytes())
    twinrun("compare", *net, "--test", ORT, expect="match")
    assert len(kept_files()) == 4


def test_files_are_sent_or_named_where_they_lie(net):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = "net.ort"
    onnxruntime.InferenceSession("net.onnx", options)
    same = f"{ORT},python={sys.executable}"
    there = Path("net.ort").absolute()
    test = twinrun("compare", net[0], f"board:{there}", *net[1:], "--test", same, expect="match").comparison["test"]
    assert (test["model"], kept_files()) == (f"board:{there}", {})
    assert test["settings"][f"sha256:{there}"] == subprocess.check_output(["sha256sum", there], text=True).split()[0]
    assert "write board:no.ort" in twinrun("compare", *net, "--test", f"{ORT},model=no.ort", expect=2).error["message"]
    twinrun("run", f"board:{there}", "--on", same, "--save", "seeded", expect=0)
    assert "No such file" in twinrun("compare", *net, "--test", f"{ORT},model=board:no.ort", expect=2).error["message"]
    assert (
        "on this machine" in twinrun("compare", *net, "--test", f"{ORT},model=board:a.onnx", expect=2).error["message"]
    )

    onnx.save(nets.classifier(lambda net, y: net.Negate(y, domain="example")).model(), "custom.onnx")
    nets.classifier(lambda net, y: net.Neg(y)).save("net.onnx")
    plugin = PROGRAM.parents[1] / "plugins/libonnxruntime_plugin.so"
    for name, kept in ((f"board:{plugin}", []), (plugin, [plugin.name])):
        twinrun("compare", net[0], "custom.onnx", *net[1:], "--test", f"{same},plugin={name}", expect="match")
        assert sorted(file.name for file in kept_files()) == ["custom.onnx", *kept]


def test_names_and_paths_stay_text(net, board):
    odd = Path("-a b;$(cd $OLDPWD; false) `false` *\\n\n é'x").absolute()
    odd.mkdir()
    (odd / "python").symlink_to(board.python)
    model = "-$HOME 'é\";.onnx"
    Path("net.onnx").rename(odd / model)
    twinrun("compare", odd / model, *net[1:], "--test", f'{ORT},python="{odd}/python"', expect="match")
    assert [file.name for file in kept_files()] == [model]
    error = twinrun("compare", odd / model, *net[1:], "--test", f"{ORT},python=true; touch {Path.cwd()}/ran", expect=3)
    assert ("python=" in error.error["message"], Path("ran").exists()) == (True, False)


@pytest.mark.parametrize("option", ["host=-V", "host=", "host=board true", "host=board;true", "host=board,lib=a.so"])
def test_bad_options_are_refused_before_any_login(net, board, option):
    before = board.logins()
    assert "host=" in twinrun("compare", *net, "--test", f"onnxruntime:{option}", expect=2).error["message"]
    assert board.logins() == before


@slow
def test_locate_finds_a_fusion_fault(net):
    model = onnx.load("net.onnx")
    guilty = faults.add_padded_pool(model, faults.find_node(model, "Conv", "outer"))
    # Release 1.19 fuses the two only if the pool has that attribute.
    faults.set_attribute(faults.find_node(model, "MaxPool"), "pads", [0] * 4)
    onnx.save(model, "net.onnx")
    result = twinrun("locate", *net, "--test", ORT, "--repro", "repro", expect="mismatch")
    [culprit] = result.comparison["culprits"]
    assert (culprit["nodes"], culprit["kind"], result.causes) == (guilty, "fused", ["optimizer"])
    assert len(onnx.load("repro/model.onnx").graph.node) == 2
    assert all(file.name in ("net.onnx", "model.onnx") for file in kept_files())
    assert len(kept_files()) <= 2


@slow
def test_pytorch_there_measures_its_own_noise_and_names_its_calls():
    Path("model.py").write_text(
        "import torch\ndef build():\n    return torch.nn.Sequential(torch.nn.Linear(8, 8)).eval()"
    )
    module = torch.nn.Sequential(torch.nn.Linear(8, 8))
    torch.save(module.state_dict(), "weights.pth")
    module[0].bias.data[3] += 0.1
    torch.onnx.export(module, (torch.zeros(2, 8),), "net.onnx", dynamo=False)
    result = twinrun("locate", "model.py:build", "net.onnx", "--ref", "torch:host=board,weights=weights.pth", expect=1)
    assert (result.outputs[0]["bound"], result.culprits) == ("measured", [["/0/Gemm"]])
    assert result.comparison["reference"]["version"].startswith("2.4")


@slow
@pytest.mark.parametrize("backend", ["openvino", "ncnn"])
def test_the_layers_of_other_formats_are_traced_there(backend):
    torch.manual_seed(0)
    layers = [
        torch.nn.Conv2d(3, 4, 3),
        torch.nn.Tanh(),
        torch.nn.Conv2d(4, 4, 3),
        torch.nn.Tanh(),
        torch.nn.Conv2d(4, 2, 1),
    ]
    module, x = torch.nn.Sequential(*layers).eval(), nets.image(batch=1)
    np.save("x.npy", x)
    convert = converters.to_ir if backend == "openvino" else converters.to_ncnn
    original, sound = converters.to_onnx(module, [x], "original"), convert(module, [x], "sound")
    module[2].weight.data = module[2].weight.data.flip(2)
    # Only the newer environment has ncnn.
    spec = f"{backend}:precision=fp32,host=board" + ("" if backend == "openvino" else f",python={sys.executable}")
    arguments = [convert(module, [x], "faulty"), "--inputs", "x.npy", "--test"]
    far = twinrun("locate", original, *arguments, spec, expect="mismatch")
    near = twinrun("locate", original, *arguments, f"{backend}:precision=fp32", expect="mismatch")
    assert (far.culprits, len(far.culprits)) == (near.culprits, 1)
    if backend == "openvino":
        result = twinrun("compare", sound, original, "--inputs", "x.npy", "--ref", spec, expect="match")
        assert result.outputs[0]["bound"] == "measured"


def test_onnxruntime_takes_bfloat16_from_release_1_20():
    net = nets.Net()
    net.ending(net.Transpose(net.input("x", [2, 3], ml_dtypes.bfloat16))).save("net.onnx")
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    np.savez("x.npz", x=x)
    arguments = ["run", "net.onnx", "--inputs", "x.npz", "--no-noise", "--save", "run", "--on"]
    assert "1.20" in twinrun(*arguments, ORT, expect=3).error["message"]
    twinrun(*arguments, f"{ORT},python={sys.executable}", expect=0)
    [output] = safetensors.numpy.load_file(next(Path("run").glob("*/outputs.*"))).values()
    assert (output.dtype, output.tolist()) == (x.dtype, x.T.tolist())


@slow
@pytest.mark.parametrize("backend", [ORT, OPENVINO])
def test_bench_times_and_profiles_there(backend):
    odd = 'blocks["a"]\\ and\nline'
    nets.classifier(lambda net, y: net.Sin(y, name=odd)).save("net.onnx")
    flags = ["--on", backend, "--batch", 64, "--iterations", 21]
    [entry] = twinrun("bench", "net.onnx", *flags, "--profile", expect=0).json["results"]
    assert {"stem", "inner", "outer", "logits"} <= {layer["node"] for layer in entry["layers"]}
    assert backend == OPENVINO or odd in {layer["node"] for layer in entry["layers"]}
    [entry] = twinrun("bench", "net.onnx", *flags, "--in-flight", 2, expect=0).json["results"]
    assert len(entry["samples_ms"]) == 21


@slow
def test_eval_and_quantize_give_what_they_give_here(net):
    images = nets.image(batch=200) * np.random.default_rng(0).normal(0, 4, (200, 3, 1, 1)).astype(np.float32)
    np.save("x.npy", images)
    np.save("y.npy", onnxruntime.InferenceSession("net.onnx").run(None, {"image": images})[0].argmax(1))
    result = twinrun(
        "eval",
        "net.onnx",
        "--data",
        "x.npy",
        "--labels",
        "y.npy",
        "--batch",
        3,
        "--on",
        ORT,
        "--on",
        OPENVINO,
        expect=0,
    )
    assert [each["metrics"]["top1"] for each in result.json["results"]] == [1, 1]
    arguments = ["quantize", "net.onnx", "--data", "x.npy", "--labels", "y.npy", "--weight-bits", 7, "-o"]
    far = twinrun(*arguments, "far.onnx", "--on", ORT, expect=0)
    twinrun(*arguments, "near.onnx", expect=0)
    assert (far.json["backend"]["settings"]["host"], onnx.load("far.onnx")) == ("board", onnx.load("near.onnx"))


def test_a_run_that_fails_in_a_series_leaves_the_stream_in_step():
    net = nets.Net()
    net.ending(net.Gather(net.weight(4, 3), net.input("index", ["batch"], np.int64), name="pick")).save("net.onnx")
    np.save("x.npy", np.array([0, 9, *[1] * 50]))
    np.save("y.npy", np.zeros(52, np.int64))
    error = twinrun(
        "eval", "net.onnx", "--data", "x.npy", "--labels", "y.npy", "--batch", 1, "--on", ORT, expect=3
    ).error
    assert (error["how"], error["node"]) == ("", "pick")


def test_a_manifest_needs_allow_code_and_a_suite_sees_another_runtime(board):
    python = interpreter(f'exec {board.python} "$@"')
    cases = [save_case("right"), save_case("wrong", 0.1)]
    before = board.logins()
    for keys in ({"backends": [ORT]}, {"backends": [{"use": "openvino", "host": "board"}]}, {"reference": ORT}):
        assert "--allow-code" in twinrun("suite", manifest(cases, **keys), expect=2).error["message"]
    assert board.logins() == before

    command = ["suite", manifest(cases, backends=[f"{ORT},python={python}"]), "--allow-code", "--out", "out"]
    result = twinrun(*command, expect="mismatch")
    assert endings(result) == {"right": "passed passed compare", "wrong": "failed mismatch compare"}
    assert result.json["provenance"]["cpu"] in result.json["provenance"]["settings"]["host:board"]
    interpreter(f'exec {sys.executable} "$@"')
    assert {each["version"] for each in twinrun(*command, "--resume", expect=1).json["cases"]} == {
        onnxruntime.__version__
    }


@pytest.mark.parametrize(
    ("backend", "script", "words"),
    [
        ("onnxruntime:host=stranger", "", "cannot log in to stranger: .*Permission denied"),
        ("onnxruntime:host=gone", "", "cannot log in to gone: .*Connection refused"),
        ("iree:host=board", "", "cannot import iree: .*No module named 'iree'.*python="),
        (f"{ORT},python=python0", "", "python0: not found.*python="),
        (ORT, 'exec python3 -S "$@"', "has no NumPy"),
        (ORT, 'exec python3 -c "import sys; sys.version_info = (3, 6); $2"', "Python 3.8 or later is needed"),
        # A limit on the size of files fails a write as a full disk does.
        (ORT, 'ulimit -f 1; exec python3 "$@"', "cannot write in .*remote-v1: File too large"),
        (ORT, 'ulimit -f 200; exec python3 "$@"', "cannot send net.onnx to board: .*remote-v1: File too large"),
    ],
)
def test_a_failure_there_gives_its_cause(board, backend, script, words):
    net = nets.Net()
    net.ending(net.MatMul(net.input("x", [1, 512]), net.weight(512, 512))).save("net.onnx")
    backend += f",python={interpreter(script)}" if script else ""
    with pytest.raises(api.BackendError, match=words):
        api.run("net.onnx", on=backend, save="run")
    assert twinrun("compare", "net.onnx", "--test", backend, expect=3).error["kind"] == "runtime"
    wait_until(lambda: not descendants(board.pid))
    wait_until_gone([])
    assert "iree" in backend or not kept_files()


def test_the_limit_of_memory_holds_there():
    manifest([save_case("case")], memory="40M")
    [case] = twinrun("suite", "zoo.yaml", "--on", OPENVINO, expect=1).json["cases"]
    assert case["how"] == "memory"


def in_a_terminal(arguments, redirection=""):
    """The exit status and what was shown. A question for a passphrase is answered."""
    terminal, theirs = pty.openpty()
    command = ["setsid", "--ctty", "sh", "-c", f'exec "$@" {redirection}', "sh", PROGRAM, *arguments]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while select.select([terminal], [], [], 30)[0]:
                shown += os.read(terminal, 4096)
                if shown.endswith(b"/locked': "):
                    os.write(terminal, f"{sshd.PASSPHRASE}\n".encode())
        os.close(terminal)
    return process.returncode, shown.decode()


def test_ssh_asks_once_in_a_terminal_and_never_without_one(net):
    arguments = ["compare", *net, "--test", "onnxruntime:host=locked", "--test", "openvino:host=locked"]
    status, shown = in_a_terminal(arguments)
    assert (status, shown.count("Enter passphrase")) == (0, 1), shown
    status, shown = in_a_terminal(arguments, "</dev/null")
    assert (status, "Enter passphrase" in shown, "Permission denied" in shown) == (3, False, True)


@slow
def test_eval_resumes_after_the_connection_is_cut(board):
    random = np.random.default_rng(0)
    np.save("x.npy", random.normal(size=(301, 8)).astype(np.float32))
    np.save("y.npy", random.integers(8, size=301))
    save_model_that_hangs(at_call=3)
    command = ["eval", "model.py:build", "--data", "x.npy", "--labels", "y.npy", "--batch", 130]
    far = [*command, "--on", "torch:host=board", "--out", "far"]
    process, others = start_until_it_hangs(board, *far)
    cut_the_connection(board)
    error = json.loads(process.communicate()[0])["error"]
    assert (process.returncode, error["how"]) == (3, "host")
    assert "the connection to board was lost" in error["message"]
    wait_until_gone(others)

    Path("hold").unlink()
    resumed, whole = twinrun(*far, expect=0), twinrun(*command, "--out", "near", expect=0)
    assert (resumed.json["resumed"] in (130, 260), resumed.metrics) == (True, whole.metrics)
    np.testing.assert_allclose(predictions("far"), predictions("near"), atol=1e-6)


@slow
def test_no_process_outlives_a_twinrun_that_is_killed(board):
    save_model_that_hangs(at_call=1)
    process, others = start_until_it_hangs(
        board, "run", "model.py:build", "--shape", "2x2", "--on", "torch:host=board", "--save", "run"
    )
    assert "sleep\n" in [Path(f"/proc/{pid}/comm").read_text() for pid in others]
    process.kill()
    process.communicate()
    wait_until_gone(others)


def test_a_machine_that_fails_during_the_checks_gives_no_match(net):
    # The model fits, and the larger variant that the check of each node needs does not.
    model = nets.convert("net.onnx", "fp16")
    limit = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({Path(model).stat().st_size},) * 2)"
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        f"import sys\nif '-uB' in open('/proc/self/cmdline').read().split('\\0'):\n    {limit}"
    )
    python = interpreter(f'PYTHONPATH={Path("site").absolute()} exec python3 "$@"')
    arguments = ["compare", net[0], model, *net[1:], "--test", f"{ORT},python={python}"]
    twinrun(*arguments, "--quick", expect="match")
    assert twinrun(*arguments, expect=3).error["how"] == "host"
