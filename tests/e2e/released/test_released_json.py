"""Every job's JSON keeps its released fields and their types. released_lists.py says how a release adds to them."""

import json
import shlex
from pathlib import Path

import pytest

from harness import twinrun
from released_lists import hold
from released_runs import RUNS, copy_project

# The keys of these objects are the user's or a runtime's, or their layout is not for other programs.
OPAQUE = ("report", "saved", "settings", "operators", "properties")
# These repeat the names of the metrics, which are held once, in results[].metrics.
BY_METRIC = ("results[].differences", "results[].classes[].metrics")
TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def fields(value, path):
    """The path and the type of the value and of all in it. A null only shows that its field is there."""
    kind = "number" if value in ("nan", "inf", "-inf") else TYPES.get(type(value), "present")
    yield path, kind
    # Whether there are notes depends on the machine.
    if kind == "array" and not path.endswith("notes"):
        for item in value:
            yield from fields(item, f"{path}[]")
    elif kind == "object" and path.rpartition(".")[2] not in OPAQUE:
        for key, item in value.items():
            yield from fields(item, f"{path}.{'*' if path in BY_METRIC else key}")


def hold_fields(name, results):
    found = {field for result in results for key, value in result.items() for field in fields(value, key)}
    typed = {path for path, kind in found if kind != "present"}
    facts = {f"{path} {kind}" for path, kind in found if kind != "present" or path not in typed}
    hold(
        f"json/{name}.txt",
        facts,
        lambda fact: fact.split()[0].rpartition(".")[2],
        implied={f"{path} present" for path in typed},
    )


@pytest.fixture(autouse=True)
def _project(_in_scratch_folder):
    copy_project()


@pytest.mark.parametrize("job", RUNS)
@pytest.mark.slow
def test_a_job(job):
    results = []
    for status, words in RUNS[job]:
        results.append(twinrun(job, *shlex.split(words), expect=status).json)
        Path("last.json").write_text(json.dumps(results[-1]))
    hold_fields(job, results)


def test_backends(monkeypatch, tmp_path):
    # Without its helpers twinrun starts no runtime, which saves seconds. Absent back ends have the same fields.
    monkeypatch.setenv("TWINRUN_LIBEXEC", str(tmp_path))
    hold_fields("backends", [twinrun("backends", expect=0).json])


def test_a_report_of_several_results():
    inspected = twinrun("inspect", "net.onnx", expect=0).json
    Path("saved.json").write_text(json.dumps(inspected))
    result = twinrun("report", "saved.json", "saved.json", expect=0).json
    assert result["results"] == [inspected] * 2
    hold_fields("report", [{**result, "results": []}])


def test_an_error():
    hold_fields("error", [twinrun("compare", "missing.onnx", expect=2).json])
