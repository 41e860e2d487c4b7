"""The Whisper handler: a quick pass, and the guards that make it safe."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from s2s import hub, machine
from s2s.contracts import LISTENING_RATE, Audio, PathOrName, S2SError, Transcript

from ..hearing import AUTO, HearingArguments
from ..silero import SileroVADHandler
from .ct2_model import CT2Model
from .languages import choose_language
from .model import Decoded, Model
from .onnx_model import OnnxModel

_DEFAULT_MODELS = {"cpu": "openai/whisper-base", "cuda": "openai/whisper-large-v3-turbo"}
_FILES = ["config.json", "tokenizer*.json"]
_OTHER_FILES = ["*.json", "*.txt", "model.safetensors", "model-*.safetensors", "model.bin"]
_LONGEST = 28 * LISTENING_RATE
_LEAD_IN = LISTENING_RATE // 5
_TOKENS_PER_S = 20  # quick speech in a script that takes several tokens a letter
_MOST_TOKENS = 224
_NO_SPEECH = 0.6
_SURELY_NO_SPEECH = 0.7
_FEW_TOKENS = 4
_UNSURE = -1.0
_SHORT_PHRASE = 8
_HESITANT = -0.5
_CAPTION = 0.2
_FAR_LIKELIER = 3
_CAPTION_MARKS = ("[", " [", "(", " (", "*", " *", "♪", " ♪")
_LETTER = re.compile(r"[\w\ufffd]")  # or the bytes of part of one


class WhisperSTTArguments(HearingArguments):
    model: PathOrName | None = Field(
        None,
        description="A Whisper checkpoint or CTranslate2 model, by hub name or folder. "
        "Unset: whisper-base, or large-v3-turbo on CUDA.",
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where the model runs.")
    runtime: Literal["auto", "ctranslate2"] = Field(
        "auto",
        description="auto: ONNX Runtime for a checkpoint on the CPU, else faster-whisper's CTranslate2.",
    )


class WhisperSTTHandler:
    Arguments = WhisperSTTArguments
    remote = False

    def __init__(self, arguments: WhisperSTTArguments | None = None) -> None:
        self.arguments = arguments or WhisperSTTArguments()
        self._vad = SileroVADHandler()

    def download(self) -> None:
        self._folder()

    def load(self) -> None:
        from tokenizers import Tokenizer

        folder = self._folder()
        self._vad.load()
        with hub.loading(self._name):
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            added = self._tokenizer.get_added_tokens_decoder()
            self._special = {token.content.strip("<|>"): number for number, token in added.items()}
            spelled = (self._tokenizer.encode(mark, add_special_tokens=False).ids for mark in _CAPTION_MARKS)
            self._caption_marks = [tokens[0] for tokens in spelled if len(tokens) == 1]
            self._model: Model = (
                CT2Model(folder, self._device)
                if _is_ctranslate2(folder)
                else OnnxModel(folder, self._special)
            )
            encoded = self._model.encode(np.zeros(LISTENING_RATE, np.float32), quick=True)
            fixed = "en" if self.arguments.language == AUTO else self.arguments.language
            for language in self.arguments.languages:
                self._prompt(language)  # one that the model lacks fails now
            self._model.decode(encoded, self._prompt(fixed), limit=8)

    def close(self) -> None:
        self._vad.close()

    def transcribe(self, audio: Audio, language: str | None = None, usual: str | None = None) -> Transcript:
        language = self.arguments.expected(language)
        text, last_word = "", 1.0
        for piece in map(_with_lead_in, filter(self._vad.hears_speech, _pieces(audio))):
            encoded = self._model.encode(piece, quick=True)
            if language == AUTO:
                chances = self._model.languages(encoded) if self._model.multilingual else {"en": 1.0}
                language = choose_language(
                    chances, self.arguments.languages, usual, len(piece) / LISTENING_RATE
                )
            if words := self._words(piece, encoded, language):
                text, last_word = text + words.text, words.last_word
        if language == AUTO:
            language = self.arguments.likeliest(usual)
        return Transcript(text.strip(), language, last_word)

    def _words(self, audio: Audio, encoded: Any, language: str) -> Transcript | None:
        prompt = self._prompt(language)
        limit = min(_TOKENS_PER_S * len(audio) // LISTENING_RATE + 12, _MOST_TOKENS)
        decoded = self._model.decode(encoded, prompt, limit)
        if len(decoded.tokens) >= limit or _repeats(decoded.tokens):
            # A quick pass can loop. If the full window also hears the repetition, it was really said.
            decoded = self._model.decode(self._model.encode(audio, quick=False), prompt, limit)
        tokens = _without_loop(decoded.tokens) if len(decoded.tokens) >= limit else decoded.tokens
        text = self._tokenizer.decode(tokens)
        if _imagined(decoded) or not _LETTER.search(text) or self._is_a_sound(encoded, prompt, decoded):
            return None
        scored = zip(tokens, decoded.chances, strict=False)
        word_chances = [chance for token, chance in scored if _LETTER.search(self._tokenizer.decode([token]))]
        return Transcript(text, language, last_word=word_chances[-1] if word_chances else 1.0)

    def _is_a_sound(self, encoded: Any, prompt: list[int], decoded: Decoded) -> bool:
        """Whisper would like to write "(coughs)". Brackets are banned, so it makes do with "Thank you."."""
        if len(decoded.tokens) > _SHORT_PHRASE or decoded.confidence > _HESITANT:
            return False
        opening = self._model.opening(encoded, prompt)
        return bool(
            opening[self._caption_marks].sum() >= max(_CAPTION, _FAR_LIKELIER * opening[decoded.tokens[0]])
        )

    def _prompt(self, language: str) -> list[int]:
        if language not in self._special or not (self._model.multilingual or language == "en"):
            raise S2SError(f"The model {self._name} does not know the language {language!r}.")
        task = [language, "transcribe"] if self._model.multilingual else []
        return [self._special[name] for name in ("startoftranscript", *task, "notimestamps")]

    @property
    def _device(self) -> str:
        if self.arguments.device != "auto":
            return self.arguments.device
        return "cuda" if machine.best_device() == "cuda" else "cpu"

    @property
    def _name(self) -> str:
        return self.arguments.model or _DEFAULT_MODELS[self._device]

    def _folder(self) -> Path:
        source = hub.fetch(self._name, _FILES, _OTHER_FILES)
        if not _is_ctranslate2(source) and not any(source.glob("*.safetensors")):
            source = hub.fetch(self._name, [*_FILES, "pytorch_model*.bin"], _OTHER_FILES)
        if _is_ctranslate2(source):
            return source
        if (self._device, self.arguments.runtime) == ("cpu", "auto"):
            return hub.converted(source, f"{__package__}.onnx_convert", revision=2)
        return hub.converted(source, f"{__package__}.ct2_convert")


def _is_ctranslate2(folder: Path) -> bool:
    return (folder / "model.bin").exists()


def _with_lead_in(audio: Audio) -> Audio:
    """Whisper often mishears a word that starts on its window's first sample."""
    levels = np.abs(audio)
    onset = int(np.argmax(levels >= levels.max() / 10))
    return np.pad(audio, (max(0, _LEAD_IN - onset), 0))


