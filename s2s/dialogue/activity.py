"""Runs of speech and of silence, counted in samples so that a recording replays exactly."""

import numpy as np

from s2s.contracts import LISTENING_RATE, VAD_FRAME
from s2s.dialogue.work import Frame

STILL_SPEECH = 0.7
"""Once a sound counts as speech, it does so down to this share of the threshold."""

# A detector goes on reporting speech for a few frames after the voice has died away.
# The silence is dated back, by the level, to where it really began.
LONGEST_LAG = LISTENING_RATE // 10
FAINT = 10 ** (-28 / 20)
PEAK_DECAY = 0.98
WAVERING = 0.9


class Activity:
    def __init__(self) -> None:
        self.sounding = 0
        """Samples of unbroken sound, up to now, that may be speech."""
        self.unechoed = 0
        """The same, since the last frame that may have been our own echo."""
        self.quiet = 0
        """Samples since the last speech."""
        self.fading = False
        """The voice has died away and the detector wavers, so its next frames will likely be silence."""
        self._peak = 0.0

    def hear(self, frame: Frame, threshold: float, least: float) -> bool:
        """Whether this frame is speech: part of a sound that has lasted `least` seconds."""
        sounds = frame.chance >= threshold * (STILL_SPEECH if self.sounding else 1)
        self.sounding = self.sounding + len(frame.samples) if sounds else 0
        self.unechoed = self.unechoed + len(frame.samples) if sounds and not frame.echo else 0
        self.quiet += len(frame.samples)
        self.fading = False
        if self.sounding < least * LISTENING_RATE:
            return False
        levels = np.abs(frame.samples)
        self._peak = max(float(levels.max()), self._peak * PEAK_DECAY)
        loud = np.flatnonzero(levels >= self._peak * FAINT)
        quiet = len(levels) - 1 - int(loud[-1]) if len(loud) else self.quiet
        self.fading = frame.chance < WAVERING and LONGEST_LAG // 2 <= quiet < LONGEST_LAG + VAD_FRAME
        self.quiet = min(quiet, LONGEST_LAG)
        return True
