"""Both ends of the wire still understand the stored messages. make_released.py stores those of a new release."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import twinrun
from released_lists import RELEASES
from released_runs import copy_project
from wire_messages import COMMANDS, Message, receive, send, worker


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request):
    copy_project()
    return lambda name: Message.load(request.param / "protocol" / name)


@pytest.mark.parametrize("language", COMMANDS)
def test_a_worker_answers_the_stored_requests(stored, language):
    def ask(kind):
        send(connection, stored(f"{kind}.request"))
        reply, old = receive(connection), stored(f"{kind}.reply")
        assert (reply.frame[:4], reply.fields["protocol"], reply.fields["type"]) == (b"TWIN", 1, "ok")
        return reply, old

    with worker(COMMANDS[language]) as connection:
        assert ask("hello")[0].fields["info"]["version"][0].isdigit()
        assert ask("load")[0].fields["info"]["device"] == "CPU"
        # Only the C++ workers offer to read the short form that the stored run_all has.
        for kind in ("run", "run_all") if language == "c++" else ("run",):
            reply, old = ask(kind)
            assert [name for name, _ in reply.tensors] == [name for name, _ in old.tensors] != []
            np.testing.assert_allclose([y for _, y in reply.tensors], [y for _, y in old.tensors], atol=1e-5)
        reply, old = ask("time")
        assert [(name, y.shape, y.dtype) for name, y in reply.tensors] == [
            (name, y.shape, y.dtype) for name, y in old.tensors
        ]
        if language == "c++":
            load = stored("load.request").fields | {"options": [["profile", "on"]]}
            send(connection, Message.of(json.dumps(load).encode(), b""))
            assert receive(connection).fields["type"] == "ok"
            assert "Gemm\nlogits" in dict(ask("profile")[0].tensors)


def run_against(replies, expect):
    """Records a run on a worker that does nothing but send `replies`, by the type of the request."""

    def serve():
        with listener.accept()[0] as connection:
            while request := receive(connection):
                send(connection, replies[request.fields["type"]])

    with socket.create_server("worker", family=socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        pool.submit(serve)
        words = ["net.onnx", "--on", "live:socket=worker", "--inputs", "sample.npy", "--no-noise", "--save", "out"]
        return twinrun("run", *words, expect=expect)


def test_the_program_reads_the_stored_replies(stored):
    loaded, answer = stored("load.reply"), stored("run.reply")
    backend = run_against({"load": loaded, "run": answer}, 0).json["backend"]
    info = loaded.fields["info"]
    assert (backend["version"], backend["device"]) == (info["version"], info["device"])
    assert backend["settings"].items() >= info["settings"].items()
    np.savez("sent.npz", **dict(answer.tensors))
    twinrun("diff", "sent.npz", "out", "--atol", 0, expect="match")


def test_the_program_reads_a_stored_refusal(stored):
    refusal = stored("load_refused.reply")
    assert refusal.fields["text"] in run_against({"load": refusal}, 3).error["message"]
