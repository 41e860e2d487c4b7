"""The models that all sessions share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from s2s.audio.speech import speech_chunks
from s2s.contracts import (
    Handler,
    LLMHandler,
    NeedsTranscripts,
    S2SError,
    SpeechRequest,
    STTHandler,
    TTSHandler,
    TurnHandler,
    VADHandler,
)

Progress = Callable[[str], None]
"""Called with "vad", "stt" and so on as each handler is done."""


@dataclass(frozen=True)
class Handlers:
    vad: VADHandler
    stt: STTHandler
    llm: LLMHandler
    tts: TTSHandler
    turn: TurnHandler | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tts, NeedsTranscripts):
            self.tts.transcribe_with(self.stt.transcribe)

    def named(self) -> dict[str, Handler]:
        """In the order of loading: the TTS may need the STT."""
        return {name: handler for name, handler in vars(self).items() if handler is not None}

    def download(self, progress: Progress | None = None) -> None:
        for name, handler in self.named().items():
            handler.download()
            if progress:
                progress(name)


def check_voices(tts: TTSHandler, voices: Mapping[str, str]) -> None:
    """Fail now, and not in the middle of a conversation, unless each voice speaks its language."""
    for language, voice in voices.items():
        wrong = f"conversation.voices.{language} is wrong."
        if voice not in tts.voices:
            names = ", ".join(tts.voices)
            raise S2SError(f"{wrong} Add {voice!r} to tts.voices, or choose from {names}.")
        try:  # a server's refusal comes only as the end of an utterance
            list(speech_chunks(tts, "", SpeechRequest(voice, language)))
        except S2SError as error:
            raise S2SError(f"{wrong} {error}") from error
