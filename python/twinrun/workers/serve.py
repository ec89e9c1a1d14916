"""The request loop that every Python worker shares."""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any, Protocol

import numpy as np

from twinrun.workers import weights
from twinrun.workers.stream import StreamChannel
from twinrun.workers.timing import time_runs
from twinrun.workers.wire import Channel, InputError, Request, StageError, Tensor, from_array

SOCKET_FD = 3
PROGRESS_PERIOD_S = 0.25
# Importing PyTorch makes a million objects that last. Searching for garbage after every 700 takes a fifth of its time.
YOUNG_OBJECTS = 100_000
# The module that implements each worker. Each one follows the Runtime protocol below.
MODULES = {
    "onnxruntime": "onnxruntime_runtime",
    "openvino": "openvino_runtime",
    "torch": "torch_runtime",
    "onnx-reference": "onnx_reference",
    "iree": "iree_runtime",
    "tensorrt": "tensorrt_runtime",
    "tensorrt-rtx": "tensorrt_rtx_runtime",
    "opencv": "opencv_runtime",
    "executorch": "executorch_runtime",
    "litert": "litert_runtime",
    "ncnn": "ncnn_runtime",
    "llamacpp": "llamacpp_runtime",
    "keras": "keras_runtime",
    "sklearn": "sklearn_runtime",
    "server": "server_runtime",
    "openvino-trace": "openvino_trace",
    "video": "video",
    "function": "function",
    "text": "text",
    "hub": "hub",
    "metadata": "ultralytics_metadata",
}


class Session(Protocol):
    """A loaded model.

    A session may also have a context manager `bind(inputs)`, which converts the inputs once and yields a function
    that runs the model on them. Timing uses it to leave the conversions out. One that holds state inside has
    `step(inputs)`, which keeps that state, and `reset()`. With `weights(inputs)` it lists the layers that have weights.
    With `run_all(runs)` it makes several runs at once.
    """

    info: dict[str, Any]

    def run(self, inputs: list[Tensor]) -> list[Tensor]: ...


class Runtime(Protocol):
    """An inference library that can describe itself and load models."""

    def describe(self) -> dict[str, Any]: ...

    def load(self, request: Request) -> Session: ...


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    """Copies a run's outputs, since the model may reuse their memory in its next run."""
    return [Tensor(each.name, each.dtype, each.array.copy()) for each in tensors]


class Server:
    """Answers the requests on one connection, which has one model loaded at a time."""

    def __init__(
        self, channel: Channel | StreamChannel, runtime: Callable[[], Runtime], own_process: bool = False
    ) -> None:
        self._own_process = own_process
        self._channel = channel
        self._runtime = runtime
        self._session: Session | None = None
        self._held_inputs: dict[str, Tensor] = {}
        self._reported = 0.0

    def _report_progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._reported > PROGRESS_PERIOD_S:
            self._channel.send({"type": "progress"}, [from_array("done_and_total", np.array([done, total]))])
            self._channel.receive()
            self._reported = time.monotonic()

    def _step(self, session: Session, request: Request) -> list[Tensor]:
        self._held_inputs.update((each.name, each) for each in _copies(request.tensors))
        outputs = getattr(session, "step", session.run)(list(self._held_inputs.values()))
        links = dict(zip(request.output_names, request.input_names))
        if missing := set(links) - {each.name for each in outputs}:
            raise RuntimeError(f"the model gave no output '{min(missing)}' for its next step")
        for state in _copies([each for each in outputs if each.name in links and each.array.size > 0]):
            self._held_inputs[links[state.name]] = Tensor(links[state.name], state.dtype, state.array)
        return [each for each in outputs if each.name not in links]

    def _answer(self, request: Request) -> tuple[dict[str, Any], list[Tensor]]:
        if request.type == "run" and self._session is not None:
            return {}, self._session.run(request.tensors)
        if request.type == "step" and self._session is not None:
            return {}, self._step(self._session, request)
        if request.type == "reset" and self._session is not None:
            self._held_inputs = {}
            getattr(self._session, "reset", lambda: None)()
            return {}, []
        if request.type == "run_all" and self._session is not None:
            if hasattr(self._session, "run_all"):
                outputs = self._session.run_all(list(request.runs()))
            else:
                outputs = [_copies(self._session.run(inputs)) for inputs in request.runs()]
            if len({len(tensors) for tensors in outputs}) > 1:
                raise RuntimeError("the model gives another number of outputs from one run to the next")
            return {}, [tensor for tensors in outputs for tensor in tensors]
        if request.type == "time" and self._session is not None:
            bind = getattr(self._session, "bind", None)
            plain = nullcontext(partial(self._session.run, request.tensors))
            with ExitStack() as stack:
                in_flight = range(int(request.option("in_flight", "1")))
                steps = [stack.enter_context(bind(request.tensors) if bind else plain) for _ in in_flight]
                return {}, time_runs(steps, request, self._own_process)
        if request.type == "profile" and self._session is not None:
            profile: Any = getattr(self._session, "profile", lambda *_: [])
            layers = profile(request.tensors, int(request.option("runs")))
            return {}, [from_array(f"{kernel}\n{name}", np.array([seconds])) for kernel, name, seconds in layers]
        if request.type == "weights" and self._session is not None:
            inputs = [each for each in request.tensors if each.name != weights.PART_INPUT]
            return {}, weights.answer(getattr(self._session, "weights", lambda _: [])(inputs), request)
        if request.type == "hello":
            return {"info": self._runtime().describe()}, []
        if request.type != "load":
            raise RuntimeError(f"unexpected request '{request.type}'")
        if self._session is not None:
            self._session = None
            gc.collect()
        if self._own_process and request.option("alone") != "on":
            # Several workers share the cores, and a thread that spins while it waits would starve the others.
            # These variables must be set before the next statement imports the runtime, which reads them once.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
            os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
        if request.option("progress") == "on":
            request.progress = self._report_progress
        self._session = self._runtime().load(request)
        return {"info": self._session.info}, []

    def serve_one(self) -> bool:
        """Answers one request. Returns False if twinrun has closed the connection."""
        try:
            request = self._channel.receive()
        except (EOFError, ConnectionError):
            return False
        try:
            fields, tensors = self._answer(request)
        except InputError as error:
            fields, tensors = {"type": "error", "text": str(error), "bad_input": True}, []
        except StageError as error:
            fields, tensors = {"type": "error", "text": str(error), "stage": error.stage}, []
        except Exception as error:
            fields, tensors = (
                {"type": "error", "text": f"{type(error).__name__}: {error}", "log": traceback.format_exc()},
                [],
            )
        try:
            self._channel.send({"type": "ok", **fields}, tensors)
        except ConnectionError:
            return False
        return True


def import_runtime(name: str) -> Any:
    try:
        return importlib.import_module(f"twinrun.workers.{MODULES[name]}")
    except (ImportError, OSError) as error:
        raise StageError("start", f"{type(error).__name__}: {error}") from error


def main(name: str) -> None:
    serve(partial(import_runtime, name))


def serve(runtime: Callable[[], Runtime]) -> None:
    faulthandler.enable()
    os.set_inheritable(SOCKET_FD, False)
    gc.set_threshold(YOUNG_OBJECTS)
    server = Server(Channel(socket.socket(fileno=SOCKET_FD)), runtime, own_process=True)
    while server.serve_one():
        pass
