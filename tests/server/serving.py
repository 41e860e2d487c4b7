"""A real server on a free loopback port, and a client whose every received event is validated."""

import base64
import json
import threading
from contextlib import contextmanager

import numpy as np
from websockets.sync.client import connect

from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.config import ServerArguments
from s2s.runtime.runtime import Runtime
from s2s.server.app import create_app
from s2s.server.listener import Listener
from tests.realtime.strict import Order


@contextmanager
def serving(handlers, key=None, wrap=lambda app: app, conversation=None, **server):
    """Gives the server's host and port."""
    listener = Listener(
        arguments := ServerArguments(
            **{"port": 0, "max_calls": 10_000, "max_speech_requests": 10_000} | server
        ),
        key,
    )
    with Runtime(handlers, conversation=conversation) as runtime:
        listener.open(wrap(create_app(runtime, key, arguments)))
        thread = threading.Thread(target=listener.serve, daemon=True)
        thread.start()
        try:
            yield listener.address
        finally:
            listener.stop()
            thread.join()


@contextmanager
def calling(address, query="", **options):
    with connect(f"ws://{address}/v1/realtime{query}", proxy=None, **{"max_queue": None} | options) as socket:
        yield Caller(socket)


class Caller:
    def __init__(self, socket):
        self.socket, self.events, self._order = socket, [], Order()

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def listen_with(self, **settings):
        self.send("session.update", session={"type": "realtime", "audio": {"input": settings}})
        self.until("session.updated")

    def speak(self, *sounds):
        self.send(
            "input_audio_buffer.append", audio=base64.b64encode(to_pcm16(np.concatenate(sounds))).decode()
        )

    def type(self, text, **item):
        content = [{"type": "input_text", "text": text}]
        self.send(
            "conversation.item.create", item={"type": "message", "role": "user", "content": content, **item}
        )

    def until(self, kind):
        while True:
            self.events.append(event := self._order.check(json.loads(self.socket.recv(30))))
            if event["type"] == kind:
                return event
            assert event["type"] != "error", event

    def all(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def audio(self):
        deltas = self.all("response.output_audio.delta")
        return from_pcm16(b"".join(base64.b64decode(event["delta"]) for event in deltas))
