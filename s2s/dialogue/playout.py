"""When a reply's audio is sent, and how much of it has been heard."""

import math
from collections import deque

from s2s.contracts import SpeechChunk

CUSHIONS = (0.0, 0.15, 0.4, math.inf)
"""Seconds of audio to gather before playing, by level of caution. The last waits for whole sentences."""
BY_SENTENCE = len(CUSHIONS) - 1


class Playout:
    """Paces one reply by the clock. Each underrun raises `caution`, which the next reply inherits."""

    def __init__(self, rate: int, lead: float, caution: int) -> None:
        self.caution = caution
        self.underruns = 0
        self.sent = 0.0
        self.waiting = 0.0
        """Seconds of audio not sent yet."""
        self.rate = rate
        self.lead = lead
        self._chunks: deque[tuple[SpeechChunk, bool]] = deque()
        self._whole_sentences = 0
        self._at_sentence_end = False
        self._dry_at = -math.inf

    @property
    def empty(self) -> bool:
        return not self._chunks

    def unplayed(self, now: float) -> float:
        """Seconds of audio that were sent and are still to be heard."""
        return max(0.0, self._dry_at - now)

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
