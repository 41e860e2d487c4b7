"""The `s2s` command. Each subcommand is the module of its name, imported only when it runs."""

import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from s2s.cli.interrupts import ending_on_signals
from s2s.cli.parser import parse
from s2s.cli.terminal import complain, output_lost, start_logging


def main() -> NoReturn:
    with ending_on_signals():
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
        sys.exit(run(sys.argv[1:]))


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
    return 1 if output_lost.is_set() else 0