def _pieces(audio: Audio) -> Iterator[Audio]:
    """Pieces that fit Whisper's window, each cut at the quietest tenth of a second in its second half."""
    step, half = LISTENING_RATE // 10, _LONGEST // 2
    while len(audio) > _LONGEST:
        cut = half + int(audio[half:_LONGEST].reshape(-1, step).std(axis=1).argmin()) * step + step // 2
        yield audio[:cut]
        audio = audio[cut:]
    yield audio


def _imagined(decoded: Decoded) -> bool:
    """A clatter that passes for speech becomes a word or two, and Whisper may be sure of those."""
    if len(decoded.tokens) <= _FEW_TOKENS and decoded.no_speech > _SURELY_NO_SPEECH:
        return True
    return decoded.no_speech > _NO_SPEECH and decoded.confidence < _UNSURE


def _repeats(tokens: Sequence[int]) -> bool:
    """Whether a run of words comes twice in a row, or much of the text repeats what came before."""
    pairs = list(pairwise(tokens))
    return bool(re.search(r"(?s)(.{3,})\1", _spelled(tokens))) or len(set(pairs)) < 0.6 * len(pairs)


def _without_loop(tokens: list[int]) -> list[int]:
    """A decoding that never ended, up to where it began to go round."""
    loop = re.search(r"(?s)(.+?)\1{2,}.{0,20}\Z", _spelled(tokens))
    return tokens[: loop.end(1)] if loop else tokens


def _spelled(tokens: Sequence[int]) -> str:
    """One character for each token, so that a pattern can find repeats."""
    return "".join(map(chr, tokens))
