"""One utterance's progress, and how urgent its next step is."""

import logging
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from s2s.audio.chunks import Chunker
from s2s.contracts import Audio, SpeechChunk, SpeechEnd, SpeechListener, SpeechRequest

from .reader import Reader
from .voice import Voice

log = logging.getLogger(__name__)

_NEARLY_DRY_S = 0.3


class PiperUtterance:
    """The contract's four methods post to the worker; everything else runs on the worker's thread."""

    def __init__(
        self,
        voice: Voice,
        request: SpeechRequest,
        chunk_size: int,
        listener: SpeechListener,
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        self.ended = False
        self._reader = Reader(voice, request.speed)
        self._rate = voice.config.sample_rate
        self._chunker = Chunker(chunk_size)
        self._listener = listener
        self._post = post
        self._held = request.held
        self._finished = False
        self._spoken = 0
        self._made_s = 0.0
        self._waited: float | None = None  # counted from the first text
        self._dry_at = 0.0  # when a player that started at the first chunk runs out

    def write(self, text: str) -> None:
        self._post(partial(self._write, text, time.monotonic()))

    def finish(self) -> None:
        self._post(self._finish)

    def release(self) -> None:
        self._post(self._release)

    def cancel(self) -> None:
        self._post(self.end)

    def slack(self, now: float) -> float:
        """Seconds until more sound must be under way."""
        return self._dry_at - _NEARLY_DRY_S - now

    def urgency(self, now: float) -> tuple[bool, float]:
        """Lowest first: about to run dry, then no audio yet, then the rest, then guesses."""
        return self._held, self.slack(now) if self._made_s else 0

    def wait(self, seconds: float) -> None:
        """The worker has spent this long on another utterance."""
        if self._waited is not None and not self._made_s:
            self._waited += seconds

    def step(self, now: float) -> bool:
        """Do the next piece of work. False if there is none yet."""
        resting, hurry = self._held and self._made_s > 0, self.slack(now) <= 0
        try:
            if self._reader.has_more(hurry and not resting):
                if not resting:
                    self._read()
                return not resting
            if self._finished or (hurry and not resting):
                for rest in self._chunker.flush():
                    self._send(rest, self._spoken)
            if self._finished:
                self.end()
            return self.ended or self._reader.rehearse()
        except Exception as error:
            self.end(error)
            return True

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            self.ended = True
            try:
                self._listener(SpeechEnd(error))
            except Exception:
                log.exception("A speech listener failed")

    def _read(self) -> None:
        sound, spoken = self._reader.read()
        chunks = self._chunker.push(sound)
        marks = np.interp(np.linspace(0, 1, len(chunks) + 1)[1:], np.linspace(0, 1, len(spoken)), spoken)
        for chunk, mark in zip(chunks, marks, strict=True):
            self._send(chunk, round(mark))
        self._spoken = round(spoken[-1])

    def _send(self, chunk: Audio, spoken: int) -> None:
        self._made_s += len(chunk) / self._rate
        self._dry_at = max(self._dry_at, time.monotonic()) + len(chunk) / self._rate
        self._listener(SpeechChunk(chunk, spoken, self._waited or 0.0))

    def _write(self, text: str, posted: float) -> None:
        if text and self._waited is None:
            self._waited = time.monotonic() - posted
        if not self._finished:
            self._reader.write(text)

    def _finish(self) -> None:
        self._finished = True
        self._reader.finish()

    def _release(self) -> None:
        if self._held:
            self._held = False
            self._dry_at = time.monotonic() + self._made_s
