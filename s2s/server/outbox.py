"""The events that wait for a Realtime client to read them."""

import asyncio
import json
from contextlib import suppress

from starlette.websockets import WebSocket

from s2s.realtime.wire import Json

MAX_UNSENT_BYTES = 64 * 2**20
"""About 17 minutes of speech."""


class Outbox:
    """Made on the event loop. Any thread may `post` and `end`."""

    def __init__(self) -> None:
        self.overflowed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[str | None] = asyncio.Queue()
        self._unsent = 0

    def post(self, events: list[Json]) -> None:
        if events and not self.overflowed.is_set():
            self._hand_over([json.dumps(event, separators=(",", ":")) for event in events])

    def end(self) -> None:
        self._hand_over([None])

    async def deliver(self, socket: WebSocket) -> None:
        """Returns at the end."""
        while text := await self._queue.get():
            self._unsent -= len(text)
            await socket.send_text(text)
            if not self._queue.empty():
                await asyncio.sleep(0)  # a send seldom waits, and a backlog must not hold up other calls

    def _hand_over(self, texts: list[str | None]) -> None:
        with suppress(RuntimeError):  # the loop closes before the last sessions do
            self._loop.call_soon_threadsafe(self._keep, texts)

    def _keep(self, texts: list[str | None]) -> None:
        for text in texts:
            self._queue.put_nowait(text)
            self._unsent += len(text or "")
        if self._unsent > MAX_UNSENT_BYTES:
            self.overflowed.set()
