"""Speech on its way to a speaker: what is queued, what has been played, and when it ran dry."""

import threading
from collections import deque

import numpy as np

from s2s.audio.resample import Resampler
from s2s.contracts import Audio

FADE_SECONDS = 0.008


class Playback:
    """One thread gives it speech while the device's thread takes blocks."""

    def __init__(self, speech_rate: int, device_rate: int) -> None:
        self.underruns = 0
        """Times that the speaker ran dry in the middle of a reply."""
        self.drained = threading.Event()
        self.drained.set()
        self._speech_rate, self._rate = speech_rate, device_rate
        self._resampler = Resampler(speech_rate, device_rate)
        self._ramp = _ramp(device_rate)
        self._lock = threading.Lock()
        self._queued: deque[Audio] = deque()
        self._fading: Audio = self._ramp[:0]
        self._played = 0
        self._more_expected = self._paused = False

    @property
    def position(self) -> float:
        """Seconds of speech played so far."""
        return self._played / self._rate

    @property
    def idle(self) -> bool:
        return self.drained.is_set() and not self._paused

    def change_rate(self, device_rate: int) -> None:
        """Another device takes over. What was queued for a different rate is lost."""
        with self._lock:
            if device_rate != self._rate:
                self._played, self._rate = round(self.position * device_rate), device_rate
                self._resampler, self._ramp = Resampler(self._speech_rate, device_rate), _ramp(device_rate)
                self._queued.clear()

    def play(self, samples: Audio) -> None:
        self._queue(self._resampler.push(samples), more_expected=True)

    def flush(self) -> None:
        self._queue(self._resampler.flush(), more_expected=False)

    def pause(self) -> None:
        """Fade out. What the fade holds is played again after `resume`."""
        with self._lock:
            if not self._paused:
                self._paused = True
                head = self._pop(len(self._ramp))
                self._fading = head * self._ramp[::-1][: len(head)]
                if len(head):
                    self._queued.appendleft(head)

    def resume(self) -> None:
        with self._lock:
            if self._paused and len(head := self._pop(len(self._ramp))):
                self._queued.appendleft(head * self._ramp[: len(head)])
                self.drained.clear()
            self._paused = False

    def silence(self) -> float:
        """Fade out, drop what has not been played, and return its length in seconds."""
        self.pause()
        held = len(self._resampler.flush())
        with self._lock:
            dropped = held + sum(map(len, self._queued))
            self._queued.clear()
            self._more_expected = self._paused = False
        return dropped / self._rate

    def take(self, count: int) -> Audio:
        """The next `count` samples, or as many as there are."""
        with self._lock:
            fading, self._fading = self._fading[:count], self._fading[count:]
            speech = self._pop(0 if self._paused else count - len(fading))
            self._played += len(speech)
            if len(fading) + len(speech) < count:
                if not self._paused:
                    self.underruns += self._more_expected
                    self._more_expected = False
                self.drained.set()
        return np.concatenate([fading, speech])

    def _pop(self, count: int) -> Audio:
        block, filled = np.zeros(count, np.float32), 0
        while self._queued and filled < count:
            piece = self._queued.popleft()
            used = min(len(piece), count - filled)
            block[filled : filled + used] = piece[:used]
            filled += used
            if used < len(piece):
                self._queued.appendleft(piece[used:])
        return block[:filled]

    def _queue(self, samples: Audio, more_expected: bool) -> None:
        with self._lock:
            if len(samples):
                self._queued.append(samples)
                self.drained.clear()
            self._more_expected = more_expected and bool(self._queued)


def _ramp(rate: int) -> Audio:
    return np.linspace(0, 1, round(FADE_SECONDS * rate), dtype=np.float32)
