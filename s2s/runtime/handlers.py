"""The models that all sessions share."""

from collections.abc import Callable
from dataclasses import dataclass

from s2s.contracts import Handler, LLMHandler, STTHandler, TTSHandler, TurnHandler, VADHandler

Progress = Callable[[str], None]
"""Called with "vad", "stt" and so on as each handler is done."""


@dataclass(frozen=True)
class Handlers:
    vad: VADHandler
    stt: STTHandler
    llm: LLMHandler
    tts: TTSHandler
    turn: TurnHandler | None = None

    def named(self) -> dict[str, Handler]:
        return {name: handler for name, handler in vars(self).items() if handler is not None}

    def download(self, progress: Progress | None = None) -> None:
        for name, handler in self.named().items():
            handler.download()
            if progress:
                progress(name)
