"""Reads what a PyTorch checkpoint holds, and runs none of its code."""

from __future__ import annotations

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any


class StandIn:
    """Takes the place of any object. It keeps the state that the pickle gives to that, as `state`."""

    origin = ""
    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *_: Any) -> StandIn:
        return StandIn()

    def __setitem__(self, *_: Any) -> None:
        pass

    def extend(self, _: Any) -> None:
        pass

    append = extend


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type(name, (StandIn,), {"origin": module})

    def persistent_load(self, _: Any) -> None:
        return None


def outline_of(path: Path) -> Any:
    """The checkpoint with a StandIn for each object, or None if it is no zip archive with a whole pickle."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            return _Reader(archive.open(name)).load()
    except Exception:  # A damaged pickle may raise anything.
        return None


def module_in(checkpoint: Any, kind: type) -> Any:
    """The checkpoint itself or its entry that is of that kind. Trainers keep their averaged weights under `ema`."""
    entries = [checkpoint.get(key) for key in ("ema", "model", "module", "net")] if isinstance(checkpoint, dict) else []
    modules = [each for each in [checkpoint, *entries] if isinstance(each, kind)]
    return next((each for each in modules if not isinstance(each, StandIn) or "_modules" in (each.state or ())), None)
