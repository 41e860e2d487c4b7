"""Voice activity detection by Silero."""

from collections.abc import Callable
from typing import Any

import numpy as np

from s2s import hub
from s2s.contracts import LISTENING_RATE, VAD_FRAME, Arguments, Audio, S2SError

from .onnx_session import open_session

_CONTEXT = 64  # samples of the previous frame that the model reads again
_BLANK = np.zeros((2, 1, 128), np.float32)
_QUIET = 0.1
_MAYBE_SPEECH = 0.3
_RESET_FRAMES = 5 * LISTENING_RATE // VAD_FRAME  # the model's memory drifts over a long silence


class SileroVADArguments(Arguments):
    """Silero has nothing to set: what counts as speech is a matter of turn-taking."""


class SileroVADHandler:
    Arguments = SileroVADArguments

    def __init__(self, arguments: SileroVADArguments | None = None) -> None:
        self.arguments = arguments or SileroVADArguments()

    def download(self) -> None:
        """The model ships in the silero-vad package."""

    def load(self) -> None:
        # Importing the package would import torch, which costs a second and 200 MB.
        model = hub.packaged("silero_vad", "data/silero_vad_16k_op15.onnx")
        if not model:
            raise S2SError("Cannot get the Silero model: run `pip install silero-vad`.")
        with hub.loading("Silero"):
            self._session = open_session(model, threads=1)
            self.detector()(np.zeros(VAD_FRAME, np.float32))

    def close(self) -> None:
        pass

    def detector(self) -> Callable[[Audio], float]:
        return _Detector(self._session)

    def hears_speech(self, audio: Audio) -> bool:
        """A guard for transcribers, which write subtitles for silence and noise, and trust them."""
        detect = self.detector()
        frames = np.pad(audio, (0, -len(audio) % VAD_FRAME)).reshape(-1, VAD_FRAME)
        return any(detect(frame) >= _MAYBE_SPEECH for frame in frames)


class _Detector:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._window: Audio = np.zeros(_CONTEXT, np.float32)
        self._state = _BLANK
        self._quiet_frames = 0

    def __call__(self, frame: Audio) -> float:
        self._window = np.concatenate([self._window[-_CONTEXT:], frame])
        inputs = {"input": self._window[None], "state": self._state, "sr": np.array(LISTENING_RATE)}
        output, self._state = self._session.run(None, inputs)
        chance = float(output.item())
        self._quiet_frames = self._quiet_frames + 1 if chance < _QUIET else 0
        if self._quiet_frames == _RESET_FRAMES:
            self._state, self._quiet_frames = _BLANK, 0
        return chance
