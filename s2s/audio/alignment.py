"""Pairing what the microphone hears with what the speaker plays, though each has a clock of its own."""

from statistics import median_low

import numpy as np

from s2s.contracts import LISTENING_RATE, Audio

_WINDOW = LISTENING_RATE // 2
_TOLERANCE = LISTENING_RATE * 15 // 1000
_LONGEST_WAIT = LISTENING_RATE // 10


class Alignment:
    """Samples are paired by count, as a canceller must learn the room anew whenever the pairing jumps.

    Drift and lost blocks show as a change in how much played audio is waiting. Only a lasting one is mended.
    """

    def __init__(self, latency: float) -> None:
        """`latency` is what the devices report. An echo must not come first, so little of it is trusted."""
        self.shifts = 0
        self._usual = round(latency / 4 * LISTENING_RATE)
        self._heard: Audio = np.zeros(0, np.float32)
        self._played: Audio = np.zeros(0, np.float32)
        self._surpluses: list[int] = []
        self._until_check = 0

    def push(self, heard: Audio, played: Audio) -> tuple[Audio, Audio]:
        """Take what is new on each side, and give equal lengths of both."""
        self._heard = np.concatenate([self._heard, heard])
        self._played = np.concatenate([self._played, played])
        surplus = len(self._played) - len(self._heard)
        self._surpluses.append(surplus)
        self._until_check -= len(heard)
        if surplus < -_LONGEST_WAIT:
            self._shift(surplus - self._usual)
        elif self._until_check <= 0:
            excess = median_low(self._surpluses) - self._usual
            self._shift(excess if abs(excess) > _TOLERANCE else 0)
        count = min(len(self._heard), len(self._played))
        pair = self._heard[:count], self._played[:count]
        self._heard, self._played = self._heard[count:], self._played[count:]
        return pair

    def _shift(self, excess: int) -> None:
        self._played = self._played[excess:] if excess >= 0 else np.pad(self._played, (-excess, 0))
        self.shifts += bool(excess)
        self._surpluses, self._until_check = [], _WINDOW
