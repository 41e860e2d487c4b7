"""Reading a socket without letting it crowd out the others."""

import asyncio
import time

from starlette.websockets import WebSocket, WebSocketDisconnect

from s2s.realtime.wire import ProtocolError

BYTES_A_SECOND = 2 * 2**20
LEAST_BYTES = 2**11
"""What the shortest message counts as."""
BURST_SECONDS = 12.0
"""So much may come at once: the longest append, and a little more."""
LARGE = 2**16
"""A message from this length up is worked on in a thread, so that the event loop goes on."""


class Intake:
    """A client that sends faster than this reads is slowed down by TCP, and loses nothing."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._paid_at = 0.0
        """When everything that was read would have arrived at the steady rate."""

    async def read(self, patience: float | None) -> str | bytes:
        """Raises `ProtocolError` if nothing comes for `patience` seconds."""
        # Even a sleep of no time lets the other sockets go first, which a waiting message would not.
        await asyncio.sleep(self._paid_at - BURST_SECONDS - time.monotonic())
        try:
            async with asyncio.timeout(patience):
                received = await self._socket.receive()
        except TimeoutError:
            raise ProtocolError("input_timeout", f"Nothing came for {patience:g} seconds.") from None
        if received["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        message: str | bytes = received.get("text") or received.get("bytes") or ""
        cost = max(len(message), LEAST_BYTES) / BYTES_A_SECOND
        self._paid_at = max(self._paid_at, time.monotonic()) + cost
        return message
