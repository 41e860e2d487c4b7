"""A stream as the TTS contract sees it: text on its way in, and chunks on their way out."""

import re
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from s2s.contracts import Audio, SpeechListener
from s2s.text import PhraseSplitter

from ..outlet import Outlet
from ..stepped_tts import at_speed
from .config import SAMPLE_RATE
from .engine import Engine
from .stream import Stream

_AT_A_TIME = 128
_FULL_STOP = re.compile(r"[.!?…。！？]\W*\Z")


class InChunks:
    """The engine has trimmed the silence itself, since it must know when the first sound is out."""

    def __init__(self, size: int, speed: float, listener: SpeechListener) -> None:
        self._outlet = Outlet(listener, size, SAMPLE_RATE, at_speed(speed, SAMPLE_RATE), trim=False)

    def audio(self, samples: Audio, said: int, waited: float) -> int:
        before, self._outlet.waited = self._outlet.seconds, waited
        self._outlet.push(samples, [said])
        return round((self._outlet.seconds - before) * SAMPLE_RATE)

    def end(self, error: Exception | None) -> None:
        if error:
            self._outlet.end(error)
        else:
            self._outlet.finish()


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
