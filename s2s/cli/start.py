"""`s2s` with no command: talk if this machine can, and otherwise serve."""

from argparse import Namespace

from s2s.audio.devices import NoSound
from s2s.cli import serve, talk
from s2s.cli.parser import parse
from s2s.cli.terminal import note
from s2s.config import Settings


def run(options: Namespace, settings: Settings) -> None:
    try:
        talk.run(parse(["talk"]), settings)
    except NoSound as error:
        note(f"{error} Starting the server instead.")
        serve.run(options, settings)
