"""A file server on loopback, with faults to order. It also answers as Hugging Face's hub and as Git LFS do."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0" * 20


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers=(), body=b"", length=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body) if length is None else length, **dict(headers)}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body * (self.command != "HEAD"))

    def do_POST(self):
        wanted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"][0]
        self.server.seen.append(("POST", self.path, dict(self.headers)))
        download = {"href": f"{self.server.url}/{wanted['oid']}", "header": {"Authorization": "Basic lfs"}}
        known = f"/{wanted['oid']}" in self.server.files
        found = {"actions": {"download": download}} if known else {"error": {"code": 404, "message": "no object"}}
        self.answer(200, body=json.dumps({"objects": [{**wanted, **found}]}).encode())

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0].replace(COMMIT, "main")
        server.seen.append((self.command, self.path, dict(self.headers)))
        fault = server.faults.pop(0) if server.faults and self.command == "GET" else None
        if fault == "rate_limit":
            return self.answer(429, {"RateLimit": '"resolvers";r=0;t=2'})
        if isinstance(fault, int) or path not in server.files:
            return self.answer(fault or 404)
        data = server.files[path]
        tag = f'"{sha256(data)}"'
        if path in server.moved:
            return self.answer(302, {"Location": server.moved[path], "X-Linked-ETag": tag, "X-Repo-Commit": COMMIT})
        if self.headers["If-None-Match"] == tag:
            return self.answer(304)
        headers, start = {"ETag": tag, "X-Repo-Commit": COMMIT}, 0
        if self.headers["Range"] and fault != "ignore_range" and self.headers["If-Range"] in (None, tag):
            start = 0 if fault == "wrong_range" else int(self.headers["Range"][6:-1])
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        rest = data[start:]
        half = len(rest) // 2
        sent = rest[:half] if fault in ("cut", "stall", "no_length") else rest
        sent = rest[:half] + bytes([rest[half] ^ 1]) + rest[half + 1 :] if fault == "corrupt" else sent
        headers.update({"Content-Length": None} if fault == "no_length" else {})
        self.answer(206 if "Content-Range" in headers else 200, headers, sent, len(rest))
        return fault == "stall" and server.closing.wait(60)

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    """`faults` are used up, one for each GET: a status, or one of the words in the handler."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(context)}://127.0.0.1:{self.server_port}"
        self.files, self.moved, self.faults, self.seen = {}, {}, [], []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def put(self, path, data):
        self.files[path] = data
        return self.url + path

    @property
    def gets(self):
        return [headers for method, _, headers in self.seen if method == "GET"]
