"""What host= keeps on the other machine is private, and can be removed."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import twinrun as api
from far_side import kept_files, save_model_that_hangs, start_until_it_hangs, wait_until_gone
from harness import descendants, twinrun

pytestmark = pytest.mark.usefixtures("board")
CACHE = Path(".cache/remote-v1")
HANGING = ["run", "model.py:build", "--shape", "2x2", "--save", "run", "--on"]


def open_to_others():
    return [path for path in [CACHE, *CACHE.rglob("*")] if path.stat().st_mode & 0o077]


def states(*arguments):
    return [(each["kind"], each["state"]) for each in twinrun("cache", *arguments, expect=0).json["items"]]


def test_only_its_owner_can_read_what_was_sent(net):
    twinrun("compare", *net, "--test", "onnxruntime:host=board", expect="match")
    wait_until_gone([])
    sent = kept_files()
    assert ([file.name for file in sent], open_to_others()) == (["net.onnx"], [])
    for path in [CACHE, *CACHE.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    twinrun("cache", "list", "--host", "board", expect=0)
    wait_until_gone([])
    assert (kept_files(), open_to_others()) == (sent, [])


@pytest.mark.parametrize("where", [["--host", "board"], []], ids=["from here", "there"])
def test_prune_removes_what_was_sent(net, where):
    twinrun("compare", *net, "--test", "onnxruntime:host=board", expect="match")
    wait_until_gone([])
    [item] = twinrun("cache", "list", *where, expect=0).json["items"]
    assert (item["kind"], item["bytes"]) == ("sent", Path("net.onnx").stat().st_size)
    assert states("prune", "--max-age", 1, *where) == [("sent", "")]
    wait_until_gone([])
    os.utime(item["path"], (0, 0))
    assert states("prune", "--max-age", 1, *where) == [("sent", "removed")]
    assert kept_files() == {}


def test_cache_takes_a_host_only_to_list_and_prune():
    assert "--host" in twinrun("cache", "verify", "--host", "board", expect=2).error["message"]
    assert "names no machine" in twinrun("cache", "list", "--host=-V", expect=2).error["message"]
    assert api.cache("list", host="board", python=sys.executable).json["folder"].startswith("board:")


@pytest.mark.slow
def test_a_model_in_use_stays_and_a_killed_run_leaves_nothing(board):
    save_model_that_hangs(at_call=1)
    process, others = start_until_it_hangs(board, *HANGING, "torch:host=board")
    [work] = CACHE.glob(".work-*")
    assert sorted(states("prune", "--max-size", 0)) == [("sent", "in_use"), ("work", "in_use")]
    assert states("prune", "--max-size", 0, "--host", "board") == [("sent", "in_use")]
    assert (work.exists(), [file.name for file in kept_files()]) == (True, ["model.py"])
    # As when that machine loses its power: nothing there gets to clean up.
    far = [pid for pid in descendants(board.pid) if pid in others]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in far:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    process.communicate()
    assert work.exists()
    twinrun("cache", "list", "--host", "board", expect=0)
    wait_until_gone(others)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "onnx-reference"])
def test_cache_off_keeps_no_model(net, backend):
    twinrun("run", *net, "--on", f"{backend}:host=board,cache=off", "--no-noise", "--save", "run", expect=0)
    wait_until_gone([])
    assert kept_files() == {}


@pytest.mark.slow
def test_cache_off_keeps_no_weights():
    Path("model.py").write_text("import torch\ndef build():\n    return torch.nn.Linear(2, 2)")
    torch.save(torch.nn.Linear(2, 2).state_dict(), "weights.pth")
    twinrun(*HANGING, "torch:host=board,cache=off,weights=weights.pth", expect=0)
    wait_until_gone([])
    assert kept_files() == {}


@pytest.mark.parametrize("backend", ["opencv", "litert", "ncnn", "executorch", "iree", "tensorrt"])
def test_every_back_end_takes_cache_off(backend):
    assert (
        "it takes on, off"
        in twinrun("run", "net", "--on", f"{backend}:cache=?", "--save", "a", expect=2).error["message"]
    )
