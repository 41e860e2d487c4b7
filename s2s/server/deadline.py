"""Time limits on sending a request and reading its answer. Uvicorn alone would wait for either for ever."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

REQUEST_SECONDS = 30.0
_UNREAD_CHECKS = 4
"""More than one, since the system's buffers hide a listener's progress for a long while."""


class DeadlineProtocol(H11Protocol):
    _check: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def on_response_complete(self) -> None:
        self._watch()
        super().on_response_complete()

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._stop_watching()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching()
        super().connection_lost(exc)

    def _watch(self, unsent: int = 0, stuck: int = 0) -> None:
        self._stop_watching()
        self._check = self.loop.call_later(REQUEST_SECONDS, self._judge, unsent, stuck)

    def _stop_watching(self) -> None:
        if self._check:
            self._check.cancel()

    def _judge(self, unsent_before: int, stuck: int) -> None:
        unsent = self.transport.get_write_buffer_size()
        stuck = stuck + 1 if unsent and unsent == unsent_before else 0
        if stuck >= _UNREAD_CHECKS or (not unsent and self.conn.their_state in (h11.IDLE, h11.SEND_BODY)):
            self.transport.abort()  # `close` would wait for the client to read
        else:
            self._watch(unsent, stuck)
