"""The back end that pip builds with: scikit-build-core, in the environment that has the compiler and the libraries."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
]


def build_wheel(*arguments: Any, **options: Any) -> str:
    show = [sys.executable, "-I", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    printed = subprocess.run(
        [Path(__file__).with_name("env"), *show],
        check=True,
        stdout=subprocess.PIPE,
        env={"TWINRUN_ENV_PART": "build", **os.environ},
    ).stdout
    # PYTHONPATH is how pip keeps the tools of its build apart.
    os.environ.update({name: value for name, value in json.loads(printed).items() if name != "PYTHONPATH"})
    return str(build.build_wheel(*arguments, **options))
