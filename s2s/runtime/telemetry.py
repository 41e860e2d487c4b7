"""Each turn's timings, in the log and as JSON lines."""

import json
import logging
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from s2s.config import TelemetryArguments
from s2s.contracts import S2SError
from s2s.dialogue.events import TurnReport
from s2s.runtime.spool import Spool

log = logging.getLogger(__name__)


class Telemetry:
    def __init__(self, arguments: TelemetryArguments) -> None:
        self._path = arguments.path and arguments.path.expanduser()
        self._private = () if arguments.transcripts else ("heard", "said")
        self._spool: Spool | None = None

    def open(self) -> None:
        """Fail at start-up, rather than at the first turn, if the file cannot be written."""
        if (path := self._path) is None:
            return
        try:
            _append(path, "")
        except OSError as error:
            raise S2SError(f"Cannot write telemetry to {path}: {error.strerror}.") from error
        self._spool = Spool(
            partial(_append, path),
            lambda error: log.warning("Cannot write telemetry to %s: %s.", path, error.strerror),
            lambda lost: log.warning("Writing to %s again. Turns left out: %d.", path, lost),
        )

    def record(self, session_id: str, report: TurnReport) -> None:
        fields = {"session_id": session_id} | {
            name: round(value, 4) if isinstance(value, float) else value
            for name, value in asdict(report).items()
            if name not in self._private
        }
        given = " ".join(f"{name}={value!r}" for name, value in fields.items() if value is not None)
        log.info("turn %s", given, extra={"fields": {"message": "turn", **fields}})
        if report.underruns:
            log.warning(
                "Speech is made more slowly than it is played; buffering more. Try a quicker TTS or LLM."
            )
        if spool := self._spool:
            spool.put(json.dumps({"time": datetime.now(UTC).isoformat()} | fields) + "\n")

    def close(self) -> None:
        spool, self._spool = self._spool, None
        if spool:
            spool.close()


def _append(path: Path, line: str) -> None:
    """The whole line or none of it. The file is opened anew, so it may be rotated at any time."""
    with path.open("ab", buffering=0) as file:
        data, written = line.encode(), 0
        try:
            while written < len(data):
                written += file.write(data[written:])
        except OSError:
            if written:
                file.truncate(file.tell() - written)
            raise
