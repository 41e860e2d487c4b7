"""Taking turns with the CPU. Two steps that each use every core take longer at once than in turn."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from s2s.contracts import Urgency

_MEMORY = 2.0
"""Seconds over which the load is averaged."""
_STRAINED = 0.5
_BREATH = 0.005
"""Seconds for which less urgent threads stay back after a step, since its next is likely on the way."""


class Abandoned(BaseException):
    """Ends a model's call between two of its steps, once nobody wants the result."""


@dataclass(eq=False)
class Claim:
    """What a thread needs the cores for. Both may change while it waits, and any thread may ask them."""

    urgency: Callable[[], Urgency] = lambda: Urgency.AWAITED
    abandoned: Callable[[], bool] = lambda: False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.claim = Claim()


class Cores:
    """A lock that goes to the most urgent of the threads that wait, and among equals to the first."""

    def __init__(self) -> None:
        self._thread = _Thread()
        self._changed = threading.Condition()
        self._waiting: list[Claim] = []
        self._held = False
        self._last_thread, self._last_urgency, self._freed_at = 0, Urgency.SPARE, 0.0
        self._load = self._load_at = 0.0

    @property
    def strained(self) -> bool:
        """Whether replies have lately needed so much of the time that there is none to spare."""
        with self._changed:
            return self._update_load() > _STRAINED

    def locked(self) -> bool:
        return self._held

    def outranks(self, urgency: Urgency) -> bool:
        """Whether another thread is in the middle of more urgent work."""
        with self._changed:
            others = self._last_thread != threading.get_ident()
            under_way = self._held or time.monotonic() - self._freed_at < _BREATH
            return others and under_way and self._last_urgency < urgency

    def claim(self, claim: Claim) -> None:
        """For the calling thread's next steps."""
        self._thread.claim = claim

    def __enter__(self) -> None:
        claim = self._thread.claim
        with self._changed:
            self._waiting.append(claim)
            try:
                while not (claim.abandoned() or self._goes_to(claim)):
                    self._changed.wait(None if self._held else _BREATH)
            finally:  # Ctrl-C may end the wait
                self._waiting.remove(claim)
            if claim.abandoned():
                raise Abandoned
            self._update_load()
            self._held, self._last_thread, self._last_urgency = True, threading.get_ident(), claim.urgency()

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._update_load()
            self._held, self._freed_at = False, time.monotonic()
            self._changed.notify_all()

    def _goes_to(self, claim: Claim) -> bool:
        first = not self._held and min(self._waiting, key=lambda each: each.urgency()) is claim
        return first and not self.outranks(claim.urgency())

    def _update_load(self) -> float:
        now, needed = time.monotonic(), self._held and self._last_urgency != Urgency.SPARE
        self._load = needed + (self._load - needed) * math.exp((self._load_at - now) / _MEMORY)
        self._load_at = now
        return self._load
