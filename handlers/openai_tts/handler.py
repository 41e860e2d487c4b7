"""The handler: what the server offers, and which of its two routes to take."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from s2s.audio.speech import speech_chunks
from s2s.contracts import S2SError, SpeechListener, SpeechRequest, TTSArguments, Utterance
from s2s.text.languages import known_language, language_code

from ..outlet import Outlet
from ..remote_server import BaseURL, Refused, RemoteServer, Variable
from .by_phrases import ByPhrases
from .by_socket import BySocket
from .utterance import SAMPLE_RATE, RemoteUtterance

log = logging.getLogger(__name__)

_OPENAI_MODEL = "gpt-4o-mini-tts"
_OPENAI_VOICE = "alloy"


class OpenAITTSArguments(TTSArguments):
    base_url: BaseURL = Field(
        "http://127.0.0.1:8766/v1", description="The server's address, up to and including /v1."
    )
    model: str | None = Field(
        None,
        description=f"The model's name on that server. Unset: its own choice; {_OPENAI_MODEL} at OpenAI.",
    )
    voice: str | None = Field(None, description="Unset: the first that the server lists, or else alloy.")
    voices: tuple[str, ...] = Field((), description="More voices to offer, beside those that it lists.")
    languages: tuple[Annotated[str, AfterValidator(known_language)], ...] = Field(
        (), description="The languages that it speaks. Empty: whichever it does not refuse."
    )
    instructions: str | None = Field(
        None, description="How to speak, in words, for a model that follows them."
    )
    api_key_env: Variable | None = Field(
        None, description="The variable that holds the key. Unset: TTS_API_KEY, or OPENAI_API_KEY for OpenAI."
    )
    timeout: float = Field(10, gt=0, description="Seconds without an answer after which a reply fails.")


class OpenAITTSHandler:
    Arguments = OpenAITTSArguments
    sample_rate = SAMPLE_RATE

    def __init__(self, arguments: OpenAITTSArguments | None = None) -> None:
        self.arguments = arguments or OpenAITTSArguments()
        self._server: RemoteServer | None = None

    @property
    def voices(self) -> Sequence[str]:
        settings = self.arguments
        default = settings.voice or next(iter(self._listed), _OPENAI_VOICE)
        return list(dict.fromkeys([default, *settings.voices, *self._listed]))

    def download(self) -> None:
        pass

    def load(self) -> None:
        if self._server:
            return
        voices = self.voices
        self._server = server = self._connect()
        try:
            sockets = None if server.is_openai else server.run(BySocket.offered_by(server))
            self._route = sockets or ByPhrases(server)
            log.info("The TTS server takes its text %s", "word by word" if sockets else "in phrases")
            self._warm_up()
            for voice in voices[1:]:
                if voice not in self._listed:
                    self._say_a_word(voice)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        settings, server, voices = self.arguments, self._server, self.voices
        if not server:
            raise S2SError("The voice is not loaded.")
        if request.voice not in (None, *voices):
            raise S2SError(f"There is no voice {request.voice!r}. The voices are {', '.join(voices)}.")
        if (
            request.language
            and settings.languages
            and language_code(request.language) not in settings.languages
        ):
            raise S2SError(f"Cannot speak the language {request.language!r}: it is not in tts.languages.")
        fields: dict[str, Any] = {
            "model": settings.model or (_OPENAI_MODEL if server.is_openai else None),
            "voice": request.voice or voices[0],
            "instructions": request.instructions or settings.instructions,
            "speed": request.speed if request.speed != 1 else None,
        }
        fields = {name: value for name, value in fields.items() if value is not None}
        outlet = Outlet(listener, settings.streaming_chunk_size, SAMPLE_RATE)
        return RemoteUtterance(server, self._route.say, fields, request, outlet)

    def _connect(self) -> RemoteServer:
        settings = self.arguments
        return RemoteServer("tts", settings.base_url, settings.api_key_env, settings.timeout)

    @cached_property
    def _listed(self) -> list[str]:
        with closing(self._connect()) as server:
            return [] if server.is_openai else server.run(_list_voices(server))

    def _warm_up(self) -> None:
        try:
            self._say_a_word(None)
        except Refused:
            if not isinstance(self._route, ByPhrases):
                raise
            self._route.asks_for_a_stream = False
            self._say_a_word(None)

    def _say_a_word(self, voice: str | None) -> None:
        """Only the server knows whether the key, the model and the voice are right."""
        list(speech_chunks(self, "Hello.", SpeechRequest(voice)))


async def _list_voices(server: RemoteServer) -> list[str]:
    """The route is not OpenAI's. Servers that have it list names, or objects with an `id`."""
    with server.explained():
        response = await server.client.get("audio/voices")
        if response.status_code == 401:
            await server.check(response)
    with suppress(ValueError, LookupError, TypeError):
        names = [each if isinstance(each, str) else each["id"] for each in response.json()["voices"]]
        return [name for name in names if isinstance(name, str) and name.isprintable()]
    return []
