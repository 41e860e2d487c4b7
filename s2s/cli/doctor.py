"""`s2s doctor`: runs each part for real, and goes on past a failure."""

import platform
import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from difflib import SequenceMatcher

import numpy as np

from s2s.audio.chunks import Chunker
from s2s.audio.local import LocalAudioStreamer
from s2s.audio.resample import resample
from s2s.audio.speech import synthesise
from s2s.cli.terminal import show
from s2s.config import Settings
from s2s.contracts import LISTENING_RATE, VAD_FRAME, Audio, Message, Prompt, S2SError
from s2s.machine import best_device, threads
from s2s.runtime.handlers import check_voices
from s2s.server.keys import read_key
from s2s.server.listener import Listener

_SENTENCE = "The weather is lovely in the mountains today."
_UNTRIED = "loads, but there is no speech to try it on"


def run(_options: Namespace, settings: Settings) -> None:
    doctor = _Doctor(settings)
    _line("ok", "machine", f"Python {platform.python_version()}, {best_device()}, {threads()} threads")
    # A server needs no sound device, and a conversation needs no port.
    for name, check in {"sound": doctor.sound, "port": doctor.port}.items():
        _passes(name, check, "warn")
    models = {"tts": doctor.tts, "vad": doctor.vad, "stt": doctor.stt, "turn": doctor.turn, "llm": doctor.llm}
    if failed := [name for name, check in models.items() if not _passes(name, check, "FAIL")]:
        raise S2SError(f"These parts do not work: {', '.join(failed)}.")


def _passes(name: str, check: Callable[[], str], otherwise: str) -> bool:
    try:
        _line("ok", name, check())
    except S2SError as error:
        _line(otherwise, name, str(error))
    except Exception as error:
        _line(otherwise, name, f"{error!r}. Reinstall the locked versions: delete .venv and use scripts/run.")
    else:
        return True
    return False


def _line(verdict: str, name: str, detail: str) -> None:
    show(f"{verdict:5}{name:8}{' '.join(detail.split())}")


class _Doctor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._speech: Audio | None = None

    def sound(self) -> str:
        with closing(LocalAudioStreamer(**self._settings.audio.model_dump())) as streamer:
            streamer.start(lambda samples, echo=False: None, lambda _error: None, LISTENING_RATE)
        return "the microphone and the speaker open"

    def port(self) -> str:
        with closing(Listener(self._settings.server, read_key(self._settings.server))) as listener:
            return f"{listener.address} is free"

    def tts(self) -> str:
        with closing(self._settings.tts.create()) as tts:
            tts.load()
            check_voices(tts, self._settings.conversation.voices)
            self._speech = resample(synthesise(tts, _SENTENCE), tts.sample_rate, LISTENING_RATE)
        return f'said "{_SENTENCE}" in {len(self._speech) / LISTENING_RATE:.1f} s of audio'

    def vad(self) -> str:
        with closing(self._settings.vad.create()) as vad:
            vad.load()
            if self._speech is None:
                return _UNTRIED
            chances = np.array(list(map(vad.detector(), Chunker(VAD_FRAME).push(self._speech))))
        if not (share := np.mean(chances >= self._settings.turn_taking.threshold)):
            raise S2SError(
                "It found no speech in that sentence. Lower turn_taking.threshold, or change tts.voice."
            )
        return f"found speech in {share:.0%} of it"

    def stt(self) -> str:
        with closing(self._settings.stt.create()) as stt:
            stt.load()
            if self._speech is None:
                return _UNTRIED
            heard = stt.transcribe(self._speech, "en").text
        if SequenceMatcher(None, _words(heard), _words(_SENTENCE)).ratio() < 0.6:
            raise S2SError(f'It heard "{heard}". Try a larger stt.model; check the voice with `s2s say`.')
        return f'heard "{heard}"'

    def turn(self) -> str:
        if (turn := self._settings.turn.create()) is None:
            return "no model; silence and the transcript end a turn"
        with closing(turn):
            turn.load()
            if self._speech is None:
                return _UNTRIED
            return f"gave it a {turn.finished(self._speech):.0%} chance of being finished"

    def llm(self) -> str:
        with closing(self._settings.llm.create()) as llm:
            llm.load()
            pieces = llm.chat().reply(Prompt([Message("user", "Say hello.")], max_tokens=16))
            answer = "".join(piece for piece in pieces if isinstance(piece, str))
        if not answer.strip():
            raise S2SError(
                "It answered with no text. Set llm.model to a chat model that does not reason first."
            )
        return f'answered "{answer.strip()}"'


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
