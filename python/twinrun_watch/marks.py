"""Marks the tensors of a runtime that twinrun cannot watch by itself, as include/twinrun_mark.h does in C."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from twinrun_watch import calls

Value = TypeVar("Value")


@dataclass
class _Marked:
    call: calls.Call
    folder: str
    thread: int
    inputs: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)


_lock = threading.Lock()
_thread = threading.local()
_waiting: list[_Marked] = []  # Those that have no output yet, oldest first.


def _through(record: Any, name: str, value: Any) -> Any:
    if not hasattr(value, "detach"):
        return calls.or_own(record(name, np.asarray(value), False), value)
    given = record(name, value.detach().cpu().numpy(), False)
    return value if given is None else value.new_tensor(given)


def _last() -> _Marked | None:
    last: _Marked | None = getattr(_thread, "last", None)
    return last if last is not None and last.folder == calls.folder() else None


def mark_input(name: str, value: Value) -> Value:
    """Marks an array or a tensor that the runtime is about to read. Go on with the one that this returns."""
    if not calls.folder():
        return value
    with _lock:
        marked = _last()
        if marked is None or marked.outputs or name in marked.inputs:
            marked = _thread.last = _Marked(calls.Call("marks", network=name), calls.folder(), threading.get_ident())
            _waiting.append(marked)
        marked.inputs.add(name)
        return _through(marked.call.input, name, value)  # type: ignore[no-any-return]


def mark_output(name: str, value: Value) -> Value:
    """Marks an array or a tensor that the runtime has written. Go on with the one that this returns."""
    if not calls.folder():
        return value
    with _lock:
        marked = _last()
        if marked is None or not marked.outputs or name in marked.outputs:
            _waiting[:] = [each for each in _waiting if each.folder == calls.folder()]
            if not _waiting:
                return value
            marked = _thread.last = min(_waiting, key=lambda each: each.thread != threading.get_ident())
            _waiting.remove(marked)
        marked.outputs.add(name)
        return _through(marked.call.output, name, value)  # type: ignore[no-any-return]
