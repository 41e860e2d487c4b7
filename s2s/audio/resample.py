"""Changing the sample rate, of a whole recording or of a stream."""

import math

import numpy as np
import soxr

from s2s.contracts import Audio

_REACH = 96
"""How far soxr's filter looks to each side, in samples at the lower of the two rates."""


def resample(samples: Audio, from_rate: int, to_rate: int) -> Audio:
    if from_rate == to_rate:
        return samples
    return np.asarray(soxr.resample(samples, from_rate, to_rate), np.float32)


class Resampler:
    """Gives the samples that `resample` would give for the whole stream, however it is cut.

    soxr's own stream works in blocks and holds back up to 40 ms. Resampling each piece together
    with a little of what came before holds back only the filter's reach: 6 ms at 16 kHz.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._rates = from_rate, to_rate
        common = math.gcd(from_rate, to_rate)
        self._period_in, self._period_out = from_rate // common, to_rate // common
        self._reach = math.ceil(_REACH * to_rate / min(from_rate, to_rate))
        self.reset()

    def reset(self) -> None:
        """Drop what is held back and start a new stream."""
        self._window: Audio = np.zeros(0, np.float32)
        self._given = 0

    def push(self, samples: Audio) -> Audio:
        if self._period_in == self._period_out:
            return samples
        self._window = np.concatenate([self._window, samples], dtype=np.float32)
        converted = resample(self._window, *self._rates)
        settled = max(self._given, len(converted) - self._reach)
        fresh = converted[self._given : settled]
        # The window may only move by whole periods, where input and output samples coincide.
        periods = max(0, settled - self._reach) // self._period_out
        self._window = self._window[periods * self._period_in :]
        self._given = settled - periods * self._period_out
        return fresh

    def flush(self) -> Audio:
        """The end of the stream. The next `push` starts a new one."""
        rest = resample(self._window, *self._rates)[self._given :]
        self.reset()
        return rest
