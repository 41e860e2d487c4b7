"""A made-up room: an overdriven speaker, reverberation, a delay, noise and a clock that drifts."""

from dataclasses import dataclass

import numpy as np

from s2s.contracts import LISTENING_RATE as RATE

BLOCK = RATE // 100
SPEECH_DB = -20
"""The level of a reply, as `at_level` measures it."""
_FFT = 16_384


def _powers(samples):
    return np.square(samples[: len(samples) // BLOCK * BLOCK].reshape(-1, BLOCK)).mean(axis=1)


def gain_to(samples, db):
    """What brings speech, not counting its silences, to this level."""
    powers = _powers(samples)
    return np.float32(10 ** (db / 20) / np.sqrt(powers[powers > powers.max() / 1000].mean()))


def at_level(samples, db):
    return samples * gain_to(samples, db)


def from_onset(samples):
    """From the first 10 ms that come within 25 dB of the loudest."""
    powers = _powers(samples)
    return samples[np.argmax(powers > powers.max() / 10**2.5) * BLOCK :]


@dataclass
class Room:
    echo_db: float = -12
    """Relative to what is played. Headphones are -inf."""
    delay: float = 0.12
    ringing: float = 0.3
    """Seconds in which reverberation falls by 60 dB."""
    direct_db: float = 6
    """The direct sound over the reverberation."""
    clip: float = 0.3
    """The speaker's limit. A reply's peaks reach about 0.6."""
    noise_db: float = -60
    drift: float = 0
    seed: int = 0

    @classmethod
    def random(cls, seed, echo_db=(-20, -6)):
        uniform = np.random.default_rng(seed).uniform
        ranges = echo_db, (0.02, 0.25), (0.2, 0.6), (0, 12), (0.2, 0.4), (-65, -50), (-8e-5, 8e-5)
        return cls(*(uniform(*limits) for limits in ranges), seed)

    def __post_init__(self):
        self._random = np.random.default_rng(self.seed)
        times = np.arange(round(self.ringing * RATE)) / RATE
        response = self._random.standard_normal(len(times)) * 1000 ** (-times / self.ringing)
        response *= 10 ** (-self.direct_db / 20) / np.linalg.norm(response)
        response[0] = 1
        self._response = np.fft.rfft(response / np.linalg.norm(response), _FFT)
        self._turn = -2j * np.pi * np.fft.rfftfreq(_FFT)
        self._air = np.zeros(_FFT)

    def echo(self, played):
        """One block from the speaker in, one for the microphone out."""
        self.delay += self.drift * BLOCK / RATE
        if played.any():
            sound = np.fft.rfft(played.clip(-self.clip, self.clip), _FFT)
            self._air += np.fft.irfft(sound * self._response * np.exp(self._turn * self.delay * RATE))
        heard, self._air = self._air[:BLOCK], np.concatenate([self._air[BLOCK:], np.zeros(BLOCK)])
        noise = self._random.standard_normal(BLOCK) * 10 ** (self.noise_db / 20)
        return (heard * 10 ** (self.echo_db / 20) + noise).astype(np.float32)
