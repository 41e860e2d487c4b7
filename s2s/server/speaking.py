"""What the two speech routes share: a request's options, and its audio on the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from s2s.audio.resample import Resampler
from s2s.contracts import Busy, S2SError, SpeechChunk, SpeechEnd, SpeechRequest, TTSHandler
from s2s.realtime.session import local_voice
from s2s.realtime.wire import WIRE_RATE, Ignored, ProtocolError, Shape
from s2s.text import SpeechFilter
from s2s.text.languages import language_code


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


def described(error: ProtocolError | S2SError) -> tuple[int, dict[str, Any]]:
    """An HTTP status, and the error as OpenAI words its own."""
    if isinstance(error, ProtocolError):
        status, code, param = 400, error.code, error.param
    else:
        status, code, param = (
            (503, "server_busy", None) if isinstance(error, Busy) else (500, "speech_failed", None)
        )
    kind = "invalid_request_error" if status == 400 else "server_error"
    return status, {"error": {"type": kind, "code": code, "message": str(error), "param": param}}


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

    def write(self, text: str) -> None:
        self._utterance.write(self._speakable.push(text) if self._speakable else text)

    def finish(self) -> None:
        if self._speakable:
            self._utterance.write(self._speakable.flush())
        self._utterance.finish()

    def release(self) -> None:
        self._utterance.release()

    def close(self) -> None:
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
            kind = Busy if isinstance(end.error, Busy) else S2SError
            raise kind(f"The voice failed: {end.error}") from end.error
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
