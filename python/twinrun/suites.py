"""The functions suite, selftest, cache and report. Each has a page in the docs that gives its options."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.live import LiveObjects
from twinrun.options import CacheOptions, PathLike, Reports, SelftestOptions, SuiteOptions, to_flags
from twinrun.program import execute
from twinrun.results import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _run_command(job: str, words: Sequence[PathLike], options: Mapping[str, Any]) -> Result:
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        return execute(
            [job, *to_flags(options), "--", *(os.fspath(word) for word in words)], Path(folder), LiveObjects(None)
        )


def suite(manifest: PathLike, **options: Unpack[SuiteOptions]) -> Result:
    """Runs the cases of a manifest, or of a folder in ONNX's test layout. Their results are in the result's `json`."""
    return _run_command("suite", [manifest], options)


def selftest(**options: Unpack[SelftestOptions]) -> Result:
    """Checks the back ends in `on`, or all that are installed. Each case's outcome is in the result's `json`."""
    return _run_command("selftest", [], options)


def cache(action: str, *sources: PathLike, **options: Unpack[CacheOptions]) -> Result:
    """Manages the cache. `action` is "list", "fetch", "verify" or "prune"."""
    return _run_command("cache", [action, *sources], options)


def report(*results: Result | PathLike, **options: Unpack[Reports]) -> Result:
    """Writes results, or their saved JSON files, as HTML, Markdown or JUnit. The results of shards are merged."""
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        files = [Path(folder, f"{i + 1}.json") if isinstance(each, Result) else each for i, each in enumerate(results)]
        for file, each in zip(files, results, strict=True):
            if isinstance(each, Result):
                Path(file).write_text(json.dumps(each.json), encoding="utf-8")
        return _run_command("report", files, options)
