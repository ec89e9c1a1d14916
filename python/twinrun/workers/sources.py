"""Imports the function that a `file.py:function` argument names."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinrun.workers.wire import InputError


def find_in_source(path: Path, function: str) -> Callable[..., Any]:
    sys.path[1:1] = [str(path.parent), os.getcwd()]
    spec = importlib.util.spec_from_file_location(f"twinrun_model_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"cannot import {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    found: Callable[..., Any] | None = getattr(module, function, None)
    if found is None or not callable(found):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == spec.name]
        problem = f"has no function '{function}'" if function else "needs a function, as in file.py:function"
        raise InputError(f"{path} {problem}; it defines {', '.join(own) or 'none'}")
    return found
