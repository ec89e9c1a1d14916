"""Imports the slow libraries of a Python worker once, and forks a new worker from that for each start of one.

Importing PyTorch or transformers takes seconds, and one command starts several workers. A fork has loaded no model, so
nothing of one test reaches the next. It is no descendant of twinrun, though, so a test of twinrun's processes or of
their memory is marked `cold`. warm_start/sitecustomize.py is the other end.

usage: warm_workers.py FOLDER WORKER
"""

import importlib
import json
import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_MODELS = ["torch._dynamo", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto"]
# Besides its own module, each worker imports these as soon as it loads a model.
IMPORTS = {
    "torch": ["torch.export.pt2_archive._package", *_MODELS],
    "text": [*_MODELS, "transformers.models.auto.feature_extraction_auto", "scipy.signal"],
    "executorch": [],
    "onnx-reference": [],
    "openvino-trace": [],
    "litert": [],
}
# Variables that the libraries read when they are imported. A start with other values is left cold.
READ_AT_IMPORT = ("PYTHON", "OMP_", "OPENBLAS_", "HF_", "TRANSFORMERS_", "LD_PRELOAD", "TMPDIR")


@contextmanager
def running():
    """Serves the workers that are started from this process from now on."""
    start = str(Path(__file__).with_name("warm_start"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), start]))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        for name in IMPORTS:
            command = [sys.executable, "-u", __file__, folder, name]
            server = servers.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert server.stdout.readline() == b"ready\n"
        os.environ["WARM_WORKERS"] = folder
        yield


def declined():
    """How often each variable has left a start cold. A library that sets one as it is imported can do so for all."""
    file = Path(os.environ["WARM_WORKERS"], "declined")
    return Counter(file.read_text().split() if file.exists() else [])


def _settings(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_IMPORT)}


def _work(order, descriptors):
    """Runs the command line that twinrun gave, in the place of the process that it started."""
    os.setsid()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(order["folder"])
    os.environ.clear()
    os.environ.update(order["environment"])
    code, *sys.argv[1:] = order["arguments"]
    try:
        exec(code, {})
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class Start(socketserver.StreamRequestHandler):
    """It answers "started", and then with the exit status. The worker is killed if the other end goes first."""

    def handle(self):
        descriptors = socket.recv_fds(self.request, 1, 4)[1]
        order = json.loads(self.rfile.readline())
        others = {name for name, _ in _settings(order["environment"]).items() ^ SETTINGS.items()}
        if others or Path(order["python"]).parent != Path(sys.executable).parent:
            with open(Path(self.server.server_address).with_name("declined"), "a") as file:
                print(*others, file=file)
            return
        if (worker := os.fork()) == 0:
            _work(order, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ConnectionError):  # twinrun may have ended it already.
            self.wfile.write(b"started\n")
        threading.Thread(target=self.kill_at_hang_up, args=[worker], daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)  # Whatever it has started.
        with suppress(ConnectionError):
            self.wfile.write(b"%d\n" % status)

    def kill_at_hang_up(self, worker):
        select.select([self.request], [], [])
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)


def _serve(folder, name):
    reserved = os.open(os.devnull, os.O_RDONLY)  # Descriptor 3 is a worker's socket, so nothing else may get it.
    assert reserved == 3
    with socketserver.ForkingUnixStreamServer(f"{folder}/{name}", Start) as server:
        server.block_on_close = False
        print("ready")
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # As a worker does before it imports its runtime.
        # Nothing is imported until the first start, so a run of a few tests pays only for what they use. Standard
        # input closes when the tests end.
        while sys.stdin not in select.select([sys.stdin, server], [], [])[0]:
            importlib.import_module("twinrun.workers.serve").import_runtime(name)
            for module in IMPORTS[name]:
                importlib.import_module(module)
            server.handle_request()
            server.collect_children()


if __name__ == "__main__":
    SETTINGS = _settings(os.environ)
    _serve(*sys.argv[1:])
