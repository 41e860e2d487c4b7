"""The Piper handler: one thread speaks for every utterance, the most urgent first."""

import json
import queue
import re
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from s2s import hub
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

from .utterance import PiperUtterance
from .voice import Voice

if TYPE_CHECKING:
    from piper import PiperConfig

MOST_UTTERANCES = 32
_REPOSITORY = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")


class PiperTTSArguments(TTSArguments):
    voice: str = Field(
        "en_US-ljspeech-medium", description="A voice of rhasspy/piper-voices, or the path of an .onnx voice."
    )


class PiperTTSHandler:
    Arguments = PiperTTSArguments

    def __init__(self, arguments: PiperTTSArguments | None = None) -> None:
        self.arguments = arguments or PiperTTSArguments()
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._places = threading.Semaphore(MOST_UTTERANCES)
        self._utterances: list[PiperUtterance] = []
        self._worker: threading.Thread | None = None

    @property
    def sample_rate(self) -> int:
        return self._config.sample_rate

    @property
    def voices(self) -> Sequence[str]:
        return [Path(self.arguments.voice).name.removesuffix(".onnx")]

    def download(self) -> None:
        self._halves()

    def load(self) -> None:
        if self._worker:
            return
        with hub.loading(self.arguments.voice):
            self._voice = Voice(self._halves(), self._config)
        self._worker = threading.Thread(target=self._work, name="piper", daemon=True)
        self._worker.start()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            self._inbox.put(None)
            worker.join()

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        (name,), language = self.voices, _family(self._config.espeak_voice)
        if request.voice not in (None, name):
            raise S2SError(f"There is no voice {request.voice!r}; Piper has loaded {name}.")
        if request.language and _family(request.language) != language:
            raise S2SError(f"The voice {name} speaks {language}, not {request.language!r}; set tts.voice.")
        if not self._worker:
            raise S2SError("Piper is not loaded.")
        if not self._places.acquire(blocking=False):
            raise Busy(f"Piper is already speaking {MOST_UTTERANCES} utterances.")

        def listen(item: SpeechChunk | SpeechEnd) -> None:
            if isinstance(item, SpeechEnd):
                self._places.release()
            listener(item)

        chunk_size = self.arguments.streaming_chunk_size
        utterance = PiperUtterance(self._voice, request, chunk_size, listen, self._inbox.put)
        self._inbox.put(lambda: self._utterances.append(utterance))
        return utterance

    def _work(self) -> None:
        while True:
            try:
                message = self._inbox.get_nowait()
            except queue.Empty:
                if self._step():
                    continue
                try:
                    message = self._inbox.get(timeout=self._time_to_hurry())
                except queue.Empty:
                    continue
            if message is None:
                break
            message()
        for utterance in self._utterances:
            utterance.end(S2SError("Piper was closed."))

    def _step(self) -> bool:
        """Advance the most urgent utterance that has work to do, if any has."""
        now = time.monotonic()
        self._utterances = [utterance for utterance in self._utterances if not utterance.ended]
        in_turn = sorted(self._utterances, key=lambda each: each.urgency(now))
        served = next((each for each in in_turn if each.step(now)), None)
        for each in in_turn:
            if served and each is not served:
                each.wait(time.monotonic() - now)
        return served is not None

    def _time_to_hurry(self) -> float | None:
        now = time.monotonic()
        return min((wait for each in self._utterances if (wait := each.slack(now)) > 0), default=None)

    @cached_property
    def _file(self) -> Path:
        voice = self.arguments.voice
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

    @cached_property
    def _config(self) -> "PiperConfig":
        from piper import PiperConfig

        with hub.loading(self.arguments.voice):
            return PiperConfig.from_dict(json.loads(Path(f"{self._file}.json").read_bytes()))

    def _halves(self) -> Path:
        return hub.converted(self._file, f"{__package__}.convert")


def _family(language: str) -> str:
    return re.split("[-_]", language.lower())[0]
