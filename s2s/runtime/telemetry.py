"""Each turn's timings, in the log and as JSON lines."""

import json
import logging
import threading
from dataclasses import asdict
from datetime import UTC, datetime

from s2s.config import TelemetryArguments
from s2s.contracts import S2SError
from s2s.dialogue.events import TurnReport

log = logging.getLogger(__name__)


class Telemetry:
    def __init__(self, arguments: TelemetryArguments) -> None:
        self._path = arguments.path and arguments.path.expanduser()
        self._private = () if arguments.transcripts else ("heard", "said")
        self._lock = threading.Lock()

    def check(self) -> None:
        """Fail at start-up, rather than at the first turn, if the file cannot be written."""
        self._append("")

    def record(self, session_id: str, report: TurnReport) -> None:
        fields = {"session_id": session_id} | {
            name: round(value, 4) if isinstance(value, float) else value
            for name, value in asdict(report).items()
            if name not in self._private
        }
        log.info(
            "turn %s", " ".join(f"{name}={value!r}" for name, value in fields.items() if value is not None)
        )
        if report.underruns:
            log.warning(
                "Speech is made more slowly than it is played; buffering more. Try a quicker TTS or LLM."
            )
        try:
            self._append(json.dumps({"time": datetime.now(UTC).isoformat()} | fields) + "\n")
        except S2SError as error:
            log.warning("%s", error)

    def _append(self, text: str) -> None:
        if self._path is None:
            return
        try:
            with self._lock, self._path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise S2SError(f"Cannot write telemetry to {self._path}: {error.strerror}.") from error
