"""From the voices in the settings to clones. Whatever takes a model is done once, and kept on disk."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from s2s import hub
from s2s.audio.files import write_audio
from s2s.audio.reference import read_reference
from s2s.audio.resample import resample
from s2s.audio.speech import synthesise
from s2s.contracts import LISTENING_RATE, Audio, NamedVoice, S2SError, Transcribe, TTSHandler

from .config import SAMPLE_RATE, Config
from .text import Vocabulary
from .voice import Clone

log = logging.getLogger(__name__)

_LONGEST_SECONDS = 30
_LONGEST_TRANSCRIPT = 512
_SAMPLE_TEXT = "Hello, it is good to hear from you. Tell me what you have in mind, and we will work it out."


@contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except S2SError as error:
        prefix = f"Cannot use the voice {name}: "
        raise S2SError(prefix + str(error).removeprefix(prefix)) from error


def read(voice: NamedVoice) -> Audio:
    return read_reference(voice, SAMPLE_RATE, _LONGEST_SECONDS)


def recorded(voice: NamedVoice, designer: TTSHandler, recipe: object) -> NamedVoice:
    """A described voice as a recording, since VoiceDesign invents another speaker for each utterance.

    `recipe` is whatever else sets how the designer sounds.
    """
    text = voice.transcript or _SAMPLE_TEXT

    def in_folder(folder: Path) -> NamedVoice:
        cloning = voice.cloning or "embedding"
        return NamedVoice(recording=folder / "sample.flac", transcript=text, cloning=cloning)

    def design(folder: Path) -> None:
        log.info("Designing a voice, this once")
        with closing(designer):
            designer.load()
            write_audio(folder / "sample.flac", synthesise(designer, text), SAMPLE_RATE)
        try:
            read(in_folder(folder))
        except S2SError as error:
            advice = "Give a transcript of 3 to 20 s for it to say, or try another tts.seed."
            raise S2SError(f"its sample came out silent, too short or too long. {advice}") from error

    return in_folder(_once("design", design, voice.description, text, recipe))


def clone(
    voice: NamedVoice, folder: Path, config: Config, vocabulary: Vocabulary, transcribe: Transcribe | None
) -> Clone:
    samples, groups = read(voice), config.predictor.num_code_groups
    content = hashlib.sha256(samples.tobytes()).hexdigest()
    checkpoint = hub.fingerprint(folder), hub.fingerprint(folder / "speech_tokenizer")

    def kept(kind: str, encode: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        place = _once(kind, lambda draft: np.save(draft / "array.npy", encode()), content, checkpoint)
        array: NDArray[Any] = np.load(place / "array.npy")
        return array

    def embedding() -> NDArray[Any]:
        from .speaker_encoder import speaker_embedding

        log.info("Cloning %s, this once", voice.recording)
        return speaker_embedding(folder, samples)

    def frames() -> NDArray[Any]:
        from .codec_encoder import encode_frames

        return encode_frames(folder, samples, groups)

    if not voice.in_context:
        return Clone(kept("embedding", embedding), np.zeros((0, groups), np.int64))
    tokens = vocabulary.encode(_as_a_sentence(voice.transcript or _heard(samples, content, transcribe)))
    if len(tokens) > _LONGEST_TRANSCRIPT:
        raise S2SError("its transcript is far longer than its recording. Give just the words that are said.")
    return Clone(kept("embedding", embedding), kept("frames", frames), tuple(tokens))


def _heard(samples: Audio, content: str, transcribe: Transcribe | None) -> str:
    def listen(folder: Path) -> None:
        text = transcribe(resample(samples, SAMPLE_RATE, LISTENING_RATE)).text if transcribe else ""
        if not any(map(str.isalnum, text)):
            cause = "the STT hears no words in it" if transcribe else "there is no STT to hear its words"
            raise S2SError(f'{cause}. Give its transcript, or set cloning = "embedding".')
        log.info('The STT heard "%s" If that is wrong, give the voice a transcript.', _as_a_sentence(text))
        (folder / "transcript.txt").write_text(text, "utf-8")

    return (_once("transcript", listen, content) / "transcript.txt").read_text("utf-8")


def _as_a_sentence(transcript: str) -> str:
    """The model must take the reference as finished, or it carries on with it."""
    text = " ".join(transcript.split()).rstrip(",;:-–—…，、 ")
    return f"{text}." if text[-1:].isalnum() else text


def _once(kind: str, make: Callable[[Path], object], *key: object) -> Path:
    return hub.made_once(f"voice-{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}", make)
