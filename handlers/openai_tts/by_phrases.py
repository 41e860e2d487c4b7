"""The route that every server has: one request for each phrase."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from s2s.contracts import Audio

from ..outlet import Pace
from ..phrase_tts import Phrases
from ..remote_server import RemoteServer
from .utterance import SAMPLE_RATE, RemoteUtterance
from .wav import WavStream

log = logging.getLogger(__name__)

_LEAST_LEAD_S = 0.3
_SPARE_S, _SLOWEST_CHARACTER_S = 10, 1  # enough for digits or Chinese, read slowly


class ByPhrases:
    def __init__(self, server: RemoteServer) -> None:
        self.asks_for_a_stream = True
        """vLLM-Omni streams only when it is asked to, and some servers refuse the field that asks."""
        self._server = server
        self._paces: defaultdict[str, Pace] = defaultdict(Pace)
        self._delay = 0.0  # of the latest answer

    async def say(self, utterance: RemoteUtterance) -> None:
        """A phrase is asked for once the one before has begun, so its delay passes as that one plays."""
        self._server.warm()
        phrases, start, before = Phrases(), 0, None
        async with asyncio.TaskGroup() as tasks:
            while phrase := await self._next_phrase(utterance, phrases, before):
                begun = asyncio.Event()
                before = tasks.create_task(self._say_phrase(utterance, phrase, start, begun, before))
                start += len(phrase)
                await begun.wait()
        utterance.outlet.finish()

    async def _next_phrase(
        self, utterance: RemoteUtterance, phrases: Phrases, before: asyncio.Task[None] | None
    ) -> str:
        """Empty at the end. A guess costs only its first phrase."""
        while utterance.held and before:
            await utterance.news()
        while True:
            phrases.write(utterance.take_text())
            if utterance.finished:
                phrases.finish()
            slack = utterance.outlet.dry_at - self._delay - _LEAST_LEAD_S - time.monotonic()
            hurry = not before or (before.done() and slack <= 0)
            if (phrase := phrases.take(hurry)) or phrases.finished:
                return phrase
            with suppress(TimeoutError):
                async with asyncio.timeout(None if hurry else max(slack, _LEAST_LEAD_S / 10)):
                    await utterance.news()

    async def _say_phrase(
        self,
        utterance: RemoteUtterance,
        phrase: str,
        start: int,
        begun: asyncio.Event,
        before: asyncio.Task[None] | None,
    ) -> None:
        fields, outlet, seconds = utterance.fields, utterance.outlet, 0.0
        pace = self._paces[fields["voice"]]
        async with aclosing(self._sound(fields | {"input": phrase.strip()})) as sound:
            async for samples in sound:
                if before:
                    await before
                seconds += len(samples) / SAMPLE_RATE * fields.get("speed", 1)
                outlet.push(samples, [start + pace.spoken(phrase, seconds)])
                begun.set()
                if seconds > _SPARE_S + _SLOWEST_CHARACTER_S * len(phrase):
                    log.warning("The TTS server would not stop: a phrase was cut after %.0f s", seconds)
                    break
            else:
                pace.learn(phrase, seconds)
        if not seconds:
            raise self._server.failure("sent no audio")
        outlet.reach(start + len(phrase))

    async def _sound(self, fields: dict[str, Any]) -> AsyncGenerator[Audio, None]:
        """WAV, since raw samples would not tell their rate, which differs between models."""
        body = (
            fields
            | {"response_format": "wav"}
            | ({"stream_format": "audio"} if self.asks_for_a_stream else {})
        )
        wav, asked = WavStream(SAMPLE_RATE), time.monotonic()
        try:
            async with self._server.client.stream("POST", "audio/speech", json=body) as response:
                await self._server.check(response)
                self._delay = time.monotonic() - asked
                async for data in response.aiter_bytes():
                    if len(samples := wav.push(data)):
                        yield samples
        except BaseException:
            self._server.cool()
            raise
        if len(rest := wav.flush()):
            yield rest
