"""A runtime with faults to order, for exec:. ONNX Runtime does the arithmetic.

usage: fake_runtime.py FAULTS MODEL INPUTS OUTPUTS, where FAULTS is a JSON object with any of
  nodes    {name: kind of damage}
  fused    {name: its producer}: the damage shows only while the tensor between them is hidden
  each     a type: every result is rounded to it
  before   Python that changes the dict `x` of inputs
  after    Python that changes the dict `y` of outputs

locate starts this program for every probe, and importing ONNX Runtime takes longer than running a small model. So the
run is left to the server that FAKE_RUNTIME_SOCKET names, if there is one. Even the modules site, os and
socket would double this program's time, so it does without them.
"""

import _socket
import posix
import sys


def main():
    if b"FAKE_RUNTIME_SOCKET" not in posix.environ:
        import json
        import site

        site.main()
        from faulty_run import run

        run(json.loads(sys.argv[1]), *sys.argv[2:])
        return
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(posix.environ[b"FAKE_RUNTIME_SOCKET"])
    server.sendall("\0".join([posix.getcwd(), *sys.argv]).encode(errors="surrogateescape"))
    server.shutdown(_socket.SHUT_WR)
    answer = b"".join(iter(lambda: server.recv(1 << 16), b"")).decode()
    if answer != "ok":
        sys.exit(answer or "the run crashed")


if __name__ == "__main__":
    main()
