"""The same requests to a C++ worker and to a Python worker."""

import array
import fcntl
import json
import os
import socket
import struct
import subprocess

import numpy as np
import pytest

from nets import Net
from twinrun.workers.wire import F_ADD_SEALS, SEAL_SIZE_AND_CONTENT, new_memory
from wire_messages import COMMANDS


class Client:
    def __init__(self, command):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(60)
        with theirs:
            self.process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0', "sh", *command], stdin=theirs, stderr=subprocess.DEVNULL
            )

    def ask(self, kind, memory=(), **fields):
        """The reply, and the descriptors that came with it."""
        text = json.dumps({"protocol": 1, "type": kind, **fields}).encode()
        socket.send_fds(self.socket, [b"TWIN" + struct.pack("=I", len(text)) + text], memory)
        prefix, descriptors, _, _ = socket.recv_fds(self.socket, 8, 1)
        assert prefix[:4] == b"TWIN"
        return json.loads(self.socket.recv(array.array("I", prefix[4:])[0], socket.MSG_WAITALL)), descriptors


@pytest.fixture(params=COMMANDS)
def client(request):
    net = Net()
    net.ending(net.Neg(net.input("x", ["n"]), name="y")).save("né.onnx")
    client = Client(COMMANDS[request.param])
    yield client
    client.process.kill()
    client.process.wait()


def test_a_session(client):
    assert client.ask("hello")[0]["info"]["version"][0].isdigit()
    assert client.ask("load", text=list("né.onnx".encode()), a_later_field=1)[0]["type"] == "ok"
    reply, memory = client.ask("run", tensors=[{"name": "x", "dtype": "float32", "shape": [0], "offset": 0}])
    assert ([(each["name"], each["shape"]) for each in reply["tensors"]], memory) == ([("y", [0])], [])


def test_tensors_travel_in_sealed_memory(client):
    client.ask("load", text="né.onnx")
    memory = new_memory()
    os.write(memory, bytes(64) + np.float32([1, -2]).tobytes())
    fcntl.fcntl(memory, F_ADD_SEALS, SEAL_SIZE_AND_CONTENT)
    reply, [result] = client.ask(
        "run", [memory], tensors=[{"name": "x", "dtype": "float32", "shape": [2], "offset": 64}]
    )
    assert np.frombuffer(os.pread(result, 8, reply["tensors"][0]["offset"]), np.float32).tolist() == [-1, 2]
    with pytest.raises(PermissionError):
        os.pwrite(result, b"x", 0)


def test_a_refusal_leaves_the_worker_alive(client):
    for kind, fields in [("run", {}), ("dance", {}), ("load", {"text": "missing.onnx"})]:
        reply, _ = client.ask(kind, **fields)
        assert (reply["type"], bool(reply["text"])) == ("error", True)
    assert client.ask("load", text="né.onnx")[0]["type"] == "ok"
    assert client.ask("run")[0]["type"] == "error"


def test_a_worker_ends_with_its_socket(client):
    client.socket.close()
    assert client.process.wait(60) == 0


@pytest.mark.parametrize(
    "frame", [b"GET / HTTP/1.0\r\n", b"TWIN" + struct.pack("=I", 29) + b'{"protocol":2,"type":"hello"}']
)
def test_garbage_or_another_version_ends_it(client, frame):
    client.socket.sendall(frame)
    assert client.process.wait(60) == 1
