"""eval on classes: data, the paired answer, resuming, and configurations."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import twinrun as api
from harness import PROGRAM, script, twinrun, wait_until
from media import export, picture, predictions, save_picture


@pytest.fixture
def scores():
    """The model returns its input, so the data are the scores."""
    random = np.random.default_rng(0)
    labels = random.integers(7, size=301)
    values = (random.normal(size=(301, 8)) + 2 * np.eye(8)[labels]).astype(np.float32)
    np.savez_compressed("x.npz", input=values)
    np.save("y.npy", labels)
    export(torch.nn.Identity(), (1, 8), free=[0])
    return values, labels


ARRAYS = ["eval", "net.onnx", "--data", "x.npz", "--labels", "y.npy"]


def test_metrics_equal_numpys_at_any_batch_size(scores):
    values, labels = scores
    export(torch.nn.Identity(), (7, 8), "seven.onnx")
    export(torch.nn.Identity(), (8,), "bare.onnx")
    sides = ["onnxruntime", "openvino:precision=fp32,model=seven.onnx", "onnxruntime:model=bare.onnx"]
    result = api.eval("net.onnx", data="x.npz", labels="y.npy", on=sides, set={"top_k": 3})
    best = values.argmax(1)
    expected = {
        "top1": np.mean(best == labels),
        "top3": (np.argsort(-values)[:, :3] == labels[:, None]).any(1).mean(),
        "mean_class_accuracy": np.mean([*(np.mean(best[labels == each] == each) for each in range(7)), 0]),
        "agreement": 1,
    }
    assert result.metrics == [pytest.approx(expected)] * 3
    cells, counts = np.unique(np.stack([labels, best], 1), axis=0, return_counts=True)
    assert result.json["results"][0]["confusion"] == np.column_stack([cells, counts]).tolist()


def test_the_paired_answer(scores):
    values, labels = scores
    result = api.eval(
        torch.nn.Identity(), data=values, labels=labels, on=lambda x: x * np.float32([0, *[1] * 7]), max_drop=0.01
    )
    first, second = values.argmax(1), (values * [0, *[1] * 7]).argmax(1)
    change = (second == labels) * 1 - (first == labels)
    row = result.json["results"][1]
    lost, gained = (change < 0).sum(), (change > 0).sum()
    assert row["mcnemar"] == {
        "lost": lost,
        "gained": gained,
        "p_value": pytest.approx(stats.binomtest(lost, lost + gained).pvalue),
    }
    assert [int(flip["sample"]) for flip in row["flips"]] == np.flatnonzero(first != second).tolist()
    interval = stats.norm.interval(0.95, change.mean(), stats.sem(change))
    assert [row["differences"]["top1"][end] for end in ("low", "high")] == pytest.approx(interval, abs=0.007)
    assert (result.verdict, result.exit_status, "The drop is real" in result.report) == ("mismatch", 1, True)


def test_gates(scores):
    top1 = twinrun(*ARRAYS, expect=0).metrics["top1"]
    twinrun(*ARRAYS, "--reference", top1 + 0.009, expect="match")
    twinrun(*ARRAYS, "--reference", top1 + 0.009, "--max-drop", 0.005, expect="mismatch")
    assert "a second back end" in twinrun(*ARRAYS, "--max-drop", 0.01, expect=2).error["message"]
    assert "'top5'" in twinrun(*ARRAYS, "--metric", "top-5", expect=2).error["message"]


def test_nan_is_wrong_and_a_failed_back_end_is_no_answer(scores):
    both = [*ARRAYS, "--limit", 20, "--max-drop", 0.01, "--on", "onnxruntime", "--on"]
    spoilt = twinrun(*both, script("save(x['input'] * np.nan)"), expect="mismatch")
    assert (spoilt.json["results"][1]["metrics"]["top5"], "NaN" in spoilt.notes) == (0, True)
    crashed = twinrun(*both, script("sys.exit(9)"), expect=3)
    assert (len(crashed.json["results"]), len(crashed.json["failures"])) == (1, 1)
    twinrun(*both, script("sys.exit(9)"), "--on", script("save(-x['input'])"), expect="mismatch")


def test_without_labels_back_ends_are_held_against_the_first(scores):
    values, _ = scores
    result = api.eval("net.onnx", data=values, on=["onnxruntime", np.abs], max_drop=0.05)
    assert result.metrics[1] == {"agreement": pytest.approx(np.mean(values.argmax(1) == np.abs(values).argmax(1)))}
    assert result.verdict == "mismatch"
    assert api.eval("net.onnx", data=values * 0, on=["onnxruntime", np.abs], max_drop=0.05).verdict == "inconclusive"
    with pytest.raises(api.InputError, match="only one"):
        api.eval("net.onnx", data=values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y + 2, "label 8"),
        (lambda y: y - 1, "label -1"),
        (lambda y: y[1:], "300 labels"),
        (lambda y: y / 2, "whole number"),
    ],
)
def test_labels_that_do_not_fit_are_an_error(scores, change, message):
    np.save("y.npy", change(scores[1]))
    assert message in twinrun(*ARRAYS, expect=2).error["message"]


def test_sets_of_labels(scores):
    values = scores[0].round(1)
    wanted = values + np.random.default_rng(1).normal(size=values.shape) > 1
    precisions = [
        np.mean([hot[column >= score].mean() for score in column[hot]])
        for column, hot in zip(values.T, wanted.T, strict=True)
    ]
    result = api.eval("net.onnx", data=values, labels=wanted)
    assert (result.json["task"], result.metrics[0]) == ("multi_label", {"mAP": pytest.approx(np.mean(precisions))})


@pytest.fixture
def colours():
    """Pictures whose class is their strongest channel, but for one."""
    names = ["0 red/a b.png", "0 red/é 2.jpg", "1 green/deep/c.png", "2 blue/d.png", "2 blue/wrong.png"]
    for name in names:
        save_picture(
            f"data/{name}", picture(20, 30) // 2 + np.uint8(100 * np.eye(3)[0 if "wrong" in name else int(name[0])])
        )
    export(torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1)), (1, 3, 8, 8), free=[0])
    Path("eval.yaml").write_text("model: net.onnx\ndata: data\npreprocess:\n  - resize: {size: 8, library: opencv}\n")
    return names


@pytest.mark.parametrize("line", [None, "{} {}\n", "{}\t{}  \r\n", '"{}",{}\r\n', "{};{}.0\n"])
def test_class_folders_and_lists(colours, line):
    if line:
        Path("list.txt").write_text(
            "\ufeffpath label\n" + "".join(line.format(name, name[0]) for name in colours), newline=""
        )
    result = twinrun("eval", "eval.yaml", *(["--labels", "list.txt"] if line else []), expect=0)
    assert (result.json["samples"], result.metrics["top1"]) == (5, 0.8)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) * 7 // 8], lambda data: b"<html>"])
def test_an_unreadable_picture_stops_the_run_or_is_counted(colours, damage):
    Path("data", colours[1]).write_bytes(damage(Path("data", colours[1]).read_bytes()))
    assert colours[1] in twinrun("eval", "eval.yaml", expect=2).error["message"]
    result = twinrun("eval", "eval.yaml", "--skip-bad", expect=0)
    assert (result.json["samples"], result.metrics["top1"], result.json["skipped"][0]["sample"]) == (
        4,
        0.75,
        colours[1],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lables: x", "eval.yaml:5: 'lables' is not a supported key here. The nearest is 'labels'"),
        ("  - normalize: {meen: 3}", "eval.yaml:5: 'meen' is not a supported key here. The nearest is 'mean'"),
        ("  - resize: 8", "OpenCV and Pillow give different pixels"),
        ("  - normalize: {std: [1, 0, 1]}", "holds a zero"),
        ("  - center_crop: 4", "each view of sample"),
        ("data: again", "eval.yaml:5: 'data' is given twice"),
        ("task: detektion", "it takes classification"),
        ("batch: [1", "not valid YAML"),
        ("version: 2", "reads version 1"),
        ("fill: &a {x: *a}", "levels"),
    ],
)
def test_a_mistake_in_the_configuration_gives_its_line(colours, text, message):
    Path("eval.yaml").write_text(Path("eval.yaml").read_text() + text)
    assert message in twinrun("eval", "eval.yaml", expect=2).error["message"]


@pytest.mark.slow
def test_python_functions_replace_preprocessing_and_decoding(colours):
    Path("hooks.py").write_text(
        "import numpy as np\nfrom PIL import Image\n"
        "def read(path): return np.float32(Image.open(path).resize((8, 8))).transpose(2, 0, 1)[None, ::-1]\n"
        "def turn(outputs, sample): return next(iter(outputs.values())).ravel()[::-1]\n"
        "def fail(outputs, sample): return outputs['absent']\n"
    )
    hooked = ["eval", "eval.yaml", "--set", "preprocess: hooks.py:read"]
    assert twinrun(*hooked, expect=0).metrics["top1"] == 0.4
    assert twinrun(*hooked, "--set", "decode: hooks.py:turn", expect=0).metrics["top1"] == 0.8
    assert "hooks.py:5" in twinrun(*hooked, "--set", "decode: hooks.py:fail", expect=2).error["message"]
    perfect = api.eval("eval.yaml", decode=lambda outputs, sample: np.eye(3)[int(sample["name"][0])])
    assert perfect.metrics[0]["top1"] == 1


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_result(scores):
    # Each batch's scores depend on the whole batch, and the run hangs at the third while `hold` exists.
    code = "import os, time\nopen('calls', 'a').write('.')\n"
    code += "while os.path.exists('hold') and os.path.getsize('calls') > 2: time.sleep(0.05)\n"
    slow = script(code + "save(x['input'] - x['input'].mean(0), extra=x['input'])")
    command = [*ARRAYS, "--batch", "130", "--on", "onnxruntime", "--on", slow, "--out"]
    Path("hold").touch()
    with subprocess.Popen([PROGRAM, *command, "out"]) as process:
        wait_until(lambda: Path("calls").exists() and Path("calls").read_text() == "...")
        assert "another twinrun" in twinrun(*command, "out", expect=2).error["message"]
        process.kill()
    Path("hold").unlink()
    assert "unfinished run" in twinrun(*command, "out", "--limit", 200, expect=2).error["message"]
    resumed, whole = twinrun(*command, "out", expect=0), twinrun(*command, "whole", expect=0)
    assert (resumed.json["resumed"], len(Path("calls").read_text())) == (260, 3 + 1 + 3)
    assert (resumed.json["results"], resumed.notes) == (whole.json["results"], whole.notes)
    assert "301 of 301" in resumed.notes
    np.testing.assert_array_equal(predictions("out"), scores[0])
    assert twinrun(*ARRAYS, "--limit", 3, "--out", "out", expect=0).json["resumed"] == 0
    assert (len(predictions("out")), Path("out/1").exists()) == (3, False)


def test_a_folder_of_other_files_is_not_written_to(scores):
    assert "holds other files" in twinrun(*ARRAYS, "--out", ".", expect=2).error["message"]
    Path("out").mkdir()
    Path("out/predictions.json").write_text(json.dumps({"version": 2}))
    assert "not version 1" in twinrun(*ARRAYS, "--out", "out", expect=2).error["message"]


def test_a_folders_variants_are_weighed_in_one_table(scores):
    values, labels = scores
    Path("folder").mkdir()
    export(torch.nn.Identity(), (1, 8), "folder/model.onnx", free=[0])
    blurring = torch.nn.Linear(8, 8, bias=False)
    blurring.weight.data = torch.eye(8) + torch.eye(8).roll(1, 0)
    export(blurring, (1, 8), "folder/model_q4.onnx", free=[0])
    arguments = ["eval", "folder", *ARRAYS[2:]]
    result = twinrun(*arguments, "--html", "page.html", expect=0)
    expected = [np.mean(each.argmax(1) == labels) for each in (values, blurring(torch.tensor(values)).detach().numpy())]
    for row, name, top1 in zip(result.json["results"], ("model", "model_q4"), expected, strict=True):
        variant, margin = row["variant"], 1.96 * np.sqrt(top1 * (1 - top1) / len(labels))
        assert (row["name"], row["metrics"]["top1"]) == (name, pytest.approx(top1))
        assert (variant["bytes"], variant["ms_per_sample"] > 0) == (Path(f"folder/{name}.onnx").stat().st_size, True)
        assert [variant["low"], variant["high"]] == pytest.approx([top1 - margin, top1 + margin], abs=0.015)
    assert "Accuracy against time" in Path("page.html").read_text()
    printed = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=True).stdout
    assert [len(line) < 80 for line in printed.splitlines() if " ms " in line] == [True, True]
    assert "variant" not in twinrun(*arguments, "--on", "onnxruntime", expect=0).json["results"][0]
