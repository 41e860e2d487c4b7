"""The engine behind the TTS contract."""

import gc
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from s2s import hub, machine
from s2s.contracts import (
    Busy,
    NamedVoice,
    S2SError,
    SpeechChunk,
    SpeechEnd,
    SpeechListener,
    SpeechRequest,
    Transcribe,
    Utterance,
)

from . import named_voices
from .arguments import Qwen3TTSArguments, language_name
from .config import SAMPLE_RATE, Config, Qwen3Error
from .engine import Engine, Full
from .prompt import Prompt
from .sizing import Card, default_model
from .stream import Delivery, Stream
from .text import Script, Vocabulary
from .utterance import InChunks, Qwen3Utterance
from .voice import Clone, Voice, built_in, cloned

__all__ = ["Qwen3TTSArguments", "Qwen3TTSHandler"]

_CONFIGS = ("config.json", "generation_config.json", "speech_tokenizer/config.json")
_FILES = (*_CONFIGS, "vocab.json", "merges.txt", "model.safetensors", "speech_tokenizer/model.safetensors")
_USUAL_SPEAKER = "ryan"


class Qwen3TTSHandler:
    Arguments = Qwen3TTSArguments
    sample_rate = SAMPLE_RATE

    def __init__(self, arguments: Qwen3TTSArguments | None = None) -> None:
        self.arguments = arguments or Qwen3TTSArguments()
        self._engine: Engine | None = None
        self._transcribe: Transcribe | None = None
        self._voices: dict[str, Voice] = {}

    def transcribe_with(self, transcribe: Transcribe) -> None:
        self._transcribe = transcribe

    @property
    def _on_mlx(self) -> bool:
        device = self.arguments.device
        return device == "mlx" or (device == "auto" and machine.best_device() == "mps")

    @cached_property
    def _card(self) -> Card | None:
        if self.arguments.device != "auto" or machine.best_device() != "cuda":
            return None
        from .loading import current_card

        return current_card()

    @property
    def _model(self) -> str:
        return self.arguments.model or default_model(
            self._card, "Base" if self.arguments.voices else "CustomVoice"
        )

    @cached_property
    def _folder(self) -> Path:
        return hub.fetch(self._model, _FILES)

    @cached_property
    def _config(self) -> Config:
        return Config.read(hub.fetch(self._model, _CONFIGS), self.arguments.temperature)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._folder)

    @cached_property
    def voices(self) -> Sequence[str]:
        settings = self.arguments
        with _as_user_errors():
            names = list(settings.voices or self._config.talker.spk_id)
            if not names:
                source = "description" if self._config.kind == "VoiceDesign" else "recording"
                raise Qwen3Error(
                    f"a {self._config.kind} model has no voices built in; set tts.voices.NAME.{source}"
                )
            default = settings.voice or (
                _USUAL_SPEAKER if _USUAL_SPEAKER in names and not settings.voices else names[0]
            )
            first = _among(names, default)
        return sorted(names, key=lambda name: name != first)

    @property
    def capacity(self) -> int:
        return self._engine.capacity if self._engine else 0

    def download(self) -> None:
        self._check()
        hub.fetch(self._model, _FILES)
        self._recordings()

    def _check(self) -> None:
        """Whatever is wrong with the settings shows before gigabytes are fetched."""
        settings = self.arguments
        for name in self.voices:
            if (voice := settings.voices.get(name)) and voice.recording:
                with named_voices.about(name):
                    named_voices.read(voice)
        with _as_user_errors():
            kind = self._config.kind
            for name, voice in settings.voices.items():
                if kind not in (kinds := ["Base"] if voice.recording else ["Base", "VoiceDesign"]):
                    raise Qwen3Error(
                        f"the voice {name} needs a {' or '.join(kinds)} model, but tts.model is {kind}"
                    )
            if not self._on_mlx and (self._config.quantised or (settings.dtype or "").endswith("bit")):
                raise Qwen3Error(
                    "quantised weights need MLX, on Apple silicon; change tts.model or tts.dtype"
                )

    def _recordings(self) -> dict[str, NamedVoice]:
        """The voices to clone."""
        settings, recordings = self.arguments, {}
        for name, voice in settings.voices.items() if self._config.kind == "Base" else ():
            with named_voices.about(name):
                recordings[name] = voice if voice.recording else self._designed(name, voice)
        return recordings

    def _designed(self, name: str, voice: NamedVoice) -> NamedVoice:
        settings = self.arguments
        recipe = Qwen3TTSArguments(
            model=settings.design_model,
            voices={name: voice},
            device="mlx" if self._on_mlx else "cpu",  # on a card, its graphs would take longer than its work
            temperature=settings.temperature,
            seed=settings.seed or 0,
            non_streaming_mode=True,
            slots=1,
            fixed_frames=settings.fixed_frames,
        )
        return named_voices.recorded(
            voice, _Designer(recipe), (recipe.model, recipe.seed, recipe.temperature)
        )

    def load(self) -> None:
        if self._engine:
            return
        machine.share_cores()
        self.download()
        with hub.loading(str(self._folder)), _as_user_errors():
            clones = self._prepare_voices()
            for name in self.voices:
                with named_voices.about(name), _as_user_errors():
                    self._prompt(SpeechRequest(name))
            self._engine = self._start_engine(clones)
            self._warm_up()

    def _prepare_voices(self) -> list[Clone]:
        config, clones = self._config, {}
        for name, voice in self._recordings().items():
            with named_voices.about(name):
                clones[name] = named_voices.clone(
                    voice, self._folder, config, self._vocabulary, self._transcribe
                )
        described = {
            name: Voice(description=voice.description or "") for name, voice in self.arguments.voices.items()
        }
        self._voices = (
            dict(zip(clones, cloned(config, clones.values()), strict=True)) or described or built_in(config)
        )
        return list(clones.values())

    def _start_engine(self, clones: Sequence[Clone]) -> Engine:
        settings = self.arguments
        shape = settings.dtype, settings.slots, settings.chunk_frames, clones
        if self._on_mlx:
            from . import mlx_runner

            return mlx_runner.start_engine(self._folder, self._config, *shape)
        from . import loading

        return loading.start_engine(self._folder, self._config, self._card, *shape, machine.all_cores)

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
            self._voices[_among(self.voices, request.voice) if request.voice else self.voices[0]],
            language_name(request.language or settings.language),
            request.instructions or settings.instructions,
            settings.non_streaming_mode,
        )

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        if not self._engine:
            raise S2SError("Qwen3-TTS is not loaded.")
        settings = self.arguments
        with _as_user_errors():
            prompt = self._prompt(request)
            stream = Stream(
                self._config,
                prompt,
                Script(self._vocabulary, prompt.by_sentence),
                Delivery(
                    settings.chunk_frames,
                    request.held,
                    settings.seed,
                    settings.fixed_frames,
                    request.background,
                ),
                InChunks(settings.streaming_chunk_size, request.speed, listener),
            )
            self._engine.open(stream)
        return Qwen3Utterance(self._engine, stream)


class _Designer(Qwen3TTSHandler):
    def download(self) -> None:
        with _as_user_errors():
            if self._config.kind != "VoiceDesign":
                raise Qwen3Error(f"tts.design_model is a {self._config.kind} model, not a VoiceDesign one")
        super().download()

    def close(self) -> None:
        super().close()
        gc.collect()  # its weights make room for the next model's


def _among(names: Sequence[str], asked: str) -> str:
    for name in names:
        if name.lower() == asked.lower():
            return name
    raise Qwen3Error(f"this model has no voice {asked!r}; it has {', '.join(names)}")


@contextmanager
def _as_user_errors() -> Iterator[None]:
    try:
        yield
    except Qwen3Error as error:
        message = str(error)
        raise (Busy if isinstance(error, Full) else S2SError)(f"{message[0].upper()}{message[1:]}.") from None
