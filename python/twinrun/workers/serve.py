"""The request loop that every Python worker shares."""

from __future__ import annotations

import faulthandler
import importlib
import os
import socket
import traceback
from typing import Any, Protocol

from twinrun.workers.wire import Channel, InputError, Request, Tensor

SOCKET_FD = 3
RUNTIMES = {"torch": "twinrun.workers.torch_runtime", "onnx-reference": "twinrun.workers.onnx_reference"}


class Session(Protocol):
    info: dict[str, Any]

    def run(self, inputs: list[Tensor]) -> list[Tensor]: ...


class Server:
    """Each runtime's module has `describe()` and `load(path, options)`."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._session: Session | None = None

    def answer(self, request: Request) -> tuple[dict[str, Any], list[Tensor]]:
        runtime = importlib.import_module(self._module)
        if request.type == "run" and self._session is not None:
            return {}, self._session.run(request.tensors)
        if request.type == "hello":
            return {"info": runtime.describe()}, []
        if request.type != "load":
            raise RuntimeError(f"unexpected request '{request.type}'")
        self._session = None
        session: Session = runtime.load(request.text, request.options)
        self._session = session
        return {"info": session.info}, []


def main(runtime: str) -> None:
    faulthandler.enable()
    # Several workers share the cores, and a thread that spins while it waits would starve the others.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.set_inheritable(SOCKET_FD, False)
    channel = Channel(socket.socket(fileno=SOCKET_FD))
    server = Server(RUNTIMES[runtime])
    while True:
        try:
            request = channel.receive()
        except EOFError:
            return
        try:
            fields, tensors = server.answer(request)
        except InputError as error:
            fields, tensors = {"type": "error", "text": str(error), "bad_input": True}, []
        except Exception as error:
            traceback.print_exc()
            fields, tensors = {"type": "error", "text": f"{type(error).__name__}: {error}"}, []
        channel.send({"type": "ok", **fields}, tensors)
