"""The function that times models: bench. docs/bench.md gives its options."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.jobs import Model
from twinrun.live import LiveObjects
from twinrun.options import BenchOptions, texts_as_file, to_flags
from twinrun.program import execute
from twinrun.results import Result
from twinrun.samples import Samples

if TYPE_CHECKING:
    from typing_extensions import Unpack


def bench(
    *models: Model,
    on: str | Sequence[str] = (),
    inputs: Any = None,
    check: bool = True,
    **options: Unpack[BenchOptions],
) -> Result:
    """Times each model file on each back end in `on`. Modules and callables need no back end, and are listed first."""
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        scratch = Path(folder)
        is_saved = inputs is None or isinstance(inputs, (str, os.PathLike))
        live = LiveObjects(None if is_saved else Samples(inputs, scratch / "samples"))
        paths = [os.fspath(each) for each in models if not callable(each)]
        specs = [live.add(each, scratch) + ",model=live" for each in models if callable(each)]
        # An empty spec selects the default back end for each file's format.
        specs += [on] if isinstance(on, str) else list(on) or ([""] if specs and paths else [])
        flags = {**options, "on": specs, "inputs": inputs if is_saved else scratch / "samples", "no_check": not check}
        if flags.get("prompts") is not None:
            flags["prompts"] = texts_as_file(flags["prompts"], scratch / "prompts")
        words = [word for flag in to_flags(flags) for word in (["--on", ""] if flag == "--on=" else [flag])]
        return execute(["bench", *words, *(["--", *paths] if paths else [])], scratch, live)
