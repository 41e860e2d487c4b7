"""What the two speech routes share: a request's options, and its audio on the event loop."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from pydantic import Field

from s2s.audio.resample import Resampler
from s2s.contracts import Busy, S2SError, SpeechChunk, SpeechEnd, SpeechRequest, TTSHandler
from s2s.dialogue.work import describe
from s2s.realtime.session import local_voice
from s2s.realtime.wire import WIRE_RATE, Ignored, ProtocolError, Shape
from s2s.text import SpeechFilter
from s2s.text.languages import language_code

log = logging.getLogger(__name__)

LARGEST_MESSAGE = 2**18
_FILTER_STEP = 256
"""Characters that are filtered at a time. Dense markup is slow, and other callers share the event loop."""


class VoiceId(Shape):
    id: str


class SpeechOptions(Shape):
    model: Ignored = None
    voice: str | VoiceId | None = None
    language: str | None = Field(None, max_length=35)
    instructions: str | None = Field(None, max_length=4096)
    speed: float = Field(1.0, ge=0.25, le=4)
    stream: Ignored = None
    non_streaming_mode: Ignored = None

    def request(self, voices: Sequence[str], held: bool = False) -> SpeechRequest:
        asked = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        voice = local_voice(asked, voices, "voice") if asked else None
        language = language_code(self.language or "auto")
        return SpeechRequest(
            voice, None if language == "auto" else language, self.instructions, self.speed, held
        )


def _failure(error: Exception) -> S2SError:
    """Logs it, and gives what a client may be told."""
    log.error("The voice failed: %s", error, exc_info=None if isinstance(error, S2SError) else error)
    return (Busy if isinstance(error, Busy) else S2SError)(f"The voice failed: {describe(error)}")


@contextmanager
def _blaming_the_voice() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _failure(error) from error


class Speaking:
    """One utterance. Everything here runs on the event loop, except `_listen`."""

    def __init__(self, tts: TTSHandler, request: SpeechRequest, filtered: bool = True) -> None:
        """Text that is `filtered` loses its markdown and emoji."""
        self._loop, self._woken, self._waking = asyncio.get_running_loop(), asyncio.Event(), False
        self._events: deque[SpeechChunk | SpeechEnd] = deque()
        self._speakable = SpeechFilter() if filtered else None
        self._rate, self._resampler = tts.sample_rate, Resampler(tts.sample_rate, WIRE_RATE)
        try:
            self._utterance = tts.speak(request, self._listen)
        except Busy:
            raise
        except S2SError as error:
            raise ProtocolError("invalid_value", str(error)) from None
        except Exception as error:
            raise _failure(error) from error

    async def write(self, text: str) -> None:
        if self._speakable:
            pieces = []
            for start in range(0, len(text), _FILTER_STEP):
                if start:
                    await asyncio.sleep(0)
                pieces.append(self._speakable.push(text[start : start + _FILTER_STEP]))
            text = "".join(pieces)
        with _blaming_the_voice():
            self._utterance.write(text)

    def finish(self) -> None:
        with _blaming_the_voice():
            if self._speakable:
                self._utterance.write(self._speakable.flush())
            self._utterance.finish()

    def release(self) -> None:
        with _blaming_the_voice():
            self._utterance.release()

    def close(self) -> None:
        with suppress(S2SError), _blaming_the_voice():
            self._utterance.cancel()

    def _listen(self, event: SpeechChunk | SpeechEnd) -> None:
        self._events.append(event)
        if not self._waking:  # one wake-up for a burst of chunks
            self._waking = True
            with suppress(RuntimeError):  # the loop closes before the handler does
                self._loop.call_soon_threadsafe(self._woken.set)

    async def audio(self) -> AsyncIterator[SpeechChunk]:
        """Whatever has been made since the last time, at 24 kHz, about half a second at a time at most."""
        piece = SpeechChunk(np.zeros(0, np.float32), 0)
        while True:
            while not self._events:
                await self._woken.wait()
                self._woken.clear()
                self._waking = False
            if isinstance(end := self._events[0], SpeechEnd):
                break
            piece = self._joined()
            if len(piece.samples):
                yield piece
        if end.error:
            raise _failure(end.error) from end.error
        if len(rest := self._resampler.flush()):
            yield replace(piece, samples=rest)

    def _joined(self) -> SpeechChunk:
        chunks, room = [], self._rate // 2
        while room > 0 and self._events and isinstance(chunk := self._events[0], SpeechChunk):
            chunks.append(chunk)
            room -= len(chunk.samples)
            self._events.popleft()
        samples = self._resampler.push(np.concatenate([chunk.samples for chunk in chunks]))
        return replace(chunks[-1], samples=samples)
