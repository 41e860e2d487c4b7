"""The two telephone codecs. Each maps one sample to one byte, so FFmpeg is asked once, for a table."""

from functools import cache
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.contracts import Audio

G711_RATE = 8_000

Law = Literal["pcm_mulaw", "pcm_alaw"]


def from_g711(law: Law, data: bytes) -> Audio:
    return _levels(law)[np.frombuffer(data, np.uint8)]


def to_g711(law: Law, samples: Audio) -> bytes:
    return bytes(_codes(law)[np.frombuffer(to_pcm16(samples), "<u2")].data)


@cache
def _levels(law: Law) -> Audio:
    decoder = av.CodecContext.create(law, "r")
    decoder.layout, decoder.sample_rate = "mono", G711_RATE
    [frame] = decoder.decode(av.Packet(bytes(range(256))))
    return from_pcm16(frame.to_ndarray().astype("<i2").tobytes())


@cache
def _codes(law: Law) -> NDArray[np.uint8]:
    encoder = av.CodecContext.create(law, "w")
    encoder.layout, encoder.sample_rate, encoder.format = "mono", G711_RATE, "s16"
    frame = av.AudioFrame.from_ndarray(np.arange(2**16, dtype=np.uint16).view(np.int16)[None], layout="mono")
    frame.sample_rate = G711_RATE
    [packet] = encoder.encode(frame)
    return np.frombuffer(bytes(packet), np.uint8)
