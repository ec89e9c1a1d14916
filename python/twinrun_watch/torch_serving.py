"""Stops a program at the first call of a module, and lets twinrun run that module as it runs a live one.

The engine then has the module as the program made it, with its source lines, and nothing needs to be exported.
"""

from __future__ import annotations

import importlib
import os
import selectors
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from twinrun_watch.calls import Serving, folder, inside, thread
from twinrun_watch.torch_hooks import changed, changed_arguments


def _worker_module(name: str) -> Any:
    """The workers lie beside this package. They run on an older Python than twinrun's API does, which is left out."""
    if "twinrun" not in sys.modules:
        package = sys.modules["twinrun"] = ModuleType("twinrun")
        package.__path__ = [str(Path(__file__).parent.with_name("twinrun"))]
    return importlib.import_module(f"twinrun.workers.{name}")


class _ServedModule:
    """A runtime with one model. `order` has the places of the outputs to return, and then the name that twinrun gives
    to each tensor among the call's arguments."""

    def __init__(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], order: list[str]) -> None:
        self._module, self._arguments, self._keywords = module, arguments, keywords
        self._outputs, self._names = [int(each) for each in order[0].split()], order[1:]

    def _call(self, inputs: dict[str, Any]) -> Any:
        values = iter([inputs[name] for name in self._names] if set(self._names) == set(inputs) else inputs.values())
        given, named = changed_arguments(
            self._module, self._arguments, self._keywords, lambda _, own: next(values, own).to(own.device, own.dtype)
        )
        outputs: list[Any] = []
        changed(self._module(*given, **named), lambda _, each: outputs.append(each) or each)  # type: ignore[func-returns-value]
        return tuple(outputs[place] for place in self._outputs)

    def describe(self) -> dict[str, Any]:
        return {}

    def load(self, request: Any) -> Any:
        session = _worker_module("torch_runtime").TorchSession(self._module, request)
        session.call = self._call
        return session


def _answer(listener: socket.socket, served: _ServedModule) -> None:
    """One request at a time, since a perturbed run changes the module while it lasts."""
    with inside(), selectors.DefaultSelector() as selector, suppress(OSError):
        selector.register(listener, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select():
                if key.fileobj is listener:
                    connection = listener.accept()[0]
                    server = _worker_module("serve").Server(_worker_module("wire").Channel(connection), lambda: served)
                    selector.register(connection, selectors.EVENT_READ, server)
                elif not key.data.serve_one():
                    selector.unregister(key.fileobj).fileobj.close()  # type: ignore[union-attr]


def serve_if_asked(name: str, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    wanted, *order = os.fsdecode(Path(folder(), "serve").read_bytes()).split("\0")
    if name != wanted:
        return
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(os.path.join(folder(), "live"))
    listener.listen(64)
    served = _ServedModule(module, arguments, keywords, order)
    threading.Thread(target=_answer, args=(listener, served), daemon=True).start()
    Path(folder(), "serving").touch()
    if not getattr(thread, "may_wait", True):
        raise Serving(listener)
    threading.Event().wait()  # twinrun ends the program.
