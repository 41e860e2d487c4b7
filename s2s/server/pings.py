"""How much a socket's delay varies, from the pings that keep it alive. ASGI itself shows no pings."""

from collections import deque
from collections.abc import Callable

from starlette.types import Scope
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

_INTERVAL = 0.5
_TIMEOUT = 40.0
_SLOW_READER = 300.0
"""On a speech socket a ping waits behind all the audio that the two kernels hold: minutes of it."""
_REMEMBERED = 60
_ABSORBED = 0.08
"""Seconds of variation that the usual lead covers."""
_STEP = 0.05
_MOST = 1.0
_FAREWELL = 60.0
"""Seconds for which a socket that has been closed may go on sending what it still holds."""
_MOST_UNSENT = 8 * 2**20
_LISTENER = "s2s.round_trip"


class PingingProtocol(WebSocketsSansIOProtocol):
    """Pings often if the app is watching, and tells it each round trip.

    It also cuts off a client that never reads. Closing alone would wait for that client for ever.
    """

    async def run_asgi(self) -> None:
        await super().run_asgi()
        if not self.disconnected:
            self.loop.call_later(_FAREWELL, self._cut_off)

    def keepalive_timeout(self) -> None:
        super().keepalive_timeout()
        self._cut_off()

    def handle_ping(self) -> None:
        if not self.transport.is_closing():
            super().handle_ping()
            if self.transport.get_write_buffer_size() > _MOST_UNSENT:
                self._cut_off()

    def _cut_off(self) -> None:
        if not self.disconnected:
            self.transport.abort()

    def start_keepalive(self) -> None:
        if _LISTENER in self.scope["extensions"]:
            self.ping_interval, self.ping_timeout = _INTERVAL, _TIMEOUT
        else:
            self.ping_timeout = _SLOW_READER
        super().start_keepalive()

    def handle_pong(self, event: Frame) -> None:
        awaited = bytes(event.data) == self.pending_ping_payload
        super().handle_pong(event)
        if awaited and (listener := self.scope["extensions"].get(_LISTENER)):
            listener["tell"](self.last_ping_rtt)  # type: ignore[operator]


def watch_round_trips(scope: Scope, tell: Callable[[float], None]) -> None:
    """Call it before accepting the socket. Under another ASGI server, `tell` is never called."""
    scope.get("extensions", {})[_LISTENER] = {"tell": tell}


class Jitter:
    """A steady delay needs no lead, however long it is. Only its spread can starve a speaker."""

    def __init__(self) -> None:
        self._round_trips: deque[float] = deque(maxlen=_REMEMBERED)

    def extra_lead(self, round_trip: float) -> float:
        self._round_trips.append(round_trip)
        spread = max(self._round_trips) - min(self._round_trips)
        return min(_MOST, max(0, round((spread - _ABSORBED) / _STEP)) * _STEP)
