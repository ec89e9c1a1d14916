"""What each release stored opens whole. make_released.py stores the files of a new release.

Configurations, manifests and expectations are written by users, so those are in released/project.
"""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from far_side import kept_files
from harness import PROGRAM, twinrun
from released_lists import RELEASES
from released_runs import ARRAYS, PAIRED, RUNS, SITE, copy_project
from server import Server
from twinrun.workers import compiled_cache

STATUSES = {
    "locate": 1,
    "boxes": 1,
    "eval": 1,
    "suite": 0,
    "bench": 0,
    "error": 3,
    "fix": 0,
    "selftest": 0,
    "compare": 1,
}
OUTCOMES = {
    ("net", "ort"): "passed",
    ("net", "basic"): "passed",
    ("wrong", "ort"): "xfailed",
    ("tolerated", "ort"): "passed",
    ("accuracy", "ort"): "passed",
    ("speed", "basic"): "passed",
    ("skipped_one", "basic"): "skipped",
    ("skipped_not", "basic"): "passed",
}


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def _release(request, _in_scratch_folder):
    copy_project()
    shutil.copytree(request.param, "old")


def read(path):
    return json.loads(Path(path).read_text())


def cut_to(new, old):
    """`new` without the fields that were added after `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: cut_to(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(cut_to, new, old))
    return new


def predictions(folder):
    return np.stack([np.load(file) for file in sorted(Path(folder).iterdir())])


def outcomes(result):
    return {(case["model"], case["backend"]): case["outcome"] for case in result["cases"]}


@pytest.mark.parametrize("name", STATUSES)
def test_a_result(name):
    if not Path(f"old/results/{name}.json").exists():
        pytest.skip("that release has stored no such result")
    old = read(f"old/results/{name}.json")
    new = twinrun("report", f"old/results/{name}.json", "--html", "page.html", expect=STATUSES[name]).json
    view = old.pop("report")
    assert cut_to(new, old) == old
    # The layout of `report` may change, so what it held is looked for where people see it.
    done = subprocess.run([PROGRAM, "report", f"old/results/{name}.json"], capture_output=True, text=True)
    printed, page = done.stdout + done.stderr, Path("page.html").read_text()
    for section in view["sections"]:
        cells = [cell for table in section["tables"] for row in table["rows"] for cell in row]
        said = " ".join([section["title"], *cells, *(fact["text"] for fact in section["facts"])])
        assert set(said.split()) - set(printed.split()) == set()
        assert [figure["title"] for figure in section["figures"] if figure["title"] not in page] == []


def test_a_result_as_the_baseline_of_bench():
    [old] = read("old/results/bench.json")["results"]
    timing = ["net.onnx", "--iterations", 10, "--warmup", 1, "--max-slowdown", "1e9"]
    result = twinrun("bench", *timing, "--baseline", "old/results/bench.json", expect=0).json
    ratio = result["results"][0]["latency_ms"]["median"] / old["latency_ms"]["median"]
    assert f"{ratio:.3f}" in result["gates"][0]["text"]


def test_a_result_as_the_baseline_of_a_suite():
    Path("fixed.yaml").write_text("{backends: {ort: onnxruntime}, models: [{name: wrong, model: net.onnx}]}")
    result = twinrun("suite", "fixed.yaml", "--baseline", "old/results/suite.json", expect=0).json
    [case] = result["cases"]
    assert (case["change"], case["before"]["stage"], case["before"]["how"]) == ("fixed", "compare", "mismatch")
    assert any("tolerated" in each for each in result["gone"])


def test_a_recording():
    twinrun("run", "net.onnx", "--inputs", "old/recording", "--no-noise", "--save", "right", expect=0)
    twinrun("diff", "old/recording", "right", expect="match")
    twinrun("run", "wrong.onnx", "--inputs", "sample.npy", "--no-noise", "--save", "wrong", expect=0)
    for precision in ("fp32", "fp16", "bf16"):
        result = twinrun("diff", "old/recording", "wrong", "--precision", precision, expect="mismatch")
        assert result.outputs[0]["bound"] == "measured"


def test_shards_of_eval():
    merged = twinrun("report", "old/shards/eval-1.json", "old/shards/eval-2.json", expect=0).json
    whole = {key: read("old/shards/eval-whole.json")[key] for key in ("samples", "metric", "results")}
    assert cut_to(merged, whole) == whole


def test_shards_of_a_suite():
    files = ["old/shards/suite-1.json", "old/shards/suite-2.json"]
    merged = twinrun("report", *files, expect="match").json
    cases = sorted((case for file in files for case in read(file)["cases"]), key=lambda case: case["place"])
    assert cut_to(merged["cases"], cases) == cases
    assert outcomes(merged) == OUTCOMES


def test_predictions_are_read_by_diff():
    errors = np.abs(predictions("old/predictions/0") - predictions("old/predictions/1"))
    [output] = twinrun("diff", "old/predictions/0", "old/predictions/1", expect="mismatch").outputs
    assert (output["samples"], output["max_abs"]["error"]) == (4, pytest.approx(errors.max()))


def test_predictions_are_resumed():
    command = ["eval", *shlex.split(PAIRED), "--limit", 4, "--out"]
    fresh = twinrun(*command, "new", expect=1).json
    # The fingerprint covers twinrun's version and the times of the files, so it is taken from a run on this copy.
    changes = {"finished": False, "fingerprint": read("new/predictions.json")["fingerprint"]}
    Path("old/predictions/predictions.json").write_text(json.dumps(read("old/predictions/predictions.json") | changes))
    resumed = twinrun(*command, "old/predictions", expect=1).json
    assert (resumed["resumed"], resumed["results"]) == (4, fresh["results"])


def test_a_journal():
    command = ["suite", *shlex.split(RUNS["suite"][0][1])]
    twinrun(*command, expect=0)
    journal = Path("journal/journal.jsonl")
    # A stamp covers the paths and the times of the files, so it is taken from a run on this copy.
    _, *entries = map(json.loads, journal.read_text().splitlines())
    stamps = {entry["case"]["place"]: entry["stamp"] for entry in entries}
    header, *entries = map(json.loads, Path("old/journal.jsonl").read_text().splitlines())
    entries = [entry | {"stamp": stamps[entry["case"]["place"]]} for entry in entries]
    journal.write_text("\n".join(json.dumps(line, separators=(",", ":")) for line in [header, *entries]))
    result = twinrun(*command, "--resume", expect=0).json
    # With their seconds, which no new run would repeat.
    cases = read("old/results/suite.json")["cases"]
    assert (result["resumed"], cut_to(result["cases"], cases)) == (len(entries), cases)


def test_statistics_and_levels():
    # The model that they lower must answer as the one that was written with them.
    files = ["--statistics", "old/statistics.yaml", "--levels", "old/levels.yaml"]
    twinrun("eval", *ARRAYS.split(), *files, "--out", "new", expect=0)
    twinrun("eval", *ARRAYS.split(), "--model", "old/int8.onnx", "--out", "written", expect=0)
    np.testing.assert_allclose(predictions("new/1"), predictions("written/0"), atol=1e-5)
    assert np.abs(predictions("new/1") - predictions("new/0")).max() > 1e-3


def test_a_configuration():
    result = twinrun("eval", "pictures.yaml", "--dump-inputs", "inputs", expect=0).json
    [scores] = result["results"]
    assert (result["samples"], result["metric"], scores["name"]) == (4, "top2", "ort")
    assert [(each["name"], each["labels"]) for each in scores["classes"]] == [
        (name, 1) for name in ("ant", "bee", "cat", "dog")
    ]
    old, new = (
        [dict(np.load(file)) for file in sorted(Path(side).rglob("*.npz"))] for side in ("old/inputs", "inputs")
    )
    assert old
    np.testing.assert_equal(new, old)


def test_the_other_keys_of_a_configuration():
    # All keys are read before the data is looked for.
    assert "absent" in twinrun("eval", "other_keys.yaml", expect=2).error["message"]


def test_a_manifest_and_its_expectations():
    result = twinrun("suite", "zoo.yaml", expect="match").json
    assert outcomes(result) == OUTCOMES
    assert (result["cases"][0]["tags"], result["cases"][2]["expected"]) == (
        ["small"],
        "mismatch at compare: Its slope is wrong.",
    )
    assert result["provenance"]["settings"]["backend:basic"] == "onnxruntime:opt=basic,threads=1"


def test_expectations_that_were_updated():
    result = twinrun("suite", "zoo.yaml", "--only", "wrong", "--expectations", "old/expectations.yaml", expect="match")
    [case] = result.json["cases"]
    assert case["outcome"] == "xfailed"
    assert case["expected"].removeprefix("mismatch at compare: ") in Path("old/expectations.yaml").read_text()


@pytest.fixture
def site(monkeypatch):
    """The proxy through which the stored cache was filled."""
    monkeypatch.setenv("TWINRUN_CACHE", str(Path("old/cache").resolve()))
    with Server() as server:
        server.files = {f"{SITE}/{name}": Path(name).read_bytes() for name in ("net.onnx", "wrong.onnx")}
        for name, value in {"http_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}.items():
            monkeypatch.setenv(name, value)
        yield server


def test_the_cache_is_listed_and_whole(site):
    items = twinrun("cache", "list", expect=0).json["items"]
    assert sorted((item["kind"], item["source"]) for item in items) == [
        ("compiled", ""),
        ("file", f"{SITE}/net.onnx"),
        ("file", f"{SITE}/net.tar.gz"),
        ("folder", f"{SITE}/net.tar.gz"),
        ("partial", ""),
        ("run", ""),
    ]
    assert [item["state"] for item in twinrun("cache", "verify", expect=0).json["items"]] == ["whole"] * 4


def test_the_cache_serves_offline(site):
    items = twinrun("cache", "fetch", f"{SITE}/net.onnx", f"{SITE}/net.tar.gz", "--offline", expect=0).json["items"]
    assert [Path(item["path"]).read_bytes() for item in items] == [Path("net.onnx").read_bytes()] * 2
    assert compiled_cache.fetch([Path("net.onnx")], ["a compiler"], lambda: b"built again") == (b"an engine", True)
    assert site.seen == []


def test_the_cache_saves_downloads(site):
    items = twinrun("cache", "fetch", f"{SITE}/net.onnx", f"{SITE}/wrong.onnx", expect=0).json["items"]
    whole, partial = site.gets
    assert "If-None-Match" in whole
    assert partial["Range"] == f"bytes={Path('wrong.onnx').stat().st_size // 2}-"
    assert Path(items[1]["path"]).read_bytes() == Path("wrong.onnx").read_bytes()


def test_the_cache_on_another_machine_saves_sending_and_is_made_private(board):
    if not Path("old/far_cache").exists():
        pytest.skip("that release had no host=")
    shutil.copytree("old/far_cache", ".cache")
    stored = kept_files()
    twinrun("compare", "net.onnx", "--inputs", "sample.npy", "--test", "onnxruntime:host=board", expect="match")
    assert (kept_files(), [file.stat().st_mode & 0o077 for file in stored]) == (stored, [0])
    [item] = twinrun("cache", "list", "--host", "board", expect=0).json["items"]
    assert item["source"] == "net.onnx"
