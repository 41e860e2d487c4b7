"""Cutting a stream of samples into chunks of one size."""

import numpy as np

from s2s.contracts import Audio


class Chunker:
    def __init__(self, size: int) -> None:
        self._size = size
        self._rest: Audio = np.zeros(0, np.float32)

    def push(self, samples: Audio) -> list[Audio]:
        joined = np.concatenate([self._rest, samples])
        whole = len(joined) - len(joined) % self._size
        self._rest = joined[whole:]
        return list(joined[:whole].reshape(-1, self._size))

    def flush(self) -> list[Audio]:
        """The short chunk that is left, if any."""
        rest, self._rest = self._rest, self._rest[:0]
        return [rest] if len(rest) else []
