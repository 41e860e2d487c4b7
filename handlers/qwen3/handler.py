"""The engine behind the TTS contract."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from s2s import hub, machine
from s2s.contracts import (
    Busy,
    S2SError,
    SpeechChunk,
    SpeechEnd,
    SpeechListener,
    SpeechRequest,
    TTSArguments,
    Utterance,
)

from .config import CONTEXT, LONGEST_CHUNK, SAMPLE_RATE, Config, Qwen3Error
from .engine import Engine, Full
from .prompt import Prompt, language_name
from .sizing import Card, default_model
from .stream import Delivery, Stream
from .text import Script, Vocabulary
from .utterance import InChunks, Qwen3Utterance

_FILES = (
    "config.json",
    "generation_config.json",
    "vocab.json",
    "merges.txt",
    "model.safetensors",
    "speech_tokenizer/config.json",
    "speech_tokenizer/model.safetensors",
)


class Qwen3TTSArguments(TTSArguments):
    model: str | None = Field(None, description="A CustomVoice checkpoint; unset, the largest that fits.")
    voice: str = Field("ryan", description="One of the checkpoint's speakers.")
    language: str = Field("auto", description="A code such as en or zh, or auto.")
    instructions: str = Field("", description="How to speak, in words. Only the 1.7B model follows them.")
    device: Literal["auto", "cpu"] = Field("auto", description="auto uses CUDA where it is present.")
    dtype: Literal["bfloat16", "float32"] | None = Field(None, description="Unset, it follows the card.")
    temperature: float | None = Field(
        None, ge=0, le=2, description="For both samplers; 0 is greedy. Unset, the checkpoint's own."
    )
    seed: int | None = Field(None, description="Set, the same text always sounds the same.")
    chunk_frames: tuple[Annotated[int, Field(ge=1, le=LONGEST_CHUNK)], ...] = Field(
        (2, 4, 8), min_length=1, description="Frames of 80 ms decoded at a time; the last number repeats."
    )
    non_streaming_mode: bool = Field(False, description="Wait for each whole sentence before speaking it.")
    slots: int | None = Field(
        None, ge=1, le=256, description="Utterances at once. Unset, it follows the card's memory and speed."
    )
    fixed_frames: int | None = Field(
        None,
        ge=2,
        le=CONTEXT // 2,
        description="For timing random weights: make this many frames, and withhold the first.",
    )

    @field_validator("language")
    @classmethod
    def _spoken_by_the_model(cls, language: str) -> str:
        try:
            language_name(language)
        except Qwen3Error as error:
            raise ValueError(error) from None
        return language


class Qwen3TTSHandler:
    Arguments = Qwen3TTSArguments
    sample_rate = SAMPLE_RATE

    def __init__(self, arguments: Qwen3TTSArguments | None = None) -> None:
        self.arguments = arguments or Qwen3TTSArguments()
        self._engine: Engine | None = None

    @cached_property
    def _card(self) -> Card | None:
        if self.arguments.device == "cpu" or machine.best_device() != "cuda":
            return None
        from .loading import current_card

        return current_card()

    @cached_property
    def _folder(self) -> Path:
        return hub.fetch(self.arguments.model or default_model(self._card), _FILES)

    @cached_property
    def _config(self) -> Config:
        return Config.read(self._folder, self.arguments.temperature)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._folder)

    @property
    def voices(self) -> Sequence[str]:
        return sorted(self._config.talker.spk_id, key=lambda name: name != self.arguments.voice.lower())

    def download(self) -> None:
        with _as_user_errors():
            self._prompt(SpeechRequest())  # a wrong voice fails here, before the weights are read

    def load(self) -> None:
        if self._engine:
            return
        self.download()
        machine.share_cores()
        from .loading import start_engine

        settings = self.arguments
        with hub.loading(str(self._folder)):
            self._engine = start_engine(
                self._folder, self._config, self._card, settings.dtype, settings.slots, settings.chunk_frames
            )
            self._warm_up()

    def _warm_up(self) -> None:
        events: list[SpeechChunk | SpeechEnd] = []
        heard = threading.Event()

        def listen(event: SpeechChunk | SpeechEnd) -> None:
            events.append(event)
            heard.set()

        utterance = self.speak(SpeechRequest(), listen)
        utterance.write("Hello there.")
        utterance.finish()
        heard.wait()
        utterance.cancel()
        if isinstance(events[0], SpeechEnd) and events[0].error:
            raise events[0].error

    def close(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine = None

    def _prompt(self, request: SpeechRequest) -> Prompt:
        settings = self.arguments
        return Prompt(
            self._config,
            self._vocabulary,
            request.voice or settings.voice,
            request.language or settings.language,
            request.instructions or settings.instructions,
        )

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        if not self._engine:
            raise S2SError("Qwen3-TTS is not loaded.")
        settings = self.arguments
        with _as_user_errors():
            stream = Stream(
                self._config,
                self._prompt(request),
                Script(self._vocabulary, settings.non_streaming_mode),
                Delivery(settings.chunk_frames, request.held, settings.seed, settings.fixed_frames),
                InChunks(settings.streaming_chunk_size, request.speed, listener),
            )
            self._engine.open(stream)
        return Qwen3Utterance(self._engine, stream)


@contextmanager
def _as_user_errors() -> Iterator[None]:
    try:
        yield
    except Qwen3Error as error:
        message = str(error)
        raise (Busy if isinstance(error, Full) else S2SError)(f"{message[0].upper()}{message[1:]}.") from None
