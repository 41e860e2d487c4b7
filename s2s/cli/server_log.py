"""The server's log, as text or JSON. No call waits for it or fails with it."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from s2s.cli.terminal import harmless
from s2s.runtime.spool import Spool

log = logging.getLogger(__name__)


@contextmanager
def server_log(kind: str) -> Iterator[None]:
    """Takes the place of the command's own log."""
    root, handler = logging.getLogger(), _Spooled()
    handler.setFormatter(_Json() if kind == "json" else _Text())
    usual, root.handlers = root.handlers, [handler]
    logging.captureWarnings(True)
    if kind == "json":
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()
    try:
        with closing(handler.spool):
            yield
    finally:
        root.handlers = usual


class _Spooled(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.spool = Spool(_write, lambda _: None, lambda lost: log.warning("Log lines left out: %d.", lost))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.spool.put(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


def _write(line: str) -> None:
    """Past `sys.stderr`, whose lock a stuck write would hold against every other thread."""
    data = line.encode(sys.stderr.encoding, "replace") if sys.stderr else b""
    while data:
        data = data[os.write(sys.stderr.fileno(), data) :]


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, a line that a caller or another server wrote cannot pass for one of ours.
        return "\n  ".join(harmless(super().format(record)).splitlines())


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)
