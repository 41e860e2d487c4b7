"""The Piper handler: its voices, and their files."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from s2s import hub
from s2s.audio.resample import Resampler
from s2s.contracts import PathOrName, S2SError, SpeechRequest, TTSArguments
from s2s.text.languages import language_code

from ..stepped_tts import SteppedTTSHandler
from .reader import PiperReader
from .voice import Voice

_REPOSITORY = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")


class PiperTTSArguments(TTSArguments):
    voice: PathOrName = Field(
        "en_US-ljspeech-medium", description="A voice of rhasspy/piper-voices, or the path of an .onnx voice."
    )
    voices: tuple[PathOrName, ...] = Field(
        (), description="More voices to load, for clients and other languages."
    )

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({_name(voice) for voice in self.sources}) < len(self.sources):
            raise ValueError("two voices have the same file name; rename one")
        return self

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys([self.voice, *self.voices]))


class PiperTTSHandler(SteppedTTSHandler):
    Arguments = PiperTTSArguments
    arguments: PiperTTSArguments

    @property
    def sample_rate(self) -> int:
        return max(int(config["audio"]["sample_rate"]) for config in self._configs.values())

    @property
    def voices(self) -> Sequence[str]:
        return [_name(voice) for voice in self.arguments.sources]

    def languages(self, voice: str) -> Sequence[str]:
        config = self._configs[voice]  # a home-made voice names only its phonemiser's language
        return [language_code(config.get("language", {}).get("code") or config["espeak"]["voice"])]

    def download(self) -> None:
        for name in self.voices:
            self._parts(name)

    def load_model(self) -> None:
        from piper import PiperConfig

        self._voices = {}
        for name in self.voices:
            with hub.loading(name):
                self._voices[name] = Voice(self._parts(name), PiperConfig.from_dict(self._configs[name]))

    def reader(self, voice: str, request: SpeechRequest) -> PiperReader:
        reader = PiperReader(self._voices[voice], request.speed)
        if (own_rate := self._voices[voice].config.sample_rate) != self.sample_rate:
            reader.through = Resampler(own_rate, self.sample_rate)
        return reader

    @cached_property
    def _files(self) -> dict[str, Path]:
        return {_name(voice): _file(voice) for voice in self.arguments.sources}

    @cached_property
    def _configs(self) -> dict[str, Any]:
        configs = {}
        for name, file in self._files.items():
            with hub.loading(name):
                configs[name] = json.loads(Path(f"{file}.json").read_bytes())
        return configs

    def _parts(self, name: str) -> Path:
        return hub.converted(self._files[name], f"{__package__}.convert", revision=2)


def _name(voice: str) -> str:
    return Path(voice).name.removesuffix(".onnx")


def _file(voice: str) -> Path:
    if voice.endswith(".onnx"):
        file = Path(voice).expanduser().absolute()
    elif parts := _VOICE_NAME.fullmatch(voice):
        locale, language, speaker, quality = parts.groups()
        path = f"{language}/{locale}/{speaker}/{quality}/{voice}.onnx"
        file = hub.fetch(_REPOSITORY, [path, f"{path}.json"]) / path
    else:
        raise S2SError(f"Cannot get the voice {voice!r}: Piper's names look like en_US-ljspeech-medium.")
    if not file.is_file():
        raise S2SError(f"Cannot get the voice {voice!r}: there is no such Piper voice.")
    return file
