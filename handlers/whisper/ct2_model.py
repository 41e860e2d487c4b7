"""Whisper through faster-whisper, on CTranslate2."""

import ctypes
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from s2s import hub, machine
from s2s.contracts import Audio, S2SError

from ..mel import HOP, log_mel
from .model import FULL_WINDOW, Decoded, softmax

_SHORT_WINDOW = 1500  # frames; any fewer, and Whisper mishears more
_MARGIN = 300
_CUBLAS = "libcublas.so.12"  # CTranslate2's wheels are built for CUDA 12, whichever CUDA torch brought


class CT2Model:
    def __init__(self, folder: Path, device: str) -> None:
        machine.share_cores()
        if device == "cuda" and sys.platform == "linux":
            load_cuda_libraries()
        from faster_whisper import WhisperModel

        # Its `transcribe` always pads to 30 s, so the model is driven a level lower.
        precision = "int8" if device == "cpu" else "auto"
        self._whisper = WhisperModel(
            str(folder), device, compute_type=precision, cpu_threads=machine.threads()
        )
        self._model = self._whisper.model
        self._turn = machine.all_cores if device == "cpu" else nullcontext()
        self.multilingual: bool = self._model.is_multilingual

    def encode(self, audio: Audio, quick: bool) -> Any:
        frames = FULL_WINDOW
        if quick and self._model.device == "cpu":  # a GPU has time for the whole window
            frames = min(max(len(audio) // HOP + _MARGIN, _SHORT_WINDOW), FULL_WINDOW)
        features = log_mel(audio, frames, self._model.n_mels)
        with self._turn:
            return self._whisper.encode(features)

    def languages(self, encoded: Any) -> dict[str, float]:
        with self._turn:
            return {token.strip("<|>"): chance for token, chance in self._model.detect_language(encoded)[0]}

    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded:
        with self._turn:
            (result,) = self._model.generate(
                encoded,
                [prompt],
                beam_size=1,
                max_length=2 * limit,  # it gives half of this to new tokens
                return_scores=True,
                return_no_speech_prob=True,
            )
        return Decoded(result.sequences_ids[0], result.scores[0], result.no_speech_prob)

    def opening(self, encoded: Any, prompt: list[int]) -> NDArray[np.float32]:
        from ctranslate2 import DataType, Device

        with self._turn:
            (result,) = self._model.generate(
                encoded,
                [prompt],
                beam_size=1,
                max_length=2 * len(prompt),
                suppress_tokens=[],
                return_logits_vocab=True,
            )
        return softmax(np.array(result.logits[0][0].to(DataType.float32).to_device(Device.cpu)).ravel())


def load_cuda_libraries() -> None:
    """Load cuBLAS from where pip put it, which the system's loader does not search."""
    for name in ("libcublasLt.so.12", _CUBLAS):
        if library := hub.packaged("nvidia", f"cublas/lib/{name}"):
            with suppress(OSError):
                ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    try:
        ctypes.CDLL(_CUBLAS)
    except OSError:
        raise S2SError(
            f"Whisper on CUDA needs {_CUBLAS}: run `pip install nvidia-cublas-cu12`, or set stt.device=cpu."
        ) from None
