"""Shows transformers a model's folder without its code.

trust_remote_code=False is not enough: release 4.57 imports a local custom_generate/generate.py whatever it says.
"""

from __future__ import annotations

import importlib.util
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinrun.workers.wire import InputError

CODE_SUFFIXES = (".py", ".pyc", ".so", ".pkl", ".pickle")
# As in "attn_implementation": "org/repo", which transformers downloads and imports.
KERNEL_REPOSITORY = re.compile(r'implementation\w*"\s*:\s*(\{[^}]*)?"[^"]*/')


def _refuse_ways_out(folder: Path) -> None:
    """Some files send transformers to another place, whose code cannot be hidden."""
    advice = "If you trust its author, give --allow-code"
    if (folder / "adapter_config.json").exists() and importlib.util.find_spec("peft") is not None:
        raise InputError(f"{folder}/adapter_config.json names another model, whose code might run. {advice}")
    config = folder / "config.json"
    if config.is_file() and KERNEL_REPOSITORY.search(json.dumps(json.loads(config.read_bytes()))):
        raise InputError(f"{config} names a repository of kernels, whose code would run. {advice}")


@contextmanager
def shown_to_transformers(folder: Path, allow_code: bool) -> Iterator[Path]:
    """Yields the folder to load from. Without `allow_code` that has links to the data files, and no subfolder."""
    if allow_code:
        yield folder
        return
    _refuse_ways_out(folder)
    with tempfile.TemporaryDirectory(prefix="twinrun-") as scratch:
        # Older releases choose some classes by the folder's name.
        view = Path(scratch, folder.resolve().name or "model")
        view.mkdir()
        for file in folder.iterdir():
            if file.is_file() and file.suffix.lower() not in CODE_SUFFIXES:
                (view / file.name).symlink_to(file.resolve())
        try:
            yield view
        except Exception as error:
            # A message must name the folder that the user knows.
            error.args = tuple(
                each.replace(str(view), str(folder)) if isinstance(each, str) else each for each in error.args
            )
            raise
