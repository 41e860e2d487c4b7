"""One utterance, as a task on the server's event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from s2s.contracts import SpeechRequest

from ..outlet import Outlet
from ..remote_server import RemoteServer

SAMPLE_RATE = 24_000


class RemoteUtterance:
    """The contract's four methods post to the loop. A route reads the public fields there, after `news`."""

    def __init__(
        self,
        server: RemoteServer,
        say: Callable[["RemoteUtterance"], Awaitable[None]],
        fields: dict[str, Any],
        request: SpeechRequest,
        outlet: Outlet,
    ) -> None:
        self.fields, self.language, self.outlet = fields, request.language, outlet
        self.held, self.finished = request.held, False
        self._text = ""
        self._server, self._changed = server, asyncio.Event()
        self._post(self._start, say)

    def write(self, text: str) -> None:
        if text:
            self._post(self._write, text)

    def finish(self) -> None:
        self._post(self._finish)

    def release(self) -> None:
        self._post(self._release)

    def cancel(self) -> None:
        self._post(self._cancel)

    def take_text(self) -> str:
        """What was written since the last time, less the half characters that JSON cannot carry."""
        text, self._text = self._text, ""
        return text.encode(errors="ignore").decode()

    async def news(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    def _post(self, change: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # the handler has closed
            self._server.loop.call_soon_threadsafe(change, *arguments)

    def _start(self, say: Callable[["RemoteUtterance"], Awaitable[None]]) -> None:
        self._task = asyncio.create_task(self._run(say))
        self._task.add_done_callback(self._stopped)

    async def _run(self, say: Callable[["RemoteUtterance"], Awaitable[None]]) -> None:
        try:
            with self._server.explained():
                try:
                    await say(self)
                except ExceptionGroup as failures:
                    raise failures.exceptions[0] from None
        except Exception as error:
            self.outlet.end(error)

    def _stopped(self, _: object) -> None:
        if not self.outlet.ended:
            self.outlet.end(self._server.failure("was hung up on"))

    def _write(self, text: str) -> None:
        if not self.finished:
            self._text += text
            self._changed.set()

    def _finish(self) -> None:
        self.finished = True
        self._changed.set()

    def _release(self) -> None:
        self.held = False
        self._changed.set()

    def _cancel(self) -> None:
        if not self.outlet.ended:
            self.outlet.end()
            self._task.cancel()
