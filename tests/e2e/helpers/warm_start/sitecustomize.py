"""Python runs this at every start. If that is the start of a worker that warm_workers.py serves, a copy of the warm
one does the work, and this process only waits for it and ends as it does."""

import os
import sys


def hand_over(address):
    import json
    import socket

    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\n"], [0, 1, 2, 3])
        order = {"python": sys.executable, "arguments": sys.orig_argv[3:], "folder": os.getcwd()}
        server.sendall(json.dumps({**order, "environment": dict(os.environ)}).encode() + b"\n")
        with server.makefile() as answers:
            if answers.readline() != "started\n":
                return
            os.close(3)  # Else twinrun would not see the worker close it.
            status = int(answers.readline())
    if status < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


_words = getattr(sys, "orig_argv", [])
if len(_words) == 6 and "twinrun.workers.serve" in _words[3] and "WARM_WORKERS" in os.environ:
    _address = os.path.join(os.environ["WARM_WORKERS"], _words[5])
    if os.path.exists(_address):
        hand_over(_address)
