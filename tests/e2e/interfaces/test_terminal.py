"""What the terminal shows first, and what it folds."""

import re
import subprocess

import numpy as np

from harness import PROGRAM, script, shown_on_terminal, twinrun
from nets import Net


def printed(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True).stdout.splitlines()


def save_chain(path, slope):
    net = Net()
    x = net.input("x", [1, 16])
    for index in range(100):
        x = net.LeakyRelu(x, alpha=slope, name="leaky") if index == 50 else net.Add(x, net.weight(16))
    return net.ending(x).save(path)


def test_the_cause_and_what_to_try_come_before_the_tables():
    values = np.random.default_rng(0).standard_normal((4, 8), np.float32)
    np.save("a.npy", values)
    np.save("b.npy", 3 * values)
    assert [line.split()[0] for line in printed("diff", "a.npy", "b.npy")[:3]] == ["MISMATCH", "Cause", "Try"]


def test_the_reason_comes_before_the_tables():
    np.save("a.npy", np.arange(8, dtype=np.float32))
    np.save("b.npy", np.random.default_rng(0).standard_normal(8, np.float32))
    words = [line.split()[0] for line in printed("diff", "a.npy", "b.npy")]
    assert words.index("Differs") < words.index("output")


def test_like_layers_are_folded_around_the_one_that_is_wrong():
    command = ["locate", save_chain("a.onnx", 0.1), save_chain("b.onnx", 0.3), "--layers"]
    short, whole = printed(*command), printed(*command, "--all-rows")
    assert len(short) < 40 < 100 < len(whole)
    assert sum("MADE" in line and "leaky" in line for line in short) == 1
    assert [line.strip() for line in short if "--all-rows" in line] == [
        "... 47 rows: 47 ok (--all-rows shows them)",
        "... 46 rows: 46 inherited (--all-rows shows them)",
    ]
    assert len(twinrun(*command, expect="mismatch").comparison["layers"]) == 100


def test_many_causes_are_counted_and_not_listed():
    random = np.random.default_rng(0)
    outputs = {f"y{index}": random.standard_normal(32, np.float32) for index in range(30)}
    np.savez("a.npz", **outputs)
    np.savez("b.npz", **{name: 3 * value for name, value in outputs.items()})
    causes = [line for line in printed("diff", "a.npz", "b.npz") if line.startswith("Cause")]
    assert (len(causes), "25 more" in causes[-1]) == (6, True)
    assert sum(line.startswith("Cause") for line in printed("diff", "a.npz", "b.npz", "--all-rows")) == 30


def test_progress_says_how_long_is_left():
    net = Net()
    net.ending(net.Identity(net.input("x", [4]))).save("a.onnx")
    slow = script("import time; time.sleep(0.3); save(x['x'])")
    status, shown = shown_on_terminal("compare", "a.onnx", "--test", slow, "--samples", 6)
    left = [int(each) for each in re.findall(r"Comparing \d/6 \S+, (\d+) s left", shown)]
    assert (status, len(left) >= 3, left[0] > left[-1]) == (0, True, True)
