"""The route to another s2s: the words go over a WebSocket as they come."""

import asyncio
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from s2s.audio.pcm import from_pcm16
from s2s.contracts import Busy, S2SError

from ..remote_server import RemoteServer
from .utterance import RemoteUtterance

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection

_PROTOCOL = "s2s.speech.v1"
_FAILURES = {
    "server_busy": ("is busy", Busy),
    "invalid_value": ("refused the voice, the language or the text", S2SError),
}
REFRESH_S = 10.0
"""The server ends a socket that is quiet for 30 s: a spare one, or that of a reply that is far ahead."""


class BySocket:
    """A socket speaks one utterance, so a spare one is kept open for the next."""

    def __init__(self, server: RemoteServer) -> None:
        self._server = server
        self._spare: ClientConnection | None = None
        self._wants_a_spare = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep_a_spare())

    @classmethod
    async def offered_by(cls, server: RemoteServer) -> Self | None:
        with suppress(S2SError), server.explained():
            await (await _open(server)).close()
            return cls(server)
        return None

    async def say(self, utterance: RemoteUtterance) -> None:
        from websockets import State

        socket, self._spare = self._spare, None
        try:
            if not (socket and socket.state is State.OPEN):
                socket = await _open(self._server)
            async with socket:
                await _Exchange(self._server, socket, utterance).run()
        finally:
            self._wants_a_spare.set()  # not sooner: a handshake would delay the first audio

    async def _keep_a_spare(self) -> None:
        try:
            while True:
                self._wants_a_spare.clear()
                with suppress(S2SError), self._server.explained():  # the next utterance will report it
                    await self._replace_spare(await _open(self._server))
                with suppress(TimeoutError):
                    async with asyncio.timeout(REFRESH_S):
                        await self._wants_a_spare.wait()
        finally:
            await self._replace_spare(None)

    async def _replace_spare(self, fresh: "ClientConnection | None") -> None:
        stale, self._spare = self._spare, fresh
        if stale:
            await stale.close()


async def _open(server: RemoteServer) -> "ClientConnection":
    socket = await server.socket("audio/speech/ws", _PROTOCOL)
    if socket.subprotocol != _PROTOCOL:
        await socket.close()
        raise server.failure(f"does not speak {_PROTOCOL}")
    return socket


class _Exchange:
    def __init__(self, server: RemoteServer, socket: "ClientConnection", utterance: RemoteUtterance) -> None:
        self._server, self._socket, self._utterance = server, socket, utterance
        self._deadline = asyncio.timeout(None)
        self._unanswered = 0
        self._held, self._finished = utterance.held, False  # as the server has been told

    async def run(self) -> None:
        async with self._deadline, asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(self._write())
            await self._read()
            writing.cancel()

    async def _write(self) -> None:
        from websockets import ConnectionClosed

        utterance = self._utterance
        with suppress(ConnectionClosed):  # the reader is told why
            await self._send(
                "request.start", **utterance.fields, language=utterance.language, held=self._held
            )
            while True:
                quiet = False
                try:
                    async with asyncio.timeout(REFRESH_S):
                        await utterance.news()
                except TimeoutError:
                    quiet = not self._finished
                finished = utterance.finished
                if (text := utterance.take_text()) or quiet:
                    await self._send("input_text.append", text=text)
                if self._held and not utterance.held:
                    self._held = False
                    await self._send("response.release")
                if finished and not self._finished:
                    self._finished = True
                    await self._send("input_text.end")

    async def _send(self, kind: str, **fields: Any) -> None:
        self._unanswered += kind != "response.release"
        if self._deadline.when() is None:
            self._expect()
        await self._socket.send(json.dumps({"type": kind, **fields}))

    async def _read(self) -> None:
        outlet, spoken = self._utterance.outlet, 0
        async for message in self._socket:
            if isinstance(message, bytes):
                outlet.push(from_pcm16(message), [spoken])
            else:
                match json.loads(message):
                    case {"type": "response.progress"} as progress:
                        spoken, outlet.waited = progress["spoken"], float(progress["waited"])
                    case {"type": "response.started" | "input_text.ack"}:
                        self._unanswered -= 1
                    case {"type": "response.done"}:
                        return outlet.finish()
                    case {"type": "error", "error": error}:
                        gist, kind = _FAILURES.get(error["code"], ("failed", S2SError))
                        raise self._server.failure(f"{gist}: {error['message']}", kind)
            self._expect()
        raise self._server.failure("stopped in the middle of its speech")

    def _expect(self) -> None:
        """The server may be silent for as long as it is waiting for us."""
        owing = self._unanswered or (self._finished and not self._held)
        if not self._deadline.expired():
            self._deadline.reschedule(self._server.loop.time() + self._server.timeout if owing else None)
