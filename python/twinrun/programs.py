"""The functions that work on whole programs: apps and watch. docs/apps.md gives their options."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.live import LiveObjects
from twinrun.options import AppsOptions, PathLike, WatchOptions, to_flags
from twinrun.program import execute
from twinrun.results import InputError, Result
from twinrun_watch.functions import serving

if TYPE_CHECKING:
    from typing_extensions import Unpack

App = PathLike | Sequence[PathLike] | Callable[[str], Any]


def _run_programs(job: str, programs: Sequence[App], flags: dict[str, Any]) -> Result:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="twinrun-")))
        commands = []
        for index, each in enumerate(programs):
            if isinstance(each, (str, os.PathLike)):
                commands.append(os.fspath(each))
            elif callable(each):
                commands.append(shlex.join(stack.enter_context(serving(each, scratch / str(index)))))
            elif isinstance(each, Sequence):
                commands.append(shlex.join(os.fspath(word) for word in each))
            else:
                raise InputError(
                    f"a program is {type(each).__name__}; give a command, a saved run or a function of a path"
                )
        return execute([job, *to_flags(flags), "--", *commands], scratch, LiveObjects(None))


def apps(reference: App, test: App, *, inputs: PathLike, **options: Unpack[AppsOptions]) -> Result:
    """Compares two programs, and names the stage and the setting that differ.

    Each is a command, as a text or a list of words; a folder that `watch` has saved; or a function that takes an
    input's path and returns its result.
    """
    return _run_programs("apps", [reference, test], {**options, "inputs": inputs})


def watch(program: App, *, save: PathLike, inputs: PathLike, **options: Unpack[WatchOptions]) -> Result:
    """Saves a run of a command or a function in the folder `save`, for `apps`."""
    return _run_programs("watch", [program], {**options, "save": save, "inputs": inputs})
