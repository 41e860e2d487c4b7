"""The `s2s` command. Each subcommand is the module of its name, imported only when it runs."""

import importlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from s2s.cli.parser import parse
from s2s.cli.terminal import complain, start_logging

_INTERRUPTED = 128 + signal.SIGINT
_GRACE_SECONDS = 1.5
_signalled = threading.Event()


def main() -> NoReturn:
    """The process: whatever it is doing, a signal ends it within two seconds."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        # Clean-up after a signal may raise anything, and the interpreter's own exit hangs or aborts
        # while a model is in a call.
        if _signalled.is_set():
            os._exit(_INTERRUPTED)


def run(argv: Sequence[str]) -> int:
    options = parse(argv)
    from s2s.config import load_settings
    from s2s.contracts import S2SError

    start_logging()
    try:
        settings = load_settings(options.config, options.set, speech_only=options.speech_only)
        importlib.import_module(f"s2s.cli.{options.module}").run(options, settings)
    except S2SError as error:
        complain(str(error))
        return 1
    return 0


def _interrupt(_number: int, _frame: object) -> NoReturn:
    _signalled.set()
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [_INTERRUPTED])
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt
