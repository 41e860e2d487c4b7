"""Taking the agent's voice out of the microphone, and leaving the user's in.

WebRTC's canceller does the removing, but it errs both ways, most of all while it is new: it lets
syllables of echo through, and it swallows words of the user's, even with headphones. So its output is held
against a prediction of the echo. Sound that the prediction cannot explain is the user, and is put back.
"""

from typing import NamedTuple

import numpy as np
from pywebrtc_audio import EchoCanceller

from s2s.audio.echo_path import HOP, LONGEST_DELAY, EchoPath
from s2s.contracts import LISTENING_RATE, Audio

_LAG = 128
"""Samples by which the canceller's output is late. Windows overlap by as much, so ours is no later."""
_RISE = np.sin(np.pi / 2 * (np.arange(_LAG) + 0.5) / _LAG)
_WINDOW = np.concatenate([_RISE, np.ones(HOP - _LAG), _RISE[::-1]]).astype(np.float32)
_VOICE_BINS = slice(3, 72)  # 170 to 4,000 Hz
_AUDIBLE = 0.003

# In hops:
_FIRST_LOOK = LONGEST_DELAY + 25
_TAIL = LONGEST_DELAY + 50
_HOLD = 20
_TELLING = 30
"""A first reply that was cut off sooner has shown nothing about the room."""

# In multiples of the predicted power:
_BIN_MARGIN = 12
"""One frequency of a room's echo may be this loud by chance."""
_START_MARGIN, _STAY_MARGIN = 3, 1
"""All that is left must be this loud to count as the user, and to go on counting."""
_NOISE_MARGIN = 20


class Block(NamedTuple):
    samples: Audio
    echo: bool
    """What was just played may be all that there is in it."""


class EchoRemover:
    """Works at `LISTENING_RATE`. A second after the speaker's last sound, the microphone passes untouched."""

    def __init__(self) -> None:
        self._canceller = EchoCanceller(LISTENING_RATE)
        self._path = EchoPath(len(_WINDOW) // 2 + 1)
        self._waiting = np.zeros((2, 0), np.float32)
        self._windows = np.zeros((3, len(_WINDOW)), np.float32)
        self._overlap: Audio = np.zeros(_LAG, np.float32)
        self._undecided: list[tuple[Audio, Audio]] = []
        self._age = self._sounded = self._tail = self._user = 0
        self._left = self._explained = 0.0

    def push(self, heard: Audio, played: Audio) -> list[Block]:
        """`played` is as long as `heard`, and less than half a second ahead of its echo."""
        blocks: list[Block] = []
        both = np.concatenate([self._waiting, [heard, played]], axis=1, dtype=np.float32)
        while both.shape[1]:
            audible = np.abs(both[1, :HOP]).max() > _AUDIBLE
            if not (audible or self._tail):
                blocks.append(Block(both[0, :HOP], False))
            elif both.shape[1] >= HOP:
                blocks += self._hop(both[0, :HOP], both[1, :HOP], audible)
            else:
                break
            both = both[:, HOP:]
        self._waiting = both
        return blocks

    def _hop(self, heard: Audio, played: Audio, audible: bool) -> list[Block]:
        start = 0 if self._tail else _LAG  # what came before has passed untouched
        self._tail = _TAIL if audible else self._tail - 1
        self._age += 1
        self._sounded += audible
        cleaned, untouched = self._clean(heard, played)[start:], self._windows[0, start:HOP].copy()
        blocks = self._choose(cleaned, untouched)
        if self._tail:
            return blocks
        if self._sounded < _TELLING:
            self._age = 0
        return [*blocks, Block(heard[-_LAG:], False)]

    def _choose(self, cleaned: Audio, untouched: Audio) -> list[Block]:
        """The very first sound waits until it is plain whether the microphone hears the speaker at all."""
        self._undecided.append((cleaned, untouched))
        if self._path.delay is not None:
            blocks = [Block(samples, not self._user) for samples, _ in self._undecided]
        elif self._age >= _FIRST_LOOK:
            blocks = [Block(samples, False) for _, samples in self._undecided]
        else:
            return []
        self._undecided.clear()
        return blocks

    def _clean(self, heard: Audio, played: Audio) -> Audio:
        cancelled = self._canceller.process(heard, played)
        self._windows[:, :_LAG] = self._windows[:, HOP:]
        self._windows[:, _LAG:] = heard, played, cancelled
        spectra = np.fft.rfft(self._windows * _WINDOW)
        heard_power, played_power, kept_power = np.abs(spectra) ** 2
        echo = self._path.predict(heard, played, heard_power, played_power)
        wanted_power = np.maximum(kept_power, heard_power - _BIN_MARGIN * echo)
        self._listen_for_user(wanted_power, echo)

        restored = np.zeros_like(_WINDOW)
        if self._user:
            swallowed = (np.sqrt(wanted_power) - np.sqrt(kept_power)) / (np.sqrt(heard_power) + 1e-9)
            restored += np.fft.irfft(spectra[0] * swallowed) * _WINDOW
        restored[:_LAG] += self._overlap
        self._overlap = restored[HOP:]
        return cancelled + restored[:HOP]

    def _listen_for_user(self, left: Audio, echo: Audio) -> None:
        explained = float(echo[_VOICE_BINS].sum())
        self._left = (self._left + float(left[_VOICE_BINS].sum())) / 2
        self._explained = max(explained, (self._explained + explained) / 2)
        bound = (_STAY_MARGIN if self._user else _START_MARGIN) * self._explained
        bound += _NOISE_MARGIN * float(self._path.noise[_VOICE_BINS].sum())
        learnt = self._path.delay is not None and self._age >= _FIRST_LOOK
        self._user = _HOLD if learnt and self._left > bound else max(0, self._user - 1)
