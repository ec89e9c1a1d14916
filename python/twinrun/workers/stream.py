"""The protocol on a byte stream, as ssh gives one. The bytes of a message's tensors follow it."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from twinrun.workers.wire import PREFIX, Request, Tensor, empty_tensor, frame, read_message, request_from

F_SETPIPE_SZ = 1031  # Python names it only from 3.10.
PIPE_BYTES = 1 << 20


class _ArrivingRuns(Request):
    """A request for several runs, whose inputs are read as each run needs them.

    So the model runs on one sample while the next ones are on their way, and only one is in memory.
    """

    def __init__(self, request: Request, count: int, tensors: Iterator[Tensor]) -> None:
        super().__init__(request.type, options=request.options)
        self._count = count
        self._arriving = tensors

    def runs(self) -> Iterator[list[Tensor]]:
        runs = int(self.option("runs"))
        return (list(islice(self._arriving, self._count // runs)) for _ in range(runs))


class StreamChannel:
    """Receives requests on one descriptor, and sends replies on another."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        for descriptor in (incoming, outgoing):
            with suppress(OSError):  # It may be a socket, and a small pipe only costs time.
                fcntl.fcntl(descriptor, F_SETPIPE_SZ, PIPE_BYTES)
        self._incoming = open(incoming, "rb")  # noqa: SIM115 - both stay open as long as the process lives
        self._outgoing = open(outgoing, "wb")  # noqa: SIM115
        self._unread: Iterator[Tensor] = iter(())

    def _read(self, count: int) -> bytes:
        data = self._incoming.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def _read_tensor(self, entry: dict[str, Any]) -> Tensor:
        tensor = empty_tensor(entry)
        if self._incoming.readinto(tensor.array.reshape(-1).view(np.uint8).data) < tensor.array.nbytes:
            raise ConnectionResetError
        return tensor

    def receive(self) -> Request:
        """Waits for the next request. Raises EOFError or ConnectionError if twinrun has closed the connection."""
        message = read_message(self._read(PREFIX.size), self._read)
        entries = message.get("tensors", [])
        self._unread = map(self._read_tensor, entries)
        if message["type"] == "run_all":
            return _ArrivingRuns(request_from(message, []), len(entries), self._unread)
        return request_from(message, list(self._unread))

    def send(self, fields: dict[str, Any], tensors: list[Tensor]) -> None:
        # A run that failed leaves the inputs of the later ones in the stream.
        for _ in self._unread:
            pass
        entries = [{"name": each.name, "dtype": each.dtype, "shape": each.array.shape} for each in tensors]
        self._outgoing.write(frame({**fields, "tensors": entries}))
        for tensor in tensors:
            self._outgoing.write(np.ascontiguousarray(tensor.array).reshape(-1).view(np.uint8).data)
        self._outgoing.flush()
