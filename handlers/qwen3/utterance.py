"""A stream as the TTS contract sees it: text on its way in, and chunks on their way out."""

import re
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from s2s.audio.chunks import Chunker
from s2s.contracts import Audio, SpeechChunk, SpeechEnd, SpeechListener
from s2s.text import PhraseSplitter

from .config import SAMPLE_RATE
from .engine import Engine
from .stream import Stream

_AT_A_TIME = 128
_FULL_STOP = re.compile(r"[.!?…。！？]\W*\Z")


class InChunks:
    def __init__(self, size: int, speed: float, listener: SpeechListener) -> None:
        self._chunker, self._listener = Chunker(size), listener
        self._said, self._waited = 0, 0.0
        self._tempo = None
        if speed != 1:  # the model has no such control
            from s2s.audio.tempo import Tempo

            self._tempo = Tempo(speed, SAMPLE_RATE)

    def audio(self, samples: Audio, said: int, waited: float) -> int:
        self._waited = waited
        chunks = self._chunker.push(self._tempo.push(samples) if self._tempo else samples)
        self._give(chunks, said)
        return sum(map(len, chunks))

    def end(self, error: Exception | None) -> None:
        if not error:
            rest = self._chunker.push(self._tempo.flush()) if self._tempo else []
            self._give(rest + self._chunker.flush(), self._said)
        self._listener(SpeechEnd(error))

    def _give(self, chunks: list[Audio], said: int) -> None:
        before, self._said = self._said, max(said, self._said)
        for count, chunk in enumerate(chunks, 1):
            self._listener(
                SpeechChunk(chunk, before + (self._said - before) * count // len(chunks), self._waited)
            )


class Qwen3Utterance:
    def __init__(self, engine: Engine, stream: Stream) -> None:
        self._engine, self._stream = engine, stream
        self._sentences = PhraseSplitter()

    def write(self, text: str) -> None:
        parts = [text[start : start + _AT_A_TIME] for start in range(0, len(text), _AT_A_TIME)]
        self._queue(*(partial(self._pass_on, part) for part in parts))

    def _queue(self, *changes: Callable[[], None]) -> None:
        self._engine.tell(self._stream, lambda: self._stream.writing.extend(changes))

    def _pass_on(self, text: str) -> None:
        """Every character goes to the script at once; the splitter only says where sentences end."""
        script, passed = self._stream.script, len(self._sentences.pending)
        for sentence, following in pairwise([*self._sentences.push(text), self._sentences.pending]):
            script.write(sentence[passed:])
            passed = max(passed - len(sentence), 0)
            ends_a_line = following.startswith("\n")
            if ends_a_line and sentence.rstrip()[-1].isalnum():
                script.write(".")  # a heading or a list item needs its pause
            if ends_a_line or _FULL_STOP.search(sentence):
                script.end_sentence()
        script.write(self._sentences.pending[passed:])

    def finish(self) -> None:
        self._queue(self._stream.script.finish)

    def release(self) -> None:
        self._engine.tell(self._stream, lambda: self._stream.release(time.monotonic()))

    def cancel(self) -> None:
        self._engine.cancel(self._stream)
