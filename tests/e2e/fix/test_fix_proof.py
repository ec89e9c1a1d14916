"""fix writes only what it has proved, and writes that whole."""

import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import faults
import nets
import twinrun as api
from damage import damage, kinds_for
from fixing import FIXED, answers, error_of, fix, kinds, names_in, save_pooled, save_small_pair
from harness import PROGRAM, fake, twinrun


@pytest.mark.slow
def test_nothing_is_written_while_a_fault_remains():
    result = fix(*save_small_pair(), "--test", fake(nodes={"square": "clamp"}), expect="mismatch")
    assert kinds(result) == ["restore"]
    assert [each["nodes"] for each in result.json["remaining"]] == [["square"]]
    assert result.json["output"] is None


@pytest.mark.slow
def test_a_repair_that_holds_only_at_the_given_size_is_not_written():
    Path(FIXED).write_text("earlier")
    wrong_later = fake(after="if 'square' in y: y['square'][2:] += 1")
    result = twinrun(
        "fix", *save_small_pair(), "--test", "onnxruntime", "--test", wrong_later, "-o", FIXED, expect="mismatch"
    )
    assert kinds(result) == ["restore"]
    assert result.json["other_sizes"] > 0
    assert [each["verdict"] for each in result.json["comparisons"]] == ["match", "mismatch"]
    assert Path(FIXED).read_text() == "earlier"
    assert [path.name for path in Path().iterdir() if path.is_dir() and path.name != ".cache"] == []


def test_a_fault_that_only_the_proof_finds_is_repaired_too():
    def model(alpha, is_frozen):
        def finish(net, y):
            scale = net.Cast(net.Gather(net.Shape(y), np.int64(0)), to=1)
            return net.LeakyRelu(net.Div(y, 2.0 if is_frozen else scale, name="mean"), alpha=alpha, name="end")

        return nets.classifier(finish)

    result = fix(model(0.1, False).save("net.onnx"), model(0.3, True).save("wrong.onnx"))
    assert [each["nodes"] for each in result.json["repairs"]] == [["end"], ["mean"]]
    assert error_of(FIXED) < 1e-5


def test_a_twin_of_a_fault_that_the_samples_do_not_reach_is_repaired_too():
    for path, is_capped in {"net.onnx": False, "wrong.onnx": True}.items():
        net = nets.Net()
        x = net.input("image", ["batch", 3, 12, 12])
        branches = [net.Mul(x, 20.0), net.Mul(x, 1.0)]
        net.ending(net.Add(*(net.Clip(each, 0.0, 6.0) if is_capped else net.Relu(each) for each in branches))).save(
            path
        )
    assert set(kinds(fix("net.onnx", "wrong.onnx"))) == {"restore"}
    assert error_of(FIXED, images=100 * nets.image() - 50) < 1e-6


def test_a_model_is_left_alone_only_if_it_passes_the_proof():
    for path, axes in {"net.onnx": [1, 2, 3], "wrong.onnx": [0, 1, 2, 3]}.items():
        net = nets.Net()
        x = net.input("image", ["batch", 3, 12, 12])
        net.ending(net.Sub(x, net.ReduceMean(x, axes=axes))).save(path)
    # Both rows are the same, so their mean is that of each.
    np.savez("same.npz", image=np.repeat(nets.image(batch=1), 2, 0))
    twinrun("compare", "net.onnx", "wrong.onnx", "--inputs", "same.npz", expect="match")
    assert kinds(fix("net.onnx", "wrong.onnx", "--inputs", "same.npz")) == ["restore"]
    assert error_of(FIXED) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_whatever_is_written_for_random_faults_is_right(seed):
    random = np.random.default_rng(seed)
    model = nets.random_net(seed, steps=10).model()
    if seed % 2:
        faults.add_padded_pool(model, faults.find_node(model, "Conv"))
    onnx.save(model, "net.onnx")
    computing = [node for node in model.graph.node if node.op_type not in ("Shape", "Split")]
    planted = [(computing[i].name, computing[i].op_type) for i in random.permutation(len(computing))[: 1 + seed % 3]]
    for name, op in planted:
        damage(model, name, random.choice(kinds_for(op)))
    onnx.save(model, "wrong.onnx")
    result = fix("net.onnx", "wrong.onnx")
    story = json.dumps([planted, result.json["repairs"]])
    images = random.standard_normal((7, 3, 12, 12), np.float32)
    assert error_of(FIXED, images=images) < 1e-5 < error_of("wrong.onnx", images=images), story
    assert len(set(names_in("net.onnx")) - set(names_in(FIXED))) == 0, story


