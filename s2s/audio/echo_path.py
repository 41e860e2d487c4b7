"""How late and how loud the speaker is in the microphone, learnt from the last few seconds of both."""

import numpy as np
from numpy.typing import NDArray

from s2s.contracts import LISTENING_RATE, Audio

Spectrum = NDArray[np.complexfloating]

HOP = LISTENING_RATE // 100
OVERLAP = 128
"""Samples by which the canceller's output is late. Windows overlap by as much, so ours is no later."""
_RISE = np.sin(np.pi / 2 * (np.arange(OVERLAP) + 0.5) / OVERLAP)
WINDOW = np.concatenate([_RISE, np.ones(HOP - OVERLAP), _RISE[::-1]]).astype(np.float32)
_BINS = len(WINDOW) // 2 + 1
VOICE = slice(3, 72)
"""The bins from 170 to 4,000 Hz."""

# In hops:
LONGEST_DELAY = 50
"""WebRTC's canceller looks no further either."""
_MEMORY, _COMPARED, _REFIT = 300, 128, 10

_DECAY = 0.8
"""The power left after a hop, in a room that rings for 0.6 s."""
_DISTORTION = 0.1
"""The share of its power that an overdriven speaker spreads over all frequencies."""
_QUIET, _LOUD = 0.15, 0.85
_SMOOTHING = np.full(7, 1 / 7, np.float32)
_SURPRISE = 4
"""A bin with this many times the predicted power is checked for being in phase with the speaker."""
_IN_PHASE, _SIGNIFICANT = 0.4, 4.5


def _last(hops: int) -> Audio:
    """A window on the newest sound. Its edges are soft, or the cuts on the two sides would match."""
    end = _COMPARED * HOP
    corners = [end - hops * HOP, end - (hops - 1) * HOP, end - HOP, end]
    return np.interp(np.arange(end), corners, [0, 1, 1, 0]).astype(np.float32)


# What is compared of the microphone and of the speaker, and how many times its spread a peak must be.
# A long look finds a faint echo; a short one keeps up when a device skips.
_SEARCHING = np.stack([_last(_COMPARED), _last(_COMPARED)]), 12
_FOLLOWING = np.stack([_last(25), _last(_COMPARED)]), 14


class EchoPath:
    """It predicts power, not the wave, so it learns in a third of a second, and drift does not upset it."""

    def __init__(self) -> None:
        self.delay: int | None = None
        """In samples. `None` until the speaker has been heard, which with headphones is never."""
        self.noise: Audio = np.zeros(_BINS, np.float32)
        """The power of the room at its quieter moments."""
        self.grew = False
        """The echo has just become louder: the volume was turned up, or the speaker came nearer."""
        self.moved = False
        """Its delay has just changed."""
        self._gain: Audio = np.zeros(_BINS, np.float32)
        self._waves = np.zeros((2, _COMPARED * HOP), np.float32)
        self._heard = np.zeros((_MEMORY, _BINS), np.float32)
        self._ringing = np.zeros((_MEMORY + LONGEST_DELAY, _BINS), np.float32)
        self._phases: Spectrum = np.zeros(_BINS, np.complex64)
        self._agreement = np.zeros(3)
        self._hops = 0

    def predict(self, heard: Audio, played: Audio, spectrum: Spectrum, played_power: Audio) -> Audio:
        """Take the next hop of each side, and give the power in each bin of the microphone that is echo."""
        now, ringing = self._hops, self._ringing
        self._waves = np.concatenate([self._waves[:, HOP:], [heard, played]], axis=1)
        self._heard[now % _MEMORY] = power = np.abs(spectrum) ** 2
        ringing[now % len(ringing)] = np.maximum(played_power, _DECAY * ringing[(now - 1) % len(ringing)])
        self._hops, self.moved = self._hops + 1, False
        if self._hops % _REFIT == 0:
            self._find_delay()
        if self.delay is None:
            return np.zeros(_BINS, np.float32)
        sounded = np.arange(max(0, self._hops - _MEMORY), self._hops) - self.delay // HOP
        if self._hops % _REFIT == 0:
            self._fit_levels(sounded)
        echo: Audio = self._gain * ringing[sounded[-1] % len(ringing)]
        echo += _DISTORTION * echo.sum() / _BINS
        self.grew = self._in_phase(spectrum, self.delay, power > _SURPRISE * echo + 20 * self.noise)
        if self.grew:
            growth = np.clip(power[VOICE].sum() / (echo[VOICE].sum() + 1e-9), 1, _SURPRISE)
            self._gain *= growth
            ringing[sounded[:-1] % len(ringing)] /= growth  # as if the past had been played more softly
            echo *= growth
        return echo

    def _find_delay(self) -> None:
        """By correlation with every frequency up to 4 kHz weighted alike (GCC-PHAT)."""
        window, least = _SEARCHING if self.delay is None else _FOLLOWING
        heard, played = np.fft.rfft(self._waves * window)[:, : _COMPARED * HOP // 4 + 1]
        match = np.fft.irfft(_unit(heard * played.conj()))[: min(LONGEST_DELAY, self._hops) * HOP // 2] ** 2
        delay = 2 * int(match.argmax())
        if match.max() > least**2 * match.mean() and (
            self.delay is None or abs(delay - self.delay) > HOP // 4
        ):
            self.moved, self.delay = self.delay is not None, delay

    def _fit_levels(self, sounded: NDArray[np.int64]) -> None:
        """Quantiles, unlike means, hardly move when the user says a word over the echo."""
        heard = self._heard[np.arange(self._hops - len(sounded), self._hops) % _MEMORY]
        played = self._ringing[sounded % len(self._ringing)]
        self.noise = _level(heard, _QUIET)
        totals = played.sum(axis=1)
        if (sounding := totals > totals.max() / 1000).any():
            self._gain = _level(heard[sounding], _LOUD) / (_level(played[sounding], _LOUD) + 1e-9)

    def _in_phase(self, spectrum: Spectrum, delay: int, surprising: NDArray[np.bool_]) -> bool:
        """Whether the surprising bins keep the echo's usual phase to the speaker, as no other voice would."""
        end = _COMPARED * HOP - delay
        phases = _unit(spectrum * np.fft.rfft(self._waves[1, end - len(WINDOW) : end] * WINDOW).conj())
        usual = (self._phases * surprising)[VOICE]
        weights = np.abs(usual)
        evidence = np.vdot(usual, phases[VOICE]).real, weights.sum(), weights @ weights / 2
        agreed, possible, variance = self._agreement = 0.8 * self._agreement + evidence
        self._phases += 0.02 * (phases - self._phases * np.abs(phases))
        if found := agreed > max(_IN_PHASE * possible, _SIGNIFICANT * np.sqrt(variance)):
            self._agreement = np.zeros(3)
        return bool(found)


def _unit(spectrum: Spectrum) -> Spectrum:
    return spectrum / (np.abs(spectrum) + 1e-9)


def _level(spectra: Audio, quantile: float) -> Audio:
    level = np.sort(spectra, axis=0)[int(quantile * len(spectra))]
    return np.convolve(level, _SMOOTHING, "same").astype(np.float32)
