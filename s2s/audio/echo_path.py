"""How late and how loud the speaker is in the microphone, learnt from the last few seconds of both."""

import numpy as np

from s2s.contracts import LISTENING_RATE, Audio

HOP = LISTENING_RATE // 100
LONGEST_DELAY = 50
"""In hops, like every length here. WebRTC's canceller looks no further either."""

_MEMORY, _COMPARED, _REFIT = 300, 128, 10
_ECHO_PEAK, _MOVED_PEAK = 12, 18
"""How many times its spread a peak of the correlation must be to show an echo, and to move one."""
_DECAY = 0.8
"""The power left after a hop, in a room that rings for 0.6 s."""
_DISTORTION = 0.1
"""The share of its power that an overdriven speaker spreads over all frequencies."""
_QUIET, _LOUD = 0.15, 0.85
_SMOOTHING = np.full(7, 1 / 7, np.float32)


class EchoPath:
    """It predicts power and ignores phase, so it learns in half a second, and drift does not upset it."""

    def __init__(self, bins: int) -> None:
        self.delay: int | None = None
        """`None` until the speaker has been heard, which with headphones is never."""
        self.noise: Audio = np.zeros(bins, np.float32)
        """The spectrum of the room at its quieter moments."""
        self._gain: Audio = np.zeros(bins, np.float32)
        self._waves = np.zeros((2, _COMPARED, HOP), np.float32)
        self._heard = np.zeros((_MEMORY, bins), np.float32)
        self._ringing = np.zeros((_MEMORY + LONGEST_DELAY, bins), np.float32)
        self._hops = 0

    def predict(self, heard: Audio, played: Audio, heard_power: Audio, played_power: Audio) -> Audio:
        """Take the next hop of each side and its spectrum, and give the spectrum of the echo in it."""
        now, ringing = self._hops, self._ringing
        self._waves[:, now % _COMPARED] = heard, played
        self._heard[now % _MEMORY] = heard_power
        ringing[now % len(ringing)] = np.maximum(played_power, _DECAY * ringing[(now - 1) % len(ringing)])
        self._hops += 1
        if self._hops % _REFIT == 0:
            self._find_delay()
            self._fit_levels()
        echo: Audio = self._gain * ringing[(now - (self.delay or 0)) % len(ringing)]
        return echo + _DISTORTION * echo.sum() / len(echo)

    def _find_delay(self) -> None:
        """By correlation with every frequency up to 4 kHz weighted alike (GCC-PHAT)."""
        waves = np.roll(self._waves, -self._hops, axis=1)
        edge = np.linspace(0, 1, HOP)  # or the two cuts would match each other
        waves[:, 0] *= edge
        waves[:, -1] *= edge[::-1]
        heard, played = np.fft.rfft(waves.reshape(2, -1))[:, : _COMPARED * HOP // 4 + 1]
        cross = heard * played.conj()
        match = np.fft.irfft(cross / (np.abs(cross) + 1e-9))[: LONGEST_DELAY * HOP // 2] ** 2
        if match.max() > (_ECHO_PEAK if self.delay is None else _MOVED_PEAK) ** 2 * match.mean():
            self.delay = int(match.argmax()) * 2 // HOP

    def _fit_levels(self) -> None:
        """Quantiles, unlike means, hardly move when the user says a word over the echo."""
        if self.delay is None:
            return
        hops = np.arange(max(0, self._hops - _MEMORY), self._hops)
        heard, played = self._heard[hops % _MEMORY], self._ringing[(hops - self.delay) % len(self._ringing)]
        self.noise = _level(heard, _QUIET)
        totals = played.sum(axis=1)
        sounding = totals > totals.max() / 1000
        if sounding.any():
            self._gain = _level(heard[sounding], _LOUD) / (_level(played[sounding], _LOUD) + 1e-9)


def _level(spectra: Audio, quantile: float) -> Audio:
    level = np.sort(spectra, axis=0)[int(quantile * len(spectra))]
    return np.convolve(level, _SMOOTHING, "same").astype(np.float32)