def save_with_setting(path, use, setting):
    """A model with a second, small input. `use` gives the factor that its result is multiplied by."""
    net = nets.Net()
    x = net.Tanh(net.conv(net.input("image", ["batch", 3, 12, 12]), 3, 4))
    value = net.Cast(net.input("size", list(setting.shape), setting.dtype), to=1)
    return net.ending(net.Mul(x, use(net, value), name="y")).save(path)


def first(net, value):
    return net.Gather(net.Reshape(value, np.array([-1])), np.int64(0))


# Each is 4/3 of the right factor on the sample, as the right factor is 480 there.
MISUSES = {
    "frozen": lambda net, value: 640.0,
    "shifted": lambda net, value: net.Add(first(net, value), 160.0),
    "squared": lambda net, value: net.Div(net.Mul(first(net, value), first(net, value)), 360.0),
    "the width": lambda net, value: net.ReduceMax(value, keepdims=0),
}


def errors_at_other_sizes(path, setting):
    for factor in (0.5, 1, 1.5):
        feed = {"image": nets.image(seed=99), "size": np.asarray(setting * factor).astype(setting.dtype)}
        wanted, got = (onnxruntime.InferenceSession(each).run(None, feed)[0] for each in ("net.onnx", path))
        yield np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("is_opaque", [False, True])
@pytest.mark.parametrize(
    ("misuse", "setting"),
    [
        ("frozen", np.float32([480])),
        ("frozen", np.array(480)),
        ("shifted", np.int32([480])),
        ("squared", np.float32([480])),
        ("the width", np.array([480, 640])),
        ("frozen", np.full((4, 4), 480)),
    ],
)
def test_no_constant_stands_for_an_input(misuse, setting, is_opaque):
    use = (lambda net, value: net.ReduceMean(value, keepdims=0)) if setting.size > 2 else first
    save_with_setting("net.onnx", use, setting)
    save_with_setting("wrong.onnx", MISUSES[misuse], setting)
    np.savez("both.npz", image=nets.image(), size=setting)
    Path("opaque").write_bytes(Path("net.onnx").read_bytes())
    sides = ["opaque", "wrong.onnx", "--ref", fake()] if is_opaque else ["net.onnx", "wrong.onnx"]
    result = fix(*sides, "--inputs", "both.npz", expect="mismatch" if is_opaque else "match")
    assert "correction" not in kinds(result)
    if not is_opaque:
        assert max(errors_at_other_sizes(FIXED, setting)) < 1e-5
    elif misuse == "frozen":
        assert "depend on 'size', and the test model never reads it" in result.notes


def test_an_input_that_is_frozen_at_the_samples_value_is_found():
    setting = np.float32([640])
    sides = save_with_setting("net.onnx", first, setting), save_with_setting("wrong.onnx", MISUSES["frozen"], setting)
    np.savez("image.npz", image=nets.image())
    assert kinds(fix(*sides, "--inputs", "image.npz", "--fill", "size=640")) == ["restore"]
    assert max(errors_at_other_sizes(FIXED, setting)) < 1e-5


def test_a_fitted_constant_is_not_written_if_an_input_cannot_be_varied():
    setting = np.float32([480])
    save_with_setting("opaque", first, setting)
    save_with_setting("wrong.onnx", MISUSES["frozen"], setting)
    np.savez("both.npz", image=nets.image(), size=setting)
    picky = fake(before="assert x['size'] == 480")
    result = fix("opaque", "wrong.onnx", "--ref", picky, "--inputs", "both.npz", expect="inconclusive")
    assert "may stand for 'size'" in result.notes


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_written_for_a_random_misuse_of_an_input_is_right(seed):
    random = np.random.default_rng(seed)
    setting = random.choice(np.arange(2, 9), 1 + seed % 3, replace=False).astype(random.choice(["i8", "f4"]))
    misuse = random.choice(["frozen", "shifted", "squared"])
    for path, use in {"net.onnx": first, "wrong.onnx": MISUSES[misuse]}.items():
        net = nets.random_net(seed, steps=6)
        value = net.Cast(net.input("size", list(setting.shape), setting.dtype), to=1)
        net.ending(net.Mul(net.outputs[0], use(net, value), name="y")).save(path)
    np.savez("both.npz", image=nets.image(), size=setting)
    Path("opaque").write_bytes(Path("net.onnx").read_bytes())
    reference, options = ("opaque", {"ref": fake()}) if seed % 2 else ("net.onnx", {})
    result = api.fix(reference, "wrong.onnx", inputs="both.npz", output=FIXED, bench=False, **options)
    assert Path(FIXED).exists() == (result.exit_status == 0) == (seed % 2 == 0)
    assert seed % 2 or max(errors_at_other_sizes(FIXED, 2 * setting)) < 1e-5


