"""Reading one text aloud, a window of sound at a time, while the text is still being written."""

from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from s2s.contracts import Audio
from s2s.text import PhraseSplitter

from ..outlet import AUDIBLE
from ..stepped_tts import Reader
from .passage import Passage, TooLong
from .voice import Voice

_FIRST_WINDOW = 20  # frames, of about 12 ms each; later windows double
_LARGEST_WINDOW = 80
_LONGEST_GAP = 8  # silent frames between two words; a stop consonant needs nearly as many
_SILENT = 10 ** (-45 / 20)


class PiperReader(Reader):
    takes_cores = True

    def __init__(self, voice: Voice, speed: float) -> None:
        self._voice = voice
        self._speed = speed
        self._splitter = PhraseSplitter()
        self._pieces: deque[tuple[str, bool]] = deque()  # text to plan, and whether its sentence goes on
        self._in_sentence = False
        self._passage: Passage | None = None
        self._rehearsed: Passage | None = None
        self._characters_before = 0
        self._overlap: Audio = np.zeros(0, np.float32)
        self._window = _FIRST_WINDOW
        self._begun = False
        self._gap = 0

    def write(self, text: str) -> None:
        for sentence in self._splitter.push(text):
            self._queue(sentence, goes_on=False)

    def finish(self) -> None:
        rest = "".join(self._splitter.flush())
        if rest or self._in_sentence:  # a phrase that was cut short needs its ending, even with no more words
            self._queue(rest, goes_on=False)

    def has_more(self, hurry: bool) -> bool:
        """Whether there is something to read. In a `hurry`, the start of a sentence will do."""
        if self._passage and self._passage.frames_left:
            return True
        if hurry and not self._pieces and (phrase := self._splitter.take_phrase()):
            self._queue(phrase, goes_on=True)
        return bool(self._pieces)

    def rehearse(self) -> bool:
        """Make the first sound in the time that it takes to learn whether the phrase's last word is whole."""
        if self._passage or self._rehearsed or not (phrase := self._splitter.likely_phrase()):
            return False
        try:
            self._rehearsed = Passage(self._voice, self._speed, phrase, ahead="")
        except TooLong:
            return False
        self._rehearsed.prepare(self._window)
        return True

    def read(self) -> tuple[Audio, list[float]]:
        if not (self._passage and self._passage.frames_left):
            self._characters_before += len(self._passage.text) if self._passage else 0
            self._passage = self._next_passage()
        sound, overlap, spoken, may_pause = self._passage.take(self._window)
        if len(sound):
            # Two passages differ a little where they meet, so each window fades in over the one before.
            fade = np.linspace(0, 1, len(self._overlap), dtype=np.float32)
            sound[: len(fade)] = sound[: len(fade)] * fade + self._overlap * (1 - fade)
            self._overlap = overlap
            frames = sound.reshape(len(may_pause), -1)
            kept = self._without_hesitations(frames.std(axis=1) < _SILENT, may_pause)
            sound, spoken = frames[kept].ravel(), spoken[[True, *kept]]
        self._begun = self._begun or bool((np.abs(sound) >= AUDIBLE).any())
        if self._begun:
            self._window = min(2 * self._window, _LARGEST_WINDOW)
        return sound, (self._characters_before + (spoken[1:] if len(sound) else spoken)).tolist()

    def _without_hesitations(self, silent: NDArray[np.bool_], may_pause: NDArray[np.bool_]) -> list[bool]:
        """Which frames to keep. A voice may halt in mid-phrase, above all if it is shown half a sentence."""
        kept = []
        for unwanted in silent & ~may_pause:
            self._gap = self._gap + 1 if unwanted else 0
            kept.append(self._gap <= _LONGEST_GAP / self._speed)
        return kept

    def _queue(self, text: str, goes_on: bool) -> None:
        self._pieces.append((text, goes_on))
        self._in_sentence = goes_on

    def _next_passage(self) -> Passage:
        text, goes_on = self._pieces.popleft()
        rehearsed, self._rehearsed = self._rehearsed, None
        if rehearsed and ((goes_on and text == rehearsed.text) or text.startswith(f"{rehearsed.text} ")):
            if rest := text.removeprefix(rehearsed.text):
                self._pieces.appendleft((rest, goes_on))
            return rehearsed
        opening = self._passage if self._passage and self._passage.goes_on else None
        with suppress(TooLong):
            ahead = self._splitter.pending if goes_on else None
            return Passage(self._voice, self._speed, text, opening, ahead)
        while True:  # it stands alone, and is halved until it fits
            with suppress(TooLong):
                return Passage(self._voice, self._speed, text)
            half = text.rfind(" ", 1, len(text) // 2 + 1)
            half = half if half > 0 else len(text) // 2
            self._pieces.appendleft((text[half:], goes_on))
            text, goes_on = text[:half], False
