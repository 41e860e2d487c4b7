"""The VoXtream handler: its settings, its files and its voices."""

import random
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from pydantic import Field, model_validator

from s2s import hub, machine
from s2s.audio.files import write_audio
from s2s.audio.reference import read_reference
from s2s.contracts import NamedVoicesArguments, PathOrName, S2SError, SpeechRequest

from ..stepped_tts import SteppedTTSHandler, at_speed
from .model import CODEC_FILE, CODEC_REPOSITORY, FILES, SAMPLE_RATE, check_installed, load_model
from .reader import VoxtreamReader

_LONGEST_REFERENCE_S = 19  # the package cuts one at 20, and silence is added


class VoxtreamTTSArguments(NamedVoicesArguments):
    model: PathOrName = Field(
        "herimor/voxtream2.1", description="A VoXtream2 checkpoint, by hub name or folder."
    )
    voice: str | None = Field(None, description="One of tts.voices. Unset, the first.")
    seed: int | None = Field(
        None, ge=0, lt=1 << 63, description="Set, the same text at the same pace always sounds the same."
    )

    @model_validator(mode="after")
    def _has_recordings(self) -> Self:
        for name, voice in self.voices.items():
            if not voice.recording:
                raise ValueError(f"VoXtream cannot design a voice; give tts.voices.{name}.recording")
        if self.voice and self.voices and self.voice not in self.voices:
            raise ValueError(f"there is no voice {self.voice!r}; choose from {', '.join(self.voices)}")
        return self


class VoxtreamTTSHandler(SteppedTTSHandler):
    Arguments = VoxtreamTTSArguments
    arguments: VoxtreamTTSArguments
    sample_rate = SAMPLE_RATE

    @property
    def voices(self) -> Sequence[str]:
        if not self.arguments.voices:
            raise S2SError(
                "VoXtream has no voice of its own: set tts.voices.NAME.recording to an audio file."
            )
        return sorted(self.arguments.voices, key=lambda name: name != self.arguments.voice)

    def languages(self, voice: str) -> Sequence[str]:
        return ["en"]

    def download(self) -> None:
        check_installed()
        settings = self.arguments
        # A bad recording fails before any download.
        self._recordings = {
            name: read_reference(settings.voices[name], SAMPLE_RATE, _LONGEST_REFERENCE_S)
            for name in self.voices
        }
        self._folder = hub.fetch(settings.model, FILES)
        beside = (self._folder / CODEC_FILE).exists()
        self._codec_folder = self._folder if beside else hub.fetch(CODEC_REPOSITORY, [CODEC_FILE])

    def load_model(self) -> None:
        machine.share_cores()
        # The package reads a voice from a file, and keeps what it makes of it beside that.
        self._scratch = TemporaryDirectory(prefix="s2s-voxtream-")
        self._references = {name: Path(self._scratch.name, f"{n}.wav") for n, name in enumerate(self.voices)}
        with hub.loading(self.arguments.model):
            self._model = load_model(self._folder, self._codec_folder)
            for name, reference in self._references.items():
                write_audio(reference, self._recordings[name], SAMPLE_RATE)
                reader = self.reader(name, SpeechRequest())
                reader.write("Hello.")
                reader.finish()
                while reader.has_more(hurry=True):
                    reader.read()

    def close(self) -> None:
        loaded = self._worker is not None
        super().close()
        if loaded:
            self._scratch.cleanup()

    def reader(self, voice: str, request: SpeechRequest) -> VoxtreamReader:
        seed = random.getrandbits(63) if self.arguments.seed is None else self.arguments.seed
        reader = VoxtreamReader(self._model, self._references[voice], seed)
        reader.through = at_speed(request.speed, SAMPLE_RATE)
        return reader
