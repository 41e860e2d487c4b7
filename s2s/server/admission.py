"""How many may be served at once. The rest are refused before anything is spent on them.

The refusal is a 503 in place of the handshake. Clients take a socket that opens for a success: one that
was closed at once would have LiveKit reconnect for ever, and `websockets` retries a 503 but not a 429.
"""

import logging

from starlette.types import ASGIApp, Receive, Scope, Send

from s2s.machine import best_device, threads
from s2s.server.errors import refusal

log = logging.getLogger(__name__)

_MOST_CALLS = {"remote": 24, "local": 16}
_CALLS_PER_CORE = {"remote": 5, "local": 3}


def usual_calls(remote_llm: bool, cores: int | None = None, gpu: bool | None = None) -> int:
    """The calls that a machine answers promptly; by default, this machine."""
    llm = "remote" if remote_llm else "local"
    gpu = best_device() == "cuda" if gpu is None else gpu
    return _MOST_CALLS[llm] if gpu else min(_MOST_CALLS[llm], (cores or threads()) * _CALLS_PER_CORE[llm])


class Places:
    """For one kind of request. Only the event loop changes it."""

    def __init__(self, setting: str, limit: int | None) -> None:
        self.setting, self.limit = setting, limit
        self.taken = self.given = 0
        self.refused = {"busy": 0, "draining": 0}
        self.warned = False

    @property
    def full(self) -> bool:
        return self.limit is not None and self.taken >= self.limit


class Admission:
    """Calls and speech requests have places of their own, so neither can take the other's."""

    def __init__(self, max_calls: int, max_speech_requests: int | None) -> None:
        self.calls = Places("server.max_calls", max_calls)
        self.speech = Places("server.max_speech_requests", max_speech_requests)
        self.draining = False
        """Set it, from any thread, to refuse everyone from then on."""

    @property
    def under_way(self) -> int:
        return self.calls.taken + self.speech.taken

    def before(self, app: ASGIApp, places: Places) -> ASGIApp:
        """The app, with each request holding one of the places while it lasts."""

        async def admitting(scope: Scope, receive: Receive, send: Send) -> None:
            if self.draining or places.full:
                await self._refusal(places)(scope, receive, send)
                return
            places.taken += 1
            places.given += 1
            places.warned = False
            try:
                await app(scope, receive, send)
            finally:
                places.taken -= 1

        return admitting

    def _refusal(self, places: Places) -> ASGIApp:
        reason, state = ("draining", "shutting down") if self.draining else ("busy", "full")
        places.refused[reason] += 1
        if not (self.draining or places.warned):
            places.warned = True
            log.warning("Refusing newcomers, since %s is %d.", places.setting, places.limit)
        return refusal(503, f"server_{reason}", f"The server is {state}. Try again in a moment.")
