"""Transcripts from any server that speaks OpenAI's transcription API."""

import asyncio
import io
import math
import wave
from typing import Any

import numpy as np
from pydantic import Field

from s2s.audio.pcm import to_pcm16
from s2s.contracts import LISTENING_RATE, Audio, S2SError, Transcript
from s2s.text.languages import NAMES, language_code

from .hearing import AUTO, PLAIN_SECONDS, HearingArguments
from .remote_server import BaseURL, Refused, RemoteServer, Variable
from .silero import SileroVADHandler

_OPENAI_MODEL = "gpt-transcribe"
_SHORTEST = LISTENING_RATE // 2


class OpenAISTTArguments(HearingArguments):
    base_url: BaseURL = Field(
        "http://127.0.0.1:8000/v1", description="The server's address, up to and including /v1."
    )
    model: str | None = Field(
        None,
        description=f"The model's name on that server. Unset: its own choice; {_OPENAI_MODEL} at OpenAI.",
    )
    api_key_env: Variable | None = Field(
        None, description="The variable that holds the key. Unset: STT_API_KEY, or OPENAI_API_KEY for OpenAI."
    )
    timeout: float = Field(
        10, gt=0, description="Seconds without an answer after which a transcription fails."
    )


class OpenAISTTHandler:
    Arguments = OpenAISTTArguments
    remote = True

    def __init__(self, arguments: OpenAISTTArguments | None = None) -> None:
        self.arguments = arguments or OpenAISTTArguments()
        self._vad = SileroVADHandler()
        self._server: RemoteServer | None = None

    def download(self) -> None:
        pass

    def load(self) -> None:
        if self._server:
            return
        settings = self.arguments
        self._vad.load()
        self._server = server = RemoteServer("stt", settings.base_url, settings.api_key_env, settings.timeout)
        self._model = settings.model or (_OPENAI_MODEL if server.is_openai else "")
        # Whisper's servers tell the language only in this format, which other models refuse.
        self._verbose = settings.language == AUTO and not self._model.startswith("gpt-")
        try:
            try:
                self._warm_up()
            except Refused:
                self._verbose = False
                self._warm_up()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()

    def transcribe(self, audio: Audio, language: str | None = None, usual: str | None = None) -> Transcript:
        language, likeliest = self.arguments.expected(language), self.arguments.likeliest(usual)
        if not self._vad.hears_speech(audio):  # it would cost money, and might come back as words
            return Transcript("", likeliest if language == AUTO else language)
        if language == AUTO and usual == likeliest and len(audio) < PLAIN_SECONDS * LISTENING_RATE:
            language = likeliest
        heard = self._ask(audio, language, likeliest)
        if language == AUTO and self.arguments.languages and heard.language not in self.arguments.languages:
            return self._ask(audio, likeliest, likeliest)
        return heard

    def _warm_up(self) -> None:
        """Only the server knows whether the key and the model are right."""
        self._ask(np.zeros(0, np.float32), self.arguments.language, "en")

    def _ask(self, audio: Audio, language: str, likeliest: str) -> Transcript:
        if not (server := self._server):
            raise S2SError("The STT is not loaded.")
        with server.explained():
            answer = server.run(_post(server, self._fields(language), _wav(audio)))
            if language == AUTO:
                language = _detected(answer) or likeliest
            text = "".join(filter(str.isprintable, " ".join(answer["text"].split())))
            return Transcript(text if any(map(str.isalnum, text)) else "", language, _last_word(answer))

    def _fields(self, language: str) -> dict[str, Any]:
        fixed = [] if language == AUTO else [language]
        fields: dict[str, Any] = {
            "response_format": "verbose_json" if self._verbose and not fixed else "json"
        }
        if self._model:
            fields["model"] = self._model
        if self._model.startswith(_OPENAI_MODEL):
            return fields | {"languages[]": fixed or list(self.arguments.languages), "include[]": "logprobs"}
        return fields | {"language": fixed}


async def _post(server: RemoteServer, fields: dict[str, Any], wav: bytes) -> Any:
    file = {"file": ("speech.wav", wav, "audio/wav")}
    async with asyncio.timeout(server.timeout):
        response = await server.client.post("audio/transcriptions", data=fields, files=file)
    await server.check(response)
    return response.json()


def _wav(audio: Audio) -> bytes:
    """Padded, since servers refuse a very short file."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, LISTENING_RATE, 0, "NONE", ""))
        writer.writeframes(to_pcm16(audio).ljust(2 * _SHORTEST, b"\0"))
    return file.getvalue()


def _detected(answer: dict[str, Any]) -> str | None:
    """Servers give a code, an English name, or a list."""
    given = answer.get("language") or next((each["code"] for each in answer.get("languages") or []), "")
    return code if (code := language_code(given)) in NAMES else None


def _last_word(answer: dict[str, Any]) -> float:
    words = [each for each in answer.get("logprobs") or [] if any(map(str.isalnum, each.get("token") or ""))]
    return math.exp(min(words[-1].get("logprob") or 0, 0)) if words else 1.0
