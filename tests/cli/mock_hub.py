"""As much of the Hugging Face hub as a download uses, on loopback."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_COMMIT = "c" * 40


class MockHub(ThreadingHTTPServer):
    """Half-way through its last file it waits until `flowing`, or if it `cuts`, breaks down."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.files, self.sent, self.cuts = files, [], False
        self.half_way, self.flowing = threading.Event(), threading.Event()
        self.flowing.set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        if "/resolve/" in path:
            with suppress(ConnectionError):
                self._send_file(path.rpartition("/")[2])
            return
        listing = [
            {"type": "file", "path": name, "size": len(content), "oid": _tag(content)}
            for name, content in hub.files.items()
        ]
        body = json.dumps(listing if "/tree/" in path else {"id": "some/model", "sha": _COMMIT}).encode()
        self._begin(body)
        self.wfile.write(body)

    def do_HEAD(self):
        self._begin(self.server.files[self.path.rpartition("/")[2]])

    def _send_file(self, name):
        hub, content = self.server, self.server.files[name]
        if hub.cuts and name in hub.sent:
            self.send_error(503)
            return
        hub.sent.append(name)
        self._begin(content)
        self.wfile.write(content[: len(content) // 2])
        if name == max(hub.files):
            hub.half_way.set()
            if hub.cuts or not hub.flowing.wait(60):
                return
        self.wfile.write(content[len(content) // 2 :])

    def _begin(self, body):
        self.send_response(200)
        for name, value in {
            "Content-Length": len(body),
            "ETag": _tag(body),
            "X-Repo-Commit": _COMMIT,
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def _tag(content):
    return hashlib.sha1(content).hexdigest()
