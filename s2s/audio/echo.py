"""Taking the agent's voice out of the microphone, and leaving the user's in.

WebRTC's canceller does the removing, but it errs both ways, most of all while it is new: it lets
syllables of echo through, and it swallows words of the user's, even with headphones. So its output is held
against a prediction of the echo. Sound that the prediction cannot explain is the user, and is put back.
"""

from typing import NamedTuple

import numpy as np
from pywebrtc_audio import EchoCanceller

from s2s.audio.echo_path import HOP, LONGEST_DELAY, OVERLAP, VOICE, WINDOW, EchoPath
from s2s.contracts import LISTENING_RATE, Audio

_AUDIBLE = 0.003

# In hops of 10 ms:
_LEARNING = 30
"""So much of an echo shows how loud it is."""
_FIRST_LOOK = LONGEST_DELAY + 25
"""A speaker that has not been heard by now is a pair of headphones."""
_RINGING = 40
_TAIL = LONGEST_DELAY + 50
_HINDSIGHT = 16
"""Sound that seems to be echo waits this long, in case it proves to be the soft start of a word."""
_BETWEEN_SYLLABLES = 20
_CONFIRMED = 2
"""It takes as long to notice that the volume was turned up."""

# In multiples of the predicted power:
_CHANCE_PEAK = 12
"""One frequency of a room's echo may be this loud by chance."""
_UNDER_A_VOICE = 1.5
"""While the user speaks, a little echo does less harm than holes in the words."""
_USER_STARTS, _USER_GOES_ON = 2, 1
_OVER_NOISE = 20
_MARGINS = np.array([_CHANCE_PEAK, _UNDER_A_VOICE], np.float32)


class Block(NamedTuple):
    samples: Audio
    echo: bool
    """What was just played may be all that there is in it."""


class _Versions(NamedTuple):
    """One hop, for each thing that it may turn out to be."""

    echo: Audio
    user: Audio
    headphones: Audio


class EchoRemover:
    """Works at `LISTENING_RATE`. A second after the speaker's last sound, the microphone passes untouched."""

    def __init__(self) -> None:
        self._canceller = EchoCanceller(LISTENING_RATE)
        self._path = EchoPath()
        self._waiting = np.zeros((2, 0), np.float32)
        self._windows = np.zeros((3, len(WINDOW)), np.float32)
        self._overlaps = np.zeros((2, OVERLAP), np.float32)
        self._undecided: list[_Versions] = []
        self._age = self._sounded = self._user = self._unexplained = 0
        self._silent = _TAIL
        self._left = self._explained = 0.0

    def push(self, heard: Audio, played: Audio) -> list[Block]:
        """`played` is as long as `heard`, and less than half a second ahead of its echo."""
        blocks: list[Block] = []
        both = np.concatenate([self._waiting, [heard, played]], axis=1, dtype=np.float32)
        while both.shape[1]:
            audible = np.abs(both[1, :HOP]).max() > _AUDIBLE
            if self._silent == _TAIL and not audible:
                blocks.append(Block(both[0, :HOP], False))
            elif both.shape[1] >= HOP:
                blocks += self._hop(both[0, :HOP], both[1, :HOP], audible)
            else:
                break
            both = both[:, HOP:]
        self._waiting = both
        return blocks

    def skipped(self) -> None:
        """A device lost some sound, so the echo's delay may have changed. Nothing is sure for a while."""
        if self._path.delay is not None:
            self._age = -_LEARNING

    def _hop(self, heard: Audio, played: Audio, audible: bool) -> list[Block]:
        start = OVERLAP if self._silent == _TAIL else 0  # what came before has passed untouched
        self._silent = 0 if audible else self._silent + 1
        self._age += 1
        self._sounded += audible
        self._undecided.append(_Versions(*(version[start:] for version in self._clean(heard, played))))
        blocks = self._decide()
        del self._undecided[: len(blocks)]
        if self._silent == _TAIL:
            blocks.append(Block(heard[-OVERLAP:], False))
            if self._sounded < _LEARNING:  # a first reply that was cut off has shown nothing of the room
                self._age = 0
        return blocks

    def _decide(self) -> list[Block]:
        hops, delay = self._undecided, self._path.delay
        if delay is None:
            return [Block(hop.headphones, False) for hop in hops if self._age >= _FIRST_LOOK]
        if self._user or self._silent >= delay // HOP + _RINGING:
            return [Block(hop.user, False) for hop in hops]
        return [Block(hop.echo, True) for hop in hops[:-_HINDSIGHT]]

    def _clean(self, heard: Audio, played: Audio) -> _Versions:
        cancelled = self._canceller.process(heard, played)
        self._windows = np.concatenate([self._windows[:, HOP:], [heard, played, cancelled]], axis=1)
        spectra = np.fft.rfft(self._windows * WINDOW)
        heard_power, played_power, kept_power = np.abs(spectra) ** 2
        echo = self._path.predict(heard, played, spectra[0], played_power)
        if self._path.moved:
            self._canceller.reset()  # a new one removes too much, but a misled one removes nothing
        wanted = np.maximum(kept_power, heard_power - np.outer(_MARGINS, echo))
        if self._path.delay is not None and self._age >= self._path.delay // HOP + _LEARNING:
            self._listen_for_user(wanted[0], echo)
        else:
            wanted[0], self._user = kept_power, max(0, self._user - 1)

        swallowed = (np.sqrt(wanted) - np.sqrt(kept_power)) / (np.sqrt(heard_power) + 1e-9)
        restored = np.fft.irfft(spectra[0] * swallowed).astype(np.float32) * WINDOW
        restored[:, :OVERLAP] += self._overlaps
        self._overlaps = restored[:, HOP:]
        as_echo, as_user = cancelled + restored[:, :HOP]
        return _Versions(as_echo, as_user, self._windows[0, :HOP])

    def _listen_for_user(self, left: Audio, echo: Audio) -> None:
        if self._path.grew or self._path.moved:
            self._user, self._left = 0, 0.0
        explained = float(echo[VOICE].sum())
        self._left = (self._left + float(left[VOICE].sum())) / 2
        self._explained = max(explained, (self._explained + explained) / 2)
        bound = (_USER_GOES_ON if self._user else _USER_STARTS) * self._explained
        bound += _OVER_NOISE * float(self._path.noise[VOICE].sum())
        self._unexplained = self._unexplained + 1 if self._left > bound else 0
        self._user = _BETWEEN_SYLLABLES if self._unexplained >= _CONFIRMED else max(0, self._user - 1)
