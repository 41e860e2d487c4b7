"""What the two speech routes share: a request's options, and its audio on the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import Field

from s2s.audio.resample import Resampler
from s2s.contracts import Audio, Busy, S2SError, SpeechChunk, SpeechEnd, SpeechRequest, TTSHandler
from s2s.realtime.session import local_voice
from s2s.realtime.wire import WIRE_RATE, Ignored, ProtocolError, Shape
from s2s.text import SpeechFilter

_NOTHING: Audio = np.zeros(0, np.float32)
# Qwen3-TTS servers take languages by name.
_LANGUAGE_CODES = {
    "auto": None,
    **{"chinese": "zh", "english": "en", "french": "fr", "german": "de", "italian": "it"},
    **{"japanese": "ja", "korean": "ko", "portuguese": "pt", "russian": "ru", "spanish": "es"},
}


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

    def request(self, voices: Sequence[str]) -> SpeechRequest:
        asked = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        voice = local_voice(asked, voices, "voice") if asked else None
        language = self.language and _LANGUAGE_CODES.get(self.language.lower(), self.language)
        return SpeechRequest(voice, language, self.instructions, self.speed)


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

    def __init__(self, tts: TTSHandler, options: SpeechOptions) -> None:
        self._loop, self._woken, self._waking = asyncio.get_running_loop(), asyncio.Event(), False
        self._events: deque[SpeechChunk | SpeechEnd] = deque()
        self._speakable, self._resampler = SpeechFilter(), Resampler(tts.sample_rate, WIRE_RATE)
        try:
            self._utterance = tts.speak(options.request(tts.voices), self._listen)
        except Busy:
            raise
        except S2SError as error:
            raise ProtocolError("invalid_value", str(error)) from None

    def write(self, text: str) -> None:
        self._utterance.write(self._speakable.push(text))

    def finish(self) -> None:
        self._utterance.write(self._speakable.flush())
        self._utterance.finish()

    def close(self) -> None:
        self._utterance.cancel()

    def _listen(self, event: SpeechChunk | SpeechEnd) -> None:
        self._events.append(event)
        if not self._waking:  # one wake-up for a burst of chunks
            self._waking = True
            with suppress(RuntimeError):  # the loop closes before the handler does
                self._loop.call_soon_threadsafe(self._woken.set)

    async def audio(self) -> AsyncIterator[Audio]:
        """Whatever has been made since the last time, at 24 kHz, up to a second at a time."""
        while True:
            await self._woken.wait()
            self._woken.clear()
            self._waking = False
            events = [self._events.popleft() for _ in range(len(self._events))]
            chunks = [event.samples for event in events if isinstance(event, SpeechChunk)]
            samples = self._resampler.push(np.concatenate([_NOTHING, *chunks]))
            for start in range(0, len(samples), WIRE_RATE):
                yield samples[start : start + WIRE_RATE]
            if events and isinstance(end := events[-1], SpeechEnd):
                break
        if end.error:
            raise S2SError(f"The voice failed: {end.error}") from end.error
        if len(rest := self._resampler.flush()):
            yield rest
