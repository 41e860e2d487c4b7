"""A recording in the place of the microphone, and memory in the place of the speaker."""

import threading
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from s2s.audio.playback import Playback
from s2s.contracts import LISTENING_RATE, Audio, Hear

_BLOCKS_PER_SECOND = 100


class RecordingStreamer:
    """Runs in real time, so turns end and replies are interrupted as they would be in a live call."""

    def __init__(self, recording: Audio, echo: NDArray[np.bool_] | None = None) -> None:
        """`recording` is at `LISTENING_RATE`. `echo` marks the samples that may be a speaker's echo."""
        self._recording = recording
        self._echo = np.zeros(0, np.bool_) if echo is None else echo
        self._played: list[Audio] = [np.zeros(0, np.float32)]
        self._closed = threading.Event()
        self._clock: threading.Thread | None = None

    @property
    def replies(self) -> Audio:
        """All that was played, at `rate`, without the waits in between. It is whole after `close`."""
        return np.concatenate(self._played)

    def start(self, hear: Hear, ended: Callable[[Exception | None], None], rate: int) -> None:
        self.rate = rate
        self._playback = Playback(rate, rate)
        self._clock = threading.Thread(target=self._run, args=(hear, ended), name="recording", daemon=True)
        self._clock.start()

    def play(self, samples: Audio) -> None:
        self._playback.play(samples)

    def flush(self) -> None:
        self._playback.flush()

    def pause(self) -> None:
        self._playback.pause()

    def resume(self) -> None:
        self._playback.resume()

    def silence(self) -> float:
        return self._playback.silence()

    def close(self) -> None:
        self._closed.set()
        if self._clock:
            self._clock.join()
            self._playback.resume()
            while not self._playback.drained.is_set():
                self._played.append(self._playback.take(self.rate))

    def _run(self, hear: Hear, ended: Callable[[Exception | None], None]) -> None:
        size, position, began = LISTENING_RATE // _BLOCKS_PER_SECOND, 0, time.monotonic()
        while not self._closed.wait(began + (position + size) / LISTENING_RATE - time.monotonic()):
            block = self._recording[position : position + size]
            hear(np.pad(block, (0, size - len(block))), bool(self._echo[position : position + size].any()))
            if position <= len(self._recording) < position + size:
                ended(None)
            position += size
            if len(played := self._playback.take(self.rate // _BLOCKS_PER_SECOND)):
                self._played.append(played)
