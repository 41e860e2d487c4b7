"""What the checks share: running our handler and a peer on the same checkpoint."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from s2s.contracts import Audio, SpeechChunk, SpeechEnd, SpeechRequest, TTSHandler

SENTENCE = "The train to the coast leaves at nine and there is a later one."
FRAMES = 54
"""The mean length of the utterances in Nari Labs' benchmark."""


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
