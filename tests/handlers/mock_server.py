"""A server on loopback whose answers a test writes."""

import json
import struct
import threading
from contextlib import contextmanager, suppress
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np

from s2s.audio.pcm import from_pcm16, to_pcm16


def tone(text, rate):
    """A twentieth of a second for each character, rising all the way, so that no stretch is like another."""
    clock = np.arange(len(text) * rate // 20) / rate
    return from_pcm16(to_pcm16(0.5 * np.cos(2 * np.pi * 200 * clock * (1 + clock))))


def wav(samples, rate, size=0xFFFF_FFFF):
    shape = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16)
    head = b"RIFF\xff\xff\xff\xffWAVE" + shape + b"LIST\3\0\0\0abc\0" + struct.pack("<4sI", b"data", size)
    return head + to_pcm16(samples)


def speaks(fields, rate=44_100):
    data = wav(tone(fields["input"], rate), rate)
    return [data[:7], *(data[start : start + 9001] for start in range(7, len(data), 9001))]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._answer(self.server.mock.pages.get(self.path, (404, {"detail": "Not Found"})))

    def do_POST(self):
        body, kind = self.rfile.read(int(self.headers["Content-Length"])), self.headers["Content-Type"]
        if "multipart" in kind:
            fields = {}
            for part in message_from_bytes(f"Content-Type: {kind}\n\n".encode() + body).get_payload():
                name, value = (
                    part.get_param("name", header="content-disposition"),
                    part.get_payload(decode=True),
                )
                fields.setdefault(name, []).append(value if name == "file" else value.decode())
            fields = {name: values if name.endswith("[]") else values[0] for name, values in fields.items()}
        else:
            fields = json.loads(body)
        mock = self.server.mock
        mock.requests.append(fields)
        mock.ports.add(self.client_address[1])
        self._answer(mock.answer(fields))

    def _answer(self, answer):
        self.server.mock.keys.add(self.headers["Authorization"])
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        with suppress(ConnectionError):
            self.close_connection = True
            self.send_response(status)
            self.send_header("Transfer-Encoding", "chunked")
            if self.path.endswith("/chat/completions"):
                self.send_header("Content-Type", "text/event-stream")
            if status == 307:
                self.send_header("Location", body["to"])
            self.end_headers()
            for piece in [json.dumps(body).encode()] if isinstance(body, dict) else body:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")
            self.close_connection = False

    def log_message(self, *_):
        pass


@contextmanager
def mock_server(answer, pages=()):
    """`answer(fields)` gives JSON or pieces of bytes, alone or after a status. `ConnectionError` hangs up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.mock = mock = SimpleNamespace(
            url=url, answer=answer, pages=dict(pages), over=threading.Event()
        )
        mock.requests, mock.ports, mock.keys = [], set(), set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mock
        finally:
            mock.over.set()
            server.shutdown()
