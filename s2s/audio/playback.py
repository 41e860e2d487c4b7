"""Speech on its way to a speaker: what is queued, what has been played, and when it ran dry."""

import threading
from collections import deque

import numpy as np

from s2s.audio.resample import Resampler
from s2s.contracts import Audio


class Playback:
    """One thread gives it speech while the device's thread takes blocks."""

    def __init__(self, speech_rate: int, device_rate: int) -> None:
        self.underruns = 0
        """Times that the speaker ran dry in the middle of a reply."""
        self.drained = threading.Event()
        self.drained.set()
        self._rate = device_rate
        self._resampler = Resampler(speech_rate, device_rate)
        self._lock = threading.Lock()
        self._queued: deque[Audio] = deque()
        self._played = 0
        self._more_expected = False

    @property
    def position(self) -> float:
        """Seconds of speech played so far."""
        return self._played / self._rate

    def play(self, samples: Audio) -> None:
        self._queue(self._resampler.push(samples), more_expected=True)

    def flush(self) -> None:
        self._queue(self._resampler.flush(), more_expected=False)

    def silence(self) -> float:
        """Drop what has not been played, and return its length in seconds."""
        held = len(self._resampler.flush())
        with self._lock:
            dropped = held + sum(map(len, self._queued))
            self._queued.clear()
            self._more_expected = False
        return dropped / self._rate

    def take(self, count: int) -> Audio:
        """The next `count` samples, or as many as there are."""
        block, filled = np.zeros(count, np.float32), 0
        with self._lock:
            while self._queued and filled < count:
                piece = self._queued.popleft()
                used = min(len(piece), count - filled)
                block[filled : filled + used] = piece[:used]
                filled += used
                if used < len(piece):
                    self._queued.appendleft(piece[used:])
            self._played += filled
            if filled < count:
                self.underruns += self._more_expected
                self._more_expected = False
                self.drained.set()
        return block[:filled]

    def _queue(self, samples: Audio, more_expected: bool) -> None:
        with self._lock:
            if len(samples):
                self._queued.append(samples)
                self.drained.clear()
            self._more_expected = more_expected and bool(self._queued)
