"""All that the commands print. Text from users, files and models cannot steer the terminal."""

import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

output_lost = threading.Event()


def harmless(text: str) -> str:
    return _CONTROLS.sub("", text)


def show(text: str = "", end: str = "\n") -> None:
    """A command's result, on standard output."""
    try:
        print(harmless(text), end=end, flush=True)
    except OSError as error:  # the work goes on
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has merely had enough
            output_lost.set()
            complain(f"Cannot write to standard output: {error.strerror}.")


def note(text: str) -> None:
    """One line about the command's progress, on standard error."""
    with suppress(OSError):  # a full disk or a broken pipe must not end the work
        print(harmless(" ".join(text.splitlines())), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    note(f"s2s: {text}")


def progress(tell: Callable[[str], None] = note) -> Callable[[str], None]:
    """Notes each stage as it becomes ready."""
    began = time.monotonic()
    return lambda stage: tell(f"{stage} ready ({time.monotonic() - began:.1f} s)")


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).splitlines():
            note(line)


def start_logging() -> None:
    logging.basicConfig(format="%(message)s", handlers=[_LogLines()])
    for package in ("s2s", "s2s_handlers"):
        logging.getLogger(package).setLevel(logging.INFO)


def stop_logging_turns() -> None:
    """For a command that shows each turn's timings and failures itself. Tracebacks are still logged."""
    logging.getLogger("s2s.runtime.telemetry").setLevel(logging.WARNING)
    logging.getLogger("s2s.runtime.jobs").addFilter(lambda record: bool(record.exc_info))
