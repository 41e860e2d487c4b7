"""Taking turns with the CPU. Two steps that each use every core take longer at once than in turn."""

import math
import threading
import time
from itertools import count

from s2s.contracts import Urgency

_MEMORY = 2.0
"""Seconds over which the load is averaged."""
_STRAINED = 0.5


class _Thread(threading.local):
    urgency = Urgency.AWAITED


class Cores:
    """A lock that goes to the most urgent of the threads that wait, and among equals to the first."""

    def __init__(self) -> None:
        self._thread = _Thread()
        self._changed = threading.Condition()
        self._waiting: list[tuple[Urgency, int]] = []
        self._tickets = count()
        self._holder: Urgency | None = None
        self._load = self._load_at = 0.0

    @property
    def strained(self) -> bool:
        """Whether replies have lately needed so much of the time that there is none to spare."""
        with self._changed:
            return self._update_load() > _STRAINED

    def set_urgency(self, urgency: Urgency) -> None:
        """Of the calling thread's next steps."""
        self._thread.urgency = urgency

    def __enter__(self) -> None:
        place = self._thread.urgency, next(self._tickets)
        with self._changed:
            self._waiting.append(place)
            try:
                self._changed.wait_for(lambda: self._holder is None and min(self._waiting) == place)
            finally:  # Ctrl-C may end the wait
                self._waiting.remove(place)
                self._changed.notify_all()
            self._update_load()
            self._holder = place[0]

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._update_load()
            self._holder = None
            self._changed.notify_all()

    def _update_load(self) -> float:
        now, needed = time.monotonic(), self._holder not in (None, Urgency.SPARE)
        self._load = needed + (self._load - needed) * math.exp((self._load_at - now) / _MEMORY)
        self._load_at = now
        return self._load
