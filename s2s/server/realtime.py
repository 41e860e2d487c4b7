"""The Realtime WebSocket: carries messages between one socket, its protocol and its session."""

import asyncio
import json
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from starlette import status
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from s2s.contracts import LISTENING_RATE, Busy
from s2s.dialogue.events import Closed, Event
from s2s.realtime.protocol import RealtimeProtocol, Served
from s2s.realtime.wire import Json, ProtocolError
from s2s.runtime.runtime import Runtime
from s2s.server.tasks import first_to_end

T = TypeVar("T")

_MAX_UNSENT = 20_000
"""Events that a client may leave unread, about seven minutes of speech, before it is dropped."""
_BETA_CLOSE_CODE = 4000


def realtime_routes(runtime: Runtime) -> list[BaseRoute]:
    async def endpoint(socket: WebSocket) -> None:
        await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
        with suppress(WebSocketDisconnect):
            if "realtime=v1" in socket.headers.get("openai-beta", ""):
                message = "The Realtime beta is retired. This server speaks the GA protocol only."
                await socket.send_json(ProtocolError("beta_api_shape_disabled", message).event())
                await socket.close(_BETA_CLOSE_CODE)
            else:
                await _Call(socket, runtime).run()

    return [WebSocketRoute("/v1/realtime", endpoint)]


class _Call:
    """Everything here runs on the event loop, except `_listen`."""

    def __init__(self, socket: WebSocket, runtime: Runtime) -> None:
        tts = runtime.handlers.tts
        served = Served(runtime.conversation.instructions, tts.voices, tts.sample_rate)
        self._socket = socket
        self._protocol = RealtimeProtocol(served, socket.query_params.get("model", "s2s"))
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[Json | None] = asyncio.Queue()
        self._overflowed = asyncio.Event()
        self._session = runtime.open(self._listen, self._protocol.options)

    async def run(self) -> None:
        self._post([self._protocol.greeting(self._session.id)])
        with closing(self._session):
            await first_to_end(self._read(), self._write(), self._overflowed.wait())

    async def _read(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            received = self._protocol.receive(message.get("text") or message.get("bytes") or "")
            self._post(received.answers)
            if received.audio is not None:
                for start in range(0, len(received.audio), LISTENING_RATE):
                    await _patiently(self._session.hear, received.audio[start : start + LISTENING_RATE])
            if received.command:
                await _patiently(self._session.send, received.command)

    async def _write(self) -> None:
        while event := await self._outbox.get():
            await self._socket.send_text(json.dumps(event, separators=(",", ":")))
        await self._socket.close(status.WS_1011_INTERNAL_ERROR)

    def _listen(self, event: Event) -> None:
        with suppress(RuntimeError):  # the loop closes before the last sessions do
            self._loop.call_soon_threadsafe(self._report, event)

    def _report(self, event: Event) -> None:
        self._post(self._protocol.report(event))
        if isinstance(event, Closed):
            self._outbox.put_nowait(None)

    def _post(self, events: list[Json]) -> None:
        for event in events:
            self._outbox.put_nowait(event)
        if self._outbox.qsize() > _MAX_UNSENT:
            self._overflowed.set()


async def _patiently(give: Callable[[T], None], value: T) -> None:
    """A client that sends faster than its session listens is slowed down, and loses nothing."""
    while True:
        try:
            return give(value)
        except Busy:
            await asyncio.sleep(0.02)
