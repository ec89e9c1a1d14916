"""Runs the twinrun program and reads its result. No verdict or metric is computed in Python."""

from __future__ import annotations

import json
import os
import selectors
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from twinrun.live import LiveObjects, socket_name
from twinrun.results import BackendError, InputError, Result, TwinrunError, read_result
from twinrun.workers.serve import Server
from twinrun.workers.wire import Channel
from twinrun_program import own_program


def find_program() -> str:
    found = os.environ.get("TWINRUN") or own_program() or shutil.which("twinrun")
    if found is None:
        raise TwinrunError("the twinrun program was not found. Run scripts/build, or set TWINRUN to its path")
    return found


def _serve(process: subprocess.Popen[bytes], listener: socket.socket, live: LiveObjects, stack: ExitStack) -> bytes:
    """Answers the program's requests to run live models until it ends, and returns what it printed.

    The models run on the caller's own thread, so that its current device, its context managers and Ctrl-C all work.
    """
    assert process.stdout is not None
    printed = bytearray()
    selector = stack.enter_context(selectors.DefaultSelector())
    selector.register(listener, selectors.EVENT_READ)
    selector.register(process.stdout, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                connection = stack.enter_context(listener.accept()[0])
                selector.register(connection, selectors.EVENT_READ, Server(Channel(connection), lambda: live))
            elif key.fileobj is process.stdout:
                if not (part := os.read(key.fd, 1 << 16)):
                    return bytes(printed)
                printed += part
            elif not key.data.serve_one():
                selector.unregister(key.fileobj)


def execute(arguments: list[str], scratch: Path, live: LiveObjects) -> Result:
    result_file = scratch / "result.json"
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        if live.objects:
            listener.bind(str(socket_name(scratch)))
            listener.listen(64)
        for model in live.objects:
            stack.enter_context(live.preserving(model))
        command = [find_program(), arguments[0], f"--json={result_file}", *arguments[1:]]
        environment = {**os.environ, "TWINRUN_PYTHON": sys.executable}
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
        )
        stack.enter_context(process)
        try:
            printed = _serve(process, listener, live, stack) if live.objects else process.communicate()[0]
        except BaseException:
            process.kill()
            raise
    report = printed.decode(errors="replace")
    if not result_file.exists():
        raise TwinrunError(f"twinrun ended with status {process.returncode} and no result: {report}")
    result = read_result(json.loads(result_file.read_bytes()), process.returncode, report)
    if result.exit_status == 2:
        raise InputError((result.json["error"] or {}).get("message", report))
    has_answers = result.comparisons or "results" in result.json or "cases" in result.json
    if result.exit_status == 3 and result.verdict == "error" and not has_answers:
        raise BackendError(report)
    return result
