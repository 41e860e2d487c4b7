"""The Realtime WebSocket: carries messages between one socket, its protocol and its session."""

import asyncio
import json
from contextlib import closing, suppress

from starlette import status
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from s2s.contracts import Busy
from s2s.dialogue.commands import Command, Pace
from s2s.dialogue.events import Closed, Event
from s2s.realtime.extensions import Extensions
from s2s.realtime.inbound import Inbound, Sound
from s2s.realtime.outbound import Outbound
from s2s.realtime.session import Served, SessionConfig
from s2s.realtime.wire import Json, ProtocolError, new_id
from s2s.runtime.runtime import Runtime
from s2s.server.pings import Jitter, watch_round_trips
from s2s.server.tasks import first_to_end

_MAX_UNSENT = 20_000
"""Events that a client may leave unread, about seven minutes of speech, before it is dropped."""
_BETA = "beta_api_shape_disabled"
_BETA_CLOSE_CODE = 4000


def realtime_routes(runtime: Runtime) -> list[BaseRoute]:
    async def endpoint(socket: WebSocket) -> None:
        round_trips: asyncio.Queue[float] = asyncio.Queue()
        watch_round_trips(socket.scope, round_trips.put_nowait)
        await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
        with suppress(WebSocketDisconnect):
            try:
                call = _Call(socket, runtime)
            except ProtocolError as error:
                await socket.send_json(error.event())
                await socket.close(
                    _BETA_CLOSE_CODE if error.code == _BETA else status.WS_1008_POLICY_VIOLATION
                )
            else:
                await call.run(round_trips)

    return [WebSocketRoute("/v1/realtime", endpoint)]


def effective_session(runtime: Runtime, session: Json) -> Json:
    """What a socket that starts from `session` would be told. Raises `ProtocolError` for a bad one."""
    return SessionConfig.initial(_served(runtime), session).echo(new_id("sess"))


def _served(runtime: Runtime) -> Served:
    tts, llm = runtime.handlers.tts, runtime.handlers.llm
    return Served(runtime.conversation.instructions, tts.voices, tts.sample_rate, llm.calls_tools)


def _starting_config(socket: WebSocket, served: Served) -> SessionConfig:
    query = socket.query_params
    if "realtime=v1" in socket.headers.get("openai-beta", ""):
        raise ProtocolError(_BETA, "The Realtime beta is retired. This server speaks the GA protocol only.")
    if "call_id" in query:
        raise ProtocolError(
            "unsupported_feature", "This server has no WebRTC or SIP calls to join.", "call_id"
        )
    from_url = {"model": query["model"]} if "model" in query else {}
    if query.get("intent") == "transcription":
        from_url["type"] = "transcription"
    from_secret = socket.scope.get("state", {}).get("session") or {}
    return SessionConfig.initial(served, from_secret, from_url)


class _Call:
    """Everything here runs on the event loop, except `_listen`."""

    def __init__(self, socket: WebSocket, runtime: Runtime) -> None:
        served = _served(runtime)
        config = _starting_config(socket, served)
        extensions = Extensions.named(",".join(socket.query_params.getlist("extensions")))
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[Json | None] = asyncio.Queue()
        self._overflowed = asyncio.Event()
        self._inbound = Inbound(served, config, extensions)
        self._session = runtime.open(self._listen, self._inbound.options)
        self._outbound = Outbound(f"sess_{self._session.id}", served, config, extensions)

    async def run(self, round_trips: asyncio.Queue[float]) -> None:
        self._post(self._outbound.greeting())
        with closing(self._session):
            await first_to_end(self._read(), self._write(), self._pace(round_trips), self._overflowed.wait())

    async def _read(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            inputs = self._inbound.receive(message.get("text") or message.get("bytes") or "")
            for index, given in enumerate(inputs):
                if index and isinstance(given, Sound):
                    await asyncio.sleep(0)  # minutes of audio in one event must not hold up other calls
                await self._give(given)

    async def _write(self) -> None:
        while event := await self._outbox.get():
            await self._socket.send_text(json.dumps(event, separators=(",", ":")))
        await self._socket.close(status.WS_1011_INTERNAL_ERROR)

    async def _pace(self, round_trips: asyncio.Queue[float]) -> None:
        jitter, extra = Jitter(), 0.0
        while True:
            if (needed := jitter.extra_lead(await round_trips.get())) != extra:
                extra = needed
                await self._give(Pace(extra))

    async def _give(self, given: Sound | Command) -> None:
        """A client that sends faster than its session listens is slowed down, and loses nothing."""
        while True:
            try:
                if isinstance(given, Sound):
                    return self._session.hear(given.samples, given.echo)
                return self._session.send(given)
            except Busy:
                await asyncio.sleep(0.02)

    def _listen(self, event: Event) -> None:
        with suppress(RuntimeError):  # the loop closes before the last sessions do
            self._loop.call_soon_threadsafe(self._report, event)

    def _report(self, event: Event) -> None:
        self._post(self._outbound.report(event))
        if isinstance(event, Closed):
            self._outbox.put_nowait(None)

    def _post(self, events: list[Json]) -> None:
        for event in events:
            self._outbox.put_nowait(event)
        if self._outbox.qsize() > _MAX_UNSENT:
            self._overflowed.set()
