"""The audio formats of the wire, and streams to and from them."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import model_serializer, model_validator

from s2s.audio.g711 import G711_RATE, Law, from_g711, to_g711
from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.audio.resample import Resampler
from s2s.contracts import Audio
from s2s.realtime.wire import WIRE_RATE, Json, Shape

_LAWS: dict[str, Law] = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}


class AudioFormat(Shape):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        if self.rate not in (None, self.sample_rate):
            raise ValueError(f"the rate of {self.type} is {self.sample_rate}")
        return self

    @property
    def sample_rate(self) -> int:
        return G711_RATE if self.type in _LAWS else WIRE_RATE

    def seconds(self, data: bytes) -> float:
        return len(data) / (G711_RATE if self.type in _LAWS else 2 * WIRE_RATE)

    @model_serializer
    def echo(self) -> Json:
        return {"type": self.type} if self.type in _LAWS else {"type": self.type, "rate": WIRE_RATE}


PCM = AudioFormat()


class Decoder:
    """Bytes, cut anywhere, to samples at `rate`."""

    def __init__(self, format: AudioFormat, rate: int) -> None:
        law = _LAWS.get(format.type)
        self._decode: Callable[[bytes], Audio] = partial(from_g711, law) if law else from_pcm16
        self._width = 1 if law else 2
        self._resampler = Resampler(format.sample_rate, rate)
        self._half_sample = b""

    def push(self, data: bytes) -> Audio:
        data = self._half_sample + data
        whole = len(data) - len(data) % self._width
        self._half_sample = data[whole:]
        return self._resampler.push(self._decode(data[:whole]))

    def flush(self) -> Audio:
        self._half_sample = b""
        return self._resampler.flush()

    def whole(self, data: bytes) -> Audio:
        return np.concatenate([self.push(data), self.flush()])


class Encoder:
    """Samples at `rate` to base64 text, which is empty if there is nothing to send yet."""

    def __init__(self, format: AudioFormat, rate: int) -> None:
        law = _LAWS.get(format.type)
        self._encode = partial(to_g711, law) if law else to_pcm16
        self._resampler = Resampler(rate, format.sample_rate)

    def push(self, samples: Audio) -> str:
        return base64.b64encode(self._encode(self._resampler.push(samples))).decode()

    def flush(self) -> str:
        return base64.b64encode(self._encode(self._resampler.flush())).decode()
