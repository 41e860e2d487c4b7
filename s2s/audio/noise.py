"""WebRTC's suppression of steady noise."""

import numpy as np
from pywebrtc_audio import NoiseSuppressor

from s2s.audio.chunks import Chunker
from s2s.contracts import LISTENING_RATE, Audio

LEVELS = {"near_field": 0, "far_field": 1}
"""At most 6 and 12 dB."""

_BLOCK = LISTENING_RATE // 100
_LAG = 96
"""Samples by which the suppressor's output is late."""


class NoiseReducer:
    """Gives as many samples as it takes, in step with them, so that times in a session's audio stay true."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._suppressor = NoiseSuppressor(LISTENING_RATE, level=LEVELS[kind])
        self._blocks = Chunker(_BLOCK)
        self._held: Audio = np.zeros(0, np.float32)
        self._stale = _LAG

    def push(self, samples: Audio) -> Audio:
        self._held = np.concatenate([self._held, samples])
        if not (blocks := self._blocks.push(samples)):
            return samples[:0]
        whole: Audio = np.concatenate(blocks)
        cleaned = self._suppressor.process(whole)[self._stale :]
        self._held, self._stale = self._held[len(cleaned) :], 0
        return cleaned

    def flush(self) -> Audio:
        """The last few milliseconds, as they came."""
        self._blocks.flush()
        rest, self._held, self._stale = self._held, self._held[:0], _LAG
        return rest
