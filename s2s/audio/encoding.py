"""Encoding a stream of speech as it is made."""

import io
from typing import cast

import av
import numpy as np

from s2s.contracts import Audio

_FORMATS = {
    "wav": ("wav", "pcm_s16le"),
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
    "flac": ("flac", "flac"),
}


def mono_frame(samples: Audio, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), format="flt", layout="mono")
    frame.sample_rate = sample_rate
    return frame


class _Pipe(io.BytesIO):
    def seekable(self) -> bool:
        return False


class Encoder:
    def __init__(self, kind: str, sample_rate: int) -> None:
        container, codec = _FORMATS[kind]
        # Many readers need FLAC's header to state the length, so it is given whole, at the end.
        self._sink = io.BytesIO() if kind == "flac" else _Pipe()
        options = {"fflags": "+bitexact", "flush_packets": "1"}
        options |= {"page_duration": "100000"} if container == "ogg" else {}
        self._container = av.open(self._sink, "w", container, container_options=options)
        self._stream = cast(av.AudioStream, self._container.add_stream(codec, sample_rate, layout="mono"))
        self._rate, self._given = sample_rate, 0

    def push(self, samples: Audio) -> bytes:
        self._container.mux(self._stream.encode(mono_frame(samples, self._rate)))
        return b"" if self._sink.seekable() else self._fresh()

    def flush(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._fresh()

    def _fresh(self) -> bytes:
        fresh = bytes(self._sink.getbuffer()[self._given :])
        self._given += len(fresh)
        return fresh
