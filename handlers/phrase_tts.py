"""A whole TTS handler, given a function from a phrase to its sound."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from s2s.contracts import Audio, SpeechRequest
from s2s.text import PhraseSplitter
from s2s.text.languages import language_code

from .outlet import Pace
from .stepped_tts import Reader, SteppedTTSHandler, at_speed

Step = tuple[Audio, Sequence[float]]


class PhraseTTSHandler(SteppedTTSHandler):
    """A subclass gives `sample_rate`, `voices`, `languages`, `load_model` and `say`."""

    @abstractmethod
    def say(self, phrase: str, voice: str, language: str | None) -> Audio | Iterable[Audio]:
        """The sound, whole or in pieces. Other utterances take their turns between the pieces."""

    def reader(self, voice: str, request: SpeechRequest) -> Reader:
        language = request.language and language_code(request.language)
        reader = _PhraseReader(lambda phrase: self.say(phrase, voice, language), self.sample_rate)
        reader.through = at_speed(request.speed, self.sample_rate)
        return reader


class Phrases:
    """Streamed text, for a model that needs it in phrases: short ones in a hurry, else whole sentences."""

    def __init__(self) -> None:
        self.finished = False
        self._splitter = PhraseSplitter()
        self._sentences: deque[str] = deque()

    def write(self, text: str) -> None:
        if not self.finished:
            self._sentences += self._splitter.push(text)

    def finish(self) -> None:
        self.finished = True
        self._sentences += self._splitter.flush()

    def take(self, hurry: bool) -> str:
        """Empty if none is ready."""
        if self._sentences:
            return self._sentences.popleft()
        return self._splitter.take_phrase() if hurry else ""


class _PhraseReader(Reader):
    def __init__(self, say: Callable[[str], Audio | Iterable[Audio]], sample_rate: int) -> None:
        self._say, self._rate = say, sample_rate
        self._phrases, self._pace = Phrases(), Pace()
        self._steps: Iterator[Step] | None = None
        self._taken = 0

    def write(self, text: str) -> None:
        self._phrases.write(text)

    def finish(self) -> None:
        self._phrases.finish()

    def has_more(self, hurry: bool) -> bool:
        if not self._steps and (phrase := self._phrases.take(hurry)):
            self._steps = self._reading(phrase, self._taken)
            self._taken += len(phrase)
        return self._steps is not None

    def read(self) -> Step:
        if self._steps and (step := next(self._steps, None)):
            return step
        self._steps = None
        return np.zeros(0, np.float32), [self._taken]

    def _reading(self, phrase: str, start: int) -> Iterator[Step]:
        sound, seconds = self._say(phrase.strip()), 0.0
        if isinstance(sound, np.ndarray):
            yield sound, [start + len(phrase)]
            return
        for piece in sound:
            seconds += len(piece) / self._rate
            yield piece, [start + self._pace.spoken(phrase, seconds)]
        self._pace.learn(phrase, seconds)
