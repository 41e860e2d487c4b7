"""The Whisper handler."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from s2s import hub, machine
from s2s.contracts import Arguments, Audio, Transcript

from ..mel import HOP, log_mel
from .ct2_model import CT2Model


class WhisperSTTArguments(Arguments):
    model: str | None = Field(None, description="A Whisper checkpoint's hub name or folder.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where the model runs.")
    language: str = Field("en", description="The language spoken, as a code, or auto.")


class WhisperSTTHandler:
    Arguments = WhisperSTTArguments

    def __init__(self, arguments: WhisperSTTArguments | None = None) -> None:
        self.arguments = arguments or WhisperSTTArguments()

    def _folder(self) -> Path:
        source = hub.fetch(
            self.arguments.model or "openai/whisper-base", ["*.json", "*.txt", "*.safetensors"]
        )
        return hub.converted(source, f"{__package__}.ct2_convert")

    def download(self) -> None:
        self._folder()

    def load(self) -> None:
        from tokenizers import Tokenizer

        self._model = CT2Model(self._folder(), "cpu")
        self._tokenizer = Tokenizer.from_file(str(self._folder() / "tokenizer.json"))
        self.transcribe(np.zeros(1600, np.float32))

    def close(self) -> None:
        pass

    def transcribe(self, audio: Audio, language: str | None = None, usual: str | None = None) -> Transcript:
        language = language or self.arguments.language
        names = "startoftranscript", language, "transcribe", "notimestamps"
        prompt = [self._tokenizer.token_to_id(f"<|{name}|>") for name in names]
        encoded = self._model.encode(log_mel(audio, min(3000, max(1000, len(audio) // HOP + 200))))
        decoded = self._model.decode(encoded, prompt, 10 + len(audio) // 2000)
        return Transcript(
            "" if decoded.no_speech > 0.6 else self._tokenizer.decode(decoded.tokens).strip(), language
        )
