"""The program that stands for a function of another process. functions.py is the other end.

usage: function_client.py SOCKET INPUT [NAME]
"""

from __future__ import annotations

import json
import os
import socket
import sys


def main() -> None:
    library = os.environ["LD_PRELOAD"].partition(":")[0]
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(sys.argv[1])
        order = {"input": sys.argv[2], "folder": os.environ["TWINRUN_WATCH"], "library": library}
        caller.sendall(json.dumps(order).encode() + b"\n")
        answer = json.load(caller.makefile())
    sys.stdout.buffer.write(bytes.fromhex(answer["printed"]))
    sys.exit(answer["error"] or 0)


if __name__ == "__main__":
    main()
