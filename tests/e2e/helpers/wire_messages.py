"""A message of the workers' protocol as plain bytes, read and written without any of twinrun's own code.

As a program, it stands between twinrun and a worker, and saves the first request of each type with its reply:

    wire_messages.py FOLDER WORKER [ARGUMENTS]
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness import PROGRAM
from twinrun.workers.wire import F_ADD_SEALS, SEAL_SIZE_AND_CONTENT, new_memory

# A worker in each language.
COMMANDS = {
    "c++": [PROGRAM.parents[1] / "libexec/twinrun/onnxruntime-worker", Path(sys.prefix, "lib/libonnxruntime.so")],
    "python": [sys.executable, "-c", "from twinrun.workers.serve import main; main('onnx-reference')"],
}


@dataclass
class Message:
    frame: bytes
    memory: bytes = b""  # The file that holds the tensors.

    @property
    def fields(self):
        return json.loads(self.frame[8:])

    @property
    def tensors(self):
        """Names and arrays, in order, with the short form of repeated runs written out."""
        fields = self.fields
        return [
            (
                each["name"],
                np.ndarray(each["shape"], each["dtype"], self.memory, each["offset"] + run * each.get("step", 0)),
            )
            for run in range(fields.get("repeat", 1))
            for each in fields.get("tensors", [])
        ]

    @classmethod
    def of(cls, text, memory):
        return cls(b"TWIN" + struct.pack("=I", len(text)) + text, memory)

    def save(self, path):
        """The memory follows the frame, without what lies beyond the last tensor."""
        start = np.frombuffer(self.memory, np.uint8).ctypes.data
        end = max((array.ctypes.data - start + array.nbytes for _, array in self.tensors), default=0)
        path.write_bytes(self.frame + self.memory[:end])

    @classmethod
    def load(cls, path):
        data = path.read_bytes()
        end = 8 + struct.unpack_from("=I", data, 4)[0]
        return cls(data[:end], data[end:])


def send(connection, message):
    with open(new_memory(), "wb", buffering=0) as memory:
        memory.write(message.memory)
        fcntl.fcntl(memory, F_ADD_SEALS, SEAL_SIZE_AND_CONTENT)
        socket.send_fds(connection, [message.frame], [memory.fileno()] if message.memory else [])


def receive(connection):
    """None once the other side has gone."""
    prefix, descriptors, _, _ = socket.recv_fds(connection, 8, 1)
    if not prefix:
        return None
    frame, memory = prefix, b""
    while missing := 8 + struct.unpack_from("=I", prefix, 4)[0] - len(frame):
        part = connection.recv(missing)
        assert part, "the message is cut short"
        frame += part
    for descriptor in descriptors:
        memory = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        os.close(descriptor)
    return Message(frame, memory)


@contextmanager
def worker(command):
    """The socket to a new worker."""
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    with theirs:
        process = subprocess.Popen(["sh", "-c", 'exec "$@" 3<&0', "sh", *command], stdin=theirs)
    with process, ours:
        yield ours


def main(folder, *command):
    program = socket.socket(fileno=3)
    with worker(command) as connection:
        while request := receive(program):
            send(connection, request)
            reply = receive(connection)
            name = request.fields["type"] + ("" if reply.fields["type"] == "ok" else "_refused")
            if not Path(folder, f"{name}.request").exists():
                request.save(Path(folder, f"{name}.request"))
                reply.save(Path(folder, f"{name}.reply"))
            send(program, reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
