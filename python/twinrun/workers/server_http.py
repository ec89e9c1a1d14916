"""Asks one server for JSON. It uses no proxy, contacts no other address, and keeps the key out of all that it says."""

from __future__ import annotations

import http.client
import json
import os
import socket
import time
from contextlib import closing
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urljoin, urlsplit, urlunsplit

from twinrun.workers.wire import InputError, Request, StageError

USUAL_WAIT_S = 120
MOST_REPLY_BYTES = 16 << 20
MOST_REDIRECTS = 3
BUSY, MOVED = (429, 503), (301, 302, 307, 308)
# A shorter key could be a part of any reply by chance, so it is taken out of errors only.
SHORTEST_HIDDEN_KEY = 8


class RefusalError(StageError):
    """The server is there, and does not take that request."""


def _pause_for(header: str | None, attempt: int) -> float:
    try:
        asked = (
            float(header)
            if header and header.isdigit()
            else parsedate_to_datetime(header or "").timestamp() - time.time()
        )
    except (TypeError, ValueError):
        asked = 0
    return float(max(asked, 0.25 * 2**attempt))


class Server:
    def __init__(self, request: Request) -> None:
        try:
            self._url = urlsplit(request.option("url"))
            is_address = self._url.scheme in ("http", "https") and bool(self._url.hostname) and self._url.port != 0
        except ValueError:
            is_address = False
        if not is_address:
            raise InputError("server needs an address, as in server:url=http://127.0.0.1:8080/v1")
        if "@" in self._url.netloc:
            raise InputError("url= holds a password. Put the key into a variable, and name that with key_env=")
        self.name = urlunsplit((*self._url[:3], "", ""))
        wait = request.option("wait", str(USUAL_WAIT_S))
        if not wait.isdigit() or int(wait) == 0:
            raise InputError(f"server has wait={wait}; it takes whole seconds, from 1")
        self._wait_s = int(wait)
        self._key = os.environ.get(request.option("key_env"), "").strip()
        # The option's value is not shown, since it may be the key itself.
        if request.option("key_env") and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise InputError("key_env= must name an environment variable that holds the key, in one line of ASCII")

    def _hidden(self, text: str) -> str:
        for form in {self._key, json.dumps(self._key)[1:-1], self._key.replace("/", "\\/")} if self._key else ():
            text = text.replace(form, "***")
        return text

    def failure(self, text: str, reply: Any = "", kind: type[StageError] = StageError) -> StageError:
        """The reply is quoted, so that it stays text."""
        quoted = f": {self._hidden(str(reply))[:200]!r}" if reply else ""
        return kind("run", f"{self.name} {self._hidden(text)}{quoted}")

    def _exchange(self, path: str, body: Any) -> tuple[http.client.HTTPResponse, str]:
        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        headers = {
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {self._key}"} if self._key else {}),
        }
        data = None if body is None else json.dumps(body).encode()
        deadline, reply = time.monotonic() + self._wait_s, b""
        try:
            with closing(kind(self._url.netloc, timeout=self._wait_s)) as connection:
                connection.request(
                    "GET" if data is None else "POST", urlunsplit(("", "", path, self._url.query, "")), data, headers
                )
                response = connection.getresponse()
                while piece := response.read1(1 << 16):
                    reply += piece
                    if time.monotonic() > deadline:
                        raise socket.timeout
                    if len(reply) > MOST_REPLY_BYTES:
                        raise self.failure(f"sends more than {MOST_REPLY_BYTES >> 20} MB for one token")
        except ConnectionRefusedError:
            raise self.failure("refuses the connection. Start the server, or mend url=") from None
        except socket.timeout:
            raise self.failure(f"gives no whole answer within {self._wait_s} s. wait= allows more") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self.failure(f"gives no answer in HTTP ({type(error).__name__})", error) from None
        text = reply.decode(errors="replace")
        return response, self._hidden(text) if len(self._key) >= SHORTEST_HIDDEN_KEY else text

    def _redirected(self, path: str, location: str) -> str:
        target = urlsplit(urljoin(urlunsplit((*self._url[:2], path, "", "")), location))
        if target[:2] != self._url[:2]:
            raise self.failure(
                "redirects to another address, which is not followed. If you trust it, give that", target.netloc
            )
        return target.path

    def ask(self, endpoint: str, body: Any = None) -> dict[str, Any]:
        """An endpoint that starts with a slash lies beside /v1, and any other below it."""
        base = self._url.path.rstrip("/")
        root = base[: -len("/v1")] if base.endswith("/v1") else base
        path = root + endpoint if endpoint.startswith("/") else f"{base}/{endpoint}"
        waited, attempt, redirects = 0.0, 0, 0
        while True:
            response, text = self._exchange(path, body)
            if response.status in MOVED and redirects < MOST_REDIRECTS:
                path, redirects = self._redirected(path, response.getheader("Location", "")), redirects + 1
            elif response.status in BUSY:
                pause = _pause_for(response.getheader("Retry-After"), attempt)
                waited, attempt = waited + pause, attempt + 1
                if waited > self._wait_s:
                    raise self.failure(
                        f"is busy (HTTP {response.status}) for over {self._wait_s} s. wait= allows more", text
                    )
                time.sleep(pause)
            else:
                return self._content(response.status, path, text)

    def _content(self, status: int, path: str, text: str) -> dict[str, Any]:
        if status in (401, 403):
            raise self.failure(f"answers HTTP {status}. Name the variable that holds its key with key_env=", text)
        if status != 200:
            raise self.failure(f"answers {path} with HTTP {status}", text, RefusalError)
        try:
            content = json.loads(text)
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            raise self.failure(f"answers {path} with no JSON object", text or "nothing", RefusalError)
        return content

    def offered(self, endpoint: str, body: Any = None) -> dict[str, Any]:
        """For an endpoint that only some servers have. Empty if this one does not."""
        try:
            return self.ask(endpoint, body)
        except RefusalError:
            return {}
