"""A runtime with faults to order, for exec:. ONNX Runtime does the arithmetic.

usage: fake_runtime.py FAULTS MODEL INPUTS OUTPUTS, where FAULTS is a JSON object with any of
  nodes    {name: kind of damage}
  fused    {name: its producer}: the damage shows only while the tensor between them is hidden
  each     a type: every result is rounded to it
  before   Python that changes the dict `x` of inputs
  after    Python that changes the dict `y` of outputs

locate starts this program for every probe, and importing ONNX Runtime takes longer than running a small model. So the
run is left to the server that FAKE_RUNTIME_SOCKET names, if there is one.
"""

import os
import socket
import sys


def main():
    if "FAKE_RUNTIME_SOCKET" not in os.environ:
        import json

        from faulty_run import run

        run(json.loads(sys.argv[1]), *sys.argv[2:])
        return
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ["FAKE_RUNTIME_SOCKET"])
        server.sendall(b"\0".join(map(os.fsencode, [os.getcwd(), *sys.argv])))
        server.shutdown(socket.SHUT_WR)
        answer = server.makefile().read()
    if answer != "ok":
        sys.exit(answer or "the run crashed")


if __name__ == "__main__":
    main()
