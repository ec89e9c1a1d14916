"""Shards, merged by hand and through a real Slurm, give the result of one run."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nets
import slurm
import twinrun as api
from cases import save_case
from harness import script, twinrun

SUITE = ["suite", "zoo", "--on", "onnxruntime", "--on", "opencv"]
EVAL = ["eval", "net.onnx", "--data", "x.npy", "--labels", "y.npy", "--batch", "8", "--max-drop", "0"]
EVAL += ["--on", "onnxruntime", "--on", "onnxruntime:model=other.onnx,name=other"]


@pytest.fixture(autouse=True)
def _work(net):
    for i in range(7):
        save_case(f"zoo/{i}", error=i % 3 == 0)
    nets.classifier(lambda net, y: net.Neg(y)).save("other.onnx")
    np.save("x.npy", nets.image(batch=403) * np.random.default_rng(0).normal(0, 4, (403, 3, 1, 1)).astype(np.float32))
    np.save("y.npy", np.arange(403) % 10)


def lasting(value):
    """Without what differs between any two runs."""
    if isinstance(value, dict):
        return {
            key: lasting(each) for key, each in value.items() if key not in ("seconds", "created", "command", "report")
        }
    return [lasting(each) for each in value] if isinstance(value, list) else value


def run(command, *flags):
    subprocess.run([api.program.find_program(), *command, *flags], stdout=subprocess.DEVNULL)
    return json.loads(Path(flags[-1]).read_text())


def shard(command, part, *flags):
    name = part.replace("/", "of") + "".join(flags) + ".json"
    run(command, *flags, "--shard", part, "--json", name)
    return name


@pytest.mark.parametrize("count", [1, 3, 9])
@pytest.mark.parametrize("command", [SUITE, EVAL], ids=["suite", "eval"])
@pytest.mark.slow
def test_merged_shards_equal_one_run(command, count):
    whole = run(command, "--json", "whole.json")
    merged = api.report(*(shard(command, f"{i}/{count}") for i in range(count, 0, -1)))
    assert whole["error"] is None
    assert lasting(merged.json) == lasting(whole)


@pytest.mark.parametrize("command", [SUITE, EVAL], ids=["suite", "eval"])
@pytest.mark.slow
def test_shards_that_make_no_whole_are_refused(command):
    first, second = shard(command, "1/2"), shard(command, "2/2")
    run(command, "--json", "whole.json")
    for files, words in [
        ([first], "missing: '2/2'"),
        ([first, second, first], "both shard 1/2"),
        ([first, shard(command, "2/3")], "different runs"),
        ([first, shard(command, "2/2", "--seed=1")], "different runs"),
        (["whole.json", second], "a whole run"),
    ]:
        assert words in twinrun("report", *files, expect=2).error["message"]
    save_case("zoo/1", error=1)
    np.save("x.npy", -np.load("x.npy"))
    assert "different runs" in twinrun("report", first, shard(command, "2/2"), expect=2).error["message"]
    first = shard(command, "1/2")
    save_case("zoo/1", error=1, op="Abs")
    nets.classifier(lambda net, y: net.Abs(y)).save("other.onnx")
    assert "different runs" in twinrun("report", first, shard(command, "2/2"), expect=2).error["message"]


@pytest.mark.skipif(not slurm.is_installed(), reason="Slurm is not installed")
@pytest.mark.slow
def test_slurm_runs_the_shards_and_a_lost_one_again():
    cancel = """import os, time
if os.environ['SLURM_ARRAY_TASK_ID'] == '2' and not os.path.exists('lost'):
    open('lost', 'w'); os.system('scancel ${SLURM_ARRAY_JOB_ID}_2'); time.sleep(60)
"""
    whole = run(EVAL, "--json", "whole.json")
    with slurm.running() as environment:
        command = ["suite", "zoo", "--on", script(cancel + "save(y=-x['x'])"), "--slurm", "--shards", 3]
        cases = twinrun(*command, expect="mismatch", env=environment).json["cases"]
        assert Path("lost").exists()
        assert [each["outcome"] for each in cases] == ["passed" if i % 3 else "failed" for i in range(7)]
        merged = twinrun(*EVAL, "--slurm", "--shards", 2, expect=whole["verdict"], env=environment)
        assert lasting(merged.json) == lasting(whole)
        refused = twinrun(*SUITE, "--slurm", "--sbatch=--partition=none", expect=3, env=environment)
        assert "partition" in refused.error["message"]
