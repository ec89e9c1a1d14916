"""The worker for a user's function that replaces eval's preprocessing or decoding."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.workers.sources import find_in_source
from twinrun.workers.trees import flatten, to_wire
from twinrun.workers.wire import InputError, Request, Tensor, to_array

# A tensor whose name starts with this holds text about the sample, such as its name or path.
METADATA_PREFIX = "twinrun."


class FunctionSession:
    """A session that calls the user's function on one sample in each run."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        self._function, self._role = function, role
        self.info: dict[str, Any] = {}

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        arrays = {each.name: np.array(to_array(each)) for each in inputs if not each.name.startswith(METADATA_PREFIX)}
        sample: dict[str, Any] = {}
        for each in (each for each in inputs if each.name.startswith(METADATA_PREFIX)):
            key, text = each.name[len(METADATA_PREFIX) :], each.array.tobytes().decode(errors="surrogateescape")
            sample[key] = text if key in ("name", "path") else int(text)
        try:
            if self._role == "decode":
                result = self._function(arrays, sample)
            elif arrays:
                rows = {name: array[0] for name, array in arrays.items()}
                result = self._function(next(iter(rows.values())) if len(rows) == 1 else rows)
            else:
                result = self._function(sample["path"])
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise InputError(
                f"the {self._role} function raised {type(error).__name__} on {sample['name']}, "
                f"at {place.filename}:{place.lineno}: {error}"
            ) from error
        if self._role == "decode" and isinstance(result, list):
            result = np.asarray(result, np.float32)
        return [to_wire(name, value) for name, value in flatten(result)]


def describe() -> dict[str, Any]:
    return {"version": sys.version}


def load(request: Request) -> FunctionSession:
    source, _, name = request.text.rpartition(":")
    return FunctionSession(find_in_source(Path(source), name), request.option("role"))
