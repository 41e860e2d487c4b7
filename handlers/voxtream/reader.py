"""Words in one by one, and frames out, from a model that can hold only one stream and cannot wait."""

import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from s2s.contracts import Audio
from s2s.text import PhraseSplitter

from ..stepped_tts import Reader
from .model import LOOK_AHEAD, Model

_NOTHING: Audio = np.zeros(0, np.float32)
_WHOLE_WORD = re.compile(r"\S+(?=\s)")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\ud800-\udfff]")
_FIRST_PHONES = LOOK_AHEAD + 1  # the first sound takes two frames' work


class _Starved(Exception):
    """The model wants a word that has not come. Left alone, it would poll until then."""


class _Stream:
    """One run of the model, for one sentence.

    Another stream may take the model. This one then runs again, with the same seed and the same words at
    the same moments, and passes over the frames that it has already given.
    """

    def __init__(self, model: Model, reference: Path, seed: int, start: int) -> None:
        self.closed = self.done = False
        self._model, self._reference, self._seed = model, reference, seed
        self._words: list[str] = []
        self._ends = [start]  # in the utterance's text, before the first word and after each
        self._phones = [0]  # likewise, as far as they have been counted
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._polls: list[bool] = []  # whether each of the model's requests got a word
        self._frames: Iterator[tuple[Audio, int]] | None = None
        self._given = self._to_pass_over = 0
        self._needed = _FIRST_PHONES
        self._idle = False  # whether a request has gone without a word in this step

    def add(self, word: str, end: int) -> None:
        self._words.append(word)
        self._ends.append(end)

    @property
    def ready(self) -> bool:
        return self.closed or self._count_phones(self._needed) >= self._needed

    def step(self) -> tuple[Audio, Sequence[float]]:
        if not self._words:
            self.done = True
            return _NOTHING, []
        if self._model.speaking is not self or not self._frames:
            self._model.speaking, self._to_pass_over = self, self._given
            self._frames = self._model.frames(self._reference, self._answers(), self._seed)
        self._idle = False
        try:
            sound, position = next(self._frames)
        except _Starved:
            self._polls.pop()
            self._frames, self._needed = None, self._count_phones(math.inf) + 1
        except StopIteration:
            self._go_on_or_end()
        else:
            if not self._to_pass_over:
                self._given, self._needed = self._given + 1, position + LOOK_AHEAD - 1
                self._count_phones(position)
                return sound, [float(np.interp(position, self._phones, self._ends[: len(self._phones)]))]
            self._to_pass_over -= 1
        return _NOTHING, []

    def _go_on_or_end(self) -> None:
        """A model that is stuck on the last phone that it knows takes that for the end."""
        said = sum(self._polls)
        del self._words[:said], self._ends[:said]
        self._phones = [0]
        self._start_afresh()
        self.done = self.closed and not self._words

    def _answers(self) -> Iterator[str | None]:
        taken = 0
        for poll in count():
            if poll == len(self._polls):
                if not (has_word := taken < len(self._words)):
                    if self.closed:
                        return
                    if self._idle:
                        raise _Starved
                    self._idle = True
                self._polls.append(has_word)
            yield self._words[taken] if self._polls[poll] else None
            taken += self._polls[poll]

    def _count_phones(self, enough: float) -> int:
        while self._phones[-1] < enough and len(self._phones) <= len(self._words):
            self._phones.append(self._phones[-1] + self._model.phones(self._words[len(self._phones) - 1]))
        return self._phones[-1]


class VoxtreamReader(Reader):
    """A stream ends with its sentence, so that the last word needs no look-ahead, and others get a turn."""

    def __init__(self, model: Model, reference: Path, seed: int) -> None:
        self._model, self._reference, self._seed = model, reference, seed
        self._splitter = PhraseSplitter()
        self._text, self._taken, self._split = "", 0, 0
        self._streams = deque([_Stream(model, reference, seed, 0)])

    def write(self, text: str) -> None:
        self._text += (text := _NOT_TEXT.sub(" ", text))
        for sentence in self._splitter.push(text):
            self._split += len(sentence)
            self._take_words(self._text[self._taken : self._split] + " ")
            self._streams[-1].closed, self._taken = True, max(self._taken, self._split)
            self._streams.append(_Stream(self._model, self._reference, self._seed, self._taken))
        self._take_words(self._text[self._taken :])

    def finish(self) -> None:
        self._take_words(self._text[self._taken :] + " ")
        self._streams[-1].closed = True

    def has_more(self, hurry: bool) -> bool:
        return bool(self._streams) and self._streams[0].ready

    def read(self) -> tuple[Audio, Sequence[float]]:
        step = self._streams[0].step()
        if self._streams[0].done:
            self._streams.popleft()
        return step

    def holds_the_model(self) -> bool:
        return bool(self._streams) and self._model.speaking is self._streams[0]

    def _take_words(self, text: str) -> None:
        start = self._taken
        for word in _WHOLE_WORD.finditer(text):
            self._taken = start + word.end()
            if spelled := self._model.spelled_out(word.group()):
                self._streams[-1].add(spelled, self._taken)
