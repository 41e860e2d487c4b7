"""What the checks share: running our handler and a peer on the same checkpoint."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from unittest.mock import patch

import numpy as np

from s2s.audio.files import write_audio
from s2s.contracts import Audio, SpeechChunk, SpeechEnd, SpeechRequest, TTSHandler
from s2s_handlers.qwen3.config import SAMPLE_RATE

SENTENCE = "The train to the coast leaves at nine and there is a later one."
FRAMES = 54
"""The mean length of the utterances in Nari Labs' benchmark."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For checkpoints, and for the cache, where voices cloned for random weights do not belong."""
    with tempfile.TemporaryDirectory() as scratch, patch("huggingface_hub.constants.HF_HOME", scratch):
        yield Path(scratch)


def write_recording(path: Path, seconds: float, pitch: float = 120) -> Path:
    """A buzz that glides and swells as a voice does, between two silences."""
    clock = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    phase = 2 * np.pi * pitch * (clock + 0.03 * np.sin(5 * clock))
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 30))
    breath = np.random.default_rng(0).normal(0, 0.05, len(clock))
    sound = (buzz + breath) * (0.12 + 0.08 * np.sin(19 * clock))
    write_audio(path, np.pad(sound, SAMPLE_RATE // 4).astype(np.float32), SAMPLE_RATE)
    return path


def run_peer(packages: Path | None, **job: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "results.npz")
        command = [
            sys.executable,
            Path(__file__).with_name("peer.py"),
            json.dumps(job | {"output": output}, default=str),
        ]
        environment = (
            os.environ | {"HF_HUB_OFFLINE": "1"} | ({"PYTHONPATH": str(packages)} if packages else {})
        )
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        if run.returncode:
            raise RuntimeError(f"The peer failed:\n{run.stderr[-3000:]}")
        return dict(np.load(output))


class Take:
    """One utterance, and all that its listener hears."""

    def __init__(self, tts: TTSHandler, pieces: Iterable[str], request: SpeechRequest | None = None) -> None:
        self.chunks: list[SpeechChunk] = []
        self.arrivals: list[float] = []
        self._began, self._ended = time.perf_counter(), threading.Event()
        self._error: Exception | None = None
        self.utterance = tts.speak(request or SpeechRequest(), self._hear)
        for piece in pieces:
            self.utterance.write(piece)
        self.utterance.finish()

    def _hear(self, event: SpeechChunk | SpeechEnd) -> None:
        if isinstance(event, SpeechChunk):
            self.chunks.append(event)
            self.arrivals.append(time.perf_counter() - self._began)
        else:
            self._error = event.error
            self._ended.set()

    def audio(self) -> Audio:
        """Waits for the end."""
        if not self._ended.wait(600):
            raise TimeoutError("the utterance did not end")
        if self._error:
            raise self._error
        return np.concatenate([np.zeros(0, np.float32), *(chunk.samples for chunk in self.chunks)])


def first_audio(tts: TTSHandler, request: SpeechRequest | None = None) -> float:
    """Seconds from the request, with its whole text, to its first chunk."""
    events: SimpleQueue[SpeechChunk | SpeechEnd] = SimpleQueue()
    began = time.perf_counter()
    utterance = tts.speak(request or SpeechRequest(), events.put)
    utterance.write(SENTENCE)
    utterance.finish()
    first, seconds = events.get(), time.perf_counter() - began
    assert isinstance(first, SpeechChunk), first
    utterance.cancel()
    while isinstance(events.get(), SpeechChunk):
        pass
    return seconds
