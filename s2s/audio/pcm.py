"""Samples to and from 16-bit little-endian PCM."""

import numpy as np

from s2s.contracts import Audio

_FULL_SCALE = 32_768


def to_pcm16(samples: Audio) -> bytes:
    return np.rint(samples * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype("<i2").tobytes()


def from_pcm16(data: bytes) -> Audio:
    return np.frombuffer(data, "<i2").astype(np.float32) / np.float32(_FULL_SCALE)
