"""When a reply's audio is sent, and how much of it has been heard."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from s2s.contracts import SpeechChunk

CUSHIONS = (0.0, 0.15, 0.4, math.inf)
"""Seconds of audio to gather before playing, by level of caution. The last waits for whole sentences."""
BY_SENTENCE = len(CUSHIONS) - 1
COMFORTABLE_SPEED = 1.2
"""Synthesis this much quicker than real time lets the next reply be less cautious."""
FADE = 0.01


class Playout:
    """Paces one reply by the clock. Each underrun raises `caution`, which the next reply inherits."""

    def __init__(self, rate: int, lead: float, caution: int, client_pauses: bool) -> None:
        self.caution = caution
        self.underruns = 0
        self.sent = 0.0
        self.waiting = 0.0
        """Seconds of audio not sent yet."""
        self.rate = rate
        self.lead = lead
        self._paced = lead < math.inf
        self._client_pauses = client_pauses
        self._paused_at: float | None = None
        self._faded = False
        self._chunks: deque[tuple[SpeechChunk, bool]] = deque()
        self._whole_sentences = 0
        self._at_sentence_end = False
        self._dry_at = -math.inf

    @property
    def empty(self) -> bool:
        return not self._chunks

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    def unplayed(self, now: float) -> float:
        """Seconds of audio that were sent and are still to be heard."""
        frozen_at = self._paused_at if self._client_pauses else None
        return max(0.0, self._dry_at - (now if frozen_at is None else frozen_at))

    def heard(self, now: float) -> float:
        return self.sent - self.unplayed(now)

    def over(self, now: float) -> bool:
        """Whether what was sent has been played. A client that takes audio unpaced keeps its own time."""
        return not self.paused and not (self._paced and self.unplayed(now))

    def next_caution(self, synthesis_time: float | None) -> int:
        quick = synthesis_time is not None and self.sent + self.waiting > COMFORTABLE_SPEED * synthesis_time
        return max(0, self.caution - (quick and not self.underruns))

    def pause(self, now: float) -> SpeechChunk | None:
        """Unless the client pauses by itself, returns a last few samples, faded out."""
        self._paused_at = now
        if self._client_pauses or self.empty or not self.unplayed(now):
            return None
        self._faded = True
        return self._take_faded(1, 0, now)

    def resume(self, now: float) -> None:
        left, self._paused_at = self.unplayed(now), None
        self._dry_at = now + left if left else -math.inf  # the gap was meant, so it is no underrun

    def push(self, chunk: SpeechChunk, ends_sentence: bool) -> None:
        self._chunks.append((chunk, ends_sentence))
        self._whole_sentences += ends_sentence
        self.waiting += len(chunk.samples) / self.rate

    def pop(self, now: float, complete: bool) -> SpeechChunk | None:
        """The next chunk, if it is due. `complete` says that no more will be pushed."""
        if self.empty or self.unplayed(now) >= self.lead:
            return None
        dry = now > self._dry_at
        if dry and self._dry_at > -math.inf:
            self._note_gap()
        cushioned = self.waiting >= CUSHIONS[self.caution] or self._whole_sentences or complete
        starting = dry or (self.caution == BY_SENTENCE and self._at_sentence_end)
        if starting and not cushioned:
            return None
        faded, self._faded = self._faded, False
        return self._take_faded(0, 1, now) if faded else self._take(now)

    def _take_faded(self, start: float, end: float, now: float) -> SpeechChunk:
        (chunk, ends_sentence), length = self._chunks[0], round(FADE * self.rate)
        if len(chunk.samples) > length:
            self._chunks[0] = replace(chunk, samples=chunk.samples[length:]), ends_sentence
            self._chunks.appendleft((replace(chunk, samples=chunk.samples[:length]), False))
        chunk = self._take(now)
        return replace(
            chunk, samples=chunk.samples * np.linspace(start, end, len(chunk.samples), dtype=np.float32)
        )

    def _take(self, now: float) -> SpeechChunk:
        chunk, self._at_sentence_end = self._chunks.popleft()
        seconds = len(chunk.samples) / self.rate
        self._whole_sentences -= self._at_sentence_end
        self.waiting -= seconds
        self.sent += seconds
        self._dry_at = max(self._dry_at, now) + seconds
        return chunk

    def _note_gap(self) -> None:
        self._dry_at = -math.inf
        if not (self.caution == BY_SENTENCE and self._at_sentence_end):
            self.underruns += 1
            self.caution = min(self.caution + 1, BY_SENTENCE)
