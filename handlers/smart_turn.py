"""Whether a turn sounds finished, by Smart Turn v3.2."""

from pathlib import Path

import numpy as np
from pydantic import Field

from s2s import hub
from s2s.contracts import LISTENING_RATE, Arguments, Audio

from .mel import HOP, log_mel
from .onnx_session import open_session

_REPOSITORY = "pipecat-ai/smart-turn-v3"
_FILE = "smart-turn-v3.2-cpu.onnx"
_WINDOW = 8 * LISTENING_RATE


class SmartTurnArguments(Arguments):
    model: str | None = Field(
        None,
        description="An ONNX file, folder or hub name. Unset: an installed pipecat-ai's, else the hub's.",
    )


class SmartTurnHandler:
    Arguments = SmartTurnArguments

    def __init__(self, arguments: SmartTurnArguments | None = None) -> None:
        self.arguments = arguments or SmartTurnArguments()

    def download(self) -> None:
        self._file()

    def load(self) -> None:
        file = self._file()
        with hub.loading(str(file)):
            self._session = open_session(file, threads=1)
            self.finished(np.zeros(LISTENING_RATE, np.float32))

    def close(self) -> None:
        pass

    def finished(self, audio: Audio) -> float:
        ending = np.pad(audio[-_WINDOW:], (max(0, _WINDOW - len(audio)), 0))
        ending = (ending - ending.mean()) / np.sqrt(ending.var() + 1e-7)
        return float(self._session.run(None, {"input_features": log_mel(ending, _WINDOW // HOP)})[0].item())

    def _file(self) -> Path:
        model = self.arguments.model
        if model and model.endswith(".onnx"):
            return Path(model).expanduser()
        if not model and (shipped := hub.packaged("pipecat", f"audio/turn/smart_turn/data/{_FILE}")):
            return shipped
        return hub.fetch(model or _REPOSITORY, [_FILE]) / _FILE
