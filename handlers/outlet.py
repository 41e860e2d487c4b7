"""An utterance's way out: sound of any length goes in, and its listener gets what the contract promises."""

import logging
import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from s2s.audio.chunks import Chunker
from s2s.contracts import Audio, SpeechChunk, SpeechEnd, SpeechListener

log = logging.getLogger(__name__)

AUDIBLE = 0.01
_ATTACK_S = 0.005  # kept before the first audible sample
_USUAL_PACE = 15.0


class Filter(Protocol):
    """A `Resampler` or a `Tempo`."""

    def push(self, samples: Audio) -> Audio: ...

    def flush(self) -> Audio: ...


class Outlet:
    """Trims the leading silence, cuts chunks, says how far each one gets in the text, and ends once."""

    def __init__(
        self,
        listener: SpeechListener,
        chunk_size: int,
        rate: int,
        through: Filter | None = None,
        trim: bool = True,
    ) -> None:
        self.ended = False
        self.seconds = 0.0
        """Of sound given to the listener."""
        self.dry_at = 0.0
        """When a player that started at the first chunk runs out."""
        self.waited = 0.0
        self._listener, self._rate, self._through = listener, rate, through
        self._chunker = Chunker(chunk_size)
        self._begun = not trim
        self._hush: Audio = np.zeros(0, np.float32)
        self._spoken = 0

    def push(self, sound: Audio, spoken: Sequence[float]) -> None:
        """`spoken` has the characters said at evenly spaced points of the sound, the last at its end."""
        marks = np.maximum.accumulate([self._spoken, *spoken])
        chunks = self._cut(self._through.push(sound) if self._through and len(sound) else sound)
        at_chunks = np.interp(np.linspace(0, 1, len(chunks) + 1)[1:], np.linspace(0, 1, len(marks)), marks)
        for chunk, mark in zip(chunks, at_chunks, strict=True):
            self._send(chunk, round(mark))
        self._spoken = round(marks[-1])

    def reach(self, spoken: int) -> None:
        """The sound so far has said this many characters."""
        self._spoken = spoken

    def flush(self) -> None:
        """Give the short chunk that is left, since no more sound is on its way."""
        for rest in self._chunker.flush():
            self._send(rest, self._spoken)

    def finish(self) -> None:
        """Everything has been said."""
        for chunk in self._cut(self._through.flush()) if self._through else ():
            self._send(chunk, self._spoken)
        self.flush()
        self.end()

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            self.ended = True
            try:
                self._listener(SpeechEnd(error))
            except Exception:
                log.exception("A speech listener failed")

    def _cut(self, sound: Audio) -> list[Audio]:
        if not self._begun:
            sound, attack = np.concatenate([self._hush, sound]), int(_ATTACK_S * self._rate)
            if not len(audible := np.flatnonzero(np.abs(sound) >= AUDIBLE)):
                self._hush = sound[-attack:]
                return []
            self._begun, sound = True, sound[max(0, audible[0] - attack) :]
        return self._chunker.push(np.clip(sound, -1, 1, dtype=np.float32))

    def _send(self, chunk: Audio, spoken: int) -> None:
        if self.ended:
            return
        self.seconds += len(chunk) / self._rate
        self.dry_at = max(self.dry_at, time.monotonic()) + len(chunk) / self._rate
        self._listener(SpeechChunk(chunk, spoken, self.waited))


class Pace:
    """Guesses how far into a phrase a voice is, for a model that does not tell, from its earlier phrases."""

    def __init__(self) -> None:
        self._characters, self._seconds = _USUAL_PACE, 1.0

    def spoken(self, phrase: str, seconds: float) -> float:
        """Never all of it: only the end of its sound tells that."""
        return min(seconds * self._characters / self._seconds, len(phrase) - 1)

    def learn(self, phrase: str, seconds: float) -> None:
        self._characters = 0.8 * self._characters + len(phrase)
        self._seconds = 0.8 * self._seconds + seconds
