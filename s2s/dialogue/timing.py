"""The moments of one turn, from which its report is made."""

from dataclasses import dataclass, field

import numpy as np

from s2s.contracts import Audio

AUDIBLE = 10 ** (-45 / 20)


def between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0.0, end - start)


@dataclass
class Span:
    """One job: when it was asked for, when it left the queue, and when its first result came."""

    asked: float | None = None
    began: float | None = None
    answered: float | None = None

    @property
    def latency(self) -> float | None:
        return between(self.asked, self.answered)

    @property
    def wait(self) -> float | None:
        return between(self.asked, self.began)


@dataclass
class Prompting:
    """What led up to a reply."""

    ended: float
    """When the user's last speech sample, or a typed request, arrived."""
    stt: Span = field(default_factory=Span)
    error: str | None = None
    """Why some of the turn could not be transcribed."""
    discarded_guesses: int = 0
    discarded_tokens: int = 0


class Onset:
    """Measures the silence at the start of a stream, which a listener waits through like any delay."""

    def __init__(self, rate: int) -> None:
        self.silence = 0.0
        self._rate = rate
        self._found = False

    def push(self, samples: Audio) -> None:
        if not self._found:
            audible = np.flatnonzero(np.abs(samples) >= AUDIBLE)
            self._found = bool(len(audible))
            self.silence += int(audible[0] if self._found else len(samples)) / self._rate

    def after(self, start: float | None) -> float | None:
        """When the stream is first audible if it starts at this moment."""
        return start + self.silence if start is not None and self._found else None
