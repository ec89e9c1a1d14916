"""Lets a function of the calling program stand for a watched one.

twinrun starts function_client.py as it would any program. That hands its input and its run's folder to this process,
which calls the function with the hooks on, and sends back what to print.
"""

from __future__ import annotations

import ctypes
import io
import json
import os
import socket
import socketserver
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

import twinrun_watch
from twinrun_watch import calls, openvino_hooks

# The run's folder is a variable of the whole process.
_one_at_a_time = threading.Lock()


def _as_text(value: Any, depth: int = 0) -> str:
    """A line for each row, with all the digits of each number."""
    if isinstance(value, Mapping):
        value = list(value.items()) if depth == 0 else list(value.values())
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, (list, tuple)):
        return "" if value is None else str(value)
    has_rows = depth == 0 and any(
        isinstance(each, (list, tuple, Mapping)) or getattr(each, "ndim", 0) for each in value
    )
    return ("\n" if has_rows else " ").join(_as_text(each, depth + 1) for each in value)


def _as_bytes(result: Any) -> bytes:
    """An array with rows becomes a .npy file, which keeps its shape."""
    if getattr(result, "ndim", 0) > 1 and (array := np.array(result.tolist())).size and array.dtype.kind in "fi":
        np.save(file := io.BytesIO(), array)
        return file.getvalue()
    return _as_text(result).encode(errors="surrogateescape")


def _call(function: Callable[[str], Any], order: dict[str, str]) -> dict[str, Any]:
    with _one_at_a_time, redirect_stdout(io.StringIO()) as printed:
        openvino_hooks.library = ctypes.CDLL(order["library"])
        openvino_hooks.watch(None)
        twinrun_watch.install()
        os.environ["TWINRUN_WATCH"], calls.thread.may_wait = order["folder"], False
        try:
            result = function(order["input"])
            return {"printed": _as_bytes(printed.getvalue() if result is None else result).hex(), "error": ""}
        except (Exception, SystemExit):
            return {"printed": "", "error": traceback.format_exc()}
        finally:
            del os.environ["TWINRUN_WATCH"]


@contextmanager
def serving(function: Callable[[str], Any], address: Path) -> Iterator[list[str]]:
    """Gives the command that calls the function."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            try:
                answer = _call(function, json.loads(self.rfile.readline()))
            except calls.Serving as stopped:
                self.rfile.read()
                stopped.listener.shutdown(socket.SHUT_RDWR)
            else:
                with suppress(ConnectionError):
                    self.wfile.write(json.dumps(answer).encode())

    with socketserver.ThreadingUnixStreamServer(str(address), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            client = Path(__file__).with_name("function_client.py")
            yield [sys.executable, "-IS", str(client), str(address), "{input}", getattr(function, "__name__", "")]
        finally:
            server.shutdown()
