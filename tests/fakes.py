"""Scripted handlers. Speech is a tone whose level names its words, so that a test needs no model."""

import queue
import re
import threading
import time
from contextlib import contextmanager

import numpy as np

from s2s.contracts import LISTENING_RATE, S2SError, SpeechChunk, SpeechEnd, Transcript, Usage
from s2s.runtime.runtime import Handlers

_PHRASES = [""]
_QUIETEST, _STEP = 0.1, 0.01


def speech(text, seconds=0.6, rate=LISTENING_RATE):
    """Audio that `FakeSTT` hears as `text`, also after resampling; with no text it is a noise."""
    if text not in _PHRASES:
        _PHRASES.append(text)
    level = _QUIETEST + _STEP * _PHRASES.index(text)
    assert level < 1, "too many phrases at once"
    return (level * np.sin(2 * np.pi * 500 * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


@contextmanager
def forgetting_phrases():
    """There are only so many levels, so those that were given out meanwhile are taken back."""
    known = len(_PHRASES)
    yield
    del _PHRASES[known:]


def silence(seconds, rate=LISTENING_RATE):
    return np.zeros(round(seconds * rate), np.float32)


class Fake:
    loaded = closed = False

    def download(self):
        pass

    def load(self):
        self.loaded = True

    def close(self):
        self.closed = True


class FakeVAD(Fake):
    def detector(self):
        return lambda frame: float(np.abs(frame).max() > _QUIETEST / 2)


class FakeSTT(Fake):
    remote = False

    def __init__(self, delay=0.0, language="en"):
        self.delay, self.language, self.calls = delay, language, []

    def transcribe(self, audio, language=None, usual=None):
        self.calls.append((len(audio), language, usual))
        time.sleep(self.delay)
        levels = audio[: len(audio) // 320 * 320].reshape(-1, 320).std(axis=1) * np.sqrt(2)
        codes = np.rint((levels - _QUIETEST) / _STEP).astype(int)
        heard = []
        for code, following, third in zip(codes, codes[1:], codes[2:], strict=False):
            if code == following == third and 0 < code < len(_PHRASES) and heard[-1:] != [code]:
                heard.append(code)
        return Transcript(" ".join(_PHRASES[code] for code in heard), language or self.language)


class FakeLLM(Fake):
    """`answer` is the reply, or a function from the messages to the reply or to its pieces.

    A piece may be a `ToolCall` or a `Usage`. A reply given as text counts each word as a token.
    """

    calls_tools = True

    def __init__(self, answer="Here is my answer.", remote=False, room=10_000):
        self.answer, self.remote, self.room = answer, remote, room
        self.prompts, self.requests, self.prepared = [], [], []

    def chat(self):
        return self

    def fullness(self, prompt):
        return sum(len(message.content) for message in prompt.messages) / self.room

    def prepare(self, prompt):
        self.prepared.append(list(prompt.messages))
        return ()

    def reply(self, prompt):
        self.prompts.append(prompt)
        self.requests.append(list(prompt.messages))
        answer = self.answer(prompt.messages) if callable(self.answer) else self.answer
        if isinstance(answer, str):
            words = re.findall(r"\s*\S+", answer)
            kept = words[: prompt.max_tokens]
            read = sum(len(message.content.split()) for message in prompt.messages)
            answer = [*kept, Usage(read, len(kept), cut_short=len(kept) < len(words))]
        yield from answer


class FakeTTS(Fake):
    """Says each word as one chunk of tone, as soon as the word is whole."""

    voices = ("plain", "other")

    def __init__(self, word_seconds=0.05, sample_rate=24_000):
        self.sample_rate, self.utterances = sample_rate, []
        self.word = speech("", word_seconds, sample_rate)

    def speak(self, request, listener):
        if request.voice not in (None, *self.voices):
            raise S2SError(f"There is no voice named {request.voice}.")
        self.utterances.append(FakeUtterance(request, listener, self.word))
        return self.utterances[-1]


class FakeUtterance:
    def __init__(self, request, listener, word):
        self.request, self.text, self.ended = request, "", False
        self._listener, self._word, self._spoken = listener, word, 0

    def write(self, text):
        self.text += text
        self._say(r"\s*\S+(?=\s)")

    def finish(self):
        self._say(r"\s*\S+")
        self.cancel()

    def release(self):
        pass

    def cancel(self):
        if not self.ended:
            self.ended = True
            self._listener(SpeechEnd())

    def _say(self, pattern):
        while not self.ended and (word := re.compile(pattern).match(self.text, self._spoken)):
            self._spoken = word.end()
            self._listener(SpeechChunk(self._word, self._spoken))


class Lent:
    """A loaded handler that outlives the pipeline that borrows it."""

    def __init__(self, handler):
        self._handler = handler

    def __getattr__(self, name):
        return (lambda: None) if name in ("load", "close") else getattr(self._handler, name)


def fake_handlers(**chosen):
    return Handlers(**{"vad": FakeVAD(), "stt": FakeSTT(), "llm": FakeLLM(), "tts": FakeTTS()} | chosen)


class Listener:
    """Collects a session's events."""

    def __init__(self):
        self.events = []
        self._fresh = queue.SimpleQueue()

    def __call__(self, event):
        self.events.append(event)
        self._fresh.put(event)

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def next(self, kind, timeout=20):
        """Wait for the next event of this kind, passing over the others."""
        deadline = time.monotonic() + timeout
        while not isinstance(event := self._fresh.get(timeout=max(0, deadline - time.monotonic())), kind):
            pass
        return event


class FakeStreamer:
    """Passes `audio` to the pipeline in real time, and keeps what it is given to play."""

    def __init__(self, audio):
        self.audio, self.played, self.silenced, self.pauses = audio, [], 0, []
        self.closed = threading.Event()

    def start(self, hear, ended, rate):
        self.rate = rate
        threading.Thread(target=self._feed, args=(hear, ended), daemon=True).start()

    def _feed(self, hear, ended):
        block, position, began = LISTENING_RATE // 50, 0, time.monotonic()
        while not self.closed.wait(began + (position + block) / LISTENING_RATE - time.monotonic()):
            samples = self.audio[position : position + block]
            hear(np.pad(samples, (0, block - len(samples))))
            if position <= len(self.audio) < position + block:
                ended(None)
            position += block

    def play(self, samples):
        self.played.append(samples)

    def flush(self):
        pass

    def pause(self):
        self.pauses.append("pause")

    def resume(self):
        self.pauses.append("resume")

    def silence(self):
        self.silenced += 1
        return 0.0

    def close(self):
        self.closed.set()
