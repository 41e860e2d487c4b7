"""The way from a microphone's blocks to what a session hears."""

import numpy as np

from s2s.audio.alignment import Alignment
from s2s.audio.echo import Block, EchoRemover
from s2s.audio.resample import Resampler
from s2s.contracts import LISTENING_RATE, Audio


class Capture:
    def __init__(self, microphone_rate: int, speaker_rate: int, latency: float, cancel_echo: bool) -> None:
        self._heard = Resampler(microphone_rate, LISTENING_RATE)
        self._played = Resampler(speaker_rate, LISTENING_RATE)
        self._alignment = Alignment(latency)
        self._remover = EchoRemover() if cancel_echo else None
        self._skips = 0

    def push(self, heard: Audio, played: list[Audio], skips: int = 0) -> list[Block]:
        """`played` is all that the speaker has taken since the last call, silence included.

        `skips` counts the times so far that either device has lost sound.
        """
        heard = self._heard.push(np.nan_to_num(heard))
        if self._remover is None:
            return [Block(heard, False)]
        reference = self._played.push(np.concatenate(played)) if played else heard[:0]
        heard, reference = self._alignment.push(heard, reference)
        if (skips := skips + self._alignment.shifts) != self._skips:
            self._skips = skips
            self._remover.skipped()
        return self._remover.push(heard, reference)
