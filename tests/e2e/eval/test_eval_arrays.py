"""eval on large arrays, which reach the workers in long turns and without copies."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import script, twinrun
from media import predictions
from nets import Net

ARRAYS = ["eval", "net.onnx", "--data", "x.npy", "--labels", "y.npy"]
COUNT = 3001


def save_data(width, stored=np.asarray):
    random = np.random.default_rng(0)
    values, labels = random.standard_normal((COUNT, width), np.float32), random.integers(width, size=COUNT)
    np.save("x.npy", stored(values))
    np.save("y.npy", labels)
    return values, labels


def save_centring(width, batch="batch"):
    """Each answer depends on the whole batch, so it shows which samples were together."""
    net = Net()
    x = net.input("x", [batch, width])
    net.ending(net.Sub(x, net.Mul(net.ReduceMean(x, axes=[0]), 0.5))).save("net.onnx")


def centred(values, batch, padded):
    parts = []
    for rows in np.split(values, range(batch, len(values), batch)):
        whole = np.concatenate([rows, rows[[0] * (batch - len(rows) if padded else 0)]])
        parts.append(rows - whole.mean(0) / 2)
    return np.concatenate(parts)


# Rows of 16 floats are aligned for the protocol, and rows of 5 are not.
@pytest.mark.parametrize(
    ("width", "batch", "fixed", "stored"),
    [
        (16, 1, False, np.asarray),
        (16, 7, True, np.asarray),
        (5, 1, True, np.asarray),
        (5, 32, False, np.asarray),
        (16, 32, False, np.float64),
        (16, 7, True, np.asfortranarray),
        (5, 7, False, lambda values: values.astype(">f4")),
    ],
)
@pytest.mark.slow
def test_every_sample_gets_its_own_scores_in_its_own_batch(width, batch, fixed, stored):
    values, _ = save_data(width, stored)
    save_centring(width, batch if fixed else "batch")
    twinrun(*ARRAYS, *([] if fixed else ["--batch", batch]), "--out", "out", expect=0)
    np.testing.assert_allclose(predictions("out"), centred(values, batch, fixed), atol=1e-5)


def test_all_kinds_of_worker_read_the_same_rows():
    values, labels = save_data(16)
    save_centring(16)
    sides = ["--on", "onnxruntime", "--on", "openvino:precision=fp32", "--on", "onnx-reference"]
    results = twinrun(*ARRAYS, *sides, expect=0).json["results"]
    top1 = np.mean(centred(values, 32, False).argmax(1) == labels)
    assert [each["metrics"]["top1"] for each in results] == [pytest.approx(top1)] * 3
    assert [each["metrics"]["agreement"] for each in results] == [1] * 3


def test_gaps_in_the_saved_predictions_are_filled():
    values, _ = save_data(16)
    save_centring(16)
    twinrun(*ARRAYS, "--out", "out", expect=0)
    files = sorted(Path("out").rglob("*.npy"))
    for place in (0, 300, 600, 900, 1500, 1800, 3000):
        files[place].unlink()
    manifest = Path("out/predictions.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"finished": False}))
    assert 0 < twinrun(*ARRAYS, "--out", "out", expect=0).json["resumed"] < COUNT
    np.testing.assert_allclose(predictions("out"), centred(values, 32, False), atol=1e-5)


def test_a_file_that_is_cut_short_under_a_worker_is_not_blamed_on_the_runtime():
    save_data(16)
    save_centring(16)
    Path("hooks.py").write_text("def cut(outputs, sample):\n    open('x.npy', 'w')\n    return [*outputs.values()][0]")
    error = twinrun(*ARRAYS, "--set", "decode: hooks.py:cut", expect=2).error
    assert "x.npy changed while it was being read" in error["message"]


@pytest.mark.slow
def test_a_file_that_is_cut_short_under_a_program_does_not_crash_twinrun():
    save_data(16)
    save_centring(16)
    assert "x.npy" in twinrun(*ARRAYS, "--on", script("open('x.npy', 'w'); save(x['x'])"), expect=2).error["message"]
