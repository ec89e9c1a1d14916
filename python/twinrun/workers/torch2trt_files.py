"""Reads the file that torch.save(module.state_dict()) writes for a torch2trt module, without PyTorch."""

from __future__ import annotations

import codecs
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

# All that such a file refers to. Any other name could run code, or is a tensor of an ordinary checkpoint.
PLAIN_DATA = {
    ("collections", "OrderedDict"): OrderedDict,
    ("__builtin__", "bytearray"): bytearray,
    ("builtins", "bytearray"): bytearray,
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in PLAIN_DATA:
            raise pickle.UnpicklingError(f"{module}.{name} is no plain data")
        return PLAIN_DATA[module, name]


def read_state(path: Path) -> dict[str, Any] | None:
    """The state, with the keys `engine`, `input_names` and `output_names`. None for any other kind of file."""
    try:
        with zipfile.ZipFile(path) as archive:
            [name] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            with archive.open(name) as file:
                state = _PlainUnpickler(file).load()
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError, ValueError):
        return None
    return state if isinstance(state, dict) and {"engine", "input_names", "output_names"} <= set(state) else None
