"""`s2s download`."""

from argparse import Namespace

from s2s.cli.terminal import progress
from s2s.config import Settings
from s2s.runtime.runtime import Runtime


def run(_options: Namespace, settings: Settings) -> None:
    Runtime.from_settings(settings).handlers.download(progress())
