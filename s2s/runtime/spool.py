"""Writing that nobody waits for: a disk may be full, and a pipe's reader gone or asleep."""

import queue
import threading
from collections.abc import Callable

_MOST_WAITING = 4096
_CLOSING_TIME = 0.2


class Spool:
    """A thread that passes each line to `write`. Lines are lost when it fails, or falls far behind.

    `on_loss` is told once that lines are being lost, and `on_recovery` how many were.
    """

    def __init__(
        self,
        write: Callable[[str], None],
        on_loss: Callable[[OSError], None],
        on_recovery: Callable[[int], None],
    ) -> None:
        self._write, self._on_loss, self._on_recovery = write, on_loss, on_recovery
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._overflowed = 0
        self._thread = threading.Thread(target=self._run, name="spool", daemon=True)
        self._thread.start()

    def put(self, line: str) -> None:
        if self._lines.qsize() < _MOST_WAITING:
            self._lines.put(line)
        else:
            self._overflowed += 1

    def close(self) -> None:
        """Give the waiting lines a moment to be written."""
        self._lines.put(None)
        self._thread.join(_CLOSING_TIME)

    def _run(self) -> None:
        failed = 0
        while (line := self._lines.get()) is not None:
            try:
                self._write(line)
            except OSError as error:
                if not failed:
                    self._on_loss(error)
                failed += 1
            else:
                if self._lines.empty() and (lost := failed + self._overflowed):
                    failed = self._overflowed = 0
                    self._on_recovery(lost)
