"""Changing the pace of a stream of speech without changing its pitch."""

import math
from contextlib import suppress
from fractions import Fraction

import av.filter
import numpy as np

from s2s.audio.encoding import mono_frame
from s2s.contracts import Audio

_SLOWEST_STEP = 0.5


class Tempo:
    def __init__(self, speed: float, sample_rate: int) -> None:
        self._rate = sample_rate
        self._graph = graph = av.filter.Graph()
        steps = [speed] if speed >= _SLOWEST_STEP else [math.sqrt(speed)] * 2
        graph.link_nodes(
            graph.add_abuffer(
                format="flt", sample_rate=sample_rate, layout="mono", time_base=Fraction(1, sample_rate)
            ),
            *(graph.add("atempo", str(step)) for step in steps),
            graph.add("abuffersink"),
        ).configure()

    def push(self, samples: Audio) -> Audio:
        self._graph.push(mono_frame(samples, self._rate))
        return self._ready()

    def flush(self) -> Audio:
        self._graph.push(None)
        return self._ready()

    def _ready(self) -> Audio:
        parts = [np.zeros(0, np.float32)]
        with suppress(av.BlockingIOError, av.EOFError):
            while isinstance(frame := self._graph.pull(), av.AudioFrame):
                parts.append(frame.to_ndarray()[0])
        return np.concatenate(parts)
