"""A sentence, or part of one, planned and ready to be turned into sound."""

import numpy as np
from numpy.typing import NDArray

from s2s.contracts import Audio

from .voice import Voice

_CONTEXT = 8  # frames that the vocoder is shown on each side of a window
_MORE_TO_COME = " and"
_NOT_SOUNDS = frozenset("ˈˌː ,.;:!?")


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
        start = min(_word_start(phonemes, opening._sounds), stop) if opening else 0
        self._sounds: int = len(_sound_places(phonemes[:stop]))

        self._latents, onsets = voice.plan(phonemes, speed)
        self._onsets = onsets[start : stop + 1]
        self._at = int(onsets[start])
        self._end = int(onsets[stop]) if self.goes_on else len(self._latents)
        self._rendered: Audio | None = None

    @property
    def frames_left(self) -> int:
        return self._end - self._at

    def prepare(self, frames: int) -> Audio:
        """The sound that `take` will give, made ahead of time."""
        if self._rendered is None:
            first, hop = max(0, self._at - _CONTEXT), self._voice.config.hop_length
            stop = min(self._at + frames, self._end)
            sound = self._voice.render(self._latents[first : stop + _CONTEXT])
            self._rendered = sound[(self._at - first) * hop : (stop + 1 - first) * hop]
        return self._rendered

    def take(self, frames: int) -> tuple[Audio, Audio, NDArray[np.float64]]:
        """The next frames' sound, the sound of the frame after them, and the characters said at each."""
        sound, self._rendered = self.prepare(frames), None
        start, self._at = self._at, min(self._at + frames, self._end)
        characters = np.linspace(0, len(self.text), len(self._onsets))
        spoken = np.interp(np.arange(start, self._at + 1), self._onsets, characters)
        length = (self._at - start) * self._voice.config.hop_length
        return sound[:length], sound[length:], spoken


def _sound_places(phonemes: list[str]) -> list[int]:
    return [index for index, phoneme in enumerate(phonemes) if phoneme not in _NOT_SOUNDS]


def _word_start(phonemes: list[str], sounds: int) -> int:
    """Where the word after this many sounds starts. Context may add or drop a sound, or join two words."""
    places = _sound_places(phonemes)
    for count in (sounds, sounds - 1, sounds + 1) if sounds else ():
        if 0 < count < len(places) and " " in phonemes[places[count - 1] : places[count]]:
            return phonemes.index(" ", places[count - 1]) + 1
    return places[sounds] if sounds < len(places) else len(phonemes)