KILLER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
static void count(const char* to) {
  static int seen;
  if (strncmp(to, "fixed.onnx", 10) == 0 && ++seen == atoi(getenv("KILL_AT"))) raise(SIGKILL);
}
int rename(const char* from, const char* to) {
  count(to);
  return ((int (*)(const char*, const char*))dlsym(RTLD_NEXT, "rename"))(from, to);
}
"""


def test_a_kill_at_any_rename_leaves_one_whole_model():
    external = {"save_as_external_data": True, "size_threshold": 200}
    save_pooled(location="weights.bin", **external)
    np.savez("sample.npz", image=nets.image())
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "killer.so"], input=KILLER, text=True, check=True)
    older = nets.classifier(lambda net, y: net.Neg(y)).model()
    for weight in older.graph.initializer:
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 2, weight.name))
    onnx.save(older, "older.onnx")
    kills = 0
    while True:
        for file in Path().glob(FIXED + "*"):
            file.unlink()
        onnx.save(onnx.load("older.onnx"), FIXED, location=FIXED + ".data", **external)
        environment = {**os.environ, "LD_PRELOAD": str(Path("killer.so").resolve()), "KILL_AT": str(kills + 1)}
        command = [PROGRAM, "fix", "net.onnx", "--inputs", "sample.npz", "-o", FIXED, "--no-bench"]
        if subprocess.run(command, env=environment, capture_output=True).returncode == 0:
            break
        kills += 1
        [got], [old], [new] = (answers(path, nets.image(), False) for path in (FIXED, "older.onnx", "net.onnx"))
        assert np.array_equal(got, old) or np.allclose(got, new, atol=1e-5)
        assert kills < 9
    assert (kills >= 2, error_of(FIXED) < 1e-5) == (True, True)
    assert sorted(map(str, Path().glob(FIXED + "*"))) == [FIXED, FIXED + ".data"]


def test_a_full_folder_for_temporary_files_is_named():
    """A limit on the size of files makes a write fail, as a full disk does."""
    save_pooled()
    limit = Path("net.onnx").stat().st_size - 200
    done = subprocess.run(
        [PROGRAM, "fix", "net.onnx", "--shape", "1x3x12x12", "-o", FIXED],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert (done.returncode, "TMPDIR" in done.stderr, Path(FIXED).exists()) == (2, True, False), (
        done.stdout + done.stderr
    )


def flagged(net, y, k):
    return net.Where(net.Greater(k, 0.0), net.Sigmoid(y), y)


@pytest.mark.parametrize(
    ("setting", "right", "wrong"),
    [
        (np.array([5]), flagged, lambda net, y, k: net.Add(y, net.Mul(k, 0.0))),
        # No value that the proof tries turns this one off.
        (np.array([5]), lambda net, y, k: flagged(net, y, net.Sub(1000.0, k)), lambda net, y, k: y),
        (
            np.full(16, 3),
            lambda net, y, k: net.Mul(y, net.ReduceMax(k)),
            lambda net, y, k: net.Add(y, net.Mul(net.ReduceMax(k), 0.0)),
        ),
        (
            np.float32([0]),
            lambda net, y, k: net.Div(y, net.Max(k, 1.0)),
            lambda net, y, k: net.Add(net.Mul(y, 2.0), net.Mul(k, 0.0)),
        ),
    ],
    ids=["a flag", "a flag that is never read", "the largest of many", "a clamped zero"],
)
def test_no_correction_stands_for_a_setting_that_only_far_values_show(setting, right, wrong):
    for path, finish in {"opaque": right, "wrong.onnx": wrong}.items():
        net = nets.Net()
        y = net.conv(net.input("image", ["batch", 3, 12, 12]), 3, 4)
        k = net.Cast(net.input("k", list(setting.shape), setting.dtype), to=1)
        net.ending(net.Identity(finish(net, y, k), name="y")).save(path)
    np.savez("both.npz", image=nets.image(), k=setting)
    result = api.fix("opaque", "wrong.onnx", ref=fake(), inputs="both.npz", output=FIXED, bench=False)
    assert (result.json["before"][0]["verdict"], result.exit_status in (1, 3), Path(FIXED).exists()) == (
        "mismatch",
        True,
        False,
    )


def test_an_input_that_the_export_dropped_is_named():
    Path("model.py").write_text("def build():\n    return lambda image, size: image * float(size)")
    net = nets.Net()
    net.ending(net.Mul(net.input("image", ["batch", 3, 12, 12]), 640.0)).save("net.onnx")
    np.savez("both.npz", image=nets.image(), size=np.float32(480))
    assert "needs 'size'" in fix("model.py:build", "net.onnx", "--inputs", "both.npz", expect=2).error["message"]
