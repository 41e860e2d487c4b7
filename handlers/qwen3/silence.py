"""Telling speech from silence by its level."""

import numpy as np
from numpy.typing import NDArray

from .config import SAMPLE_RATE

Samples = NDArray[np.float32]

_QUIET = 10 ** (-55 / 20)
_HOP = SAMPLE_RATE // 200
_SHORTEST_START = SAMPLE_RATE * 3 // 50
"""A player that starts on less than this would run dry before the next chunk."""


def audible(samples: Samples, hop: int) -> NDArray[np.bool_]:
    loud: NDArray[np.bool_] = samples.reshape(-1, hop).std(1) >= _QUIET
    return loud


class Onset:
    """Drops the silence before the first sound, but for one hop that keeps a soft start whole."""

    def __init__(self) -> None:
        self._kept: Samples = np.zeros(0, np.float32)
        self._passed = False

    def push(self, samples: Samples) -> Samples:
        if self._passed:
            return samples
        kept = np.concatenate([self._kept, samples])
        loud = audible(kept, _HOP)
        first = int(loud.argmax()) if loud.any() else len(loud)
        self._kept = kept[max(first - 1, 0) * _HOP :]
        self._passed = len(self._kept) >= _SHORTEST_START
        return self._kept if self._passed else kept[:0]

    def flush(self) -> Samples:
        """A sound so short that it is still kept."""
        return self._kept[:0] if self._passed or len(self._kept) <= _HOP else self._kept
