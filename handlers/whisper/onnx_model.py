"""Whisper on ONNX Runtime, which spends almost nothing on the silence in its window."""

import json
import timeit
from collections.abc import Callable, Mapping
from pathlib import Path
from time import thread_time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from s2s import machine
from s2s.contracts import LISTENING_RATE, Audio

from ..mel import log_mel
from ..onnx_session import Decoder, empty_caches, open_session
from .model import FULL_WINDOW, Decoded, positions_heard, softmax

_MANY = 1200  # frames that need too much memory to keep it for the next time
_QUICK_TOKEN = 0.003  # seconds; with less, waking a second thread for each product costs more than it saves
_TRIALS = 4
_MULTILINGUAL_END = 50257  # the English-only vocabulary ends its text one token earlier


class OnnxModel:
    def __init__(self, folder: Path, special_tokens: Mapping[str, int]) -> None:
        from onnxruntime import RunOptions

        self._free_memory = RunOptions()
        self._free_memory.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self._encoder = open_session(folder / "encoder.onnx", machine.threads(), may_overflow=False)
        self._decoder = open_session(folder / "decoder.onnx", 1)
        self._bands = self._encoder.get_inputs()[0].shape[1]
        self._heard = [output.name for output in self._encoder.get_outputs()]
        self._start, self._end = special_tokens["startoftranscript"], special_tokens["endoftext"]
        self._no_speech = special_tokens["notimestamps"] - 1
        self._languages = {
            code: token
            for code, token in special_tokens.items()
            if self._start < token < special_tokens["translate"]
        }
        banned = json.loads((folder / "banned_tokens.json").read_bytes())
        self._banned = np.array([token for token in banned if token < self._end], int)
        self.multilingual = self._end == _MULTILINGUAL_END
        if self._token_time() > _QUICK_TOKEN:
            del self._decoder  # or two copies would be in memory
            self._decoder = open_session(folder / "decoder.onnx", machine.threads())

    def encode(self, audio: Audio, quick: bool) -> dict[str, Any]:
        frames = min(2 * positions_heard(audio), FULL_WINDOW) if quick else FULL_WINDOW
        inputs = {"features": log_mel(audio, frames, self._bands)}
        with machine.all_cores:
            heard = self._encoder.run(None, inputs, self._free_memory if frames > _MANY else None)
        return dict(zip(self._heard, heard, strict=True))

    def languages(self, encoded: dict[str, Any]) -> dict[str, float]:
        (logits,) = self._reader(encoded, 1)([self._start])
        chances = softmax(logits[list(self._languages.values())])
        return dict(zip(self._languages, chances.tolist(), strict=True))

    def decode(self, encoded: dict[str, Any], prompt: list[int], limit: int) -> Decoded:
        read = self._reader(encoded, len(prompt) + limit)
        rows = read(prompt)
        no_speech = float(softmax(rows[0])[self._no_speech])
        tokens: list[int] = []
        chances: list[float] = []
        while True:
            logits = rows[-1, : self._end + 1]
            logits[self._banned] = -np.inf
            token = int(logits.argmax())
            chances.append(float(softmax(logits)[token]))
            if token == self._end or len(tokens) == limit:
                return Decoded(tokens, float(np.log(chances).mean()), no_speech, chances[:-1])
            tokens.append(token)
            rows = read([token])

    def opening(self, encoded: dict[str, Any], prompt: list[int]) -> NDArray[np.float32]:
        return softmax(self._reader(encoded, len(prompt))(prompt)[-1])

    def _token_time(self) -> float:
        """In this thread's CPU time, which other models that are loading do not add to."""
        read = self._reader(self.encode(np.zeros(LISTENING_RATE, np.float32), quick=True), _TRIALS)
        return min(timeit.repeat(lambda: read([self._start]), timer=thread_time, repeat=_TRIALS, number=1))

    def _reader(self, encoded: dict[str, Any], room: int) -> Callable[[list[int]], NDArray[np.float32]]:
        """A function that takes the next tokens of one transcript, and gives a row of logits for each."""
        decoder, length = Decoder(self._decoder, empty_caches(self._decoder, 1, room), encoded), 0

        def read(tokens: list[int]) -> NDArray[np.float32]:
            nonlocal length
            with machine.all_cores:
                rows: NDArray[np.float32] = decoder.run([tokens], [length])[0]
            length += len(tokens)
            return rows

        return read
