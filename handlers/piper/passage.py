"""A sentence, or part of one, planned and ready to be turned into sound."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from s2s.contracts import Audio
from s2s.machine import all_cores

from .voice import Frames, Voice

_CONTEXT = 8  # frames that the vocoder is shown on each side of a window
_MORE_TO_COME = " and"
_PUNCTUATION = frozenset(",.;:!?")
_NOT_SOUNDS = _PUNCTUATION | frozenset("ˈˌː ")
_AROUND_PUNCTUATION = 3  # phonemes on each side that its pause may be counted to
_MOST_PHONEMES = 800  # planning takes memory by their square, and a digit alone may be twenty


class TooLong(Exception):
    """The text is too much to plan at once."""


class Window(NamedTuple):
    sound: Audio
    overlap: Audio
    """The sound of the frame after it."""
    spoken: NDArray[np.float64]
    """The characters said at its start, and by the end of each frame."""
    may_pause: NDArray[np.bool_]
    """For each frame, whether the text calls for a pause there."""


class Passage:
    """The start of a sentence is planned as if the sentence went on, and cut short. The rest is planned
    with that start before it, and picked up at the same sound. So the parts share one melody.

    `opening` is the passage that began this sentence. `ahead` is the text known to follow, if it goes on.
    """

    def __init__(
        self,
        voice: Voice,
        speed: float,
        text: str,
        opening: "Passage | None" = None,
        ahead: str | None = None,
    ) -> None:
        self.text = text
        self.goes_on = ahead is not None
        self._voice = voice
        self._sentence: str = opening._sentence + text if opening else text
        phonemes = voice.phonemes(self._sentence)
        stop = len(phonemes)
        if ahead is not None:
            sounds = len(_sound_places(phonemes))
            phonemes = voice.phonemes(self._sentence + ahead + _MORE_TO_COME)
            stop = _word_start(phonemes, sounds)
        if len(phonemes) > _MOST_PHONEMES:
            raise TooLong
        start = min(_word_start(phonemes, opening._sounds), stop) if opening else 0
        self._sounds: int = len(_sound_places(phonemes[:stop]))

        with all_cores:
            self._priors, onsets = voice.plan(phonemes, speed)
        self._onsets = onsets[start : stop + 1]
        self._at = int(onsets[start])
        self._end = int(onsets[stop]) if self.goes_on else len(self._priors)
        self._latents, self._made = np.empty_like(self._priors), 0
        self._rendered: Audio | None = None
        self._may_pause = _pauses(phonemes, onsets, len(self._priors))

    @property
    def frames_left(self) -> int:
        return self._end - self._at

    def prepare(self, frames: int) -> Audio:
        """The sound that `take` will give, made ahead of time."""
        if self._rendered is None:
            first, hop = max(0, self._at - _CONTEXT), self._voice.config.hop_length
            stop = min(self._at + frames, self._end)
            with all_cores:
                sound = self._voice.render(self._latents_between(first, stop + _CONTEXT))
            self._rendered = sound[(self._at - first) * hop : (stop + 1 - first) * hop]
        return self._rendered

    def take(self, frames: int) -> Window:
        sound, self._rendered = self.prepare(frames), None
        start, self._at = self._at, min(self._at + frames, self._end)
        characters = np.linspace(0, len(self.text), len(self._onsets))
        spoken = np.interp(np.arange(start, self._at + 1), self._onsets, characters)
        length = (self._at - start) * self._voice.config.hop_length
        return Window(sound[:length], sound[length:], spoken, self._may_pause[start : self._at])

    def _latents_between(self, first: int, stop: int) -> Frames:
        """Each run of the flow pays for its context, so it works ahead, except for the first window."""
        if self._made < min(stop, len(self._priors)):
            start = max(first, self._made)
            self._made = min(stop + (stop - first), self._end + _CONTEXT) if self._made else stop
            self._latents[start : self._made] = self._voice.latents(self._priors, start, self._made)
        return self._latents[first:stop]


def _pauses(phonemes: list[str], onsets: NDArray[np.int64], frames: int) -> NDArray[np.bool_]:
    """The frames around each punctuation mark, and around the end."""
    edges, pauses = [*onsets[:-1], frames], np.zeros(frames, np.bool_)
    for at, phoneme in enumerate([*phonemes, "."]):
        if phoneme in _PUNCTUATION:
            first, last = max(0, at - _AROUND_PUNCTUATION), min(at + 1 + _AROUND_PUNCTUATION, len(phonemes))
            pauses[edges[first] : edges[last]] = True
    return pauses


def _sound_places(phonemes: list[str]) -> list[int]:
    return [index for index, phoneme in enumerate(phonemes) if phoneme not in _NOT_SOUNDS]


def _word_start(phonemes: list[str], sounds: int) -> int:
    """Where the word after this many sounds starts. Context may add or drop a sound, or join two words."""
    places = _sound_places(phonemes)
    for count in (sounds, sounds - 1, sounds + 1) if sounds else ():
        if 0 < count < len(places) and " " in phonemes[places[count - 1] : places[count]]:
            return phonemes.index(" ", places[count - 1]) + 1
    return places[sounds] if sounds < len(places) else len(phonemes)
