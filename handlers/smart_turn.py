"""Whether a turn sounds finished, by Smart Turn v3.2."""

import hashlib
import logging
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
from pydantic import Field

from s2s import hub, machine
from s2s.contracts import LISTENING_RATE, Arguments, Audio, PathOrName, S2SError

from .mel import HOP, log_mel
from .onnx_session import open_session

log = logging.getLogger(__name__)

_REPOSITORY = "pipecat-ai/smart-turn-v3"
_FILE = "smart-turn-v3.2-cpu.onnx"
_WHEEL = "pipecat-ai==1.14.0"
_IN_PACKAGE = f"audio/turn/smart_turn/data/{_FILE}"
_SHA256 = "2bb026316b14a660486a75b1733cd3fbab8c2fd0314dc9af7be49f8cca967e4f"
_WINDOW = 8 * LISTENING_RATE


class SmartTurnArguments(Arguments):
    model: PathOrName | None = Field(
        None,
        description="An ONNX file, folder or hub name. Unset: Smart Turn v3.2.",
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
            self._session = open_session(file, machine.threads())
            self.finished(np.zeros(LISTENING_RATE, np.float32))

    def close(self) -> None:
        pass

    def finished(self, audio: Audio) -> float:
        ending = np.pad(audio[-_WINDOW:], (max(0, _WINDOW - len(audio)), 0))
        ending = (ending - ending.mean()) / np.sqrt(ending.var() + 1e-7)
        inputs = {"input_features": log_mel(ending, _WINDOW // HOP)}
        with machine.all_cores:
            return float(self._session.run(None, inputs)[0].item())

    def _file(self) -> Path:
        model = self.arguments.model
        if not model:
            return _default_file()
        return Path(model).expanduser() if model.endswith(".onnx") else hub.fetch(model, [_FILE]) / _FILE


def _default_file() -> Path:
    """Its makers publish the model twice: on the hub, and in a wheel that many walled networks can reach."""
    if installed := hub.packaged("pipecat", _IN_PACKAGE):
        return installed
    if not hub.cache_folder(_WHEEL).is_dir():
        try:
            return hub.fetch(_REPOSITORY, [_FILE]) / _FILE
        except S2SError as error:
            hub.made_once(_WHEEL, partial(_take_from_wheel, str(error)))
    return hub.cache_folder(_WHEEL) / _FILE


def _take_from_wheel(hub_failure: str, target: Path) -> None:
    """Nothing is installed or run: Pipecat would bring twenty packages that this one file does not need."""
    log.info("Downloading Smart Turn in %s", _WHEEL)
    failure = f"{hub_failure} Or set turn.backend=none. pip could not get it in {_WHEEL} either"
    with TemporaryDirectory() as folder:
        options = "--no-deps", "--only-binary=:all:", "--disable-pip-version-check", "--retries=1"
        hub.run_module("pip", "download", *options, "--dest", folder, _WHEEL, failure=failure)
        with hub.loading(_WHEEL), ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            model = wheel.read(f"pipecat/{_IN_PACKAGE}")
    if hashlib.sha256(model).hexdigest() != _SHA256:
        raise S2SError(f"{failure}: the file in that wheel is not the published one.")
    (target / _FILE).write_bytes(model)
