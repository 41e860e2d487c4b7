"""The Realtime WebSocket: carries messages between one socket, its protocol and its session."""

import asyncio
import logging
import time
from collections.abc import Callable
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
from s2s.realtime.wire import Json, ProtocolError, new_id, server_event
from s2s.runtime.runtime import Runtime
from s2s.server.intake import LARGE, Intake
from s2s.server.outbox import Outbox
from s2s.server.pings import Jitter, watch_round_trips
from s2s.server.tasks import first_to_end

log = logging.getLogger(__name__)

IDLE_SECONDS = 3600.0
"""A call holds one of the server's places, so it may not be left open for ever."""
STUCK_SECONDS = 30.0
_BETA = "beta_api_shape_disabled"
_BETA_CLOSE_CODE = 4000


def realtime_routes(runtime: Runtime, observe: Callable[[Event], None]) -> list[BaseRoute]:
    """`observe` is told of a call that fails outside its session."""

    async def endpoint(socket: WebSocket) -> None:
        round_trips: asyncio.Queue[float] = asyncio.Queue()
        watch_round_trips(socket.scope, round_trips.put_nowait)
        await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
        with suppress(WebSocketDisconnect):
            try:
                await _Call(socket, runtime).run(round_trips)
            except ProtocolError as error:
                code = _BETA_CLOSE_CODE if error.code == _BETA else status.WS_1008_POLICY_VIOLATION
                await _hang_up(socket, error.event(), code)
            except WebSocketDisconnect:
                raise
            except Exception as error:
                log.exception("A call failed")
                observe(Closed(error))
                await _hang_up(socket, _failure(), status.WS_1011_INTERNAL_ERROR)

    return [WebSocketRoute("/v1/realtime", endpoint)]


def effective_session(runtime: Runtime, session: Json) -> Json:
    """What a socket that starts from `session` would be told. Raises `ProtocolError` for a bad one."""
    return SessionConfig.initial(_served(runtime), session).echo(new_id("sess"))


async def _hang_up(socket: WebSocket, error: Json, code: int) -> None:
    await socket.send_json(error)
    await socket.close(code)


def _failure() -> Json:
    return server_event("error", error={"type": "server_error", "message": "The session failed."})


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
    """`_listen` runs on the session's thread, and the rest on the event loop."""

    def __init__(self, socket: WebSocket, runtime: Runtime) -> None:
        served = _served(runtime)
        config = _starting_config(socket, served)
        extensions = Extensions.named(",".join(socket.query_params.getlist("extensions")))
        self._socket, self._outbox = socket, Outbox()
        self._inbound = Inbound(served, config, extensions)
        self._outbound = Outbound(served, config, extensions)
        self._session = runtime.open(self._listen, self._inbound.options)

    async def run(self, round_trips: asyncio.Queue[float]) -> None:
        with closing(self._session):
            self._outbox.post(self._outbound.greeting(f"sess_{self._session.id}"))
            await first_to_end(self._read(), self._write(), self._pace(round_trips), self._drop_if_deaf())

    async def _read(self) -> None:
        intake, receive = Intake(self._socket), self._inbound.receive
        while True:
            message, room = await intake.read(IDLE_SECONDS), self._session.room
            large = len(message) >= LARGE
            for given in await asyncio.to_thread(receive, message, room) if large else receive(message, room):
                await self._give(given)

    async def _write(self) -> None:
        await self._outbox.deliver(self._socket)
        await self._socket.close(status.WS_1011_INTERNAL_ERROR)

    async def _drop_if_deaf(self) -> None:
        await self._outbox.overflowed.wait()
        log.warning("Session %s is dropped: its client leaves too much unread.", self._session.id)

    async def _pace(self, round_trips: asyncio.Queue[float]) -> None:
        jitter, extra = Jitter(), 0.0
        while True:
            if (needed := jitter.extra_lead(await round_trips.get())) != extra:
                extra = needed
                await self._give(Pace(extra))

    async def _give(self, given: Sound | Command) -> None:
        """Waits while the inbox is full, but not for ever: a client that leaves meanwhile is not seen."""
        deadline = time.monotonic() + STUCK_SECONDS
        while True:
            try:
                if isinstance(given, Sound):
                    return self._session.hear(given.samples, given.echo)
                return self._session.send(given)
            except Busy as error:
                if time.monotonic() > deadline:
                    raise ProtocolError("rate_limit_exceeded", str(error)) from None
                await asyncio.sleep(0.02)

    def _listen(self, event: Event) -> None:
        if isinstance(event, Closed):
            self._outbox.post([_failure()] if event.error else [])
            self._outbox.end()
        else:
            self._outbox.post(self._outbound.report(event))
