"""Input past the limits, and a machine that fails: a quick refusal, and nothing lost or left behind."""

import json
import os
import resource
import signal
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import nets
from harness import PROGRAM, descendants, script, twinrun, wait_until


def limited(*arguments, limits):
    def apply():
        for kind, value in limits.items():
            resource.setrlimit(kind, (value, value))

    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, preexec_fn=apply, timeout=120)


def npy(shape, data=b""):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def safetensors(header):
    return struct.pack("<Q", len(header)) + header.encode()


def aliases(first):
    return "\n".join([f"a0: &a0 {first}", *(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]" for i in range(9))])


def cycle():
    net = nets.Net()
    net.Neg(net.Add(net.input("x", [1]), "b", name="a"), name="b")
    return net.ending("b").model().SerializeToString()


def weights_at(location):
    model = nets.classifier().model()
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return model.SerializeToString()


TERABYTES = {"x": {"dtype": "F32", "shape": [1 << 40], "data_offsets": [0, 4 << 40]}}
BAD_INPUTS = {
    "terabytes.npy": (lambda: npy((1 << 40,)), "cut short"),
    "overflow.npy": (lambda: npy((1 << 40, 1 << 40)), "not a possible shape"),
    "rank.npy": (lambda: npy((1,) * 65, bytes(4)), "65 axes"),
    "terabytes.safetensors": (lambda: safetensors(json.dumps(TERABYTES)), "cut short"),
    "header.safetensors": (lambda: struct.pack("<Q", 1 << 42), "cut short"),
    "deep.safetensors": (lambda: safetensors("[" * 100_000), "64 levels"),
    "deep.json": (lambda: b"[" * 1_000_000, "64 levels"),
    "aliases.yaml": (lambda: aliases("x").encode(), "aliases"),
    "long_aliases.yaml": (lambda: aliases("x" * 500_000).encode(), "aliases"),
    "deep.yaml": (lambda: b"a: " + b"[" * 100_000, "not valid YAML"),
    "cycle.onnx": (cycle, "a cycle"),
    "above.onnx": (lambda: weights_at("a/../../weights"), "outside its folder"),
    "absolute.onnx": (lambda: weights_at(str(Path("weights").resolve())), "outside its folder"),
}
CAPS = {resource.RLIMIT_DATA: 600 << 20, resource.RLIMIT_CPU: 10}


@pytest.mark.parametrize("name", BAD_INPUTS)
def test_input_past_a_limit_is_refused_within_little_memory_and_time(name):
    content, words = BAD_INPUTS[name]
    Path(name).write_bytes(content())
    command = {".yaml": ["suite"], ".onnx": ["compare"]}.get(Path(name).suffix, ["diff", name])
    done = limited(*command, name, limits=CAPS)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_an_npz_that_expands_past_the_memory_is_refused():
    with (
        zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
        file.open("x.npy", "w") as member,
    ):
        member.writelines([npy((200 << 20,)), *[bytes(8 << 20)] * 100])
    done = limited("diff", "a.npz", "a.npz", limits=CAPS)
    assert (done.returncode, "no memory" in done.stderr) == (2, True), done.stderr


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def _own_temporary_folder(monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").resolve()))


@pytest.mark.usefixtures("_own_temporary_folder")
@pytest.mark.parametrize(
    "command",
    [
        "compare net.onnx --html page.html",
        "compare net.onnx --html link.html",
        "run net.onnx --samples 1 --shape batch=40 --save recording",
        "quantize net.onnx --data x.npy --to fp16 -o half.onnx",
    ],
)
@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_result(net, command):
    """A limit on the size of files makes a write fail half-way, as a full disk does."""
    np.save("x.npy", nets.image(batch=1))
    Path("link.html").symlink_to("page.html")
    twinrun(*command.split(), expect=0)
    before = files()
    size = max(len(data) for path, data in before.items() if path.name not in ("net.onnx", "sample.npz", "x.npy"))
    done = limited(*command.split(), limits={resource.RLIMIT_FSIZE: size - 100})
    assert (done.returncode, "File too large" in done.stderr + done.stdout) in [(2, True), (3, True)], done.stderr
    assert files() == before
    assert Path("link.html").is_symlink()


@pytest.mark.usefixtures("_own_temporary_folder")
@pytest.mark.parametrize("victim", ["program", "worker"])
def test_an_interrupted_run_leaves_nothing_behind(net, victim):
    Path("result.json").write_text("earlier")
    slow = script("import os, time; open('started', 'w').write(str(os.getpid())); time.sleep(600)")
    command = [PROGRAM, "compare", *net, "--test", slow, "--json", "result.json"]
    # A shell makes its background jobs ignore SIGINT, and the program would inherit that.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_until(lambda: Path("started").exists() and Path("started").read_text())
        started = descendants(process.pid)
        os.kill(*((process.pid, signal.SIGINT) if victim == "program" else (int(Path("started").read_text()), 9)))

    def is_running(pid):
        return Path(f"/proc/{pid}/exe").exists()

    wait_until(lambda: not any(map(is_running, started)) and not list(Path("tmp").iterdir()))
    assert (process.returncode, Path("result.json").read_text() == "earlier") in [(-2, True), (3, False)]
    assert not list(Path().glob(".twinrun*"))


def test_a_killed_program_leaves_no_registration_of_openmp(net):
    code = """import os, pathlib, time
name = f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}"
pathlib.Path(name).touch()
pathlib.Path("name").write_text(name)
time.sleep(60)"""
    twinrun("compare", *net, "--test", script(code), "--timeout", 3, expect=3)
    wait_until(lambda: not Path(Path("name").read_text()).exists())


def test_a_closed_pipe_costs_neither_the_files_nor_the_status(net):
    nets.classifier(lambda net, y: net.Neg(y)).save("other.onnx")
    ours, theirs = os.pipe()
    os.close(ours)
    status = subprocess.run([PROGRAM, "compare", *net, "other.onnx", "--json", "r.json"], stdout=theirs).returncode
    assert (status, json.loads(Path("r.json").read_text())["verdict"]) == (1, "mismatch")


def test_runs_at_once_leave_one_whole_result(net):
    command = [PROGRAM, "run", *net, "--save", "recording", "--json", "r.json"]
    statuses = [process.wait() for process in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(4)]]
    assert 0 in statuses
    assert json.loads(Path("r.json").read_text())["job"] == "run"
    twinrun("diff", "recording", "recording", expect="match")
    assert not list(Path().glob(".twinrun*"))
