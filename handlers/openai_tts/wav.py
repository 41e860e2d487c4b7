"""Reading a WAV file while it arrives. FFmpeg would wait for more of it, on a thread of its own."""

import struct

import numpy as np

from s2s.audio.pcm import from_pcm16
from s2s.audio.resample import Resampler
from s2s.contracts import Audio

_NOTHING: Audio = np.zeros(0, np.float32)
_LONGEST_HEADER = 1 << 16
_UNKNOWN_SIZE = 1 << 32
_LOWEST_RATE, _HIGHEST_RATE = 8_000, 192_000


class WavStream:
    """Raises `ValueError` for anything but 16-bit or floating-point WAV."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._data = b""
        self._resampler: Resampler | None = None  # once the header is read
        self._left = self._frame_size = self._channels = self._bits = 0

    def push(self, data: bytes) -> Audio:
        self._data += data
        if self._resampler and len(self._data) > self._left + _LONGEST_HEADER:
            raise ValueError("it goes on long after the end of its WAV")
        if not (resampler := self._resampler or self._read_header()):
            return _NOTHING
        whole = min(len(self._data), self._left) // self._frame_size * self._frame_size
        data, self._data, self._left = self._data[:whole], self._data[whole:], self._left - whole
        samples = from_pcm16(data) if self._bits == 16 else np.nan_to_num(np.frombuffer(data, "<f4"))
        return resampler.push(samples.reshape(-1, self._channels).mean(axis=1, dtype=np.float32))

    def flush(self) -> Audio:
        return self._resampler.flush() if self._resampler else _NOTHING

    def _read_header(self) -> Resampler | None:
        data, at, own_rate = self._data, 12, 0
        if not b"RIFF".startswith(data[:4]):
            raise ValueError("it is not WAV")
        while at + 8 <= len(data):
            name, size = struct.unpack_from("<4sI", data, at)
            if name == b"data" and own_rate:
                # A stream states no size, or the largest. After a true one, there may be tags.
                self._data, self._left = data[at + 8 :], size or _UNKNOWN_SIZE
                self._resampler = Resampler(own_rate, self._rate)
                break
            if name == b"fmt " and at + 24 <= len(data):
                kind, self._channels, own_rate, self._bits = struct.unpack_from("<HHI6xH", data, at + 8)
                self._frame_size = self._channels * self._bits // 8
                if not (self._channels and (self._bits == 16 or (kind, self._bits) == (3, 32))):
                    raise ValueError("its WAV is neither 16-bit nor floating-point")
                if not _LOWEST_RATE <= own_rate <= _HIGHEST_RATE:
                    raise ValueError(f"its WAV has a rate of {own_rate} Hz")
            if (at := at + 8 + size + size % 2) > _LONGEST_HEADER:
                raise ValueError("its WAV header has no end")
        return self._resampler
