"""Reading one text aloud, a window of sound at a time, while the text is still being written."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from s2s.contracts import Audio
from s2s.text import PhraseSplitter

from .voice import Latents, Voice

_CONTEXT = 12  # frames that the vocoder sees on each side
_FIRST_WINDOW = 20  # frames, of about 12 ms each; later windows double
_LARGEST_WINDOW = 80
_AUDIBLE = 0.01
_ATTACK_S = 0.005  # kept before the first audible sample
_SENTENCE_PAUSE_S = 0.15
_MORE_TO_COME = " and"
_NOT_SOUNDS = frozenset("ˈˌː ,.;:!?")


class Reader:
    """The start of a sentence is planned as if the sentence went on, and cut short. The rest is planned
    with that start before it, and picked up at the same sound. So the two halves have one melody.
    """

    def __init__(self, voice: Voice, speed: float) -> None:
        self._voice = voice
        self._speed = speed
        self._splitter = PhraseSplitter()
        self._sentences: deque[str] = deque()
        self._phrase = ""  # taken from the unfinished sentence, and not yet planned
        self._opening = ""  # what has been planned of the unfinished sentence
        self._opening_sounds = 0
        self._planned = 0  # characters
        self._latents: Latents = np.zeros((0, 0), np.float32)
        self._spoken: NDArray[np.float64] = np.zeros(0)  # characters said at each frame
        self._at = self._end = 0  # the frames that are left to render
        self._overlap: Audio = np.zeros(0, np.float32)
        self._window = _FIRST_WINDOW
        self._begun = False

    def write(self, text: str) -> None:
        self._sentences += self._splitter.push(text)

    def finish(self) -> None:
        self._sentences += self._splitter.flush()

    def has_more(self, hurry: bool) -> bool:
        """Whether there is something to read. In a `hurry`, the start of a sentence will do."""
        if self._at < self._end or self._phrase or self._sentences:
            return True
        self._phrase = self._splitter.take_phrase() if hurry else ""
        return bool(self._phrase)

    def read(self) -> tuple[Audio, NDArray[np.float64]]:
        """The next sound, which may be empty, and the characters said at evenly spaced points in it."""
        if self._at == self._end:
            self._plan()
        if self._at == self._end:
            return self._overlap[:0], np.array([self._planned], float)
        start, self._at = self._at, min(self._at + self._window, self._end)
        sound = self._render(start, self._at)
        if not self._begun:
            sound = self._trim(sound)
        if self._begun:
            self._window = min(2 * self._window, _LARGEST_WINDOW)
        return sound, self._spoken[start : self._at + 1]

    def _plan(self) -> None:
        unfinished = bool(self._phrase)
        piece = self._phrase or self._sentences.popleft()
        text, self._phrase = self._opening + piece, ""
        phonemes = self._voice.phonemes(text)
        stop = len(phonemes)
        if unfinished:
            sounds = _count_sounds(phonemes)
            phonemes = self._voice.phonemes(text + self._splitter.pending + _MORE_TO_COME)
            stop = _word_start(phonemes, sounds)
        start = min(_word_start(phonemes, self._opening_sounds), stop)
        self._opening, self._opening_sounds = (
            (text, _count_sounds(phonemes[:stop])) if unfinished else ("", 0)
        )
        self._planned += len(piece)
        if start == stop:
            return
        self._latents, onsets = self._voice.plan(phonemes, self._speed)
        self._at = int(onsets[start]) if start else 0
        self._end = int(onsets[stop]) if unfinished else len(self._latents)
        characters = np.linspace(self._planned - len(piece), self._planned, stop - start + 1)
        self._spoken = np.interp(np.arange(self._end + 1), onsets[start : stop + 1], characters)

    def _render(self, start: int, stop: int) -> Audio:
        first, hop = max(0, start - _CONTEXT), self._voice.config.hop_length
        sound = self._voice.render(self._latents[first : stop + _CONTEXT])[(start - first) * hop :]
        # Two plans differ a little where they meet, so each window fades in over the last one's next frame.
        fade = np.linspace(0, 1, len(self._overlap), dtype=np.float32)
        sound[: len(fade)] = sound[: len(fade)] * fade + self._overlap * (1 - fade)
        length = (stop - start) * hop
        self._overlap = sound[length : length + hop]
        return sound[:length]

    def _trim(self, sound: Audio) -> Audio:
        audible = np.flatnonzero(np.abs(sound) >= _AUDIBLE)
        self._begun = bool(len(audible))
        attack = int(_ATTACK_S * self._voice.config.sample_rate)
        return sound[max(0, audible[0] - attack) :] if self._begun else sound[:0]


def _count_sounds(phonemes: list[str]) -> int:
    return sum(phoneme not in _NOT_SOUNDS for phoneme in phonemes)


def _word_start(phonemes: list[str], sounds: int) -> int:
    """Where the word after this many sounds starts. Context may add or drop a sound, or run words together."""
    if not sounds:
        return 0
    places = [index for index, phoneme in enumerate(phonemes) if phoneme not in _NOT_SOUNDS]
    for count in (sounds, sounds - 1, sounds + 1):
        if 0 < count < len(places) and " " in phonemes[places[count - 1] : places[count]]:
            return phonemes.index(" ", places[count - 1]) + 1
    return places[sounds] if sounds < len(places) else len(phonemes)
